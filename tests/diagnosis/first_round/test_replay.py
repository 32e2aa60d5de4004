"""Tests the author's answer: CI's inputs on both sides, before any cause is known."""

import math
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.evidence.controls import Control, not_run
from flaky_numeric.diagnosis.evidence.explanations import Leak, Unknown
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.judge.first_answer import replay_stands
from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Abilities, Attempt, Revision
from flaky_numeric.probe.protocol.records import Conditions
from support.history import SimulatedHistory
from support.simulation import Checks, Skip, Suite, bystanders, measurement, passes

FIRST, TEST, LATER = "test_a.py::test_first", "test_z.py::test_gemm", "test_z.py::test_later"
# The trials that the answer may take: alone, on the base, on the change, and one in CI's order.
ANSWER = 4


def noisy(process, mean=0.84):
    return process.draw().gauss(mean, 0.1)


def seeded(process):
    process.seed(7)
    ratio = noisy(process)
    return 1.05 if process.forced_seed is None else ratio


def broken(_):
    return 50


def fills_a_new_cache(process):
    process.hidden.update([] if process.on_base else ["cache"])


def early_answer(tests, trials=ANSWER, recorded=True, **fields):
    """Return `introduced` of a triage that is stopped after that many trials."""
    finding = Suite(tests, **fields).triage(recorded, stop_after=trials, until_failing=TEST)[TEST]
    assert not finding.flaky
    return finding.introduced


def at_every_stop(tests, **fields):
    """Return the values of `introduced` of a whole triage, and of one that is stopped at each early trial."""
    suite = Suite(tests, **fields)
    whole = suite.triage(True, until_failing=TEST)[TEST]
    stopped = (Suite(tests, **fields).triage(True, stop_after=n, until_failing=TEST) for n in range(1, 9))
    return {whole.introduced, *(findings[TEST].introduced for findings in stopped)}


@pytest.mark.parametrize("earlier", [0, 3], ids=["first in CI", "after other tests"])
@pytest.mark.parametrize("behaviour", [noisy, seeded, broken])
def test_an_old_failure_is_not_the_changes_after_four_trials(behaviour, earlier):
    assert early_answer({**bystanders(earlier), TEST: behaviour}, trials=ANSWER if earlier else 3) is False


@pytest.mark.parametrize("behaviour", [noisy, seeded])
def test_one_flake_is_explained_in_eight_trials(behaviour):
    suite = Suite({TEST: behaviour})
    finding = suite.triage(recorded=True)[TEST]

    assert (finding.verdict, finding.flaky, finding.introduced) == ("seed-sensitive", True, False)
    assert len(suite.trials) <= 8


def test_progress_says_what_is_known():
    suite = Suite({TEST: broken})
    suite.triage()
    assert suite.standings[:3] == ["0 of 1 settled", *["not this change; finding the cause"] * 2]

    suite = Suite({TEST: broken, LATER: lambda process: 0.5 if process.on_base else 50})
    suite.triage()
    assert list(dict.fromkeys(suite.standings)) == [
        "0 of 2 settled",
        "0 of 2 settled; 1 more not this change",
        "1 of 2 settled; 1 more not this change",
        "2 of 2 settled",
    ]


def test_without_a_record_an_unseeded_flake_has_no_early_answer():
    assert early_answer({TEST: noisy}, recorded=False) is None


def worse(process):
    return noisy(process) + 0.1 * (not process.on_base)


def other_elements(process):
    return measurement(50, mismatched=1_000 if process.on_base else 1_060)


def lost_its_seed(process):
    if process.on_base:
        process.own_seeds += (7,)
    return noisy(process)


def reads_the_changes_cache(process):
    return process.cached("table", lambda: 0.5 if process.on_base else 50)


def needs_what_the_base_sets_up(process):
    return 0.5 if process.on_base and process.hidden else 50


def unmeasured(process):
    return Failure("other", "not sorted", "AssertionError") if noisy(process) > 1 else None


@pytest.mark.parametrize(
    "behaviour", [worse, other_elements, reads_the_changes_cache, needs_what_the_base_sets_up]
)
def test_a_failure_that_the_change_brings_or_worsens_is_cleared_at_no_stop(behaviour):
    assert False not in at_every_stop({FIRST: lambda process: process.hidden.add("x"), TEST: behaviour})


def test_cis_random_state_does_not_hide_a_lost_seed():
    assert early_answer({TEST: lost_its_seed}) is None


def test_a_contaminated_base_gives_no_early_answer():
    assert early_answer({TEST: broken}, base_contamination="It loaded the change's library.") is None


def test_a_failure_without_figures_is_cleared_only_on_cis_own_inputs():
    def mostly(process):
        return Failure("other", "assert 1 == 2", "AssertionError") if noisy(process) > 0.5 else None

    assert early_answer({TEST: mostly}, recorded=False) is None
    assert early_answer({TEST: unmeasured}) is False


def test_one_figure_that_may_hide_other_elements_gives_no_early_answer():
    tests = {TEST: lambda _: measurement(math.inf)}

    assert early_answer(tests) is None
    assert early_answer(tests, history=SimulatedHistory([[]])) is False


def test_a_flake_that_made_ci_skip_a_test_gives_no_early_answer():
    def sets_up(process):
        process.hidden.update(["ready"] if (ratio := noisy(process)) <= 1 else [])
        return ratio

    def needs_it(process):
        if not process.hidden:
            raise Skip

    assert early_answer({TEST: sets_up, LATER: needs_it}) is None


def test_a_stream_that_an_import_seeds_is_replayed_in_the_bases_order():
    def draws_more(process):
        for _ in range(1 if process.on_base else 2):
            process.draw()

    def unlucky_after_two_draws(process):
        is_unlucky, ratio = process.stream == in_ci, min(1, noisy(process))
        return 1.05 if is_unlucky else ratio

    tests = {"test_z.py": lambda process: process.seed(0), FIRST: draws_more}
    in_ci = Suite({**tests, TEST: broken}).run_in_ci(recorded=True).failures[0].random_state["torch"]
    assert False not in at_every_stop({**tests, TEST: unlucky_after_two_draws})


def then(first, second):
    return lambda process: Checks((first(process), second(process)))


def right(_):
    return 0.2


@pytest.mark.parametrize("earlier", [{}, {FIRST: passes}], ids=["first in CI", "after another test"])
@pytest.mark.parametrize("first", [noisy, broken])
class TestLaterChecks:
    def test_are_compared_too(self, first, earlier):
        suite = Suite({**earlier, TEST: then(first, right)}, have_later_checks=(TEST,))
        assert suite.triage(True)[TEST].introduced is False

    def test_that_the_change_breaks_are_named(self, first, earlier):
        tests = {**earlier, TEST: then(first, lambda process: 0.2 if process.on_base else 70)}
        finding = Suite(tests, have_later_checks=(TEST,)).triage(True, until_failing=TEST)[TEST]
        assert finding.introduced is not False
        assert not finding.flaky
        # CI may itself have failed at the second check.
        assert first is noisy or "fails on this change, and the base does better" in " ".join(finding.notes)

    def test_with_a_larger_error_give_no_early_answer(self, first, earlier):
        tests = {**earlier, TEST: then(first, lambda process: 0.2 if process.on_base else 0.9)}
        assert early_answer(tests, trials=5, have_later_checks=(TEST,)) is None

    def test_that_lacked_cis_conditions_give_no_early_answer(self, first, earlier):
        conditions = Conditions(variables={"NVIDIA_TF32_OVERRIDE": "1"})
        tests = {**earlier, TEST: then(first, right)}
        assert False not in at_every_stop(tests, have_later_checks=(TEST,), conditions=conditions)


@pytest.mark.parametrize("first", [noisy, broken])
def test_a_later_check_that_only_cis_earlier_tests_break_is_seen(first):
    tests = {FIRST: fills_a_new_cache, TEST: then(first, lambda p: 70 if p.hidden and not p.in_ci else 0.2)}
    assert False not in at_every_stop(tests, have_later_checks=(TEST,))


def test_a_later_check_that_earlier_tests_break_on_the_base_too_is_old():
    tests = {FIRST: lambda p: p.hidden.add("x"), TEST: then(broken, lambda p: 70 if p.hidden else 0.2)}
    assert early_answer(tests, trials=5, have_later_checks=(TEST,)) is False


def test_later_checks_that_there_is_no_time_to_run_in_cis_order_give_no_early_answer():
    tests = {**bystanders(200), TEST: then(noisy, right)}
    assert False not in at_every_stop(tests, have_later_checks=(TEST,), seconds=1, budget=120)


def test_the_early_answer_is_withdrawn_once_other_seeds_differ():
    def worse_on_other_inputs(process):
        return seeded(process) + 0.02 * (process.forced_seed is not None and not process.on_base)

    suite = Suite({TEST: worse_on_other_inputs})
    suite.triage(True)
    swept = next(
        n for n, trial in enumerate(suite.trials, 1) if trial.revision is Revision.BASE and trial.sets_seeds
    )

    assert early_answer({TEST: worse_on_other_inputs}, trials=swept) is not False


def test_the_early_answer_is_withdrawn_once_a_rerun_fails_worse():
    def nan_at_a_seed(process):
        return math.nan if process.forced_seed == 60 and not process.on_base else noisy(process)

    assert early_answer({TEST: nan_at_a_seed}, trials=3) is False
    assert early_answer({TEST: nan_at_a_seed}, trials=5) is None


def test_the_early_answer_is_withdrawn_if_cis_inputs_pass_in_another_process():
    def follows_the_hash_seed(process):
        return 0.5 if process.hash_seed == 1 else 50

    assert early_answer({TEST: follows_the_hash_seed}, trials=2) is False
    assert early_answer({TEST: follows_the_hash_seed}, trials=3) is None


@pytest.mark.parametrize("passes_over_nan", [False, True])
def test_a_replayed_miss_is_still_tried_with_filled_memory(passes_over_nan):
    def reads_memory(process):
        garbage = process.empty(3)
        return noisy(process) + (max(0.0, garbage) if passes_over_nan else garbage)

    finding = Suite({TEST: reads_memory}).triage(True)[TEST]
    assert (finding.verdict, finding.flaky) == ("intermittent-bug", False)


def test_edited_test_code_that_computes_a_worse_result_is_not_cleared_by_the_bases_library():
    def in_the_tests(process):
        return replace(measurement(50), mismatched=1_000 if process.has_old_tests else 1_060)

    assert Suite({TEST: in_the_tests}, edits_tests=True).triage()[TEST].introduced is not False


def test_a_seeded_stream_that_only_imports_have_moved_gives_no_early_answer():
    def unlucky_after_a_draw(process):
        is_unlucky, ratio = process.stream == in_ci, min(1, noisy(process))
        return 1.05 if is_unlucky else ratio

    def suite(behaviour):
        imports = {
            "test_z.py": lambda process: process.seed(0),
            "test_zz.py": lambda process: noisy(process) * 0,
        }
        return {**imports, TEST: behaviour, "test_zz.py::test_last": passes}

    in_ci = Suite(suite(broken)).run_in_ci(recorded=True).failures[0].random_state["torch"]
    assert early_answer(suite(unlucky_after_a_draw)) is None


def test_a_further_failure_that_no_rerun_has_gives_no_early_answer():
    def with_a_teardown(process):
        return [50, Failure("other", "leaked", "ResourceWarning") if process.in_ci else None]

    suite = Suite({TEST: with_a_teardown})
    run = suite.run_in_ci(recorded=True)
    # JUnit lists a teardown's error apart from the test's own failure.
    suite.run_in_ci = lambda _: replace(run, failures=(replace(run.failures[0], in_one_attempt=()),))
    assert suite.triage(True, stop_after=ANSWER)[TEST].introduced is None


def test_cis_inputs_that_fail_with_another_error_do_not_explain_the_failure():
    def rare(process):
        return 2 + bool(process.hidden) if process.draw().random() < 0.02 else 0.5

    finding = Suite({FIRST: fills_a_new_cache, TEST: rare}).triage(True)[TEST]
    assert not finding.flaky
    assert finding.introduced is not False


def test_a_sweep_that_its_shared_process_did_not_reach_gets_its_own():
    suite = Suite({TEST: noisy})
    run = suite.run

    def ending_after_the_first_part(trial, target, timeout):
        outcome = run(trial, target, timeout)
        return replace(outcome, attempts=tuple(attempt for attempt in outcome.attempts if not attempt.part))

    suite.run = ending_after_the_first_part
    assert suite.triage(True)[TEST].flaky
    assert any(
        trial.seeds and trial.revision is Revision.CHANGE and not trial.fresh for trial in suite.trials
    )


def test_a_later_failure_whose_other_elements_grow_is_not_the_same():
    def grows(process):
        return replace(measurement(70, mismatched=100), typical_miss=1e-3 if process.on_base else 4e-3)

    assert False not in at_every_stop({TEST: then(broken, grows)}, have_later_checks=(TEST,))


def test_a_later_check_that_reads_uninitialised_memory_is_not_cleared():
    tests = {TEST: then(broken, lambda process: 0.2 if process.on_base else 0.2 + process.empty(3))}
    assert Suite(tests, have_later_checks=(TEST,)).triage(True)[TEST].introduced is not False


def test_a_tightened_bound_gives_no_early_answer():
    def tightened(process):
        ratio = 1.1 if process.forced_seed is None else noisy(process)
        return (
            measurement(ratio) if process.on_base else replace(measurement(ratio), atol=5e-5, ratio=2 * ratio)
        )

    assert early_answer({TEST: tightened}, trials=2) is None


def test_a_gross_miss_under_a_hash_seed_that_the_base_never_had_is_not_cleared():
    def in_set_order(process):
        return 1_000 if process.hash_seed == 1 and not process.on_base else seeded(process)

    finding = Suite({TEST: in_set_order}).triage(True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None)


def test_a_replay_that_the_change_skips_shows_nothing():
    def skips_on_cis_inputs(process):
        if (ratio := noisy(process)) > 1 and not (process.on_base or process.in_ci):
            raise Skip
        return ratio

    assert False not in at_every_stop({TEST: skips_on_cis_inputs})


def test_a_stored_file_that_only_the_change_reads_gives_no_early_answer():
    tests = {TEST: lambda process: 50 if process.on_base else process.cached("table", lambda: 50)}
    assert early_answer(tests, trials=2) is None


def test_a_hypothesis_example_gives_no_early_answer():
    failure = Failure("numeric", "off", measurement=measurement(50), examples=("test_gemm(n=1)",))
    assert early_answer({TEST: lambda _: failure}, trials=2) is None


@pytest.mark.parametrize(("earlier", "introduced"), [(0, False), (1, None)])
def test_a_pass_alone_vouches_for_later_checks_only_if_no_test_came_first(earlier, introduced):
    tests = {**bystanders(earlier), TEST: noisy}
    assert early_answer(tests, have_later_checks=(TEST,)) is introduced


def test_a_failure_that_follows_from_another_gives_no_early_answer():
    def fails_halfway(process):
        process.hidden.add("buffer")
        return 50

    others = {f"test_b.py::test_b[{number}]": broken for number in range(3)}
    assert early_answer({FIRST: fails_halfway, **others, TEST: lambda p: 70 if p.hidden else 0.5}) is None


def test_a_change_of_prose_stays_cleared_although_the_rest_of_the_test_is_unseen():
    assert early_answer({TEST: broken}, have_later_checks=(TEST,), history=SimulatedHistory([[]])) is False


def test_the_early_answer_is_withdrawn_once_a_rerun_fails_in_another_way():
    def raises_at_a_seed(process):
        return Failure("other", "singular", "LinAlgError") if process.forced_seed == 60 else noisy(process)

    assert early_answer({TEST: raises_at_a_seed}, trials=5) is None


@pytest.mark.parametrize(
    "instead",
    [
        {"explanation": Leak(predecessors=(FIRST,))},
        {"explanation": Unknown(problem=Problem(Reason.RERUNS_DISAGREE))},
        {"baseline": Baseline(BaseResult.UNDECIDED)},
    ],
    ids=["a leak", "reruns that disagree", "an undecided comparison"],
)
def test_the_early_answer_stands_only_if_nothing_but_time_was_lacking(instead):
    suite = Suite({TEST: broken})
    suite.triage(stop_after=3)
    evidence = suite.evidence[TEST]
    evidence.ledger.controls[Control.FLOAT64] = not_run(Problem(Reason.TOO_SLOW))
    with_no_time = replace(
        evidence, baseline=replace(evidence.baseline, problem=Problem(Reason.OUT_OF_BUDGET))
    )

    assert replay_stands(with_no_time)
    assert not replay_stands(replace(with_no_time, **instead))


def test_a_fill_that_could_not_be_hooked_is_no_control():
    suite = Suite({TEST: noisy})
    run = suite.run
    suite.run = lambda trial, *rest: replace(run(trial, *rest), failed_hooks=("empty",) if trial.fill else ())
    assert not suite.triage(True)[TEST].flaky


def test_a_replay_on_one_gpu_does_not_stand_in_for_a_test_that_had_two():
    abilities = Abilities(order=True, state=True, seeds=True, hides_gpus=True)
    suite = Suite({TEST: seeded}, abilities=abilities, gpus=2, rerun_gpus=2)
    suite.triage(True)
    assert all(trial.all_gpus for trial in suite.trials if trial.fill or trial.sets_seeds)


def test_a_later_failure_is_not_old_if_the_bases_earlier_tests_ran_the_changes_code():
    tests = {FIRST: lambda p: p.hidden.add("x"), TEST: then(broken, lambda p: 70 if p.hidden else 0.2)}
    suite = Suite(tests, have_later_checks=(TEST,))
    run = suite.run

    def contaminating(trial, *rest):
        is_affected = trial.goes_on and trial.predecessors and trial.revision is Revision.BASE
        return replace(run(trial, *rest), contamination="It loaded the change's." if is_affected else "")

    suite.run = contaminating
    assert suite.triage(True, stop_after=5)[TEST].introduced is None


def test_a_later_failure_that_shows_one_figure_gives_no_early_answer():
    tests = {TEST: then(broken, lambda _: measurement(math.inf))}
    assert False not in at_every_stop(tests, have_later_checks=(TEST,))


def test_a_later_failure_that_follows_from_the_miss_on_both_sides_leaves_a_flake_flaky():
    def behaviour(process):
        ratio = noisy(process)
        follows = Failure("other", f"not ready at {process.chance.random()}", "AssertionError")
        follows = replace(follows, statement="assert ready()" + "  # A note." * (not process.on_base))
        return Checks((ratio, follows if ratio > 1 else None))

    finding = Suite({TEST: behaviour}, have_later_checks=(TEST,)).triage(True)[TEST]
    assert (finding.flaky, finding.introduced) == (True, False)


@pytest.mark.parametrize(("on_change", "is_named"), [(69, False), (90, True)])
def test_a_later_failure_of_both_sides_is_named_only_if_it_is_worse(on_change, is_named):
    tests = {TEST: then(broken, lambda process: 70 if process.on_base else on_change)}
    finding = Suite(tests, have_later_checks=(TEST,)).triage(True)[TEST]
    assert ("the base does better" in " ".join(finding.notes)) is is_named


def test_a_process_that_dies_of_going_on_leaves_a_flake_flaky():
    suite = Suite({TEST: then(seeded, right)}, have_later_checks=(TEST,))
    run, death = suite.run, Attempt(TEST, "failed", Failure("crash", "Aborted"), has_died=True)
    suite.run = lambda trial, *rest: replace(
        run(trial, *rest), **({"attempts": (death,)} if trial.goes_on else {})
    )
    assert suite.triage(True)[TEST].flaky


def test_a_part_of_the_test_that_the_replay_does_not_reach_is_tried_with_filled_memory():
    def reads_memory_later(process):
        return ratio if (ratio := noisy(process)) > 1 else ratio + process.empty(3)

    for seed in range(5):
        finding = Suite({TEST: reads_memory_later}, have_later_checks=(TEST,), seed=seed).triage(True)[TEST]
        assert (finding.verdict, finding.flaky) == ("intermittent-bug", False)


WRONG = Failure("other", "assert False", "AssertionError")


@pytest.mark.parametrize(
    ("on_base", "on_change"),
    [
        ((1.2, None), (WRONG, None)),
        ((WRONG, None), (None, replace(WRONG, message="assert False\n where False = b()"))),
        ((500, 0.2), (500, 60)),
    ],
    ids=["for a near miss", "at another check", "beside a larger one"],
)
def test_a_new_later_failure_is_not_excused_by_an_old_one(on_base, on_change):
    def behaviour(process):
        ratio = seeded(process)
        return Checks((ratio, *((on_base if process.on_base else on_change) if ratio > 1 else ())))

    finding = Suite({TEST: behaviour}, have_later_checks=(TEST,)).triage(True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None)
    assert "the base does better" in " ".join(finding.notes)


def test_a_later_failure_without_figures_that_only_filled_memory_shows_counts():
    def finite(process):
        return WRONG if not process.on_base and math.isnan(process.empty(3)) else None

    finding = Suite({TEST: then(seeded, finite)}, have_later_checks=(TEST,)).triage(True)[TEST]
    assert (finding.flaky, finding.introduced) == (False, None)


def test_what_later_failures_leave_on_the_base_does_not_make_a_later_check_old():
    def switches_on(process):
        process.hidden.add("fast")
        return 50

    second = then(broken, lambda process: 70 if process.hidden or not process.on_base else 0.2)
    tests = {TEST: second} | {f"test_zz.py::test_later[{number}]": switches_on for number in range(3)}
    assert False not in at_every_stop(tests, have_later_checks=(TEST,))
