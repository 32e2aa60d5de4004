"""Describes what an experiment returns: a proven mechanism, with its evidence. It is not yet a verdict."""

from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence.ledger import Series
from flaky_numeric.diagnosis.evidence.problems import Problem
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.model.report import Edit, Operation, Precision, Tie
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.records import Location, StateChange

Predecessors = tuple[str, ...]
"""What comes before a victim, in order: tests' ids, and the paths of modules that are only imported."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    """Holds what any explanation may know.

    Each subclass is one mechanism, and `--verbose` prints its name.
    """

    failing: Sample | None = None
    """The runs of a trial that fails the test every time, on CI's own inputs where those are known."""
    series: Series | None = None
    """The series whose spread of errors is to account for CI's miss."""
    sweep_problem: Problem | None = None
    """Why the sweep says nothing about the test's own inputs."""
    command: str | None = None
    """A shell command that was seen to fail the test in a fresh process."""
    ruled_out: tuple[StateChange, ...] = ()
    """The settings that earlier tests left changed, and that were shown to make no difference."""
    edit: Edit | None = None
    """The part of the change that is behind the failure."""
    precision: Precision | None = None
    """What the comparison in float64 showed."""
    tie: Tie | None = None
    """The tied scores, if the values that differ are indices that were chosen among them."""


@dataclass(frozen=True, kw_only=True)
class Constant(Explanation):
    """Says that the test fails alone, whatever is varied."""

    files: tuple[StateChange, ...] = ()
    """Untracked files without which the test passes, and which no earlier test was seen to write."""


@dataclass(frozen=True, kw_only=True)
class OrderDependence(Explanation):
    """Says that the test's result depends on what runs before it."""

    predecessors: Predecessors
    settings: tuple[StateChange, ...] = ()
    """The settings, or the other state, that were proven to carry the effect."""


@dataclass(frozen=True, kw_only=True)
class Leak(OrderDependence):
    """Says that the test passes alone, and fails after the predecessors."""

    undone: Trial | None = None
    """The trial that passes after the predecessors, because it resets their state."""
    others: tuple["Leak", ...] = ()
    """Further harmless leaks, each of which would have failed the test in CI too."""

    @property
    def is_harmless(self) -> bool:
        """Return whether the state was identified, and all of it was written by test code."""
        return bool(self.settings) and all(setting.by_test_code for setting in self.settings)


@dataclass(frozen=True, kw_only=True)
class Collateral(OrderDependence):
    """Says that a predecessor killed the device context."""

    faults_when_blocking: bool | None = None
    """For a predecessor that was green in CI: whether it faults with blocking launches."""


@dataclass(frozen=True, kw_only=True)
class NeedsPredecessor(OrderDependence):
    """Says that the test fails alone, and passes after the predecessors."""


@dataclass(frozen=True, kw_only=True)
class RandomInputs(Explanation):
    """Says that some inputs fail the test, and others do not."""

    stream_moved: bool = False
    """Whether earlier tests decide which inputs the test gets, by drawing from its random stream."""
    is_seeded: bool = False
    """Whether every fresh process gives the test the same inputs."""
    has_unseeded_child: bool = False
    """Whether the inputs are drawn in a child process that sets no seed."""


@dataclass(frozen=True, kw_only=True)
class Nondeterminism(Explanation):
    """Says that the same inputs give different errors."""

    per_process: bool = False
    """Whether each process settles on one result, as under an autotuner."""
    operation: Operation | None = None
    """The first operation at which two runs differ."""


@dataclass(frozen=True, kw_only=True)
class HashSeed(Explanation):
    """Says that `PYTHONHASHSEED` decides the result, as through the order of a set."""


@dataclass(frozen=True, kw_only=True)
class UninitialisedMemory(Explanation):
    """Says that the test fails with poison in its uninitialised memory, and passes with zeros."""

    allocation: Location | None = None
    """The line that allocates the memory. None where native code does."""


@dataclass(frozen=True, kw_only=True)
class Unreproduced(Explanation):
    """Says that no rerun failed as CI did."""


NOISE = (RandomInputs, Nondeterminism, HashSeed, Unreproduced)
"""The explanations under which the error varies with the inputs or by chance. These may be harmless."""


@dataclass(frozen=True, kw_only=True)
class NotRerun(Explanation):
    """Says that only CI's files were read."""


@dataclass(frozen=True, kw_only=True)
class Unknown(Explanation):
    """Says that the experiments ended without a cause."""

    problem: Problem
    suspects: Predecessors = ()
    """Predecessors that may be the cause, but were not proven to be."""
