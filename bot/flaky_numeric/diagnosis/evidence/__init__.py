"""Holds all that the judge is given about one failure."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from flaky_numeric.diagnosis.evidence.explanations import Explanation, RandomInputs
from flaky_numeric.diagnosis.evidence.later_failures import new_later_failures
from flaky_numeric.diagnosis.evidence.ledger import Ledger, Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem
from flaky_numeric.diagnosis.evidence.samples import Sample, failures_not_shown, gives_ci_error, joined
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, Failure
from flaky_numeric.model.trials import Attempt, Revision


class BaseResult(Enum):
    """Says how the change compares with the base."""

    NO_BASE = auto()
    """No base was given."""
    NOT_COMPARED = auto()
    """A base was given, but the comparison could not be run or cannot be trusted."""
    UNDECIDED = auto()
    """The comparison ran, and showed neither of the answers below."""
    WORSE = auto()
    NO_WORSE = auto()


class BaseAdvantage(Enum):
    """Names the conditions in which the base does better, although the first comparison did not show it."""

    CI_ORDER = auto()
    """After CI's earlier tests. When the test runs alone, the base has the failure too."""
    OWN_ORDER = auto()
    """After the tests that the base's own CI would run first."""
    OWN_SEEDS = auto()
    """Where each side keeps the seeds that it sets."""
    FIXED_INPUTS = auto()
    """On inputs that a seed fixes on the base, and that vary on the change."""


@dataclass(frozen=True, slots=True)
class Baseline:
    """Holds the result of the comparison with the base."""

    result: BaseResult
    problem: Problem | None = None
    """Why the comparison has no answer."""
    is_identical: bool = False
    """Whether the two sides gave the same results on the same inputs."""
    base_does_better: bool = False
    """Whether the base does better on the test as CI runs it. `result` can be `NO_WORSE` all the same, as
    when the change only gives the test unluckier inputs.
    """
    advantage: BaseAdvantage | None = None
    """Where the base does better, if only a further comparison showed it. This chooses a note, no verdict."""
    is_new_test: bool = False
    """Whether the base has no such test."""
    is_from_base_library: bool = False
    """Whether `result` is from running the change's tests on the base's library."""
    series: Series | None = None
    """The base's series, if the two sides were compared over many runs."""
    is_cold: bool = False
    """Whether `result` is from processes that found no stored files."""

    @classmethod
    def not_compared(cls, has_base: bool, problem: Problem | None = None) -> "Baseline":
        return cls(BaseResult.NOT_COMPARED, problem) if has_base else cls(BaseResult.NO_BASE)

    @property
    def accuses(self) -> bool:
        """Return whether the change is worse, or the base does better on the test as CI runs it."""
        return self.result is BaseResult.WORSE or self.base_does_better

    @property
    def clears(self) -> bool:
        """Return whether the change is no worse, and the base has the failure too."""
        return self.result is BaseResult.NO_WORSE and not self.base_does_better


@dataclass(frozen=True, slots=True)
class Evidence:
    """Holds one failure, what the experiments and the base have shown about it, and all its trials."""

    case: Case
    explanation: Explanation
    baseline: Baseline
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def failure(self) -> Failure:
        """Return CI's failure. Where a retry hid it, or a crash lost its last output, a rerun's stands in."""
        in_ci = self.case.failure
        if in_ci == HIDDEN_ATTEMPT:
            reruns = (attempt.failure for entry in self.ledger.on_change for attempt in entry.sample.failed)
            return next(filter(None, reruns), in_ci)
        death = self.crash_with_output
        return replace(in_ci, kind=death.kind, message=death.message) if death else in_ci

    @property
    def crash_with_output(self) -> Failure | None:
        """Return a rerun's crash that printed something first, if CI crashed too.

        One whose output names a cause, such as a device fault, is preferred.
        """
        if self.case.failure.kind != "crash":
            return None
        entries = (entry for entry in self.ledger.on_change if entry.role is not Role.ARM)
        deaths = (attempt.failure for entry in entries for attempt in entry.sample.failed if attempt.has_died)
        with_output = (failure for failure in deaths if failure and "\n" in failure.message)
        return min(with_output, key=lambda failure: failure.kind == "crash", default=None)

    @property
    def has_ci_error(self) -> bool:
        """Return whether the trial that fails every time gives the same error as CI."""
        return gives_ci_error(self.explanation.failing, self.case)

    @property
    def unseen_on_base(self) -> list[Failure]:
        """Return CI's further failures that no run of the base has.

        `baseline` covers only the worst failure.
        """
        samples = (entry.sample for entry in self.ledger if entry.sample.trial.revision is Revision.BASE)
        runs = (run for sample in samples for run in sample.runs)
        return failures_not_shown(self.case.failed.further_failures, self.case, runs)

    def new_past_the_miss(self, run: Attempt) -> list[Attempt]:
        """Return the failures after a run's first miss that are no noise, and that the base lacks."""
        samples = (entry.sample for entry in self.ledger if entry.sample.trial.revision is Revision.BASE)
        return new_later_failures(run, (on_base for sample in samples for on_base in sample.runs))

    @property
    def has_lucky_seed(self) -> bool:
        """Return whether the test passes with its own seed, and only a scan's seeds fail it."""
        is_seeded = isinstance(self.explanation, RandomInputs) and self.explanation.is_seeded
        return is_seeded and bool(self.case.scanned_seeds)

    @property
    def is_mismeasured(self) -> bool:
        """Return whether a comparison helper's answer ever contradicted the figures measured inside it.

        One such answer, on either side, discredits all the figures.
        """
        return any(run.is_mismeasured for entry in self.ledger for run in entry.sample.runs)

    @property
    def spread(self) -> Sample | None:
        """Return the runs that show how the error varies under the explanation's conditions.

        Those are the runs of its series, or else the runs after its predecessors, or else the runs alone.
        """
        if series := self.ledger.runs_of(self.explanation.series):
            return series
        alone = self.ledger.samples(Role.ALONE, Role.RANDOM_STATE, Role.OTHER_PROCESS)
        samples = self.ledger.samples(Role.AFTER) or alone
        return joined(samples) if samples else None
