"""Runs many tests in one process, within a share of the budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.batch import for_victims, split_by_victim
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.scan.scanned_test import ScannedTest

Clock = Callable[[], float]
"""A function that returns the seconds left."""


def share_of(seconds_left: Clock, share: float) -> Clock:
    """Return a clock that runs out once `share` of the time that is left now has been spent."""
    kept = seconds_left() * (1 - share)
    return lambda: seconds_left() - kept


def run_together(
    template: Trial, tests: Sequence[ScannedTest], seconds_left: Clock
) -> Steps[dict[ScannedTest, Outcome]]:
    """Run the tests in one process, and return each test's part of the outcome, in the tests' order.

    A test that the time limit did not reach has no part. After a crash, a new process runs the rest.
    """
    parts: dict[str, Outcome] = {}
    waiting = [test.id for test in tests]
    while waiting:
        limit = max(0.0, seconds_left())
        trial = replace(for_victims(template, waiting), time_limit=limit, notes_draws=not template.seeds)
        outcome = yield trial
        is_cut_short = outcome.test_seconds > limit
        for victim, part in split_by_victim(trial, outcome).items():
            if not (is_cut_short and part.attempts[0].status == "missing"):
                parts[victim] = replace(part, attempts=tuple(map(_without_random_state, part.attempts)))
        if is_cut_short or seconds_left() <= 0:
            break
        waiting = [victim for victim in waiting if victim not in parts]
    return {test: parts[test.id] for test in tests if test.id in parts}


def _without_random_state(attempt: Attempt) -> Attempt:
    """Drop the attempt's random state, which takes 20 kB: a scan keeps thousands of attempts."""
    return replace(attempt, random_state={})
