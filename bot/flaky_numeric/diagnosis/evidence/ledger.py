"""Keeps the trials of one failure, each with its purpose. No entry is ever removed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from itertools import takewhile

from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult
from flaky_numeric.diagnosis.evidence.samples import Sample, joined
from flaky_numeric.model.trials import Revision, Trial


class Role(Enum):
    """Says what a trial was for."""

    ALONE = auto()
    """The test with no predecessors."""
    PAIRED = auto()
    """One side of a pair of processes in the first round, with other seeds and another hash seed."""
    SAME_INPUTS = auto()
    """Repeats on the same inputs, in one process."""
    OTHER_PROCESS = auto()
    """The same inputs in a process with another hash seed."""
    HASH_SEED = auto()
    """The proof that one hash seed always fails, and that another always passes."""
    FILLED_MEMORY = auto()
    """The test with poison or with zeros in its uninitialised memory."""
    RANDOM_STATE = auto()
    """The test alone, from the random state that it had in CI or in a failing trial."""
    CI_ORDER = auto()
    """The test after all that came before it in CI."""
    SEARCH = auto()
    """One step of a search among predecessors, state, files or edits."""
    AFTER = auto()
    """The test after the predecessors that a search has found."""
    FORCED = auto()
    """The test with only the suspected cause, which shows whether that cause suffices."""
    RESET = auto()
    """The test with all but the suspected cause, which shows whether that cause is needed."""
    WITHOUT_CAUSE = auto()
    """CI's whole order, with the proven cause taken away."""
    COLD = auto()
    """One run in a process that finds no stored files."""
    SERIES = auto()
    """Some of the runs of a `Series`."""
    DETERMINISTIC = auto()
    """Repeats with torch's deterministic algorithms switched on."""
    REPLAY = auto()
    """A failing trial again, on either side of a comparison with the base."""
    CHECK = auto()
    """A confirmation or a control that has no row of its own in the report."""
    TRACE = auto()
    """A run in which the probe watches more closely than usual."""
    ARM = auto()
    """A variation that the user has named, or the unvaried trial beside it."""


@dataclass(frozen=True, slots=True)
class Series:
    """Describes many runs of one trial, over seeds or on the same inputs. A series over seeds is a sweep."""

    template: Trial
    """The trial from which each of the series' trials is made."""
    over_seeds: bool
    per_process: bool = False
    """Whether each run has a process of its own."""
    over_hash_seeds: bool = False
    """Whether each process has another `PYTHONHASHSEED`."""

    def on(self, revision: Revision) -> "Series":
        """Return the same series on another revision."""
        return replace(self, template=replace(self.template, revision=revision))


@dataclass(frozen=True, slots=True)
class Entry:
    """Holds one trial's sample, and what the trial was for."""

    role: Role
    sample: Sample
    series: Series | None = None
    arm: str = ""
    """The name of the user's arm, if the trial belongs to one."""

    @property
    def is_shared(self) -> bool:
        """Return whether other failing tests ran in the same process."""
        return self.sample.outcome.is_shared


@dataclass(frozen=True, slots=True)
class Replay:
    """Holds a run of each side on CI's own inputs, where both failed exactly as CI did."""

    on_change: Sample
    on_base: Sample
    clears: bool = False
    """Whether that shows that the change did not bring the failure."""

    @property
    def is_restored(self) -> bool:
        """Return whether the test had CI's inputs only because it was given CI's random state."""
        return bool(self.on_base.trial.random_states)


class Ledger:
    """Holds every trial of one failure, and the results of its controls.

    A failure can be studied more than once: in processes that it shares with others, and then in its own.
    Iteration and `on_change` give all entries. The other queries give only those that the latest study builds
    on.
    """

    def __init__(self) -> None:
        self._entries: list[Entry] = []
        self._reusable: list[Entry] = []
        self._first_round: list[Entry] | None = None
        self._first_controls: dict[Control, ControlResult] = {}
        self.replay: Replay | None = None
        self.controls: dict[Control, ControlResult] = {}
        """The results of the latest study's controls.

        A control that the evidence makes needless is absent.
        """

    def __iter__(self) -> Iterator[Entry]:
        return iter(self._entries)

    def append(self, entry: Entry) -> None:
        self._entries.append(entry)
        self._reusable.append(entry)

    def begin_study(self, is_shared: bool) -> None:
        """Start over from the first round's results. Only a study that shares processes reuses shared ones.

        The judge and the report still see all entries.
        """
        if self._first_round is None:
            self._first_round, self._first_controls = list(self._entries), self.controls
        self.controls = dict(self._first_controls)
        self._reusable = [entry for entry in self._first_round if is_shared or not entry.is_shared]

    def withdraw_replay(self) -> None:
        """Forget what the replay has shown, for good, since CI's inputs have given another result."""
        self.replay = None
        for controls in (self.controls, self._first_controls):
            if controls.get(Control.LATER_CHECKS) == PASSED:
                del controls[Control.LATER_CHECKS]

    @property
    def is_shared(self) -> bool:
        """Return whether the latest study builds on a process that other failing tests ran in."""
        return any(entry.is_shared for entry in self._reusable)

    @property
    def in_study(self) -> list[Entry]:
        """Return the entries that the latest study builds on."""
        return list(self._reusable)

    @property
    def on_change(self) -> list[Entry]:
        """Return the entries of all studies that ran on the change."""
        return list(filter(_is_on_change, self))

    def samples(self, *roles: Role) -> list[Sample]:
        """Return the latest study's samples on the change that have one of the roles."""
        return [entry.sample for entry in self._reusable if entry.role in roles and _is_on_change(entry)]

    def results_of(self, trial: Trial) -> list[Sample]:
        """Return what a trial has given so far: one sample for each process that did its own imports."""
        samples = (entry.sample for entry in self._reusable if not entry.sample.outcome.shares_imports)
        # Tracing a setting to its line changes no result.
        return [
            sample
            for sample in samples
            if replace(sample.trial, locate=trial.locate) == trial and not sample.outcome.is_later_part
        ]

    def latest(self, role: Role, trial: Trial) -> Sample | None:
        """Return the latest study's last sample of a trial in that role, from a fresh process if it asks."""
        samples = (entry.sample for entry in reversed(self._reusable) if entry.role is role)
        return next(
            (sample for sample in samples if sample.trial == trial and sample.trial.fresh >= trial.fresh),
            None,
        )

    def first_part_of(self, entry: Entry) -> Entry:
        """Return the entry for what ran first in the process of `entry`."""
        if not entry.sample.outcome.is_later_part:
            return entry
        earlier = takewhile(lambda other: other is not entry, self._entries)
        return [other for other in earlier if not other.sample.outcome.is_later_part][-1]

    def runs_of(self, series: Series | None) -> Sample | None:
        """Return the latest study's runs of a series as one sample, or None if it has none."""
        samples = [entry.sample for entry in self._reusable if series and entry.series == series]
        return joined(samples) if samples else None

    def sides_of(self, on_base: Series | None) -> tuple[Sample, Sample] | None:
        """Return the change's and the base's runs of one of the base's series, if both have run."""
        change, base = self.runs_of(on_base and on_base.on(Revision.CHANGE)), self.runs_of(on_base)
        return (change, base) if change and base else None


def _is_on_change(entry: Entry) -> bool:
    return entry.sample.trial.revision is Revision.CHANGE
