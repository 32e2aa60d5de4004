"""Sets up what trials need (a scratch folder, the base, a runner for each device) and takes it down again."""

import contextlib
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.trials.gpus import share_gpus
from flaky_numeric.trials.native_runner import NativeRunner
from flaky_numeric.trials.presets import preset_for
from flaky_numeric.trials.processes import ProcessLauncher
from flaky_numeric.trials.project import Project
from flaky_numeric.trials.pytest_runner import PytestRunner
from flaky_numeric.trials.runner import Runner
from flaky_numeric.trials.worktree import Base, Worktrees


@dataclass(frozen=True, slots=True)
class RunnerFactory:
    project: Project
    base: Base | None = None
    devices: int = 1
    runner: str = "pytest"
    command: tuple[str, ...] = ()

    @contextlib.contextmanager
    def runners(self, stop: threading.Event) -> Iterator[list[Runner]]:
        shares = share_gpus(self.devices, self.project.environment, is_remote=bool(self.project.launcher))
        with contextlib.ExitStack() as stack:
            scratch = stack.enter_context(scratch_folder(self.project))
            trees = Worktrees(self.project.root, self.base, scratch) if self.base else None
            if trees:
                stack.callback(trees.remove)
            launchers = [
                ProcessLauncher(scratch, self.project.launcher, gpus, stop, self.project.environment)
                for gpus in shares
            ]
            yield [stack.enter_context(contextlib.closing(self._runner(each, trees))) for each in launchers]

    def _runner(self, launcher: ProcessLauncher, trees: Worktrees | None) -> Runner:
        if self.runner == "pytest":
            return PytestRunner(self.project, launcher, trees)
        return NativeRunner(*preset_for(self.runner, self.command), self.project, launcher, trees)


@contextlib.contextmanager
def scratch_folder(project: Project) -> Iterator[Path]:
    """Inside the project where there is a launcher: that is the one folder that its processes surely see."""
    parent = project.root if project.launcher else None
    with tempfile.TemporaryDirectory(
        prefix=".flaky-numeric-", dir=parent, ignore_cleanup_errors=True
    ) as folder:
        Path(folder, ".gitignore").write_text("*\n")
        yield Path(folder).resolve()
