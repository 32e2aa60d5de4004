"""Checks that a control which did not run has not passed, and that a flake excuses only itself."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.report import gate
from support.history import SimulatedHistory
from support.simulation import Skip, Suite, bystanders, leaves, measurement, passes, sets, writes

DTYPE, THREADS = "torch.default_dtype", "torch.num_threads"
FIRST, POLLUTER, TEST = "test_a.py::test_first", "test_b.py::test_half", "test_z.py::test_gemm"
RAISED = Failure("other", "cannot compile", "RuntimeError")
UNDERFLOW = Failure("other", "underflow", "FloatingPointError")


def ruling(finding):
    return finding.verdict, finding.flaky, finding.introduced


def notes(finding):
    return " ".join(finding.notes)


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def atomics(process):
    return process.chance.gauss(0.84, 0.1)


def fills_a_new_cache(process):
    process.hidden.update([] if process.on_base else ["cache"])


def after_seconds(seconds, behaviour, first=passes, **fields):
    """Return the finding of a quick test that comes after so many seconds of others."""
    tests = {FIRST: first, **bystanders(seconds * 10), TEST: behaviour}
    return Suite(tests, seconds=0.1, **fields).triage(until_failing=TEST)[TEST]


@pytest.mark.parametrize("noise", [noisy, atomics])
@pytest.mark.parametrize("seconds", [5, 30, 200])
def test_noise_hides_no_new_cache_however_long_the_suite(noise, seconds):
    def hurt(process):
        return noise(process) + 0.25 * bool(process.hidden)

    assert gate.counts_against_change(after_seconds(seconds, hurt, fills_a_new_cache, budget=120))


@pytest.mark.parametrize(("seconds", "flaky"), [(60, True), (200, False)])
def test_cis_order_is_replayed_if_the_time_that_is_left_allows(seconds, flaky):
    finding = after_seconds(seconds, noisy, budget=120)
    assert ruling(finding) == ("seed-sensitive", flaky, False if flaky else None)
    assert (
        "whether it does worse after CI's earlier tests. That takes longer" in notes(finding)
    ) is not flaky


def test_cis_own_error_on_cis_own_inputs_needs_no_replay():
    suite = Suite({**bystanders(2_000), TEST: noisy}, seconds=0.1, budget=120)
    assert suite.triage(recorded=True)[TEST].flaky and not any(trial.predecessors for trial in suite.trials)


def then_backward(forward, when_cached):
    """Make a test whose second check is reached only if its first passes, and is hurt by a cache."""

    def behaviour(process):
        ratio = forward(process)
        return when_cached(process) if ratio <= 1 and "cache" in process.hidden else ratio

    return behaviour


def with_later_check(first, behaviour, recorded=True, **fields):
    """Return the suite and the finding of a CI run that stopped at the first check."""
    suite = Suite({FIRST: first, TEST: behaviour}, **{"have_later_checks": (TEST,), **fields})
    return suite, suite.triage(recorded, until_failing=TEST)[TEST]


def wrong_gradient(process):
    return 0.5 if process.in_ci else RAISED


def seeded(process):
    process.seed(1)
    return noisy(process) if process.forced_seed is not None else 1.05


def by_hash_seed(process):
    return 1.1 if process.hash_seed % 2 else 0.8


def nearly_always_fails(process):
    return 0.9 if process.forced_seed == 3 else 1.05 + process.draw().random() / 100


@pytest.mark.parametrize("forward", [noisy, seeded, by_hash_seed, nearly_always_fails])
@pytest.mark.parametrize(
    ("first", "introduced"),
    [(passes, False), (fills_a_new_cache, None), (leaves("cache"), False)],
    ids=["nothing else", "new bug behind it", "old bug behind it"],
)
def test_a_flake_hides_no_later_check_that_earlier_tests_break(forward, first, introduced):
    _, finding = with_later_check(first, then_backward(forward, wrong_gradient))
    assert finding.introduced is introduced
    assert finding.flaky is (first is passes and forward is not nearly_always_fails)
    assert ("even on the inputs that pass alone" in notes(finding)) is (first is not passes)


@pytest.mark.parametrize(
    ("fields", "replays"),
    [
        ({}, 1),
        ({"have_later_checks": ()}, 0),
        ({"have_later_checks": (), "fail_outside_checks": (TEST,)}, 1),
    ],
    ids=["later checks", "last check", "no check shown"],
)
def test_only_checks_that_may_be_left_cost_a_replay(fields, replays):
    suite, finding = with_later_check(passes, noisy, **fields)
    assert finding.flaky and sum(bool(trial.predecessors) for trial in suite.trials) == replays


def loses_precision(forward):
    """Make a test whose second check comes close to its bound after a cache is filled, but passes."""

    def behaviour(process):
        ratio = forward(process)
        return ratio if ratio > 1 else [ratio, 0.9 if "cache" in process.hidden else 0.01]

    return behaviour


@pytest.mark.parametrize("forward", [noisy, seeded, atomics])
@pytest.mark.parametrize(
    ("first", "flaky"),
    [(passes, True), (fills_a_new_cache, False), (leaves("cache"), True)],
    ids=["nothing else", "new loss", "old loss"],
)
def test_a_pass_in_cis_order_hides_no_new_loss_of_precision(forward, first, flaky):
    _, finding = with_later_check(first, loses_precision(forward))
    assert finding.flaky is flaky and ("so others may fail" in notes(finding)) is not flaky


@pytest.mark.parametrize(("first", "flaky"), [(passes, True), (fills_a_new_cache, False)])
def test_noise_in_a_later_check_is_no_loss_of_precision_and_hides_none(first, flaky):
    def with_atomics(process):
        later = process.chance.uniform(0, 0.45) + 0.55 * bool(process.hidden)
        return ratio if (ratio := seeded(process)) > 1 else [ratio, later]

    assert {with_later_check(first, with_atomics, seed=seed)[1].flaky for seed in range(60)} == {flaky}


def test_a_loss_of_precision_that_comes_and_goes_is_not_tried_away():
    losses = iter([0.9])

    def once(process):
        is_tried = process.hidden and process.seeds_imports
        return ratio if (ratio := seeded(process)) > 1 else [ratio, next(losses, 0.01) if is_tried else 0.01]

    assert not with_later_check(fills_a_new_cache, once)[1].flaky


def test_only_the_true_base_shows_that_a_loss_of_precision_is_old(monkeypatch):
    suite = Suite({FIRST: leaves("cache"), TEST: loses_precision(seeded)}, have_later_checks=(TEST,))
    assert not suite.triage(True, base=False)[TEST].flaky

    def run(trial, *rest, run=suite.run):
        suite.base_contamination = "An earlier test loads the change." if trial.predecessors else ""
        return run(trial, *rest)

    monkeypatch.setattr(suite, "run", run)
    assert not suite.triage(True)[TEST].flaky


def test_errors_that_a_seed_gives_alone_too_are_no_loss_of_precision():
    def draws_on_import(process):
        return ratio if (ratio := seeded(process)) > 1 else [ratio, 0.9 if process.seeds_imports else 0.01]

    suite = Suite({FIRST: passes, TEST: draws_on_import}, have_later_checks=(TEST,))
    assert suite.triage(True, base=False)[TEST].flaky


def test_a_loss_of_precision_that_there_is_no_time_to_check_has_not_passed():
    tests = {FIRST: leaves("cache"), **bystanders(500), TEST: loses_precision(seeded)}
    finding = Suite(tests, have_later_checks=(TEST,), seconds=1).triage(True)[TEST]
    assert not finding.flaky and "--budget" in notes(finding)


def test_a_regression_costs_no_replay_for_its_later_checks():
    suite, finding = with_later_check(passes, lambda process: noisy(process, 0.5 if process.on_base else 0.9))
    assert finding.verdict == "regression" and not any(trial.predecessors for trial in suite.trials)


def test_later_checks_that_there_is_no_time_for_have_not_passed():
    tests = {**bystanders(2_000), TEST: noisy}
    finding = Suite(tests, have_later_checks=(TEST,), seconds=0.1, budget=120).triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None) and "That takes longer" in notes(finding)


def test_a_sweep_in_cis_order_does_not_vouch_for_a_module_that_it_imports_again():
    def in_the_module(process):
        is_renewed = process.forced_seed is not None and not process.seeds_imports
        return 0.5 if is_renewed else wrong_gradient(process)

    _, finding = with_later_check(fills_a_new_cache, then_backward(noisy, in_the_module), recorded=False)
    assert (finding.flaky, finding.introduced) == (False, None)


def test_a_pass_that_cis_order_has_given_is_not_asked_for_again():
    def rare(process):
        return 1.02 if process.in_ci else process.chance.gauss(0.75, 0.06)

    suites = [
        with_later_check(passes, rare, have_later_checks=later_checks)[0] for later_checks in ((), (TEST,))
    ]
    assert len(suites[0].trials) == len(suites[1].trials)


def test_inputs_that_no_longer_pass_alone_are_not_held_against_cis_order():
    unlucky = set()

    def drawn_on_import(process):
        if process.seeds_imports and process.hidden and not unlucky:
            unlucky.add(process.forced_seed)
        return 1.05 if process.seeds_imports and process.forced_seed in unlucky else noisy(process)

    assert with_later_check(leaves("anything"), drawn_on_import)[1].flaky and unlucky


def test_a_near_miss_in_cis_order_is_not_tried_away_where_the_inputs_decide():
    hurt = set()

    def on_the_first_inputs_tried(process):
        if process.seeds_imports and not hurt:
            hurt.add(process.forced_seed)
        return 1.05 if process.forced_seed in hurt else 0.5

    assert not with_later_check(leaves("cache"), then_backward(noisy, on_the_first_inputs_tried))[1].flaky


def test_a_failure_that_is_no_noise_gets_no_second_try():
    suite, _ = with_later_check(leaves("cache"), then_backward(noisy, wrong_gradient), recorded=True)
    first = next(index for index, trial in enumerate(suite.trials) if trial.predecessors)
    assert not any(
        trial.seed_imports and trial.revision is Revision.CHANGE for trial in suite.trials[first + 1 :]
    )


def test_a_pass_in_cis_order_does_not_make_up_for_a_sweep_that_was_skipped_there():
    def skips(process):
        if process.hidden and process.forced_seed is not None and not process.seeds_imports:
            raise Skip
        return noisy(process)

    assert not with_later_check(leaves("anything"), skips, recorded=False)[1].flaky


def test_a_seed_is_preferred_to_a_random_state_that_may_not_hold_all_inputs():
    def safest_without_seed(process):
        ratio = noisy(process)
        return ratio / 10 if ratio < 1 and process.forced_seed is None else ratio

    suite, _ = with_later_check(passes, safest_without_seed)
    assert [bool(trial.seeds) for trial in suite.trials if trial.predecessors] == [True]


def test_a_rare_pass_alone_does_not_clear_later_checks_in_cis_order():
    def broken(process):
        process.seed(1)
        return {None: 1.05, 3: 0.9}.get(process.forced_seed, 5 + process.draw().random())

    _, finding = with_later_check(fills_a_new_cache, then_backward(broken, wrong_gradient))
    assert ruling(finding) == ("reproducible", False, None)


def test_chance_gets_further_tries_to_reach_the_later_checks():
    def varies(process):
        return process.chance.gauss(0.97, 0.1)

    tries = []
    for seed in range(12):
        suite, finding = with_later_check(passes, varies, seed=seed)
        tries.append(sum(bool(trial.predecessors) and trial.repeats == 1 for trial in suite.trials))
        assert "even on the inputs that pass alone" not in notes(finding)
    assert max(tries) > 1


@pytest.mark.parametrize(("seconds", "flaky"), [(4, True), (40, False)])
def test_a_few_replays_that_cannot_be_paired_are_no_control(seconds, flaky):
    def tuned(process):
        return 1.1 if process.tuned() else 0.8

    assert after_seconds(seconds, tuned, budget=120).flaky is flaky


def test_a_replay_that_skips_the_test_is_no_control():
    def skips_in_order(process):
        if process.hidden and not process.in_ci:
            raise Skip
        return noisy(process)

    finding = after_seconds(0, skips_in_order, leaves("anything"))
    assert not finding.flaky and "A control could not run" in notes(finding)


@pytest.mark.parametrize(("with_cache", "flaky"), [(0.0, True), (0.5, False)])
def test_a_hash_seed_hides_no_cache(with_cache, flaky):
    def set_order(process):
        return (
            (1.1 if process.hash_seed % 2 else 0.8) + with_cache * bool(process.hidden) + process.in_ci / 50
        )

    suites = (Suite({FIRST: leaves("cache"), TEST: set_order}, seed=seed) for seed in range(8))
    findings = [suite.triage()[TEST] for suite in suites]
    assert any(finding.flaky for finding in findings) is flaky


def test_other_hash_seeds_that_skip_the_test_are_no_control():
    def skips(process):
        if process.hash_seed == 2:
            raise Skip
        return noisy(process)

    assert "from process to process" in notes(finding := after_seconds(0, skips)) and not finding.flaky


@pytest.mark.parametrize("seconds", [0.02, 6])
def test_garbage_that_differs_between_the_checkouts_is_no_regression(seconds):
    def reads_garbage(process):
        return 0.1 + process.empty(line=7) + 50 * (process.fill is None and not process.on_base)

    finding = Suite({TEST: reads_garbage}, seconds=seconds).triage()[TEST]
    assert finding.mechanism == "uninitialised-memory"


def skip():
    raise Skip


@pytest.mark.parametrize("breaks", [lambda: RAISED, skip], ids=["raises", "skips"])
@pytest.mark.parametrize(
    ("behaviour", "expected"),
    [
        (noisy, ("seed-sensitive", False, None)),
        (lambda process: 0.1 if process.on_base else 50, ("reproducible", False, None)),
        (lambda _: 50, ("reproducible", False, False)),
    ],
    ids=["noise", "base passes", "same error"],
)
def test_a_fill_that_breaks_the_test_is_no_control(breaks, behaviour, expected):
    finding = Suite({TEST: lambda process: breaks() if process.fill else behaviour(process)}).triage()[TEST]
    assert ruling(finding) == expected and "whether it reads uninitialised memory" in notes(finding)


def test_a_fill_whose_hook_failed_is_no_control(monkeypatch):
    def without_the_hook(suite, trial, *arguments):
        return replace(run(suite, trial, *arguments), failed_hooks=("torch.empty",) * bool(trial.fill))

    run = Suite.run
    monkeypatch.setattr(Suite, "run", without_the_hook)
    assert not Suite({TEST: noisy}).triage()[TEST].flaky


@pytest.mark.parametrize(
    ("seconds", "first", "introduced"),
    [(1, passes, False), (200, passes, None), (1, fills_a_new_cache, None), (1, leaves("cache"), False)],
    ids=["nothing else", "no time", "new bug behind it", "old bug behind it"],
)
def test_an_old_read_of_garbage_excuses_only_itself(seconds, first, introduced):
    def reads_garbage(process):
        return 9 * process.in_ci + 5 * ("cache" in process.hidden) + process.empty(line=7)

    finding = after_seconds(seconds, reads_garbage, first, budget=120)
    assert (finding.mechanism, finding.introduced) == ("uninitialised-memory", introduced)


@pytest.mark.parametrize("mean", [0.84, 0.7], ids=["other seeds fail", "only the tail reaches it"])
def test_other_seeds_do_not_explain_a_failure_that_cis_inputs_do_not_give(mean):
    def worse_in_ci(process):
        ratio = noisy(process, mean)
        return 1.05 if process.in_ci and ratio < 0.8 else min(ratio, 0.9) if process.in_ci else ratio

    finding = Suite({TEST: worse_in_ci}).triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None) and "CI's own inputs do not" in notes(finding)


def behind_a_leak(process):
    return UNDERFLOW if DTYPE in process.settings else 50 if "cache" in process.hidden else 0.1


def leaking(first=passes, victim=behind_a_leak, others=3, **fields):
    return Suite({FIRST: first, POLLUTER: sets(DTYPE, "half"), **bystanders(others), TEST: victim}, **fields)


@pytest.mark.parametrize("recorded", [False, True])
@pytest.mark.parametrize(
    ("first", "flaky", "introduced"),
    [(passes, True, False), (fills_a_new_cache, False, None), (leaves("cache"), False, False)],
    ids=["nothing else", "new bug behind it", "old bug behind it"],
)
def test_an_old_leak_excuses_only_itself(first, flaky, introduced, recorded):
    finding = leaking(first).triage(recorded)[TEST]
    assert ruling(finding) == ("leaked-state", flaky, introduced)
    assert ("a second failure lies behind" in notes(finding)) is not flaky


@pytest.mark.parametrize("polluter", [writes(fast="1"), leaves("unseen")], ids=["surveyed", "unseen"])
@pytest.mark.parametrize(("first", "introduced"), [(passes, False), (fills_a_new_cache, None)])
def test_old_state_of_any_kind_excuses_only_itself(polluter, first, introduced):
    def victim(process):
        return UNDERFLOW if process.state or "unseen" in process.hidden else behind_a_leak(process)

    assert Suite({FIRST: first, POLLUTER: polluter, TEST: victim}).triage()[TEST].introduced is introduced


def test_a_leak_is_not_flaky_where_cis_order_is_too_long_to_replay():
    finding = leaking(others=2_000, seconds=0.1, budget=120).triage(recorded=True)[TEST]
    assert ruling(finding) == ("leaked-state", False, None) and "once that cause is taken away" in notes(
        finding
    )


def hurt_by_any(process):
    return 70 if DTYPE in process.settings else 50 if process.settings or process.state else 0.1


@pytest.mark.parametrize(
    ("first", "by_library", "flaky"),
    [
        (sets(DTYPE, "half"), False, True),
        (sets(THREADS, "1"), False, True),
        (writes(fast="1"), False, True),
        (sets(THREADS, "1"), True, False),
        (lambda process: None if process.on_base else sets(THREADS, "1")(process), False, False),
    ],
    ids=["same setting", "another setting", "other state", "the library's", "the change's"],
)
def test_a_second_leak_must_be_as_harmless_and_as_old(first, by_library, flaky):
    finding = leaking(first, hurt_by_any, library_leaks=(FIRST,) * by_library).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("leaked-state", flaky)
    assert gate.counts_against_change(finding) is not (flaky or by_library)


@pytest.mark.parametrize(("is_due_to_leak", "flaky"), [(True, True), (False, False)])
def test_a_leak_excuses_only_the_further_errors_that_it_gives(is_due_to_leak, flaky):
    def victim(process):
        has_leak = DTYPE in process.settings
        return [50 if has_leak else 0.1, RAISED if has_leak and (process.in_ci or is_due_to_leak) else None]

    assert leaking(victim=victim).triage()[TEST].flaky is flaky


@pytest.mark.parametrize("others", [0, 2], ids=["one failure", "shared replay"])
@pytest.mark.parametrize(
    ("on_base", "introduced"),
    [([50, RAISED], False), (50, None), ([50, UNDERFLOW], None), (RAISED, None)],
    ids=["both", "no teardown", "another teardown", "only the teardown"],
)
def test_an_old_failure_does_not_clear_a_new_one_of_its_teardown(on_base, introduced, others):
    def with_teardown(process):
        return 50 if not process.hidden else on_base if process.on_base else [50, RAISED]

    tests = {f"{TEST}[{number}]": with_teardown for number in range(others + 1)}
    findings = Suite({FIRST: leaves("buffer"), **tests}).triage().values()
    assert {finding.introduced for finding in findings} == {introduced}


def cosine(value):
    return Measurement(value=value, bound=0.99, ratio=(1 - value) * 100, rule="similarity", scale=1)


@pytest.mark.parametrize(
    ("on_change", "on_base", "introduced"),
    [
        (2, 0.5, None),
        (2, 1.5, False),
        (30, 2, None),
        (30, 29.9, False),
        (measurement(math.nan, mismatched=1), 30, None),
        (cosine(0.2), cosine(0.8), None),
        (cosine(0.8), cosine(0.2), False),
    ],
)
def test_an_old_subtest_does_not_clear_another_that_earlier_tests_break(on_change, on_base, introduced):
    def subtests(process):
        return [50, 0.5 if not process.hidden else on_base if process.on_base else on_change]

    assert Suite({FIRST: leaves("cache"), TEST: subtests}).triage()[TEST].introduced is introduced


@pytest.mark.parametrize(("first", "flaky"), [(passes, True), (fills_a_new_cache, False)])
def test_a_flaky_subtest_does_not_excuse_another_that_earlier_tests_break(first, flaky):
    def subtests(process):
        return [seeded(process), 1.02 if process.hidden else 0.1]

    assert Suite({FIRST: first, TEST: subtests}).triage(recorded=True)[TEST].flaky is flaky


@pytest.mark.parametrize(("is_old", "introduced"), [(True, False), (False, None)])
def test_an_old_flake_does_not_clear_a_further_failure_in_ci(is_old, introduced):
    def with_teardown(process):
        ratio = noisy(process)
        return [ratio, RAISED if ratio > 1 and (is_old or process.in_ci) else None]

    finding = Suite({TEST: with_teardown}).triage(recorded=True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, introduced)
    assert ("no run of the base showed" in notes(finding)) is not is_old


@pytest.mark.parametrize("behaviour", [behind_a_leak, lambda _: 50], ids=["leak", "fails on the base"])
def test_scattered_failures_share_one_replay(behaviour):
    tests = {POLLUTER: sets(DTYPE, "half")}
    for number in range(20):
        tests |= {f"test_z.py::test_fine[{number}]": passes, f"{TEST}[{number}]": behaviour}
    suite = Suite(tests)
    assert {finding.introduced for finding in suite.triage(recorded=True).values()} == {False}
    assert (
        sum({POLLUTER, "test_z.py::test_fine[0]"} <= set(trial.predecessors) for trial in suite.trials) == 2
    )


def test_a_shared_replay_hides_no_bug_behind_one_of_the_victims():
    tests = {POLLUTER: sets(DTYPE, "half")} | {f"{TEST}[{number}]": behind_a_leak for number in range(3)}
    tests |= {"test_z.py::test_fills": fills_a_new_cache, f"{TEST}[3]": behind_a_leak}
    findings = Suite(tests).triage(recorded=True).values()
    assert [gate.counts_against_change(finding) for finding in findings] == [False, False, False, True]


def reads_file(process):
    return 50 if "table.npy" in process.files else math.nan if "cache" in process.hidden else 0.1


@pytest.mark.parametrize(
    ("first", "others", "expected"),
    [
        (passes, 0, ("leaked-state", True, False)),
        (fills_a_new_cache, 0, ("leaked-state", False, None)),
        (passes, 600, ("reproducible", False, None)),
    ],
    ids=["nothing else", "new bug behind it", "no time to find the writer"],
)
def test_an_old_file_excuses_only_itself(first, others, expected):
    tests = {FIRST: first, POLLUTER: lambda process: process.files.add("table.npy"), **bystanders(others)}
    suite = Suite({**tests, TEST: reads_file}, history=SimulatedHistory([[]]), seconds=0.1, budget=120)
    assert ruling(suite.triage()[TEST]) == expected


@pytest.mark.parametrize(
    ("behaviour", "edits", "introduced"),
    [(lambda _: 2, ["f.py"], None), (lambda _: 2, [], False), (noisy, ["f.py"], False)],
    ids=["always stops", "only prose changes", "passes at times"],
)
def test_an_old_miss_does_not_clear_the_checks_after_it(behaviour, edits, introduced):
    suite = Suite({TEST: behaviour}, have_later_checks=(TEST,), history=SimulatedHistory([edits]))
    finding = suite.triage(recorded=True)[TEST]
    assert finding.introduced is introduced and ("checks later" in notes(finding)) is (introduced is None)


@pytest.mark.parametrize(
    ("outside", "edits", "introduced"),
    [((), ["f.py"], False), ((TEST,), ["f.py"], None), ((TEST,), [], False)],
)
def test_an_old_failure_clears_an_edit_only_if_a_check_raised_it(outside, edits, introduced):
    failure = Failure("other", "assert 3 == 4", "AssertionError")
    suite = Suite({TEST: lambda _: failure}, history=SimulatedHistory([edits]), fail_outside_checks=outside)
    assert suite.triage()[TEST].introduced is introduced


def test_one_contaminated_run_of_the_base_is_enough(monkeypatch):
    def first_is_contaminated(suite, trial, *arguments):
        outcome = run(suite, trial, *arguments)
        suite.base_contamination = "" if outcome.contamination and trial.seeds else suite.base_contamination
        return outcome

    run = Suite.run
    monkeypatch.setattr(Suite, "run", first_is_contaminated)
    assert Suite({TEST: noisy}, base_contamination="One build.").triage()[TEST].introduced is None


@pytest.mark.parametrize(("later_checks", "flaky"), [((TEST,), False), ((), True)])
def test_cis_traceback_tells_of_later_checks_where_no_rerun_fails(later_checks, flaky):
    def rare(process):
        return 1.02 if process.in_ci else process.chance.gauss(0.75, 0.06)

    _, finding = with_later_check(fills_a_new_cache, loses_precision(rare), have_later_checks=later_checks)
    assert (finding.verdict, finding.flaky) == ("not-reproduced", flaky)


def test_passing_inputs_that_are_skipped_in_cis_order_are_no_control():
    def skips(process):
        return skip() if process.hidden and process.seeds_imports else noisy(process)

    _, finding = with_later_check(leaves("anything"), skips)
    assert not finding.flaky
    assert "A control could not run" in notes(finding)


def test_chance_does_not_excuse_a_near_miss_in_every_try_in_cis_order():
    def first_call_is_hurt(process):
        is_hurt = "cache" in process.hidden
        process.hidden.discard("cache")
        return 1.01 if is_hurt else process.chance.gauss(0.9, 0.1)

    _, finding = with_later_check(fills_a_new_cache, first_call_is_hurt)
    assert (finding.verdict, finding.flaky) == ("nondeterministic", False)
    assert "even on the inputs that pass alone" in notes(finding)


def test_an_interruption_does_not_undo_a_control_that_has_failed():
    (whole := leaking(fills_a_new_cache)).triage()
    second_failure = next(
        number
        for number, entry in enumerate(whole.evidence[TEST].ledger, start=1)
        if entry.role is Role.WITHOUT_CAUSE
    )
    finding = leaking(fills_a_new_cache).triage(stop_after=second_failure)[TEST]
    assert "a second failure lies behind" in notes(finding)


def test_a_shared_replay_that_there_is_no_time_for_excuses_no_victim():
    suite = leaking(others=2_000, seconds=0.1, budget=120)
    suite.tests |= {f"{TEST}[{number}]": behind_a_leak for number in range(2)}
    findings = suite.triage(recorded=True).values()
    assert {ruling(finding) for finding in findings} == {("leaked-state", False, None)}
    assert max(len(trial.predecessors) for trial in suite.trials) < 2_000


@pytest.mark.parametrize(("count", "flaky"), [(4, True), (5, False)])
def test_up_to_three_further_leaks_are_taken_away_together(count, flaky):
    polluters = {f"test_a.py::test_{number}": writes(**{f"flag{number}": "1"}) for number in range(count)}
    finding = Suite({**polluters, TEST: hurt_by_any}).triage()[TEST]
    assert (finding.verdict, finding.flaky) == ("leaked-state", flaky)
    assert notes(finding).count("It also fails after") == 3


def test_without_a_base_a_failure_behind_a_leak_is_not_called_old():
    finding = leaking(leaves("cache")).triage(base=False)[TEST]
    assert ruling(finding) == ("leaked-state", False, None)
    assert "a second failure lies behind" in notes(finding)
    assert "The base has that too" not in notes(finding)


def test_cis_inputs_that_pass_alone_lead_from_noise_to_the_leak_behind_it():
    def victim(process):
        ratio = noisy(process)
        return 3 if process.settings else 1.05 if process.is_fresh else ratio

    finding = leaking(victim=victim).triage(recorded=True, base=False)[TEST]
    assert (finding.verdict, finding.predecessors) == ("leaked-state", (POLLUTER,))
