"""Checks that the base clears the change only under a seed and an order that its own CI can have."""

from dataclasses import replace

import pytest

from flaky_numeric.model.trials import Attempt, Outcome, Revision
from flaky_numeric.probe.protocol.records import Conditions
from support.history import SimulatedHistory
from support.simulation import Suite, bystanders, passes, sets

DTYPE = "torch.default_dtype"
LEAKS, RESETS, TEST = "test_a.py::test_half", "test_b.py::test_resets", "test_z.py::test_gemm"
LUCKY_SEED = 0


def ruling(finding):
    return finding.verdict, finding.flaky, finding.introduced


def notes(finding):
    return " ".join(finding.notes)


def seeded_if(is_seeded, last_bits=0.0):
    def behaviour(process):
        if is_seeded(process):
            process.seed(LUCKY_SEED)
        return process.draw().gauss(0.84, 0.1) + process.chance.random() * last_bits

    return behaviour


def test_a_library_that_drops_the_seed_is_a_regression():
    finding = Suite({TEST: seeded_if(lambda process: process.on_base)}).triage()[TEST]
    assert ruling(finding) == ("regression", False, True)
    assert "no longer used" in notes(finding)


@pytest.mark.parametrize("recorded", [False, True])
def test_a_change_that_deletes_the_tests_seed_brings_the_flake(recorded):
    suite = Suite({TEST: seeded_if(lambda process: process.has_old_tests)}, edits_tests=True)
    finding = suite.triage(recorded)[TEST]
    assert ruling(finding) == ("seed-sensitive", True, True)
    assert "no longer used" in notes(finding)


def test_a_seeded_base_whose_last_bits_move_neither_clears_nor_accuses():
    finding = Suite({TEST: seeded_if(lambda process: process.on_base, last_bits=1e-6)}).triage()[TEST]
    assert ruling(finding) == ("inconclusive", False, None)
    assert "may have removed or broken the test's seeding" in notes(finding)


def test_a_seed_that_fixes_nothing_on_the_base_is_no_loss():
    def behaviour(process):
        error = process.draw().gauss(0.84, 0.1)
        if process.on_base:
            process.seed(LUCKY_SEED)
        return error

    assert ruling(Suite({TEST: behaviour}).triage()[TEST]) == ("seed-sensitive", True, False)


def test_sides_that_seed_alike_cost_no_further_process():
    suite = Suite({TEST: seeded_if(lambda _: False)})
    assert ruling(suite.triage()[TEST]) == ("seed-sensitive", True, False)
    assert all(trial.seeds for trial in suite.trials if trial.revision is Revision.BASE)


class BreaksOnBase(Suite):
    def run(self, trial, target, timeout):
        if trial.revision is Revision.BASE and self.breaks(trial):
            return Outcome((Attempt(TEST, "broken", detail="the disk is full"),))
        return super().run(trial, target, timeout)


def test_a_base_that_cannot_run_on_its_own_inputs_clears_nothing():
    suite = BreaksOnBase({TEST: seeded_if(lambda process: process.on_base)})
    suite.breaks = lambda trial: not trial.seeds
    assert suite.triage()[TEST].introduced is None


def victim(process):
    return 50 if process.settings.get(DTYPE) else 0.1


def resets(process):
    process.settings.pop(DTYPE, None)


def leaky(**fields):
    return Suite({LEAKS: sets(DTYPE, "float16"), **fields.pop("between", {}), TEST: victim}, **fields)


@pytest.mark.parametrize(
    "fields",
    [
        {"base_order": (TEST, LEAKS), "edited_files": ("conftest.py",)},
        {"between": {RESETS: resets}, "removed": (RESETS,), "base_order": (LEAKS, TEST, RESETS)},
        {
            "between": {"test_a.py::test_resets": resets},
            "removed": ("test_a.py::test_resets",),
            "edited_files": ("test_a.py",),
        },
    ],
    ids=["moved", "module removed", "test removed"],
)
def test_a_change_that_exposes_an_old_leak_brings_the_failure(fields):
    finding = leaky(**fields).triage()[TEST]
    assert ruling(finding) == ("leaked-state", True, True)
    assert "its own order" in notes(finding)


def test_a_library_that_reorders_the_parameters_brings_the_failure():
    fast, exact = "test_a.py::test_sum[fast]", "test_a.py::test_sum[exact]"
    finding = Suite({fast: sets(DTYPE, "float16"), exact: victim}, base_order=(exact, fast)).triage()[exact]
    assert ruling(finding) == ("leaked-state", True, True)


def test_a_change_that_removes_a_needed_predecessor_brings_the_failure():
    tests = {LEAKS: sets(DTYPE, "float64"), TEST: lambda process: 0.1 if process.settings else 50}
    assert Suite(tests, removed=(LEAKS,)).triage()[TEST].introduced


def test_removing_a_bystander_leaves_an_old_leak_old():
    suite = leaky(between={RESETS: passes}, removed=(RESETS,))
    assert ruling(suite.triage()[TEST]) == ("leaked-state", True, False)


def test_an_edit_before_the_leak_replays_nothing_more_on_the_base():
    suite = Suite({**bystanders(3), **leaky().tests}, edited_files=("test_other.py",))
    assert ruling(suite.triage()[TEST]) == ("leaked-state", True, False)
    assert {trial.predecessors for trial in suite.trials if trial.revision is Revision.BASE} <= {(), (LEAKS,)}


def test_an_order_that_a_shuffle_chose_is_not_the_changes():
    class Shuffled(Suite):
        def run(self, trial, target, timeout):
            outcome = super().run(trial, target, timeout)
            return replace(outcome, listed=outcome.listed[::-1])

    suite = Shuffled(leaky().tests, edited_files=("conftest.py",))
    assert ruling(suite.triage()[TEST]) == ("leaked-state", True, False)


def test_a_base_whose_order_is_unknown_clears_nothing():
    suite = BreaksOnBase(leaky().tests, edited_files=("conftest.py",))
    suite.breaks = lambda trial: trial.lists_tests
    assert ruling(suite.triage()[TEST]) == ("leaked-state", False, None)


def test_a_seed_that_only_the_bases_import_sets_is_noticed():
    class SeedsOnImport(Suite):
        def run(self, trial, target, timeout):
            seeds = () if trial.revision is Revision.CHANGE else (LUCKY_SEED,)
            return replace(super().run(trial, target, timeout), seeds_on_import=seeds)

    def imported(process):
        process.stream = f"{LUCKY_SEED} None" if process.on_base else process.stream

    suite = SeedsOnImport({"test_z.py": imported, TEST: seeded_if(lambda _: False)})
    assert suite.triage(recorded=True)[TEST].introduced


def test_a_change_that_stops_a_test_between_from_undoing_a_leak_brings_the_failure():
    finding = leaky(between={RESETS: lambda process: resets(process) if process.on_base else None}).triage()[
        TEST
    ]
    assert ruling(finding) == ("leaked-state", True, True)


def test_a_removed_test_of_a_module_that_ci_ran_in_part_may_be_another_shards():
    elsewhere, between = "test_b.py::test_elsewhere", "test_b.py::test_here"
    suite = leaky(
        between={RESETS: resets, elsewhere: passes, between: passes},
        removed=(RESETS,),
        left_out=(elsewhere,),
        edited_files=("test_b.py",),
    )
    assert ruling(suite.triage()[TEST]) == ("leaked-state", True, False)


def test_a_seed_that_now_comes_after_the_draw_is_lost():
    def behaviour(process):
        error = seeded_if(lambda process: process.on_base)(process)
        if not process.on_base:
            process.seed(LUCKY_SEED)
        return error

    assert ruling(Suite({TEST: behaviour}).triage()[TEST]) == ("regression", False, True)


@pytest.mark.parametrize("seed", range(8))
def test_errors_that_repeat_by_chance_show_no_seed(seed):
    def coarse(process):
        error = 1.2 if process.draw().random() < 0.1 else 0.6
        process.own_seeds = (LUCKY_SEED,) if process.on_base else ()
        return error

    assert Suite({TEST: coarse}, seed=seed).triage()[TEST].introduced is False


@pytest.mark.parametrize(("extra_draws", "introduced"), [(0, None), (1, False)])
def test_other_seeds_overrule_a_base_that_passes_from_cis_state_only_if_it_had_other_inputs(
    extra_draws, introduced
):
    def behaviour(process):
        for _ in range(0 if process.on_base else extra_draws):
            process.draw()
        generator = process.draw()
        old, new = generator.gauss(0.8, 0.1), generator.gauss(0.8, 0.1)
        return old if process.on_base else new

    finding = Suite({TEST: behaviour}).triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == (introduced is False, introduced)


def test_a_library_that_is_no_worse_does_not_clear_an_edit_that_makes_a_sound_test_flaky():
    def behaviour(process):
        return 0.3 if process.has_old_tests else process.draw().gauss(0.7, 0.15)

    suite = BreaksOnBase({TEST: behaviour}, edits_tests=True)
    suite.breaks = lambda trial: bool(trial.seeds)
    assert suite.triage(recorded=True)[TEST].introduced is not False


def test_a_seeded_test_that_only_the_base_passes_is_the_changes_without_a_sweep_there():
    def behaviour(process):
        error = seeded_if(lambda _: True)(process)
        return error if process.on_base or process.forced_seed is not None else 1.05

    suite = BreaksOnBase({TEST: behaviour})
    suite.breaks = lambda trial: bool(trial.seeds)
    assert suite.triage()[TEST].introduced


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("side", ["on_base", "has_old_tests"], ids=["library", "conftest"])
def test_a_sweep_does_not_excuse_an_unlucky_seed_that_the_change_sets(side, seed):
    def behaviour(process):
        if not getattr(process, side):
            process.seed(1)
        return process.draw().gauss(0.93, 0.1)

    suite = Suite({TEST: behaviour}, seed=seed, edits_tests=side == "has_old_tests")
    assert suite.triage()[TEST].introduced is not False


class WithCisFacts(Suite):
    swept = "a"

    def run_in_ci(self, recorded=False):
        run = super().run_in_ci(recorded)
        return replace(run, failures=tuple(replace(failure, **self.in_ci) for failure in run.failures))

    def run(self, trial, target, timeout):
        outcome = super().run(trial, target, timeout)
        runs = (
            replace(attempt, parameters="a" if attempt.seed is None else self.swept)
            for attempt in outcome.attempts
        )
        return replace(outcome, attempts=tuple(runs))


@pytest.mark.parametrize(
    ("in_ci", "said"),
    [
        ({"needs_its_worker": True}, "xdist"),
        ({"parameters": "b"}, "parameters"),
        ({"parameters": "a"}, ""),
    ],
)
def test_reruns_without_cis_worker_or_parameters_clear_nothing(in_ci, said):
    def behaviour(process):
        return process.chance.gauss(0.9, 0.1) + process.draw().random() / 100

    suite = WithCisFacts({TEST: behaviour})
    suite.in_ci = in_ci
    finding = suite.triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == ((False, None) if said else (True, False))
    assert said in notes(finding)


GOOD_SEED, BAD_SEED = 1, 2


def partly_seeded(seed_of):
    """Make a test whose error has an unseeded part, and a part from the seed that `seed_of` gives, if any."""

    def behaviour(process):
        unseeded, seed = process.own_generator().gauss(0.8, 0.04), seed_of(process)
        if seed is not None:
            process.seed(seed)
        drawn = process.draw().gauss(0, 0.1)
        own = {GOOD_SEED: -0.05, BAD_SEED: 0.2} if process.forced_seed is None else {}
        return unseeded + own.get(seed, drawn)

    return behaviour


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize("side", ["on_base", "has_old_tests"])
@pytest.mark.parametrize(
    ("old", "new"),
    [(GOOD_SEED, None), (None, BAD_SEED), (GOOD_SEED, BAD_SEED)],
    ids=["lost", "gained", "moved"],
)
def test_a_sweep_does_not_clear_another_seed_for_part_of_the_inputs(old, new, side, recorded):
    behaviour = partly_seeded(lambda process: old if getattr(process, side) else new)
    finding = Suite({TEST: behaviour}, edits_tests=side == "has_old_tests").triage(recorded)[TEST]
    assert finding.introduced and "own seeds" in notes(finding)


def test_other_numbers_from_the_same_seed_are_compared_under_that_seed():
    def behaviour(process):
        process.seed(LUCKY_SEED)
        drawn = [process.draw().gauss(0, 0.1) for _ in range(2)][process.on_base]
        own = -0.05 if process.on_base else 0.2
        return process.own_generator().gauss(0.8, 0.04) + (own if process.forced_seed is None else drawn)

    assert Suite({TEST: behaviour}).triage()[TEST].introduced


def test_a_new_seed_that_does_no_harm_is_cleared_if_there_is_time_to_show_it():
    def behaviour(process):
        error = process.own_generator().gauss(0.84, 0.1)
        if not process.on_base:
            process.seed(LUCKY_SEED)
        return error + process.draw().random() / 1000

    assert Suite({TEST: behaviour}).triage()[TEST].introduced is False
    suite = BreaksOnBase({TEST: behaviour})
    suite.breaks = lambda trial: not trial.seeds
    finding = suite.triage()[TEST]
    assert finding.introduced is None and "overrode" in notes(finding)


def test_a_seed_from_the_clock_costs_no_further_processes():
    def behaviour(process):
        error = process.own_generator().gauss(0.84, 0.1)
        if not process.on_base:
            process.seed(process.chance.getrandbits(30))
        return error + process.draw().random() / 1000

    suite = Suite({TEST: behaviour})
    assert suite.triage()[TEST].introduced is False
    assert all(trial.seeds for trial in suite.trials if trial.revision is Revision.BASE)


def test_a_sweep_that_draws_other_parameters_than_cis_clears_nothing():
    suite = WithCisFacts({TEST: seeded_if(lambda _: False, last_bits=0.2)})
    suite.in_ci, suite.swept = {"parameters": "a"}, "b"
    assert suite.triage(recorded=True)[TEST].introduced is None


@pytest.mark.parametrize("has_later_checks", [False, True])
def test_cis_error_in_other_conditions_vouches_for_no_later_check(has_later_checks):
    suite = WithCisFacts({TEST: seeded_if(lambda _: False)}, have_later_checks=(TEST,) * has_later_checks)
    suite.in_ci = {"needs_its_worker": True}
    assert suite.triage(recorded=True)[TEST].flaky is not has_later_checks
    assert ("xdist" in notes(suite.triage(recorded=True)[TEST])) is has_later_checks


@pytest.mark.parametrize("on_base", [(), (7,)])
@pytest.mark.parametrize(
    ("in_test", "on_import", "can_reach"),
    [("entropy", "own", False), ("numpy", "own", True), ("entropy", "numpy", True)],
)
def test_a_new_seed_on_import_counts_only_if_it_can_reach_the_test(in_test, on_import, can_reach, on_base):
    class SeedsOnImport(Suite):
        def run(self, trial, target, timeout):
            outcome = super().run(trial, target, timeout)
            runs = tuple(replace(attempt, drew=frozenset([in_test])) for attempt in outcome.attempts)
            seeds = (*on_base, 7) if trial.revision is Revision.CHANGE else on_base
            return replace(
                outcome, attempts=runs, seeds_on_import=seeds, drew_on_import=frozenset([on_import])
            )

    def behaviour(process):
        is_under_new_seed = not process.on_base and process.forced_seed is None
        return process.draw().gauss(0.84, 0.1) + 0.15 * is_under_new_seed

    assert SeedsOnImport({TEST: behaviour}).triage()[TEST].introduced is can_reach


def test_a_change_of_prose_does_not_make_an_unseen_later_check_harmless():
    fields = {"have_later_checks": (TEST,), "history": SimulatedHistory([[]])}
    suite = WithCisFacts({TEST: seeded_if(lambda _: False)}, **fields)
    suite.in_ci = {"needs_its_worker": True}
    assert suite.triage(recorded=True)[TEST].flaky is False


@pytest.mark.parametrize("is_moved", [False, True])
def test_a_hash_seed_that_ci_pins_is_compared_too(is_moved):
    class Pinned(Suite):
        def _process(self, **fields):
            is_unset = fields.get("in_ci") or self.trials[-1].hash_seed is None
            return super()._process(**fields | ({"hash_seed": 0} if is_unset else {}))

    def behaviour(process):
        is_unlucky = process.hash_seed % 3 == 1 or (
            process.hash_seed == 0 and not (is_moved and process.on_base)
        )
        return 1.1 if is_unlucky else 0.8

    pinned = Conditions(variables={"PYTHONHASHSEED": "0"})
    assert Pinned({TEST: behaviour}, rerun_conditions=pinned).triage()[TEST].introduced is is_moved


@pytest.mark.parametrize("is_from_clock", [False, True])
def test_a_seed_on_import_is_compared_if_it_is_fixed_whatever_other_modules_set(is_from_clock):
    class SeedsOnImport(Suite):
        def run(self, trial, target, timeout):
            own = len(self.trials) if is_from_clock else int(trial.revision is Revision.CHANGE)
            seeds = (own, 5) if trial.predecessors else (own,)
            return replace(super().run(trial, target, timeout), seeds_on_import=seeds)

    suite = SeedsOnImport({**bystanders(2), TEST: seeded_if(lambda _: False)})
    suite.triage()
    on_base = [trial for trial in suite.trials if trial.revision is Revision.BASE]
    assert (len(on_base) < 25) is is_from_clock


def test_each_sides_tests_are_listed_once_for_all_victims():
    suite = leaky(edited_files=("conftest.py",))
    suite.tests[f"{TEST}_too"] = victim
    assert {ruling(finding) for finding in suite.triage().values()} == {("leaked-state", True, False)}
    assert sum(trial.lists_tests for trial in suite.trials) == 2
