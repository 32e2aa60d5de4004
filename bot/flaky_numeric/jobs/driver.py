"""Runs a job: opens its runners, schedules its rounds, shows progress, and keeps the report up to date."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Protocol

from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.jobs.interruption import Interruption
from flaky_numeric.model.report import Report
from flaky_numeric.model.trials import Abilities, Outcome, Trial
from flaky_numeric.runners.interface import Runner
from flaky_numeric.runners.scheduler import Round, Scheduler

# Within a round, checkpoints may take this share of the time. One of thousands of failures takes seconds.
SHARE_FOR_CHECKPOINTS = 1 / 20
# The trials end early by this many times what the last write took, since their findings make a longer report.
TIMES_KEPT_FOR_WRITING = 2

OpenRunners = Callable[[threading.Event], AbstractContextManager[Sequence[Runner]]]
"""Sets up one runner for each device. Setting the event ends the runners' trials."""

ShowProgress = Callable[[Trial, Outcome, str, float], object]
"""Is given a finished trial, its outcome, the job's `standing`, and the seconds left."""


@dataclass(frozen=True, slots=True)
class Resources:
    """Describes what a job can plan its rounds with."""

    abilities: Abilities
    devices: int
    budget: float
    seconds_left: Callable[[], float]
    stop: threading.Event


@dataclass(frozen=True, slots=True)
class JobStatus:
    """Describes how a job's trials have gone so far."""

    versions: Mapping[str, str] = field(default_factory=dict)
    """The versions of the libraries that the trials found."""
    is_stopped: bool = False
    why_unfinished: Problem = field(default_factory=lambda: Problem(Reason.INTERRUPTED))
    """The reason to give for unfinished work, if the job were to end now."""


@dataclass(frozen=True, slots=True)
class JobResult:
    report: Report
    diagnosed: Mapping[int, DiagnosedFinding] = field(default_factory=dict)
    """The findings that the job reran, with their evidence, by index in `report.findings_and_risks`."""


class Job(Protocol):
    """Says which trials to run, and what their outcomes add to the report."""

    @property
    def open_runners(self) -> OpenRunners: ...

    @property
    def needs_trials(self) -> bool:
        """Return whether there is anything to run. If not, no runner is set up."""

    @property
    def standing(self) -> str:
        """Return a few words on how far the job has come, for the progress line."""

    @property
    def settled(self) -> int:
        """Return how many results are final. A checkpoint is due when this grows."""

    def rounds(self, resources: Resources) -> Iterator[Round]:
        """Yield the rounds. Each is run before the next is asked for."""

    def add_to(self, report: Report, status: JobStatus) -> JobResult:
        """Add all that the job knows so far to the report as it was before the job."""


@dataclass
class Driver:
    """Runs one job after another, each adding to the same report."""

    report: Report = field(default_factory=Report)
    """The latest report. It stays usable if a job raises."""
    write: Callable[[Report], Report] | None = None
    """Stores a report, and returns it as stored. Without this there are no checkpoints."""
    show_progress: ShowProgress = lambda *_: None
    stop: Interruption = field(default_factory=Interruption)
    trial_timeout: float | None = None
    planning_clock: Callable[[], float] | None = None
    """Gives the seconds left that jobs plan by, in place of the real time, as a simulation needs."""
    jobs_done: int = field(default=0, init=False)
    """How many jobs have published their last report."""
    _seconds_to_publish: float = field(default=0.0, init=False)
    _publishing: threading.RLock = field(default_factory=threading.RLock, init=False)

    def publish(self, report: Report) -> None:
        """Make this the latest report, and store it."""
        with self._publishing:
            began = time.monotonic()
            self.report = self.write(report) if self.write else report
            self._seconds_to_publish = time.monotonic() - began

    def amend(self, change: Callable[[Report], Report]) -> None:
        """Publish a change to the latest report. Unlike `publish`, this suits any thread."""
        with self._publishing:
            if (report := change(self.report)) is not self.report:
                self.publish(report)

    def run(self, job: Job, budget: float) -> Mapping[int, DiagnosedFinding]:
        """Run the job for at most `budget` seconds, publish its report, and return what it diagnosed."""
        if job.needs_trials:
            return self._run_trials(job, budget)
        return self._finish(job.add_to(self.report, JobStatus()))

    def _finish(self, result: JobResult) -> Mapping[int, DiagnosedFinding]:
        with self._publishing:
            self.publish(result.report)
            self.jobs_done += 1
        return result.diagnosed

    def _run_trials(self, job: Job, budget: float) -> Mapping[int, DiagnosedFinding]:
        before, stop, began = self.report, self.stop.for_one_budget(), time.monotonic()

        def result_so_far() -> JobResult:
            status = JobStatus(scheduler.versions, scheduler.is_stopped, scheduler.why_unfinished)
            return job.add_to(replace(before, cost=before.cost + scheduler.cost), status)

        def after_trial(trial: Trial, outcome: Outcome) -> None:
            self.show_progress(trial, outcome, job.standing, scheduler.seconds_left)
            checkpoints.after_trial(job.settled)

        def write_checkpoint() -> None:
            # Once the job is stopped, the time is needed for its last report.
            if self.write and not scheduler.is_stopped:
                self.publish(result_so_far().report)

        checkpoints = _Checkpoints(write_checkpoint)
        with job.open_runners(stop) as runners:
            for_trials = budget - TIMES_KEPT_FOR_WRITING * self._seconds_to_publish
            scheduler = Scheduler(runners, for_trials, stop, after_trial, self.trial_timeout, began)
            seconds_left = self.planning_clock or (lambda: scheduler.seconds_left)
            for next_round in job.rounds(
                Resources(runners[0].abilities, len(runners), budget, seconds_left, stop)
            ):
                # This comes after the planning, since that groups the failures which are left unfinished.
                if scheduler.is_stopped:
                    break
                scheduler.run(next_round)
                checkpoints.after_round()
            # Before the runners are taken down, which may take longer than the command has left.
            return self._finish(result_so_far())


class _Checkpoints:
    """Calls `write` after each round that ran a trial, and within a round as results become final.

    A kill then loses nothing that was finished.
    """

    def __init__(self, write: Callable[[], object]) -> None:
        self._write = write
        self._settled = self._settled_when_written = 0
        self._has_unwritten_trials = False
        self._not_before = 0.0

    def after_trial(self, settled: int) -> None:
        """Write if the count of final results has grown, unless the last write was too recent."""
        self._settled, self._has_unwritten_trials = settled, True
        if settled > self._settled_when_written and time.monotonic() >= self._not_before:
            self._write_now()

    def after_round(self) -> None:
        if self._has_unwritten_trials:
            self._write_now()

    def _write_now(self) -> None:
        started = time.monotonic()
        self._write()
        self._settled_when_written, self._has_unwritten_trials = self._settled, False
        self._not_before = started + (time.monotonic() - started) / SHARE_FOR_CHECKPOINTS
