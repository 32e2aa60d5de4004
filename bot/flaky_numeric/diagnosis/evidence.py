"""All that the judge is given about one failure."""

from dataclasses import dataclass, field, replace
from enum import Enum, auto

from flaky_numeric.diagnosis.explanations import Explanation, RandomInputs
from flaky_numeric.diagnosis.ledger import Ledger, Role, Series
from flaky_numeric.diagnosis.problems import Problem
from flaky_numeric.diagnosis.samples import Sample, gives_cis_error, not_shown, total
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, Failure
from flaky_numeric.model.trials import Revision


class BaseResult(Enum):
    """How the change stands to the base."""

    NO_BASE = auto()
    NOT_COMPARED = auto()
    UNDECIDED = auto()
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
    result: BaseResult
    problem: Problem | None = None
    is_identical: bool = False
    """Whether the two sides gave the same results on the same inputs."""
    lacks_failure: bool = False
    """Whether the base does better on the test as CI runs it. The library may be no worse all the same."""
    advantage: BaseAdvantage | None = None
    """Where the base does better, if only a further comparison showed it. This chooses a note, no verdict."""
    is_new_test: bool = False
    is_crossed: bool = False
    """Whether `result` is from running the change's tests on the base's library."""
    series: Series | None = None
    """The base's runs, where spreads were compared."""
    is_cold: bool = False
    """Whether `result` is from processes that found no stored files."""

    @property
    def accuses(self) -> bool:
        return self.result is BaseResult.WORSE or self.lacks_failure

    @property
    def clears(self) -> bool:
        return self.result is BaseResult.NO_WORSE and not self.lacks_failure


@dataclass(frozen=True, slots=True)
class Evidence:
    case: Case
    explanation: Explanation
    baseline: Baseline
    ledger: Ledger = field(default_factory=Ledger)

    @property
    def failure(self) -> Failure:
        """CI's. Where a retry hid that, or a crash lost its last words, a rerun's stands in."""
        in_ci = self.case.failure
        if in_ci == HIDDEN_ATTEMPT:
            reruns = (attempt.failure for entry in self.ledger.on_change for attempt in entry.sample.failed)
            return next(filter(None, reruns), in_ci)
        death = self.death_with_last_words
        return replace(in_ci, kind=death.kind, message=death.message) if death else in_ci

    @property
    def death_with_last_words(self) -> Failure | None:
        """A rerun's, where CI crashed too. One that names a cause is preferred."""
        if self.case.failure.kind != "crash":
            return None
        entries = (entry for entry in self.ledger.on_change if entry.role is not Role.ARM)
        deaths = (attempt.failure for entry in entries for attempt in entry.sample.failed if attempt.has_died)
        spoken = (failure for failure in deaths if failure and "\n" in failure.message)
        return min(spoken, key=lambda failure: failure.kind == "crash", default=None)

    @property
    def has_cis_error(self) -> bool:
        """Tell whether the trial that fails every time gives CI's own error."""
        return gives_cis_error(self.explanation.failing, self.case)

    @property
    def unseen_on_base(self) -> list[Failure]:
        """List CI's further failures that no run of the base has. `baseline` speaks only for the worst."""
        samples = (entry.sample for entry in self.ledger if entry.sample.trial.revision is Revision.BASE)
        runs = (run for sample in samples for run in sample.runs)
        return not_shown(self.case.failed.further_failures, self.case, runs)

    @property
    def has_lucky_seed(self) -> bool:
        """Whether only a scan's seeds fail a test that has its own."""
        is_seeded = isinstance(self.explanation, RandomInputs) and self.explanation.is_seeded
        return is_seeded and bool(self.case.scanned_seeds)

    @property
    def is_mismeasured(self) -> bool:
        """One answer of a helper's that does not fit its figures, on either side, discredits them all."""
        return any(run.is_mismeasured for entry in self.ledger for run in entry.sample.runs)

    @property
    def spread(self) -> Sample | None:
        """The runs under the explanation's conditions."""
        if series := self.ledger.runs_of(self.explanation.series):
            return series
        roles = ((Role.AFTER,), (Role.ALONE, Role.RANDOM_STATE, Role.OTHER_PROCESS))
        samples = next(filter(None, (self.ledger.samples(*role) for role in roles)), None)
        return total(samples) if samples else None
