"""The notebook of one failure's diagnosis. Whenever the work stops, it holds a finding."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, has_error, sample_of
from flaky_numeric.diagnosis.from_ci import unexamined
from flaky_numeric.model.measurement import Measurement, Severity, worst_severity
from flaky_numeric.model.report import Experiment, Finding, Prose, Verdict
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case
from flaky_numeric.model.trials import Abilities, Outcome, Trial

T = TypeVar("T")

Steps = Generator[Trial, Outcome, T]
"""A piece of diagnosis: it yields the trials that it wants, is sent their outcomes, and returns a `T`."""

Predecessors = tuple[str, ...]
"""What comes before a victim, in order: tests' ids, and the paths of modules that are only imported."""


class Inconclusive(Exception):
    """Ends a diagnosis from any depth. The message is the reason, as `Prose`."""


class Sources(Protocol):
    """What can be told of the tests without running them."""

    @property
    def writers(self) -> Mapping[str, frozenset[str]]:
        """For each test function that may write settings, their names."""

    def tests_in(self, module: str) -> Sequence[str]:
        """Its test functions, in the file's order."""


@dataclass
class TriageContext:
    """What the diagnoses of one triage share."""

    cases: Sequence[Case]
    sources: Sources
    budget: float
    has_base: bool = False
    arms: Mapping[str, Arm] = field(default_factory=dict)
    findings: dict[tuple[str, str], Finding] = field(default_factory=dict)
    """By `Case.identity`."""
    proven: list[Predecessors] = field(default_factory=list)
    opened: set[tuple[str, str]] = field(default_factory=set)


class Investigation:
    def __init__(self, case: Case, abilities: Abilities, context: TriageContext) -> None:
        self.case, self.abilities, self.context = case, abilities, context
        self.alone = Trial(victims=(case.test,))
        self.failing: Trial | None = None
        """The simplest trial known to fail the test."""
        self.command_alone: str | None = None
        self._finding = unexamined(case)
        self._rows: dict[Prose, Sample] = {}
        self._remarks: dict[Prose, Prose] = {}
        self._misses: list[Measurement | None] = []
        self._miss_in_ci = case.failure.measurement

    def after(self, company: Iterable[str], like: Trial | None = None) -> Trial:
        company = tuple(company)
        return replace(
            like or self.alone,
            predecessors=tuple(member for member in company if "::" in member),
            imports=tuple(member for member in company if "::" not in member),
        )

    def run(self, trial: Trial, label: Prose | None = None, times: int = 1) -> Steps[Sample]:
        """Run a trial in `times` new processes. With a label, it goes into that row of the table."""
        sample = None
        for _ in range(times):
            latest = sample_of(trial, (yield trial), self.case)
            self.show(label, latest)
            sample = sample + latest if sample else latest
            if sample.problem:
                break
        assert sample
        return sample

    def observe(self, trial: Trial, label: Prose, times: int = 1) -> Steps[Sample]:
        """The same, for a trial without which nothing can be concluded."""
        sample = yield from self.run(trial, label, times)
        if sample.problem:
            raise Inconclusive(sample.problem)
        self.weigh(sample)
        return sample

    def show(self, label: Prose | None, sample: Sample) -> None:
        if label:
            self._rows[label] = self._rows[label] + sample if label in self._rows else sample
        if not self._finding.device:
            self.state(device=sample.outcome.device)

    def forget(self, label: Prose) -> None:
        """Drop a row that shows nothing."""
        del self._rows[label]

    def remark(self, label: Prose, remark: Prose) -> None:
        self._remarks[label] = remark

    def weigh(self, sample: Sample) -> None:
        """Count a sample's misses towards the severity."""
        for attempt in (*sample.failed, *sample.other_failures):
            self._misses.append(attempt.measurement)
            # CI's ratio may be only an upper limit, which an exact one of the same error replaces.
            is_exact = attempt.measurement and attempt.measurement.exact
            if is_exact and has_error(attempt, error_in_ci(self.case)):
                self._miss_in_ci = attempt.measurement
            if self.case.failure == HIDDEN_ATTEMPT and attempt.failure:
                self.state(kind=attempt.failure.kind, message=attempt.failure.message)

    @property
    def severity(self) -> Severity:
        return worst_severity([self._miss_in_ci, *self._misses])

    @property
    def has_failed(self) -> bool:
        """Whether any trial on the change has failed it."""
        return bool(self._misses)

    def state(self, **fields: Any) -> None:
        """Set fields of the finding."""
        self._finding = replace(self._finding, **fields)

    def note(self, note: Prose) -> None:
        if note not in self._finding.notes:
            self.state(notes=(*self._finding.notes, note))

    def conclude(self, verdict: Verdict, flaky: bool = False) -> None:
        self.state(verdict=verdict, flaky=flaky)

    def give_up(self, reason: Prose) -> None:
        notes = (reason, *self._finding.notes)
        self.state(
            verdict="inconclusive", flaky=False, notes=notes, predecessors=(), leaked=(), suggestion=None
        )

    def finding(self) -> Finding:
        rows = tuple(self._experiment(label, sample) for label, sample in self._rows.items())
        return replace(self._finding, trials=rows, severity=self.severity)

    def _experiment(self, label: Prose, sample: Sample) -> Experiment:
        as_in_ci = bool(sample.failed) and all(
            has_error(each, error_in_ci(self.case)) for each in sample.failed
        )
        is_partly_astray = sample.other_failures and sample.attempts
        problem = (
            f"{len(sample.other_failures)} more failed in another way."
            if is_partly_astray
            else sample.problem
        )
        return Experiment(
            label=label,
            runs=len(sample.attempts),
            failed=len(sample.failed),
            measurement=sample.worst,
            as_in_ci=as_in_ci,
            device=sample.outcome.device,
            note=self._remarks.get(label, problem),
        )
