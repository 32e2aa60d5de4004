"""Runs many tests in one process, within a share of the budget."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.sharing import parts_of, shared
from flaky_numeric.model.trials import Attempt, Outcome, Trial

Clock = Callable[[], float]
"""Gives the seconds that are left."""


def share_of(seconds_left: Clock, share: float) -> Clock:
    """A clock that runs out once that share of what is left now has been spent."""
    kept = seconds_left() * (1 - share)
    return lambda: seconds_left() - kept


def run_together(like: Trial, tests: Sequence[str], seconds_left: Clock) -> Steps[dict[str, Outcome]]:
    """Each test's part of the outcome, if the time has reached it. After a crash, a new process goes on."""
    parts: dict[str, Outcome] = {}
    while tests:
        limit = max(0.0, seconds_left())
        trial = replace(shared(like, tests), time_limit=limit, notes_draws=not like.seeds)
        outcome = yield trial
        is_cut_short = outcome.test_seconds > limit
        for test, part in parts_of(trial, outcome).items():
            if not (is_cut_short and part.attempts[0].status == "missing"):
                parts[test] = replace(part, attempts=tuple(map(_lightened, part.attempts)))
        tests = [] if is_cut_short or seconds_left() <= 0 else [test for test in tests if test not in parts]
    return parts


def _lightened(attempt: Attempt) -> Attempt:
    """A random state takes 20 kB, and a scan keeps thousands of runs."""
    return replace(attempt, random_state={})
