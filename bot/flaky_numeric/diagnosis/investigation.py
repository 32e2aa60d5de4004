"""What an experiment works with: a way to run trials, which records each one in the ledger."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Protocol, TypeVar

from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult, Evidence
from flaky_numeric.diagnosis.explanations import Explanation, Predecessors, Unknown
from flaky_numeric.diagnosis.ledger import Entry, Ledger, Role, Series
from flaky_numeric.diagnosis.problems import Problem
from flaky_numeric.diagnosis.samples import Sample, sample_of
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.edits import Diff, Hunk
from flaky_numeric.model.report import Lines
from flaky_numeric.model.results import Case, Location, is_test
from flaky_numeric.model.trials import Abilities, Outcome, Revision, Trial

if TYPE_CHECKING:
    from flaky_numeric.diagnosis.alone import SoloBehaviour

T = TypeVar("T")

Steps = Generator[Trial, Outcome, T]
"""A piece of diagnosis: it yields the trials that it wants, is sent their outcomes, and returns a `T`."""

# Whatever a test's own rate of failure, chance gives so many failures with a cause, and so many passes
# without it, less than once in 1,900 tries.
FAILURES_WITH_CAUSE = 5
PASSES_WITHOUT_CAUSE = 6
# A replay can be slower than CI's run was, and short trials follow it.
SHARE_OF_TIME_LEFT = 0.8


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

    def goes_on_after(self, test: str, frames: Sequence[Location]) -> bool:
        """Tell whether the test had more to check when it failed with that traceback."""


class History(Protocol):
    """What git can tell of the change. Paths are from the top of the repository."""

    @property
    def commits(self) -> Sequence[str]:
        """From the base to what was tested."""

    def diff(self, start: str, end: str) -> Diff: ...

    def lines_of(self, hunk: Hunk, commit: str) -> Lines:
        """Where the code that `commit` has for that hunk is in the checkout."""

    def commit_of(self, hunk: Hunk, start: str, end: str) -> str | None: ...

    def from_root(self, path: str) -> str:
        """From the project's root instead."""

    def is_test_code(self, path: str) -> bool: ...

    def gathered(self) -> Sequence[str]:
        """The untracked files and folders that hold no code."""


@dataclass(frozen=True, slots=True)
class Job:
    """What the scheduler runs."""

    case: Case
    """Its run says how and where the trials start."""
    steps: Steps[None]
    is_owed_a_trial: bool = False
    """Whether time is held back for its first trial."""


@dataclass
class TriageContext:
    """What the investigations of one triage share."""

    sources: Sources
    budget: float
    seconds_left: Callable[[], float]
    has_base: bool = False
    arms: Mapping[str, Arm] = field(default_factory=dict)
    history: History | None = None
    investigations: list["Investigation"] = field(default_factory=list)
    proven: list[Predecessors] = field(default_factory=list)
    listings: dict[tuple[tuple[str, ...], Revision], Sequence[str]] = field(default_factory=dict)
    """The tests that each side collects from some modules."""

    def investigate(self, cases: Iterable[Case], abilities: Abilities) -> None:
        self.investigations += (Investigation(case, abilities, self) for case in cases)

    @cached_property
    def diff(self) -> Diff | None:
        """Return the whole change without its prose and comments, if git can tell."""
        with contextlib.suppress(UnusableInput):
            if history := self.history:
                return history.diff(history.commits[0], history.commits[-1])
        return None

    @property
    def changes_only_prose(self) -> bool:
        return self.diff is not None and not self.diff.all


class Investigation:
    """One failure, from its first trial to its last."""

    solo: "SoloBehaviour"
    """Set by `study_alone`, which comes before every experiment."""

    def __init__(self, case: Case, abilities: Abilities, context: TriageContext) -> None:
        self.case, self.abilities, self.context = case, abilities, context
        self.ledger = Ledger()
        self.alone = Trial(victims=(case.test,))
        self.evidence: Evidence | None = None
        """None until it is settled."""
        self.group: str | None = None
        """The first of the tests that behaved like it in the first round, if there were several."""
        self._is_taken = False

    @property
    def is_free(self) -> bool:
        """Whether it is unsettled, and no job is working on it."""
        return self.evidence is None and not self._is_taken

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        self._is_taken = True
        try:
            yield
        finally:
            self._is_taken = False

    def conclude(self, explanation: Explanation, baseline: Baseline) -> None:
        self.evidence = Evidence(self.case, explanation, baseline, self.ledger)

    def evidence_so_far(self, why_unfinished: Problem) -> Evidence:
        baseline = Baseline(BaseResult.NOT_COMPARED if self.context.has_base else BaseResult.NO_BASE)
        return self.evidence or Evidence(self.case, Unknown(problem=why_unfinished), baseline, self.ledger)

    def after(self, predecessors: Iterable[str], like: Trial | None = None) -> Trial:
        members = tuple(predecessors)
        imports = tuple(member for member in members if not is_test(member))
        return replace(like or self.alone, predecessors=tuple(filter(is_test, members)), imports=imports)

    def on_base(self, trial: Trial) -> Trial:
        """Return the same trial on the base, without the files that it lacks."""
        if trial.variant and (history := self.context.history):
            return trial.on(replace(trial.variant, start=history.commits[0]))
        return replace(trial, revision=Revision.BASE)

    def has_time_for(self, trial: Trial, processes: int = 1) -> bool:
        """Tell whether so many of that trial can finish in the time that is left."""
        in_ci, samples = self.case.run.tests, [entry.sample for entry in self.ledger]
        start = max(0.0, samples[0].outcome.seconds - samples[0].outcome.test_seconds)
        # CI's time for the test may include a compilation, which repeats do not pay for.
        own = min((run.seconds for sample in samples for run in sample.runs), default=0.0)
        others = sum(
            in_ci.get(test, 0) for test in trial.predecessors + trial.victims if test != self.case.test
        )
        seconds = processes * (start + others + own * trial.runs_of_each)
        return seconds <= self.context.seconds_left() * SHARE_OF_TIME_LEFT

    def run(
        self,
        role: Role,
        trial: Trial,
        series: Series | None = None,
        arm: str = "",
        followed_by: Iterable[Trial] = (),
    ) -> Steps[Sample]:
        # These count each process as an observation of its own.
        independent = role in (Role.REPLAY, Role.COLD) or bool(series and series.per_process)
        outcome = yield replace(trial, independent=independent, followed_by=tuple(followed_by))
        return self.record(role, trial, outcome, series, arm)

    def record(
        self, role: Role, trial: Trial, outcome: Outcome, series: Series | None = None, arm: str = ""
    ) -> Sample:
        sample = sample_of(trial, outcome, self.case)
        self.ledger.append(Entry(role, sample, series, arm))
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
