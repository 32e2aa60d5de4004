"""Sets up what trials need (a scratch folder, the base, a runner for each device) and takes it down again."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.trials.native_runner import NativeRunner
from flaky_numeric.trials.presets import preset_for
from flaky_numeric.trials.processes import ProcessLauncher
from flaky_numeric.trials.project import Project, device_environments
from flaky_numeric.trials.pytest_runner import PytestRunner
from flaky_numeric.trials.runner import Runner
from flaky_numeric.trials.worktree import Base, Worktree


@dataclass(frozen=True, slots=True)
class RunnerFactory:
    project: Project
    base: Base | None = None
    devices: int = 1
    runner: str = "pytest"
    command: tuple[str, ...] = ()

    @contextlib.contextmanager
    def runners(self, stop: threading.Event) -> Iterator[list[Runner]]:
        environments = device_environments(self.devices)
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder(self.project))
            worktree = Worktree(self.project.root, self.base, scratch) if self.base else None
            if worktree:
                stack.callback(worktree.remove)
            launchers = [
                ProcessLauncher(scratch, self.project.launcher, environment, stop)
                for environment in environments
            ]
            yield [
                stack.enter_context(contextlib.closing(self._runner(launcher, worktree)))
                for launcher in launchers
            ]

    def _runner(self, launcher: ProcessLauncher, worktree: Worktree | None) -> Runner:
        if self.runner == "pytest":
            return PytestRunner(self.project, launcher, worktree)
        return NativeRunner(*preset_for(self.runner, self.command), self.project, launcher, worktree)


@contextlib.contextmanager
def scratch_folder(project: Project) -> Iterator[Path]:
    """Inside the project where there is a launcher: that is the one folder that its processes surely see."""
    parent = project.root if project.launcher else None
    with tempfile.TemporaryDirectory(
        prefix=".flaky-numeric-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        Path(folder, ".gitignore").write_text("*\n")
        yield Path(folder).resolve()
