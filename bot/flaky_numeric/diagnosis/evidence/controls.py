"""Names the controls that an answer rests on, and their results.

A control that did not run has not passed.
"""

from dataclasses import dataclass
from enum import Enum, auto

from flaky_numeric.diagnosis.evidence.problems import Problem


class Control(Enum):
    """Names a trial that could contradict the explanation.

    Each member says what holds if the control passes.
    """

    MEMORY = auto()
    """What uninitialised memory holds makes no difference."""
    OTHER_PROCESSES = auto()
    """The same inputs were run under several hash seeds."""
    CI_INPUTS = auto()
    """CI's recorded inputs give CI's failure."""
    NOISE_IN_CI_ORDER = auto()
    """The noise is no larger after CI's earlier tests, and hides no failure that they cause."""
    WITHOUT_THE_CAUSE = auto()
    """CI's order passes once the proven cause is taken away."""
    BASE_IN_CI_ORDER = auto()
    """The base gave an answer in CI's order, and in its own where that differs."""
    FILE_WRITER = auto()
    """CI's earlier tests were searched for one that writes the file."""
    COLD_START = auto()
    """The test does no worse in a process that finds no stored files."""
    FLOAT64 = auto()
    """An error that only some inputs have was traced in float64."""
    LATER_CHECKS = auto()
    """The checks after the failing one ran in CI's conditions, and do no worse than on the base."""
    SKIPPED_TESTS = auto()
    """The tests that CI skipped after the failing test pass, or still skip, once that test passes."""


class Status(Enum):
    """Says what came of a control."""

    PASSED = auto()
    FAILED = auto()
    NOT_RUN = auto()


@dataclass(frozen=True, slots=True)
class ControlResult:
    """Holds a control's status, with what the report should say about it."""

    status: Status
    problem: Problem | None = None
    """Why the control did not run, or how the test failed in it."""
    base_fails_too: bool = False
    """Whether the base has the failure that the control found, and does no better."""


PASSED = ControlResult(Status.PASSED)


def not_run(problem: Problem | None) -> ControlResult:
    return ControlResult(Status.NOT_RUN, problem)
