"""Runs many tests in one process, within a share of the budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.batch import shared_trial, split_by_victim
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Attempt, Outcome, Trial

Clock = Callable[[], float]
"""A function that returns the seconds left."""


def share_of(seconds_left: Clock, share: float) -> Clock:
    """Return a clock that runs out once `share` of the time that is left now has been spent."""
    kept = seconds_left() * (1 - share)
    return lambda: seconds_left() - kept


def run_together(template: Trial, tests: Sequence[str], seconds_left: Clock) -> Steps[dict[str, Outcome]]:
    """Run the tests in one process, and return each test's part of the outcome.

    A test that the time limit did not reach has no part. After a crash, a new process runs the rest.
    """
    parts: dict[str, Outcome] = {}
    while tests:
        limit = max(0.0, seconds_left())
        trial = replace(shared_trial(template, tests), time_limit=limit, notes_draws=not template.seeds)
        outcome = yield trial
        is_cut_short = outcome.test_seconds > limit
        for test, part in split_by_victim(trial, outcome).items():
            if not (is_cut_short and part.attempts[0].status == "missing"):
                parts[test] = replace(part, attempts=tuple(map(_without_random_state, part.attempts)))
        tests = [] if is_cut_short or seconds_left() <= 0 else [test for test in tests if test not in parts]
    return parts


def _without_random_state(attempt: Attempt) -> Attempt:
    """Drop the attempt's random state, which takes 20 kB: a scan keeps thousands of attempts."""
    return replace(attempt, random_state={})
