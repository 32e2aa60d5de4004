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
    suite = Suite(flakes(8), seconds=1, budget=1_200)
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
