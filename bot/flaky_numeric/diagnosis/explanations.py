"""What an experiment returns: a proven mechanism, with its evidence. None of them is a verdict."""

from dataclasses import dataclass

from flaky_numeric.diagnosis.ledger import Series
from flaky_numeric.diagnosis.problems import Problem
from flaky_numeric.diagnosis.samples import Sample
from flaky_numeric.model.report import Edit, Operation, Precision, SettingChange, Tie
from flaky_numeric.model.results import Location
from flaky_numeric.model.trials import Trial

Predecessors = tuple[str, ...]
"""What comes before a victim, in order: tests' ids, and the paths of modules that are only imported."""


@dataclass(frozen=True, kw_only=True)
class Explanation:
    failing: Sample | None = None
    """A trial that fails the test every time, on CI's own inputs where those are known."""
    series: Series | None = None
    """The runs whose spread is to account for CI's miss."""
    sweep_problem: Problem | None = None
    command: str | None = None
    """One that was seen to fail the test in a fresh process."""
    ruled_out: tuple[SettingChange, ...] = ()
    edit: Edit | None = None
    precision: Precision | None = None
    tie: Tie | None = None


@dataclass(frozen=True, kw_only=True)
class Constant(Explanation):
    """It fails alone, whatever is varied."""

    files: tuple[SettingChange, ...] = ()
    """Untracked files without which it passes, and which no earlier test was seen to write."""


@dataclass(frozen=True, kw_only=True)
class OrderDependence(Explanation):
    predecessors: Predecessors
    settings: tuple[SettingChange, ...] = ()
    """The settings, or the other state, that were proven to carry the effect."""


@dataclass(frozen=True, kw_only=True)
class Leak(OrderDependence):
    """It passes alone, and fails after the predecessors."""

    undone: Trial | None = None
    """The trial that passes after the predecessors, because it resets their state."""
    others: tuple["Leak", ...] = ()
    """Harmless ones that would each have failed the test in CI too."""

    @property
    def is_harmless(self) -> bool:
        return bool(self.settings) and all(setting.by_test_code for setting in self.settings)


@dataclass(frozen=True, kw_only=True)
class Collateral(OrderDependence):
    """A predecessor killed the device context."""

    faults_when_blocking: bool | None = None
    """For a predecessor that was green in CI: whether it faults with blocking launches."""


@dataclass(frozen=True, kw_only=True)
class NeedsPredecessor(OrderDependence):
    """It fails alone, and passes after the predecessors."""


@dataclass(frozen=True, kw_only=True)
class RandomInputs(Explanation):
    """Some inputs fail it, and others do not."""

    stream_moved: bool = False
    """Whether earlier tests decide which inputs it gets."""
    is_seeded: bool = False
    has_unseeded_child: bool = False


@dataclass(frozen=True, kw_only=True)
class Nondeterminism(Explanation):
    """The same inputs give different errors."""

    per_process: bool = False
    operation: Operation | None = None


@dataclass(frozen=True, kw_only=True)
class HashSeed(Explanation):
    """The order of a set decides."""


@dataclass(frozen=True, kw_only=True)
class UninitialisedMemory(Explanation):
    allocation: Location | None = None


@dataclass(frozen=True, kw_only=True)
class Unreproduced(Explanation):
    """No rerun failed as CI did."""


NOISE = (RandomInputs, Nondeterminism, HashSeed, Unreproduced)


@dataclass(frozen=True, kw_only=True)
class NotRerun(Explanation):
    """Only CI's files were read."""


@dataclass(frozen=True, kw_only=True)
class Unknown(Explanation):
    problem: Problem
    suspects: Predecessors = ()
