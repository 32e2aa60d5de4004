"""Starts the next trials' processes while this one runs. Each imports its tests, and then waits."""

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flaky_numeric.model.results import Target
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.runners.process.guard import Guard
from flaky_numeric.runners.process.launcher import Process, ProcessLauncher
from flaky_numeric.runners.pytest.launch import Launch, TrialFiles, command_of
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.shortcuts.shortcut import ProcessRequest

# Importing keeps a core busy, and each process holds its own copy of the libraries in memory.
MAX_WAITING = min(4, os.cpu_count() or 1)


@dataclass(frozen=True, slots=True)
class _Waiting:
    launch: Launch
    files: TrialFiles
    process: Process
    guard: Guard | None

    def __post_init__(self) -> None:
        if self.guard:
            self.guard.waiting.add(self.process.started.pid)

    def can_run(self, launch: Launch) -> bool:
        return self.launch.until_the_tests == launch.until_the_tests

    def close(self) -> None:
        self.process.close()
        self.files.close()
        if self.guard:
            self.guard.waiting.discard(self.process.started.pid)


class Prestarter:
    """Holds the processes that wait for their trials' turn."""

    def __init__(self, launcher: ProcessLauncher) -> None:
        self._launcher = launcher
        self._waiting: list[_Waiting] = []
        # None until a trial has shown it.
        self._imports_take_gpu: bool | None = None
        self._is_on = True
        self.has_mixed_trees = False
        """Whether processes of different trees have run at the same time."""

    def is_safe_for(self, target: Target) -> bool:
        """Return whether another process's imports will leave the GPU's memory to the running trial."""
        is_safe = target.device == CPU if self._imports_take_gpu is None else not self._imports_take_gpu
        return self._is_on and is_safe

    def expect(self, current: Launch, following: Sequence[Launch], preload: Sequence[str]) -> None:
        """Start the processes of the `following` launches, and end those that are no longer expected."""
        unmet = [current, *following]
        self.has_mixed_trees |= len({launch.setup.root for launch in unmet}) > 1
        for waiting in list(self._waiting):
            if served := next(filter(waiting.can_run, unmet), None):
                unmet.remove(served)
            else:
                self._waiting.remove(waiting)
                waiting.close()
        for launch in (launch for launch in unmet if launch is not current):
            files = TrialFiles(
                self._launcher.scratch, replace(launch.plan, preload=tuple(preload)), waits=True
            )
            environment = {**launch.setup.environment, **files.variables}
            with contextlib.suppress(OSError):  # The error is reported when the trial's turn comes.
                process = self._launcher.start(command_of(launch), launch.setup.cwd, environment)
                self._waiting.append(_Waiting(launch, files, process, self._launcher.guard))

    def run(self, request: ProcessRequest) -> Transcript | None:
        """Let the trial's waiting process run. Return None if there is none, or if it ran no test."""
        if not (waiting := self._find(request.launch)):
            return None
        self._waiting.remove(waiting)
        with contextlib.closing(waiting):
            waiting.files.let_run(request.launch.plan.request)
            transcript = waiting.files.transcript(waiting.process.finish(request.timeout))
        # A process that ran no test has left to free GPU memory, or collided with another, as over a port.
        return transcript if transcript.all(events.Start) else None

    def learn_from(self, request: ProcessRequest, transcript: Transcript) -> None:
        if finish := transcript.last(events.Finish):
            self._imports_take_gpu = self._imports_take_gpu or finish.holds_gpu_after_imports

    def switch_off(self) -> None:
        """End the waiting processes, and start no further one ahead."""
        self._is_on = self.has_mixed_trees = False
        self.close()

    def close(self) -> None:
        while self._waiting:
            self._waiting.pop().close()

    def _find(self, launch: Launch) -> _Waiting | None:
        return next((waiting for waiting in self._waiting if waiting.can_run(launch)), None)
