"""Sets up what trials need (a scratch folder, the base, a runner for each device) and takes it down again."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.repo import checkout_top, git_folder_of, head_commit, tracked_links
from flaky_numeric.git.untracked import overwritten_during, untracked_links
from flaky_numeric.model.results import Case
from flaky_numeric.results.assertion_helpers import helpers_of
from flaky_numeric.results.node_ids import Checkout
from flaky_numeric.runners.gpus import share_gpus
from flaky_numeric.runners.interface import Runner
from flaky_numeric.runners.native_runner import NativeRunner
from flaky_numeric.runners.presets import preset_for
from flaky_numeric.runners.process.guard import Guard
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.process.leftovers import clear_abandoned_folders
from flaky_numeric.runners.process.scratch import claiming, scratch_folder
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.provenance.cold import ColdRunner, SeenFiles
from flaky_numeric.runners.pytest.counterparts import Counterparts
from flaky_numeric.runners.pytest.runner import PytestRunner
from flaky_numeric.runners.trees.base_worktree import Base
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.tested_change import TestedChange, TestingTimes
from flaky_numeric.runners.trees.tested_files import TestedFiles


@dataclass(frozen=True, slots=True)
class RunnerFactory:
    """Holds all that is needed to make the runners of a triage, a scan or a fix."""

    project: Project
    base: Base | None = None
    devices: int = 1
    runner: str = "pytest"
    command: tuple[str, ...] = ()
    period: tuple[float, float] | None = None
    """The times at which CI's tests began and ended."""
    overwritten: frozenset[str] = frozenset()
    """The tracked files that CI's tests wrote."""

    def measuring(self, cases: Sequence[Case]) -> "RunnerFactory":
        """Return a factory for these failures, which measures their helpers and knows what CI wrote."""
        root, periods = self.project.root, [case.run.period for case in cases if case.run.period]
        helpers = (*self.project.helpers, *helpers_of(cases, Checkout(root)))
        factory = replace(self, project=replace(self.project, helpers=tuple(dict.fromkeys(helpers))))
        if not periods:
            return factory
        period, top = (min(periods)[0], max(end for _, end in periods)), checkout_top(root)
        overwritten = overwritten_during(top, period) if top and head_commit(root) else frozenset()
        return replace(factory, period=period, overwritten=overwritten)

    def history(self) -> GitHistory | None:
        """Return the history from the base to the checkout, or None outside a checkout.

        Without a base, the history starts at HEAD, which is enough to lay out a clean tree.
        """
        start = self.base.commit if self.base else head_commit(self.project.root)
        return GitHistory(self.project.root, start, self.overwritten) if start else None

    @contextlib.contextmanager
    def runners(self, stop: threading.Event, history: GitHistory | None = None) -> Iterator[list[Runner]]:
        """Give a runner for each device, and afterwards remove all that was set up for them."""
        shares = share_gpus(self.devices, self.project.environment, is_remote=bool(self.project.launcher))
        with contextlib.ExitStack() as stack:
            stack.enter_context(_confined_to(self.project.cpus))
            scratch = stack.enter_context(scratch_for(self.project))
            trees = self._trees(scratch, history)
            guard, seen, counterparts = guard_for(self.project, scratch, trees), SeenFiles(), Counterparts()
            began = self.period[0] if self.period and self.project.was_tested_here else None
            tested = TestedFiles.in_checkout(self.project.root, began)
            launchers = [
                ProcessLauncher(scratch, self.project.launcher, gpus, stop, self.project.environment, guard)
                for gpus in shares
            ]
            runners = (
                self._runner(launcher, trees and trees.for_device(number), seen, counterparts, tested)
                for number, launcher in enumerate(launchers)
            )
            yield [stack.enter_context(contextlib.closing(runner)) for runner in runners]

    def _trees(self, scratch: Path, history: GitHistory | None) -> Trees | None:
        """Return the trees beside the checkout, or None if there is neither a base nor a history."""
        if self.base and not history:
            history = self.history()
        if not history:
            return None
        change = TestedChange(history, TestingTimes(self.period))
        return Trees(change, self.base or Base(history.base), scratch, history)

    def _runner(
        self,
        launcher: ProcessLauncher,
        trees: Trees | None,
        seen: SeenFiles,
        counterparts: Counterparts,
        tested: TestedFiles,
    ) -> Runner:
        if self.runner == "pytest":
            runner = PytestRunner(self.project, launcher, trees, counterparts=counterparts, tested=tested)
            return ColdRunner(runner, launcher, trees, seen)
        return NativeRunner(*preset_for(self.runner, self.command), self.project, launcher, trees)


def guard_for(project: Project, scratch: Path, trees: Trees | None = None) -> Guard:
    """Return a guard over the checkout, what its links lead to, and the trees that all trials share."""
    bases = [tree.top for tree in trees.shared.values()] if trees else []
    top = trees.change.checkout if trees else checkout_top(project.root)
    paths = [*map(top.joinpath, tracked_links(top)), *untracked_links(top)] if top else project.root.iterdir()
    links = (
        path
        for path in paths
        if path.is_symlink() and not Path(os.path.realpath(path)).is_relative_to(top or project.root)
    )
    return Guard.over([top or project.root, *links, *bases], scratch)


@contextlib.contextmanager
def _confined_to(cpus: Sequence[int] | None) -> Iterator[None]:
    """Confine this process to the CPUs. The threads and processes that it starts inherit the limit."""
    with contextlib.ExitStack() as stack:
        if cpus:
            stack.callback(os.sched_setaffinity, 0, os.sched_getaffinity(0))
            os.sched_setaffinity(0, cpus)
        yield


@contextlib.contextmanager
def scratch_for(project: Project) -> Iterator[Path]:
    """Give a scratch folder, and remove it afterwards.

    With a launcher, the folder lies in the project: that is the one place which the launched processes surely
    see.
    """
    with contextlib.ExitStack() as stack:
        clear_abandoned_folders(project.root)
        scratch = stack.enter_context(scratch_folder(project.root if project.launcher else None))
        with contextlib.suppress(UnusableInput):  # The project need not be a checkout.
            stack.enter_context(claiming(git_folder_of(project.root), scratch))
        yield scratch
