"""Every trial of one failure, with what it was for. Nothing is left out, and nothing is removed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto

from flaky_numeric.diagnosis.controls import Control, ControlResult
from flaky_numeric.diagnosis.samples import Sample, total
from flaky_numeric.model.trials import Revision, Trial


class Role(Enum):
    ALONE = auto()
    PAIRED = auto()
    """Other inputs and another hash seed, in a process on each side."""
    SAME_INPUTS = auto()
    OTHER_PROCESS = auto()
    """The same inputs in a process with another hash seed."""
    HASH_SEED = auto()
    FILLED_MEMORY = auto()
    RANDOM_STATE = auto()
    CI_ORDER = auto()
    SEARCH = auto()
    AFTER = auto()
    FORCED = auto()
    RESET = auto()
    WITHOUT_CAUSE = auto()
    """CI's whole order, with the proven cause taken away."""
    COLD = auto()
    """One run in a process that finds no stored files."""
    SERIES = auto()
    DETERMINISTIC = auto()
    REPLAY = auto()
    """A failing trial again, on either side of a comparison with the base."""
    CHECK = auto()
    """A confirmation or a control that has no row of its own in the report."""
    TRACE = auto()
    """A run in which the probe watches more closely than usual."""
    ARM = auto()


@dataclass(frozen=True, slots=True)
class Series:
    """Many runs of a trial, over seeds or on the same inputs."""

    like: Trial
    over_seeds: bool
    per_process: bool = False
    """Whether each run has a process of its own."""
    over_hash_seeds: bool = False

    def on(self, revision: Revision) -> "Series":
        return replace(self, like=replace(self.like, revision=revision))


@dataclass(frozen=True, slots=True)
class Entry:
    role: Role
    sample: Sample
    series: Series | None = None
    arm: str = ""

    @property
    def is_shared(self) -> bool:
        """Whether other failing tests ran in the same process."""
        return self.sample.outcome.is_shared


class Ledger:
    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._reusable: list[Entry] = []
        self._first_round: list[Entry] | None = None
        self.controls: dict[Control, ControlResult] = {}
        """Those of the latest study. One that the evidence makes needless is absent."""

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._reusable.append(entry)

    def begin_study(self, is_shared: bool) -> None:
        """It builds on the first round alone, and on no shared process unless it shares its own.

        The judge and the report still see all entries.
        """
        if self._first_round is None:
            self._first_round = list(self._entries)
        self.controls.clear()
        self._reusable = [entry for entry in self._first_round if is_shared or not entry.is_shared]

    @property
    def is_shared(self) -> bool:
        return any(entry.is_shared for entry in self._reusable)

    @property
    def in_study(self) -> list[Entry]:
        """Return the entries that the latest study builds on."""
        return list(self._reusable)

    @property
    def on_change(self) -> list[Entry]:
        return list(filter(_is_on_change, self))

    def samples(self, *roles: Role) -> list[Sample]:
        """Those on the change."""
        return [entry.sample for entry in self._reusable if entry.role in roles and _is_on_change(entry)]

    def results_of(self, trial: Trial) -> list[Sample]:
        """Return what a trial has given so far: one sample for each process that did its own imports."""
        samples = (entry.sample for entry in self._reusable if not entry.sample.outcome.shares_imports)
        # Tracing a setting to its line changes no result.
        return [sample for sample in samples if replace(sample.trial, locate=trial.locate) == trial]

    def runs_of(self, series: Series | None) -> Sample | None:
        samples = [entry.sample for entry in self._reusable if series and entry.series == series]
        return total(samples) if samples else None

    def sides_of(self, on_base: Series | None) -> tuple[Sample, Sample] | None:
        """Return the change's and the base's runs of one of the base's series, if both have run."""
        ours, its = self.runs_of(on_base and on_base.on(Revision.CHANGE)), self.runs_of(on_base)
        return (ours, its) if ours and its else None


def _is_on_change(entry: Entry) -> bool:
    return entry.sample.trial.revision is Revision.CHANGE
