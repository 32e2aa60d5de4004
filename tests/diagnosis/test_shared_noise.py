"""Tests that many flakes share their processes, and that none of them hides another's bug."""

import math
from itertools import permutations

import pytest

from flaky_numeric.diagnosis.shared_noise import separating_groups
from support.simulation import Suite

TEST = "test_7.py::test_sums"


def unlucky(process):
    """Miss narrowly on the test's own seed, and on one other seed in twenty."""
    process.seed(7)
    ratio = process.draw().gauss(0.84, 0.1)
    return 1.05 if process.forced_seed is None else ratio


def flakes(count):
    return {f"test_{number}.py::test_sums": unlucky for number in range(count)}


def not_flaky(findings):
    return {test for test, finding in findings.items() if not finding.flaky}


def test_twenty_flakes_take_no_more_than_24_processes():
    suite = Suite(flakes(20))
    findings = suite.triage(recorded=True)

    assert {(f.verdict, f.flaky, f.introduced) for f in findings.values()} == {
        ("seed-sensitive", True, False)
    }
    assert len(findings) == 20
    assert len(suite.trials) <= 24


def test_slow_flakes_are_swept_in_batches_that_fit_the_budget():
    suite = Suite(flakes(8), seconds=1, budget=800)
    suite.triage(recorded=True)

    assert max(len(trial.victims) for trial in suite.trials if trial.sets_seeds) == 3


def nan_at_a_seed(process):
    return math.nan if process.forced_seed == 60 else unlucky(process)


def worse_at_other_seeds(process):
    return unlucky(process) + 0.2 * (process.forced_seed is not None and not process.on_base)


def reads_memory(process):
    return unlucky(process) + process.empty(3)


def always_near(process):
    unlucky(process)
    return 1.05


@pytest.mark.parametrize("bug", [nan_at_a_seed, worse_at_other_seeds, reads_memory, always_near])
def test_a_bug_among_flakes_gets_the_verdict_that_it_gets_alone(bug):
    findings = Suite(flakes(10) | {TEST: bug}).triage(recorded=True)
    alone = Suite({TEST: bug}).triage(recorded=True)[TEST]

    assert not_flaky(findings) == {TEST}
    assert (findings[TEST].verdict, findings[TEST].introduced) == (alone.verdict, alone.introduced)


def test_a_miss_that_other_flakes_cause_is_not_taken_for_noise():
    def leaks(process):
        process.hidden.add("cache")
        return unlucky(process)

    def hurt(process):
        ratio = unlucky(process)
        return ratio if process.hidden else ratio / 2

    # With a polluter on each side of it, the victim fails in either order.
    tests = flakes(10) | {"test_2.py::test_sums": leaks, TEST: hurt, "test_9.py::test_sums": leaks}
    finding = Suite(tests).triage(recorded=True)[TEST]

    assert (finding.verdict, finding.flaky) == ("leaked-state", False)


@pytest.mark.parametrize(("count", "groups"), [(1, 1), (2, 2), (3, 3), (6, 4), (20, 6), (200, 10)])
def test_each_member_runs_without_each_other_one(count, groups):
    found = list(map(set, separating_groups(range(count))))

    assert len(found) == groups
    assert set().union(*found) == set(range(count))
    assert all(
        any(one in g and other not in g for g in found) for one, other in permutations(range(count), 2)
    )


def leaving(name):
    def behaviour(process):
        process.hidden.add(name)
        return unlucky(process)

    return behaviour


def before_three_flakes(behaviour, left):
    return {"test_0.py::test_first": behaviour} | dict.fromkeys(list(flakes(4))[1:], leaving(left))


def test_what_later_flakes_leave_on_the_base_does_not_make_a_regression_old():
    def fast_by_default(process):
        return unlucky(process) / (2 if process.on_base and not process.hidden else 1)

    for stop_after in (None, *range(1, 12)):
        findings = Suite(before_three_flakes(fast_by_default, "fast")).triage(True, stop_after=stop_after)
        assert findings["test_0.py::test_first"].introduced is not False


def clips_other_inputs(process):
    is_clipped = not (process.on_base or process.hidden) and (process.forced_seed or 0) % 10 == 3
    return unlucky(process) + 50 * is_clipped


def reads_a_workspace(process):
    return unlucky(process) + (0 if process.hidden else process.empty(3))


@pytest.mark.parametrize("bug", [clips_other_inputs, reads_a_workspace])
def test_what_later_flakes_reset_hides_no_bug(bug):
    assert not_flaky(Suite(before_three_flakes(bug, "reset")).triage(True)) == {"test_0.py::test_first"}


def test_the_bases_sweep_keeps_cis_order_too():
    def better_on_the_base(process):
        is_better = process.on_base and not process.hidden and process.forced_seed
        return unlucky(process) / (2 if is_better else 1)

    assert not_flaky(Suite(before_three_flakes(better_on_the_base, "x")).triage(True)) == {
        "test_0.py::test_first"
    }


def test_a_flake_whose_errors_differ_from_the_bases_gets_a_study_of_its_own():
    def rounds_differently(process):
        return unlucky(process) - 1e-3 * (process.forced_seed is not None and not process.on_base)

    suite = Suite(flakes(10) | {TEST: rounds_differently})
    assert not not_flaky(suite.triage(True))
    assert not suite.evidence[TEST].ledger.is_shared


def test_a_flake_with_unseen_checks_does_not_keep_the_others_from_sharing():
    suite = Suite(flakes(10), have_later_checks=(TEST,))
    assert not not_flaky(suite.triage(True))
    assert [test for test, evidence in suite.evidence.items() if not evidence.ledger.is_shared] == [TEST]


def test_what_earlier_flakes_leave_and_a_passing_test_undoes_hides_no_bug():
    flaky = dict.fromkeys(flakes(3), leaving("limit"))
    tests = flaky | {
        "test_5.py::test_reset": lambda process: process.hidden.clear(),
        TEST: clips_other_inputs,
    }
    assert not_flaky(Suite(tests).triage(True)) == {TEST}
