"""Checks out the base in a git worktree and builds it. Every other tree is a copy of this one."""

import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import lfs
from flaky_numeric.git.repo import git_command, git_error, git_folder_of, submodules, tracked_links, untracked
from flaky_numeric.runners.process.launcher import UNLIMITED, ProcessLauncher, Stopped, until_stopped
from flaky_numeric.runners.process.scratch import expect_worktree
from flaky_numeric.runners.trees.copying import (
    CopyAllowance,
    copy_overwritten,
    copy_untracked,
    link_neighbours,
    redirect_links,
)
from flaky_numeric.runners.trees.tested_change import TestedChange
from flaky_numeric.runners.trees.tree import Tree


@dataclass(frozen=True, slots=True)
class Base:
    """Holds what the user says about the base."""

    commit: str
    setup: str | None = None
    """A shell command that builds the base."""
    python: str | None = None
    """The interpreter of an environment in which the base is installed."""

    @property
    def has_own_build(self) -> bool:
        return bool(self.setup or self.python)


class BaseWorktree:
    """Makes the base's tree, and knows where its untracked files came from.

    The worktree is removed with the scratch folder.
    """

    def __init__(self, change: TestedChange, base: Base, scratch: Path) -> None:
        self.tree = Tree(scratch / "base", change.checkout, change.prefix)
        self.change, self.base, self._scratch = change, base, scratch
        self.stop = threading.Event()
        """The event of the launcher that made the base. It also ends the making of each copy."""
        self._from_checkout: list[str] = []
        self._own_untracked: set[str] = set()
        self._setup_period: tuple[float, float] | None = None

    def create(self, launcher: ProcessLauncher) -> None:
        """Check out and build the base. Raise `UnusableInput` or `OSError` if either fails."""
        self.stop = launcher.stop
        checkout, top, allowance = self.change.checkout, self.tree.top, CopyAllowance(self.stop)
        self._check_out(
            Path(), self.base.commit, ProcessLauncher(self._scratch, stop=launcher.stop), allowance
        )
        link_neighbours(checkout, top)
        copy_overwritten(checkout, top, self.change.overwritten, allowance)
        if self.base.setup:
            self._build(self.base.setup, launcher)
        self._own_untracked = set(untracked(top)) - set(self._from_checkout)

    def copy_to(self, tree: Tree, with_gathered_files: bool) -> None:
        """Copy the base with its build, so that it is built only once.

        The gathered files are the untracked ones that came from the checkout, or that a trial has left.
        """
        top = self.tree.top
        gathered = {*self._from_checkout, *untracked(top)} - self._own_untracked
        left_out = set() if with_gathered_files else {top / name for name in gathered}

        def ignored(folder: str, names: list[str]) -> list[str]:
            return [
                name for name in names if name in (".git", "__pycache__") or Path(folder, name) in left_out
            ]

        def copy(source: str, target: str) -> None:
            if self.stop.is_set():
                raise Stopped
            shutil.copy2(source, target)

        shutil.copytree(top, tree.top, symlinks=True, ignore=ignored, copy_function=copy)
        link_neighbours(self.change.checkout, tree.top)

    def is_made_by_setup(self, name: str) -> bool:
        """Return whether the base's build has written a file, so that each side has its own."""
        path = self.tree.top / name
        if not (self._setup_period and path.is_file() and path.resolve().is_relative_to(self._scratch)):
            return False
        began, ended = self._setup_period
        return began <= path.stat().st_mtime <= ended

    def _check_out(
        self, folder: Path, commit: str, launcher: ProcessLauncher, allowance: CopyAllowance
    ) -> None:
        """Check out a repository and its submodules, from the objects that the checkout has of them."""
        repository, worktree = self.change.checkout / folder, self.tree.top / folder
        expect_worktree(git_folder_of(repository), self._scratch)
        # git is run like a trial, since a filter may take longer than the budget.
        add = ["worktree", "add", "--quiet", "--detach", str(worktree), commit]
        added = launcher.run([*git_command(repository), *lfs.WITHOUT_FILTER, *add], repository, {}, UNLIMITED)
        if added.code:
            raise git_error(added.output, "worktree")
        for pointer, source in until_stopped(
            self.stop, lfs.pointers_to_replace(worktree, repository, commit)
        ):
            # Even without a source: a test could take a pointer for data, and seem to fail as on the change.
            pointer.unlink()
            if source.is_file():
                allowance.give({source: pointer})
        for path, pinned in submodules(worktree).items():
            if (repository / path / ".git").exists():
                self._check_out(folder / path, pinned, launcher, allowance)
        copied = copy_untracked(repository, worktree, allowance, with_code=not self.base.has_own_build)
        links = (worktree / name for name in tracked_links(worktree))
        redirect_links(self.change.checkout, self.tree.top, filter(Path.is_symlink, links))
        self._from_checkout += [str(folder / name) for name in copied]

    def _build(self, command: str, launcher: ProcessLauncher) -> None:
        # A build is meant to change the worktree and an environment, but not the files behind its links.
        links = [path for name in self._from_checkout if (path := self.tree.top / name).is_symlink()]
        launcher = replace(launcher, guard=launcher.guard and launcher.guard.only_over(links))
        began = self._file_time()
        # The budget is what ends a long build.
        built = launcher.run(["sh", "-c", command], self.tree.root, self.tree.compile_caches, UNLIMITED)
        self._setup_period = began, self._file_time()
        if built.code:
            raise UnusableInput(f"--base-setup failed: {built.last_error}")

    def _file_time(self) -> float:
        """Return the time by the clock that stamps files, which lags behind the process's."""
        (clock := self._scratch / "clock").touch()
        return clock.stat().st_mtime
