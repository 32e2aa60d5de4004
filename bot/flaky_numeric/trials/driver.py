"""Gives the diagnoses their turns on the devices, within the budget."""

import threading
import time
from collections import Counter
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.flow import diagnose
from flaky_numeric.diagnosis.investigation import Steps, Stop, TriageContext
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.model.report import Cost
from flaky_numeric.model.results import Case, function_of
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.trials.processes import Stopped
from flaky_numeric.trials.runner import Runner

# Time is held back for the first trial of so many parameters of one function. The rest take their chance.
OWED_TO_A_FUNCTION = 20
MIN_TIMEOUT_SECONDS = 20

Progress = Callable[[Case, Trial, Outcome], None]


@dataclass
class _Job:
    case: Case
    steps: Steps[None]
    trial: Trial | None = None
    """None until it has begun."""
    is_owed: bool = False
    turns: int = 0


class Driver:
    """One diagnosis is finished before the next begins, since its cause may explain the others.

    When time runs short, every failure first gets its cheapest experiment.
    """

    def __init__(
        self,
        context: TriageContext,
        stop: threading.Event,
        progress: Progress,
        trial_timeout: float | None = None,
    ) -> None:
        self._context, self._stop, self._progress, self._trial_timeout = (
            context,
            stop,
            progress,
            trial_timeout,
        )
        self._lock = threading.Lock()
        self._begun: list[_Job] = []
        self._waiting: list[_Job] = []
        self._start_up = 0.0
        self._deadline = 0.0
        self.cost = Cost()
        self.versions: dict[str, str] = {}

    def run(self, runners: Sequence[Runner]) -> None:
        """One runner for each device. Afterwards the context has a diagnosis for every case."""
        started = time.monotonic()
        self._deadline = started + self._context.budget
        seen: Counter[str] = Counter()
        for case in self._context.cases:
            seen[function_of(case.test)] += 1
            is_owed = seen[function_of(case.test)] <= OWED_TO_A_FUNCTION
            self._waiting.append(
                _Job(case, diagnose(case, runners[0].abilities, self._context), is_owed=is_owed)
            )
        self._waiting.sort(key=lambda job: not job.is_owed)

        alarm = threading.Timer(self._context.budget, self._stop.set)
        alarm.start()
        try:
            with ThreadPoolExecutor(len(runners)) as pool:
                list(pool.map(self._work, runners))
        finally:
            alarm.cancel()
        reason = Reason.OUT_OF_BUDGET if time.monotonic() >= self._deadline else Reason.INTERRUPTED
        for job in (*self._begun, *self._waiting):
            self._abandon(job, reason)
        self.cost = replace(self.cost, seconds=round(time.monotonic() - started, 2))

    def _work(self, runner: Runner) -> None:
        while not self._stop.is_set() and (job := self._take()):
            assert job.trial
            started = time.monotonic()
            try:
                outcome = runner.run(job.trial, job.case, self._timeout(job))
            except Stopped:
                self._begun.append(job)
                return
            except BaseException:
                self._stop.set()
                raise
            with self._lock:
                self._deliver(job, replace(outcome, seconds=time.monotonic() - started))

    def _take(self) -> _Job | None:
        with self._lock:
            self._waiting = [job for job in self._waiting if job.case.identity not in self._context.diagnoses]
            if self._waiting and (not self._begun or self._is_short_of_time(self._begun[0])):
                job = self._waiting.pop(0)
                job.trial = next(job.steps)
                return job
            return self._begun.pop(0) if self._begun else None

    def _is_short_of_time(self, next_job: _Job) -> bool:
        owed = sum(self._start_up + job.case.run.tests[job.case.test] for job in self._waiting if job.is_owed)
        needed = self._start_up + _expected_seconds(next_job) + 1.5 * owed
        return owed > 0 and time.monotonic() + needed > self._deadline

    def _deliver(self, job: _Job, outcome: Outcome) -> None:
        assert job.trial
        tests = len(outcome.ran) + len(outcome.attempts)
        self.cost = Cost(processes=self.cost.processes + 1, tests_executed=self.cost.tests_executed + tests)
        self.versions = self.versions or dict(outcome.versions)
        self._start_up = self._start_up or outcome.seconds
        self._progress(job.case, job.trial, outcome)
        job.turns += 1
        try:
            job.trial = job.steps.send(outcome)
        except StopIteration:
            return
        # One that was let in for its first trial then waits for those before it.
        self._begun.insert(len(self._begun) if job.turns == 1 else 0, job)

    def _timeout(self, job: _Job) -> float:
        assert job.trial
        # Another revision has compile caches of its own, so it may have to build what CI had built.
        share = 1 / 4 if job.trial.revision is Revision.CHANGE else 1 / 2
        start_up = max(MIN_TIMEOUT_SECONDS, self._context.budget * share)
        return self._trial_timeout or start_up + 3 * _expected_seconds(job)

    def _abandon(self, job: _Job, reason: Reason) -> None:
        if job.trial is None and job.case.identity in self._context.diagnoses:
            return
        try:
            job.trial = job.trial or next(job.steps)
            while True:
                job.steps.throw(Stop(Problem(reason)))
        except StopIteration:
            return


def _expected_seconds(job: _Job) -> float:
    assert job.trial
    trial, seconds = job.trial, job.case.run.tests
    victims = sum(seconds.get(test, 0) for test in trial.victims) * trial.repeats * max(1, len(trial.seeds))
    return victims + sum(seconds.get(test, 0) for test in trial.predecessors)
