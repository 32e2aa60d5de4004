"""Tests many failures at once: what they may share, and what each must prove for itself."""

import random
import time
from collections import Counter
from dataclasses import replace

import pytest

from flaky_numeric.config import Arm
from flaky_numeric.model.results import Failure
from flaky_numeric.model.trials import Revision
from flaky_numeric.report.causes import causes_of
from support.simulation import Suite, bystanders, leaves, measurement, sets

STRANGER, DTYPE = "test_ops.py::test_stranger", "torch.default_dtype"
FAULT = Failure("device-fault", "CUDA error: an illegal memory access was encountered")


def broken_by_change(process, ratio=50):
    return 0.1 if process.on_base else ratio


def shapes(count, behaviour=broken_by_change):
    return {f"test_ops.py::test_softmax[{number}]": behaviour for number in range(count)}


def functions(count, behaviour=broken_by_change):
    return {f"test_ops.py::test_{number}": behaviour for number in range(count)}


def verdicts(findings):
    return Counter(finding.verdict for finding in findings.values())


def runs_of(test, suite):
    return sum(trial.runs_of_each for trial in suite.trials if test in trial.victims)


@pytest.mark.parametrize("count", [1, 8, 2_000])
def test_one_edit_is_settled_in_ten_processes_however_many_tests_it_breaks(count):
    suite = Suite(shapes(count))
    findings = suite.triage()
    assert verdicts(findings) == {"regression": count} and len(suite.trials) <= 10
    assert all(finding.introduced and finding.repro == f"pytest {test}" for test, finding in findings.items())


@pytest.mark.parametrize(("count", "budget", "before_last"), [(3, 900, 10), (3, 3, 1), (4, 900, 0)])
def test_the_first_of_a_few_is_settled_before_the_others_run_if_that_is_cheap(count, budget, before_last):
    suite = Suite(functions(count), budget=budget)
    run = suite.run
    suite.run = lambda trial, *rest: time.sleep(0.02 * trial.fresh) or run(trial, *rest)
    assert verdicts(suite.triage()) == {"regression": count}
    assert [list(suite.tests)[-1] in trial.victims for trial in suite.trials].index(True) == before_last


def test_a_regression_on_random_inputs_is_not_said_to_be_unlike_cis():
    def kernel(process):
        process.draw()
        return broken_by_change(process, 50 if process.in_ci else 20 if process.forced_seed is None else 55)

    (finding,) = Suite(functions(1, kernel)).triage().values()
    assert finding.verdict == "regression" and not finding.notes


def test_a_change_that_also_edits_the_tests_is_tried_on_the_bases_library():
    tests = shapes(8) | {STRANGER: lambda process: 0.1 if process.has_old_tests else 50}
    findings = Suite(tests, edits_tests=True, new=("test_ops.py::test_softmax[3]",)).triage()
    assert verdicts(findings) == {"regression": 8, "reproducible": 1} and findings[STRANGER].introduced


def test_failures_that_the_base_has_too_share_their_processes():
    few, many = (Suite(shapes(count, lambda _: 50), seconds=1, budget=9_000) for count in (2, 100))
    findings = many.triage(recorded=True, base=False) | few.triage(recorded=True, base=False)
    assert verdicts(findings) == {"reproducible": 100} and len(many.trials) == len(few.trials)


def test_a_kernel_that_is_worse_on_most_seeds_is_compared_over_seeds_in_shared_processes():
    def worse(process):
        process.seed(0)
        return (0.8 if process.on_base else 1.0) + process.draw().gauss(0, 0.05) + 0.3 * is_own(process)

    def is_own(process):
        return process.forced_seed is None and not process.on_base

    one, many = Suite(shapes(1, worse)), Suite(shapes(30, worse))
    assert verdicts(one.triage()) == {"regression": 1} and verdicts(many.triage()) == {"regression": 30}
    assert len(many.trials) < 3 * len(one.trials)


def leaks_when_it_fails(process):
    if not process.on_base:
        sets(DTYPE, "float16")(process)
    return broken_by_change(process)


def test_a_victim_between_failing_tests_that_leak_a_setting_is_no_regression():
    victim = {STRANGER: lambda process: 50 if process.settings else 0.1}
    findings = Suite(shapes(4, leaks_when_it_fails) | victim | functions(4, leaks_when_it_fails)).triage()
    assert verdicts(findings) == {"regression": 8, "leaked-state": 1}


@pytest.mark.parametrize("start_seconds", [0, 60], ids=["one seed", "several seeds"])
def test_nor_is_the_victim_of_what_no_setting_shows(start_seconds):
    def fills_cache_when_it_fails(process):
        process.hidden.update([] if process.on_base else ["cache"])
        return broken_by_change(process)

    tests = shapes(2, fills_cache_when_it_fails) | {STRANGER: lambda process: 50 if process.hidden else 0.1}
    assert verdicts(Suite(tests, start_seconds=start_seconds).triage()) == {
        "regression": 2,
        "leaked-state": 1,
    }


def test_an_old_failure_cannot_hide_a_regression_behind_what_it_leaves():
    tests = {
        "test_ops.py::test_old": lambda process: process.hidden.add("mess") or 50,
        "test_ops.py::test_older": lambda process: process.hidden.add("mess") or 50,
        "test_ops.py::test_tidies": lambda process: process.hidden.clear(),
        STRANGER: lambda process: 50 if process.hidden else broken_by_change(process),
    }
    assert Suite(tests).triage()[STRANGER].verdict == "regression"


def test_each_of_several_intermittent_bugs_is_called_one():
    def sometimes_wrong(process):
        process.seed(0)
        return 500 if process.forced_seed in (None, 7, 31) else 0.5 + process.draw().random() / 10

    assert verdicts(Suite(shapes(3, sometimes_wrong)).triage()) == {"intermittent-bug": 3}


def test_one_exception_in_the_first_round_is_not_put_down_to_the_probe():
    def raises_once(process):
        if process.hash_seed == 1 and process.forced_seed == 1 and not process.on_base:
            return Failure("other", "out of range", "IndexError")
        return shifted_stream(process)

    assert not Suite({STRANGER: raises_once}).triage()[STRANGER].flaky


def test_no_failure_is_lost_between_devices():
    tests = {}
    for name in map(str, range(12)):
        tests[f"test_ops.py::test_leaks_{name}"] = leaves(name)
        tests[f"test_ops.py::test_victim[{name}]"] = lambda process, name=name: (
            2 if name in process.hidden else 0.1
        )
    suite = Suite(tests)
    run = suite.run
    # Gives the other devices their turn.
    suite.run = lambda *trial: time.sleep(0.0005) or run(*trial)
    assert verdicts(suite.triage(devices=4)) == {"leaked-state": 12}


def test_the_victim_of_an_old_failure_is_cleared():
    def leaks(process):
        sets(DTYPE, "float16")(process)
        return 50

    findings = Suite(shapes(3, leaks) | {STRANGER: lambda process: 50 if process.settings else 0.1}).triage()
    assert verdicts(findings) == {"reproducible": 3, "leaked-state": 1} and findings[STRANGER].flaky


def test_a_gross_miss_beside_other_failing_tests_is_not_called_an_intermittent_bug():
    def leaves_garbage(process):
        process.hidden.update([] if process.in_ci else ["mess"])
        return 50

    def noisy(process):
        return 500 if process.hidden else 0.9 + process.draw().gauss(0, 0.1)

    suite = Suite(shapes(2, leaves_garbage) | {STRANGER: noisy}, seconds=100, budget=90_000)
    finding = suite.triage(recorded=True, until_failing=STRANGER)[STRANGER]
    assert (finding.verdict, finding.flaky) == ("seed-sensitive", False)


def shifted_stream(process):
    """Return the error where the change draws once more, so that the test's own seed is unlucky."""
    process.seed(0)
    if process.forced_seed is None:
        return 0.9 if process.on_base else 1.05
    return 0.85 + random.Random(process.draw().random() + process.on_base).gauss(0, 0.1)


@pytest.mark.parametrize(
    ("behaviour", "verdict"),
    [
        (lambda _: 50, "reproducible"),
        (shifted_stream, "seed-sensitive"),
        (lambda process: 1.2 if process.tuned() else 0.8, "nondeterministic"),
        (lambda process: 50 if process.empty(7) != 0 or is_dirty(process) else 0.1, "intermittent-bug"),
    ],
    ids=["old", "stream", "autotuner", "garbage"],
)
def test_a_stranger_among_regressions_gets_its_own_verdict(behaviour, verdict):
    findings = Suite(shapes(8) | {STRANGER: behaviour}).triage(until_failing=STRANGER)
    assert verdicts(findings) == {"regression": 8, verdict: 1} and findings[STRANGER].verdict == verdict


def is_dirty(process):
    """Return whether memory happens to hold garbage, as it does in the checkout and not on the base."""
    return process.fill is None and not process.on_base


def test_a_test_that_faults_in_a_shared_process_spoils_no_other():
    def faults_on_other_seeds(process):
        process.hidden.update(["dead"] if process.forced_seed is not None and not process.on_base else [])
        return FAULT if process.hidden else broken_by_change(process)

    def innocent(process):
        return FAULT if process.hidden else broken_by_change(process)

    findings = Suite(shapes(3, innocent) | {STRANGER: faults_on_other_seeds}).triage()
    others = [finding for test, finding in findings.items() if test != STRANGER]
    assert {finding.verdict for finding in others} == {"regression"}
    assert not any("illegal" in row.note for finding in others for row in finding.trials)


@pytest.mark.parametrize(("ratio", "first", "others"), [(50, 6, 6), (2, 10, 8)], ids=["gross", "near"])
def test_slow_tests_are_run_fewer_times(ratio, first, others):
    suite = Suite(shapes(4, lambda process: broken_by_change(process, ratio)), seconds=2)
    assert verdicts(suite.triage()) == {"regression": 4}
    assert [runs_of(test, suite) for test in suite.tests] == [first, others, others, others]


def test_so_are_quick_ones_if_ten_processes_would_take_half_the_budget():
    suite = Suite(shapes(2), budget=5)
    run = suite.run
    suite.run = lambda trial, *rest: time.sleep(0.51 * trial.fresh) or run(trial, *rest)
    assert verdicts(suite.triage()) == {"regression": 2} and len(suite.trials) == 6


def test_a_slow_gross_miss_whose_inputs_may_differ_gets_every_pair():
    suite = Suite(
        shapes(1, lambda process: broken_by_change(process, 50 + 50 * process.draw().random())), seconds=9
    )
    assert verdicts(suite.triage()) == {"regression": 1} and len(suite.trials) == 10


def test_other_expected_values_that_no_seed_moves_settle_nothing():
    def other_inputs(process):
        return replace(measurement(broken_by_change(process, 2)), scale=1 + process.on_base)

    assert verdicts(Suite(shapes(3, other_inputs)).triage()) == {"inconclusive": 3}


def test_an_unseeded_test_that_sometimes_passes_gets_a_command_with_a_seed():
    def mostly_fails(process):
        return 0.5 if process.on_base or process.forced_seed == 6 else 2 + process.draw().random()

    (finding,) = Suite(shapes(1, mostly_fails), start_seconds=60).triage().values()
    assert finding.verdict == "regression" and finding.seeds


def test_tests_too_slow_for_one_batch_are_settled_a_few_at_a_time_with_every_function_first():
    suite = Suite(shapes(100) | {STRANGER: broken_by_change}, seconds=10)
    findings = suite.triage(stop_after=7)
    assert verdicts(findings) == {"regression": 3, "inconclusive": 98}
    assert findings[STRANGER].verdict == "regression"


def test_what_is_unfinished_shows_its_evidence_in_one_block_for_each_group():
    findings = Suite(functions(200) | shapes(5, lambda _: 50)).triage(stop_after=5)
    assert verdicts(findings) == {"inconclusive": 205}
    causes = causes_of(list(findings.values()))
    assert sorted(len(cause.findings) for cause in causes) == [5, 200]
    rows = {row.label.partition(" (")[0]: row.failed for row in findings["test_ops.py::test_9"].trials}
    assert rows == {"Alone": 1, "Base, alone": 0, "Alone, other seeds in several processes": 1}


@pytest.mark.parametrize(("count", "blocks"), [(3, 3), (4, 1)])
def test_a_few_regressed_functions_keep_their_own_blocks(count, blocks):
    assert len(causes_of(list(Suite(functions(count)).triage().values()))) == blocks


def test_every_failure_has_its_verdict_before_any_gets_an_arm():
    suite = Suite(shapes(3) | {STRANGER: lambda _: 50})
    findings = suite.triage(arms={"sync": Arm(env={"SYNC": "1"})})
    last_on_base = max(index for index, trial in enumerate(suite.trials) if trial.revision is Revision.BASE)
    assert not any(trial.environment for trial in suite.trials[:last_on_base])
    assert all(finding.trials[-1].label.startswith("Arm") for finding in findings.values())


def test_a_seeded_test_that_passes_on_some_other_seed_is_settled_in_the_first_round():
    def mostly_fails(process):
        process.seed(0)
        return 0.5 if process.on_base or process.forced_seed == 6 else 2 + process.draw().random()

    suite = Suite(shapes(1, mostly_fails), start_seconds=60)
    (finding,) = suite.triage().values()
    assert (finding.verdict, len(suite.trials)) == ("regression", 10)


def worse_on_most_seeds(process):
    process.seed(0)
    is_own = process.forced_seed is None and not process.on_base
    return (0.8 if process.on_base else 0.9) + process.draw().gauss(0, 0.05) + 0.3 * is_own


def test_noise_in_a_regressions_group_gets_a_study_of_its_own():
    findings = Suite(shapes(2, worse_on_most_seeds) | {STRANGER: shifted_stream}).triage()
    assert verdicts(findings) == {"regression": 2, "seed-sensitive": 1}


def test_a_regression_does_not_speak_for_a_neighbour_that_earlier_tests_make_worse():
    def hurt_by_a_cache(process):
        return worse_on_most_seeds(process) + 0.5 * bool(process.hidden)

    tests = {"test_a.py::test_fills": leaves("cache"), **shapes(2, worse_on_most_seeds)}
    findings = Suite(tests | {STRANGER: hurt_by_a_cache}).triage()
    assert verdicts(findings) == {"regression": 2, "inconclusive": 1}
    assert "worse in CI's order than alone" in findings[STRANGER].notes[0]


def test_the_runs_that_another_test_has_spoilt_in_a_shared_study_are_repeated():
    def faults_on_poison(process):
        process.hidden.update(["dead"] if process.fill == "nan" else [])
        return innocent(process)

    def innocent(process):
        return FAULT if process.hidden else 50

    findings = Suite(shapes(3, innocent) | {STRANGER: faults_on_poison}).triage()
    others = [finding for test, finding in findings.items() if test != STRANGER]
    assert {(finding.verdict, finding.introduced) for finding in others} == {("reproducible", False)}
    assert not any("illegal" in row.note for finding in others for row in finding.trials)


def test_an_unlucky_seed_among_old_failures_gets_its_own_verdict():
    def unlucky(process):
        process.seed(0)
        swept = process.draw().gauss(0.84, 0.1)
        return 1.05 if process.forced_seed is None else swept

    findings = Suite(shapes(2, lambda _: 50) | {STRANGER: unlucky}).triage()
    assert verdicts(findings) == {"reproducible": 2, "seed-sensitive": 1}


def test_a_leak_that_is_proven_stays_named_if_the_time_ends_among_its_other_victims():
    victims = {f"test_z.py::test_z[{n}]": lambda process: 50 if process.settings else 0.1 for n in range(5)}
    tests = {"test_a.py::test_half": sets("torch.default_dtype", "float16")} | bystanders(30) | victims
    whole = Suite(tests)
    whole.triage(recorded=True)
    shared = next(n for n, trial in enumerate(whole.trials, 1) if len(trial.victims) == 4)

    first = Suite(tests).triage(recorded=True, stop_after=shared)["test_z.py::test_z[0]"]
    assert (first.verdict, first.flaky) == ("leaked-state", False)


def test_a_regression_is_not_old_for_what_a_later_old_failure_leaves_on_the_base():
    def switches_on(process):
        process.hidden.add("fast")
        return 50

    behaviours = (
        lambda _: 50,
        lambda process: 50 if process.hidden or not process.on_base else 0.1,
        switches_on,
        switches_on,
    )
    findings = Suite(
        {f"test_a.py::test_{name}": test for name, test in zip("abcd", behaviours, strict=True)}
    ).triage()
    assert [finding.introduced for finding in findings.values()] == [False, True, False, False]
