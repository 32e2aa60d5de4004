"""Runs generators of trials on the devices, within one budget. It knows nothing of what they are for."""

import contextlib
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.investigation import Stop, Task
from flaky_numeric.model.report import Cost
from flaky_numeric.model.trials import OVERHEAD_SECONDS, Outcome, Revision, Trial
from flaky_numeric.runners.interface import Runner
from flaky_numeric.runners.process.launcher import Stopped

MIN_TIMEOUT_SECONDS = 20

Round = Sequence[Task]
"""Tasks that may run side by side. All of them end before the next round is planned."""

Listener = Callable[[Trial, Outcome], None]
"""Is told of each trial once its task has had the outcome. No task advances during the call."""


@dataclass
class _Begun:
    """Holds a task that has begun, and the trial that it wants next."""

    task: Task
    trial: Trial

    @property
    def expected_seconds(self) -> float:
        trial, seconds = self.trial, self.task.test_seconds or self.task.target.run.tests
        victims = sum(
            seconds.get(test, 0) * part.runs_of_each for part in trial.in_turn for test in part.victims
        )
        return victims + sum(seconds.get(test, 0) for test in trial.predecessors)


class Scheduler:
    """Runs rounds of tasks on the runners, within a budget that starts at `began`, or else now.

    A device finishes one task before it begins the next, whose failure the first may explain. When time runs
    short, each task that is owed a trial gets one first.
    """

    def __init__(
        self,
        runners: Sequence[Runner],
        budget: float,
        stop: threading.Event,
        listener: Listener,
        trial_timeout: float | None = None,
        began: float | None = None,
    ) -> None:
        self._runners, self._budget, self._stop = runners, budget, stop
        self._listener, self._trial_timeout = listener, trial_timeout
        self._started = began or time.monotonic()
        self._lock = threading.Lock()
        self._waiting: list[Task] = []
        self._set_aside: list[_Begun] = []
        self._start_up = 0.0
        self._processes = self._tests_executed = 0
        self.versions: dict[str, str] = {}

    @property
    def seconds_left(self) -> float:
        return max(0.0, self._started + self._budget - time.monotonic())

    @property
    def cost(self) -> Cost:
        return Cost(round(time.monotonic() - self._started, 2), self._processes, self._tests_executed)

    @property
    def is_stopped(self) -> bool:
        return self._stop.is_set() or not self.seconds_left

    @property
    def why_unfinished(self) -> Problem:
        """Return the reason to give for an unfinished task, if it were to end now."""
        return Problem(Reason.INTERRUPTED if self.seconds_left else Reason.OUT_OF_BUDGET)

    def run(self, tasks: Round) -> None:
        """Run one round. If it is cut short, throw `Stop` into the tasks that have begun."""
        if not tasks:
            return
        self._waiting = sorted(tasks, key=lambda task: not task.is_owed_a_trial)
        alarm = threading.Timer(self.seconds_left, self._stop.set)
        alarm.start()
        try:
            with ThreadPoolExecutor(len(self._runners)) as pool:
                list(pool.map(self._work, self._runners))
        finally:
            alarm.cancel()
        while self._set_aside:
            self._abandon(self._set_aside.pop().task)

    def _work(self, runner: Runner) -> None:
        try:
            while not self.is_stopped and (begun := self._take()):
                self._advance(begun, runner)
                # The trials that a task's last one announces may be the next task's.
                if not begun.trial.followed_by:
                    runner.cancel_next()
        except BaseException:
            self._stop.set()
            raise

    def _take(self) -> _Begun | None:
        """Return the next task for a free runner: one set aside, if time allows, or else a new one."""
        with self._lock:
            while self._waiting and (not self._set_aside or self._is_short_of_time(self._set_aside[0])):
                task = self._waiting.pop(0)
                if trial := next(task.steps, None):
                    return _Begun(task, trial)
            return self._set_aside.pop(0) if self._set_aside else None

    def _advance(self, begun: _Begun, runner: Runner) -> None:
        """Run the task's trials until it ends or has to make way."""
        while not self.is_stopped:
            trial, started = begun.trial, time.monotonic()
            try:
                outcome = runner.run(trial, begun.task.target, self._timeout(begun))
            except Stopped:
                break
            with self._lock:
                if not self._deliver(begun, replace(outcome, seconds=time.monotonic() - started)):
                    return
                if self._is_short_of_time(begun):
                    break
        with self._lock:
            self._set_aside.append(begun)

    def _deliver(self, begun: _Begun, outcome: Outcome) -> bool:
        """Count the trial and send its outcome to the task. Return whether the task wants another trial."""
        trial = begun.trial
        self._processes += 1
        self._tests_executed += len(outcome.ran) + len(outcome.attempts)
        self.versions = self.versions or dict(outcome.versions)
        self._start_up = self._start_up or outcome.seconds - outcome.test_seconds
        try:
            begun.trial = begun.task.steps.send(outcome)
        except StopIteration:
            return False
        finally:
            self._listener(trial, outcome)
        return True

    def _is_short_of_time(self, begun: _Begun) -> bool:
        """Return whether the task's next trial would leave too little for the tasks that are owed one."""
        owed = [task.target.case for task in self._waiting if task.is_owed_a_trial and task.target.case]
        seconds = sum(self._start_up + case.run.tests[case.test] for case in owed)
        return bool(owed) and self._start_up + begun.expected_seconds + 1.5 * seconds > self.seconds_left

    def _timeout(self, begun: _Begun) -> float:
        # Another revision has compile caches of its own, so it may have to build what CI had built.
        trial = begun.trial
        share = 1 / 4 if trial.revision is Revision.CHANGE else 1 / 2
        start_up = max(MIN_TIMEOUT_SECONDS, self._budget * share)
        if trial.seeds and trial.time_limit is not None and trial.revision is Revision.CHANGE:
            # Or one test that hangs on some seed would take the time of all the others.
            start_up = min(
                start_up,
                MIN_TIMEOUT_SECONDS
                + 3 * self._start_up
                + 3 * OVERHEAD_SECONDS * len(trial.victims) * len(trial.seeds),
            )
        # For thousands of quick tests, most of the time goes to pytest and the probe.
        overhead = OVERHEAD_SECONDS * (len(trial.victims) + len(trial.predecessors))
        return self._trial_timeout or start_up + 3 * (begun.expected_seconds + overhead)

    def _abandon(self, task: Task) -> None:
        with contextlib.suppress(StopIteration, Stop):
            while True:
                task.steps.throw(Stop(self.why_unfinished))
