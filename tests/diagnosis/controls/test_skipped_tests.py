"""Checks that a flake does not excuse a later test that it makes CI skip."""

from dataclasses import replace

import pytest

from flaky_numeric.model.trials import Attempt
from support.simulation import Skip, Suite, leaves, sets

FIRST, TEST, LATER = "test_a.py::test_first", "test_a.py::test_forward", "test_a.py::test_backward"


def flake(process):
    ratio = process.draw().gauss(0.84, 0.1)
    process.hidden.update(["result"] if ratio <= 1 else [])
    return ratio


def needing(*names, ratio=500):
    def later(process):
        if not process.hidden.issuperset(names):
            raise Skip
        return ratio

    return later


def judged(suite):
    finding = suite.triage(until_failing=TEST)[TEST]
    return finding.flaky, finding.introduced, LATER in " ".join(finding.notes)


def test_a_skipped_test_that_fails_after_a_pass_is_not_excused():
    tests = {FIRST: leaves("inputs"), TEST: flake, LATER: needing("inputs", "result")}
    assert judged(Suite(tests)) == (False, None, True)


@pytest.mark.parametrize("later", [needing("result", ratio=0.1), needing("a GPU")], ids=["passes", "skips"])
def test_one_that_passes_or_still_skips_leaves_it_flaky(later):
    assert judged(Suite({TEST: flake, LATER: later})) == (True, False, False)


def test_a_leak_does_not_excuse_it_either():
    def victim(process):
        process.hidden.update([] if process.settings else ["result"])
        return 3 if process.settings else 0.1

    tests = {FIRST: sets("torch.default_dtype", "float16"), TEST: victim, LATER: needing("result")}
    assert judged(Suite(tests)) == (False, None, True)
    assert judged(Suite(tests | {LATER: needing("result", ratio=0.1)})) == (True, False, False)


def test_nor_do_flakes_that_share_their_processes():
    def unlucky(process):
        process.seed(7)
        return 1.05 if process.forced_seed is None else process.draw().gauss(0.84, 0.1)

    def sets_up(process):
        process.hidden.update(["result"] if (ratio := unlucky(process)) <= 1 else [])
        return ratio

    others = {f"test_{number}.py::test_other": unlucky for number in range(3)}
    finding = Suite(others | {TEST: sets_up, LATER: needing("result")}).triage(recorded=True)[TEST]
    assert (finding.flaky, LATER in " ".join(finding.notes)) == (False, True)


def test_earlier_skips_and_other_modules_cost_no_trial():
    suite = Suite({FIRST: needing("a GPU"), TEST: flake, "test_b.py::test_b": needing("a GPU")})
    assert judged(suite)[0] and all(trial.victims == (TEST,) for trial in suite.trials)


@pytest.mark.parametrize("unheard", [TEST, LATER])
def test_a_rerun_without_a_result_is_no_control(unheard):
    class Broken(Suite):
        def run(self, trial, *arguments):
            outcome = super().run(trial, *arguments)
            kept = [attempt for attempt in outcome.attempts if attempt.test != unheard]
            broken = replace(outcome, attempts=(*kept, Attempt(unheard, "broken")))
            return broken if LATER in trial.victims else outcome

    assert judged(Broken({TEST: flake, LATER: needing("result", ratio=0.1)})) == (False, None, True)


def test_a_control_that_takes_too_long_has_not_passed():
    class Slow(Suite):
        def run_in_ci(self, recorded=False):
            run = super().run_in_ci(recorded)
            return replace(run, tests={**run.tests, LATER: 10_000})

    assert judged(Slow({TEST: flake, LATER: needing("result", ratio=0.1)}))[:2] == (False, None)


def test_a_skip_after_a_neighbours_failure_shows_nothing():
    def neighbour(process):
        return 0.1 if process.in_ci else 3

    tests = {TEST: flake, "test_a.py::test_between": neighbour, LATER: needing("its result")}
    assert judged(Suite(tests)) == (False, None, True)


def test_the_few_inputs_that_pass_are_tried_again_until_the_neighbour_passes_too():
    outcomes = iter([3, 3, 3, 3])

    def rarely_passes(process):
        ratio = 0.95 if process.forced_seed in (1, 2) else 1.01 + process.draw().random() / 10
        process.hidden.update(["result"] if ratio <= 1 else [])
        return ratio

    def neighbour(process):
        return 0.1 if process.in_ci else next(outcomes, 0.1)

    suite = Suite({TEST: rarely_passes, "test_a.py::test_between": neighbour, LATER: needing("result")})
    assert "It fails once this test passes" in " ".join(suite.triage(base=False)[TEST].notes)
    assert sum(LATER in trial.victims for trial in suite.trials) == 5
