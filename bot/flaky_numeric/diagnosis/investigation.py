"""Gives the experiments what they work with: a way to run trials, which records each one in the ledger."""

import contextlib
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Protocol, TypeVar

from flaky_numeric.config import Arm
from flaky_numeric.diagnosis.evidence import Baseline, Evidence
from flaky_numeric.diagnosis.evidence.explanations import Explanation, Predecessors, Unknown
from flaky_numeric.diagnosis.evidence.ledger import Entry, Ledger, Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem
from flaky_numeric.diagnosis.evidence.samples import Sample, sample_of
from flaky_numeric.diagnosis.evidence.solo import SoloBehaviour
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.edits import Diff, Hunk
from flaky_numeric.model.report import Lines
from flaky_numeric.model.results import Case, Target, is_test
from flaky_numeric.model.trials import Abilities, Outcome, Revision, Trial, as_in_ci, in_parts
from flaky_numeric.probe.protocol.records import Location

T = TypeVar("T")

Steps = Generator[Trial, Outcome, T]
"""A piece of diagnosis: it yields the trials that it wants, is sent their outcomes, and returns a `T`."""

# The most that one trial may be expected to take. A replay can be slower than CI's run was, and short trials
# follow it.
SHARE_OF_TIME_LEFT = 0.8
# Below this, a replay of CI's order costs less than finding out whether it is needed.
CHEAP_REPLAY_SECONDS = 5


class Question(NamedTuple):
    """Holds a trial that can be asked of another trial's process, and how it is to be recorded."""

    role: Role
    trial: Trial
    series: Series | None = None


class Stop(Exception):
    """Ends the experiments from any depth."""

    def __init__(self, problem: Problem) -> None:
        self.problem = problem


class Sources(Protocol):
    """Tells what can be known of the tests without running them."""

    @property
    def writers(self) -> Mapping[str, frozenset[str]]:
        """Return, for each test function that may write settings, the names of those settings."""

    def tests_in(self, module: str) -> Sequence[str]:
        """Return the module's test functions, in the file's order."""

    def goes_on_after(self, test: str, frames: Sequence[Location]) -> bool:
        """Return whether the test had more to check when it failed with that traceback."""


class ChangeHistory(Protocol):
    """Tells what git knows of the change. Paths are from the top of the repository."""

    @property
    def commits(self) -> Sequence[str]:
        """Return the commits from the base to the one that was tested."""

    def diff(self, start: str, end: str) -> Diff: ...

    def lines_of(self, hunk: Hunk, commit: str) -> Lines:
        """Return where in the checkout the code is that `commit` has for the hunk."""

    def commit_of(self, hunk: Hunk, start: str, end: str) -> str | None:
        """Return the commit after `start` that wrote the hunk, if git can tell."""

    def from_root(self, path: str) -> str:
        """Return the path relative to the project's root."""

    def is_test_code(self, path: str) -> bool: ...

    def gathered(self) -> Sequence[str]:
        """Return the untracked files and folders that hold no code."""


@dataclass(frozen=True, slots=True)
class Task:
    """Holds a generator of trials for the scheduler, and the target that they are about."""

    target: Target
    steps: Steps[None]
    is_owed_a_trial: bool = False
    """Whether time is held back for its first trial."""
    test_seconds: Mapping[str, float] | None = None
    """How long each test takes, where the target's run does not say. It may grow while the trials run."""


@dataclass
class TriageContext:
    """Holds what the investigations of one triage share."""

    sources: Sources
    budget: float
    """The seconds that the whole triage may take."""
    seconds_left: Callable[[], float]
    has_base: bool = False
    arms: Mapping[str, Arm] = field(default_factory=dict)
    history: ChangeHistory | None = None
    investigations: list["Investigation"] = field(default_factory=list)
    proven: list[Predecessors] = field(default_factory=list)
    """The predecessors that were proven to fail some test. They are tried first on other failures."""
    listings: dict[tuple[tuple[str, ...], Revision], Sequence[str]] = field(default_factory=dict)
    """The tests that each side collects from some modules, so that they are listed only once."""

    def investigate(self, cases: Iterable[Case], abilities: Abilities) -> None:
        """Add an investigation for each case."""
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
        """Return whether the change is known to edit nothing but prose and comments."""
        return self.diff is not None and not self.diff.all


class Investigation:
    """Holds the work on one failure, from its first trial to its last."""

    solo: SoloBehaviour
    """How the test behaves alone. It is the result of `study_alone`, which comes before every experiment."""

    def __init__(self, case: Case, abilities: Abilities, context: TriageContext) -> None:
        self.case, self.abilities, self.context = case, abilities, context
        self.ledger = Ledger()
        self.alone = Trial(victims=(case.test,))
        """The trial that runs the test with no predecessors, from which most other trials are made."""
        self.evidence: Evidence | None = None
        """What the judge is to be given. None until the failure is settled."""
        self.replayed: Sample | None = None
        """The run on CI's inputs, if this study has confirmed that it gives CI's failure in any process."""
        self.group: str | None = None
        """The first of the tests that behaved like this one in the first round, if there were several."""
        self._is_taken = False

    @property
    def is_free(self) -> bool:
        """Return whether the failure is unsettled, and no task is working on it."""
        return self.evidence is None and not self._is_taken

    @contextlib.contextmanager
    def taken(self) -> Iterator[None]:
        """Keep other tasks from working on the failure until the block ends."""
        self._is_taken = True
        try:
            yield
        finally:
            self._is_taken = False

    def begin_study(self, is_shared: bool) -> None:
        """Start over from the first round's results, in processes that other failures share or not."""
        self.replayed = None
        self.ledger.begin_study(is_shared)

    def conclude(self, explanation: Explanation, baseline: Baseline) -> None:
        """Settle the failure."""
        self.evidence = Evidence(self.case, explanation, baseline, self.ledger)

    def evidence_so_far(self, why_unfinished: Problem) -> Evidence:
        """Return the evidence, with an unknown cause if the failure was never settled."""
        baseline = Baseline.not_compared(self.context.has_base)
        return self.evidence or Evidence(self.case, Unknown(problem=why_unfinished), baseline, self.ledger)

    def after(self, predecessors: Iterable[str], template: Trial | None = None) -> Trial:
        """Return the template, or else the test alone, with only these tests and modules before it."""
        members = tuple(predecessors)
        imports = tuple(member for member in members if not is_test(member))
        return replace(template or self.alone, predecessors=tuple(filter(is_test, members)), imports=imports)

    @property
    def predecessors_in_ci(self) -> Predecessors:
        """Return the modules and tests that came before the test in CI.

        Return none for a runner that cannot order tests, since it gives each test a process of its own.
        """
        in_ci = as_in_ci(self.case)
        return in_ci.imports + in_ci.predecessors if self.abilities.order else ()

    @property
    def has_later_checks(self) -> bool:
        """Return whether the test had more to check, as far as CI's traceback shows."""
        return self.context.sources.goes_on_after(self.case.test, self.case.failure.frames)

    def on_base(self, trial: Trial) -> Trial:
        """Return the same trial on the base. A file that the trial leaves out is left out there too."""
        if trial.variant and (history := self.context.history):
            return trial.on(replace(trial.variant, start=history.commits[0]))
        return replace(trial, revision=Revision.BASE)

    def has_time_for(self, trial: Trial, processes: int = 1) -> bool:
        """Return whether that many processes of the trial can finish in the time that is left."""
        in_ci, samples = self.case.run.tests, [entry.sample for entry in self.ledger]
        start_seconds = max(0.0, samples[0].outcome.seconds - samples[0].outcome.test_seconds)
        # CI's time for the test may include a compilation, which repeats do not pay for.
        own_seconds = min((run.seconds for sample in samples for run in sample.runs), default=0.0)
        other_seconds = sum(
            in_ci.get(test, 0) for test in trial.predecessors + trial.victims if test != self.case.test
        )
        seconds = processes * (start_seconds + other_seconds + own_seconds * trial.runs_of_each)
        return seconds <= self.context.seconds_left() * SHARE_OF_TIME_LEFT

    def run(
        self,
        role: Role,
        trial: Trial,
        series: Series | None = None,
        arm: str = "",
        followed_by: Iterable[Trial] = (),
        then: Sequence[Question] = (),
    ) -> Steps[Sample]:
        """Run a trial and record it. `followed_by` are the likely next trials, which may be started ahead.

        The same process goes on to answer `then`. Those answers wait in the ledger until they are needed.
        """
        # These trials count each process as an observation of its own, so the processes must share no
        # imports.
        independent = role in (Role.REPLAY, Role.COLD) or bool(series and series.per_process)
        whole = in_parts([trial, *(question.trial for question in then)]) if then else trial
        outcome = yield replace(whole, independent=independent, followed_by=tuple(followed_by))
        sample = self.record(role, trial, _part_of(outcome, 0) if then else outcome, series, arm)
        for index, question in enumerate(then, start=1):
            if (part := _part_of(outcome, index)).attempts:
                self.record(question.role, question.trial, part, question.series)
        return sample

    def run_once(self, role: Role, trial: Trial) -> Steps[Sample]:
        """Return what the trial has given in this study, and run it only if it has not yet run."""
        return self.ledger.latest(role, trial) or (yield from self.run(role, trial))

    def record(
        self, role: Role, trial: Trial, outcome: Outcome, series: Series | None = None, arm: str = ""
    ) -> Sample:
        """Enter a trial's outcome in the ledger, and return what it shows of this test."""
        # These only observe more, so the run can stand for one without them, unless going on has killed it.
        goes_on = trial.goes_on and any(attempt.has_died for attempt in outcome.attempts)
        sample = sample_of(replace(trial, goes_on=goes_on, notes_draws=False), outcome, self.case)
        self.ledger.append(Entry(role, sample, series, arm))
        return sample

    def passes_every_time(self, role: Role, trial: Trial, processes: int) -> Steps[bool]:
        """Run the trial in up to that many processes, and return whether each passes."""
        for _ in range(processes):
            if not (yield from self.run(role, trial)).always_passes:
                return False
        return True


def _part_of(outcome: Outcome, index: int) -> Outcome:
    attempts = tuple(attempt for attempt in outcome.attempts if attempt.part == index)
    return replace(outcome, attempts=attempts, is_later_part=index > 0)
