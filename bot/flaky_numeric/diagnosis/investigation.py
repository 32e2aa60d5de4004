"""What an experiment works with: a way to run trials, which records each one in the ledger."""

from collections.abc import Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Protocol, TypeVar

from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import Predecessors
from flaky_numeric.diagnosis.ledger import Entry, Ledger, Role, Series
from flaky_numeric.diagnosis.problems import Problem
from flaky_numeric.diagnosis.samples import Sample, sample_of
from flaky_numeric.model.results import Case, is_test
from flaky_numeric.model.trials import Abilities, Outcome, Trial

if TYPE_CHECKING:
    from flaky_numeric.diagnosis.alone import SoloBehaviour

T = TypeVar("T")

Steps = Generator[Trial, Outcome, T]
"""A piece of diagnosis: it yields the trials that it wants, is sent their outcomes, and returns a `T`."""

# Whatever a test's own rate of failure, chance gives so many failures with a cause, and so many passes
# without it, less than once in 1,900 tries.
FAILURES_WITH_CAUSE = 5
PASSES_WITHOUT_CAUSE = 6


class Stop(Exception):
    """Ends the experiments from any depth."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Sources(Protocol):
    """What can be told of the tests without running them."""

    @property
    def writers(self) -> Mapping[str, frozenset[str]]:
        """For each test function that may write settings, their names."""

    def tests_in(self, module: str) -> Sequence[str]:
        """Its test functions, in the file's order."""


@dataclass
class TriageContext:
    """What the investigations of one triage share. The mappings are by `Case.identity`."""

    cases: Sequence[Case]
    sources: Sources
    budget: float
    has_base: bool = False
    arms: Mapping[str, Arm] = field(default_factory=dict)
    ledgers: dict[tuple[str, str], Ledger] = field(default_factory=dict)
    diagnoses: dict[tuple[str, str], Evidence] = field(default_factory=dict)
    begun: set[tuple[str, str]] = field(default_factory=set)
    proven: list[Predecessors] = field(default_factory=list)


class Investigation:
    solo: "SoloBehaviour"
    """Set by `study_alone`, which comes before every experiment."""

    def __init__(self, case: Case, abilities: Abilities, context: TriageContext) -> None:
        self.case, self.abilities, self.context = case, abilities, context
        self.ledger = context.ledgers.setdefault(case.identity, Ledger())
        self.alone = Trial(victims=(case.test,))

    def after(self, predecessors: Iterable[str], like: Trial | None = None) -> Trial:
        members = tuple(predecessors)
        imports = tuple(member for member in members if not is_test(member))
        return replace(like or self.alone, predecessors=tuple(filter(is_test, members)), imports=imports)

    def run(self, role: Role, trial: Trial, series: Series | None = None, arm: str = "") -> Steps[Sample]:
        sample = sample_of(trial, (yield trial), self.case)
        is_shared = any(attempt.test != self.case.test for attempt in sample.outcome.attempts)
        self.ledger.append(Entry(role, sample, series, arm, is_shared))
        return sample

    def fails_every_time(self, role: Role, trial: Trial, processes: int) -> Steps[bool]:
        for _ in range(processes):
            if not (yield from self.run(role, trial)).always_fails:
                return False
        return True

    def passes_every_time(self, role: Role, trial: Trial, processes: int) -> Steps[bool]:
        for _ in range(processes):
            if not (yield from self.run(role, trial)).always_passes:
                return False
        return True
