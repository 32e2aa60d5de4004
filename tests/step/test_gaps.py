"""Tests what keeps a command from counting as passed, apart from its failing tests."""

from dataclasses import replace

import pytest

from flaky_numeric.probe.protocol.handover import Handover
from flaky_numeric.step.gaps import Ending, gaps_in
from flaky_numeric.step.sessions import RunnerSession


def session(status, ran=2, running=(), is_readable=True, **handed):
    handover = Handover("python", [], {}, [], [], status=status, **handed)
    return RunnerSession("results-1.xml", handover, ran, int(status == 1), is_readable, running)


PASSED, FAILED = session(0), session(1)
RETRIED = replace(PASSED, has_retries=True)


@pytest.mark.parametrize(
    ("ending", "sessions"),
    [
        (Ending(0), [PASSED]),
        (Ending(0), [session(5, ran=0), PASSED]),
        (Ending(0), [RunnerSession("results-1.xml", ran=1)]),
        (Ending(1), [PASSED, FAILED]),
        (Ending(0, ends_with_tests=False), [FAILED, PASSED]),
        (Ending(0, ends_with_tests=False), [RETRIED]),
        (Ending(0, has_lost_results=True), [session(None, running=("t.py::test_a",))]),
    ],
)
def test_the_failing_tests_alone_decide(ending, sessions):
    assert gaps_in(ending, sessions) == []


@pytest.mark.parametrize(
    ("ending", "sessions", "said"),
    [
        (Ending(0), [], "left no test results"),
        (Ending(127), [], "exited with code 127 before any test ran"),
        (Ending(0), [session(0, ran=0)], "No test ran"),
        (Ending(134), [PASSED], "killed by SIGABRT, which no failing test accounts for"),
        (Ending(134), [FAILED], "killed by SIGABRT"),
        (Ending(1), [FAILED, PASSED], "no failing test accounts for"),
        (Ending(1, ends_with_tests=False), [FAILED], "may have had more to do"),
        (Ending(1), [session(1, was_stopped=True)], "stopped before all had run"),
        (Ending(1), [session(1, has_other_failure=True)], "coverage threshold"),
        (Ending(0), [RunnerSession("results-1.xml", FAILED.handover, ran=1)], "coverage threshold"),
        (Ending(0), [session(None), PASSED], "died outside any test"),
        (Ending(0), [session(0, is_readable=False)], "`results-1.xml` was not written"),
        (Ending(1), [RunnerSession("results-1.xml", ran=1, failed=1)], "without the recorder"),
        (Ending(139), [session(None, running=("t.py::test_a",))], "ended while `t.py::test_a` was running"),
        (Ending(124), [session(None, running=("t.py::test_a",))], "`t.py::test_a` may have hung"),
        (Ending(2, "timeout"), [session(2, running=("t.py::test_`a",))], "`t.py::test_'a` may have hung"),
        (Ending(1), [RETRIED], "no failing test accounts for"),
        (Ending(0), [RunnerSession("results-1.xml", ran=1, has_retries=True)], "without the recorder"),
        (Ending(1, has_lost_results=True), [FAILED], "could not be saved"),
        (Ending(0, has_lost_results=True, has_failed_attempt=True), [], "could not be saved"),
        (Ending(0, "cancellation"), [PASSED], "ended by a cancellation"),
    ],
)
def test_a_gap_is_named(ending, sessions, said):
    (gap,) = gaps_in(ending, sessions)
    assert said in gap
