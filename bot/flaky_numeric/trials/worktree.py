"""The base and its variants, each laid out beside the change when a trial first needs it."""

import copy
import os
import re
import shutil
import threading
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import lfs
from flaky_numeric.git.repo import (
    git_command,
    git_error,
    git_folder_of,
    submodules,
    tracked_links,
    untracked,
)
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.caches import COMPILE_CACHES
from flaky_numeric.trials.copying import (
    Allowance,
    copy_overwritten,
    copy_untracked,
    link_neighbours,
    own_path,
    redirect_links,
)
from flaky_numeric.trials.processes import UNLIMITED, ProcessLauncher, Stopped
from flaky_numeric.trials.reads import is_within
from flaky_numeric.trials.scratch import expect_worktree
from flaky_numeric.trials.tested_change import TestedChange

# Under the checkout's own names, a path in a worktree would contain the checkout's path.
_LEVEL = "+"


@dataclass(frozen=True, slots=True)
class Base:
    commit: str
    setup: str | None = None
    """A shell command that builds it."""
    python: str | None = None


class Worktrees:
    """They are removed with the scratch folder."""

    def __init__(self, change: TestedChange, base: Base, scratch: Path) -> None:
        self.change, self.checkout, self.python, self.scratch = change, change.checkout, base.python, scratch
        self.is_built = bool(base.setup or base.python)
        self._base = base
        self._copied: list[str] = []
        self._own_untracked: set[str] = set()
        self._setup_ran: list[float] = []
        self._problems: dict[Revision, str] = {}
        self._lock = threading.RLock()
        self._device = 0

    def for_device(self, number: int) -> "Worktrees":
        """They share all trees but the variant's, which is laid out anew for each trial."""
        own = copy.copy(self)
        own._device = number
        return own

    def top(self, revision: Revision) -> Path:
        """It has the checkout's name, which pytest imports as a package if there is an `__init__.py`."""
        # It lies as deep as the checkout, so that each folder above that has a counterpart.
        return self._home(revision).joinpath(*[_LEVEL] * (len(self.checkout.parents) - 1), self.checkout.name)

    def _home(self, revision: Revision) -> Path:
        name = f"variant-{self._device}" if revision is Revision.VARIANT else revision.name.lower()
        return self.scratch / name

    def root(self, revision: Revision) -> Path:
        return self.top(revision) / self.change.prefix

    def compile_caches(self, revision: Revision) -> dict[str, str]:
        """The variables that keep it from loading what another revision has compiled."""
        return {name: f"{self._home(revision)}-caches/{name.lower()}" for name in COMPILE_CACHES}

    def moved(self, text: str, revision: Revision) -> str:
        """With its paths into the checkout leading into that revision, where that has them."""

        def move(found: re.Match[str]) -> str:
            path = f"{self.top(revision)}{found[1]}"
            return path if os.path.lexists(path) else found[0]

        return re.sub(rf"{re.escape(str(self.checkout))}((?:/[^\s:,;]*)?)(?![^\s:,;])", move, text)

    def overlay(self, revision: Revision) -> list[str]:
        """The changed paths that a revision has as the change has them."""
        paths = dict.fromkeys([*self.change.changed, *filter(None, self.change.changed.values())])
        return [
            path for path in paths if revision is Revision.BASE_LIBRARY and self.change.is_test_code(path)
        ]

    def name_in(self, revision: Revision, path: str) -> str | None:
        """Return a path from the top of that revision's tree or of the checkout. None if it is in neither."""
        if revision is not Revision.CHANGE and is_within(path, [top := self.top(revision)]):
            return path.removeprefix(f"{top}/")
        is_in_checkout = is_within(path, [self.checkout]) and not is_within(path, [self.scratch])
        return path.removeprefix(f"{self.checkout}/") if is_in_checkout else None

    def has(self, revision: Revision) -> bool:
        return self._problems.get(revision) == ""

    def prepare(self, revision: Revision, launcher: ProcessLauncher) -> str:
        """Returns what went wrong, if anything."""
        with self._lock:
            if revision not in self._problems:
                try:
                    if revision is Revision.BASE:
                        self._problems[revision] = self._create_base(launcher)
                    else:
                        self._problems[revision] = self.prepare(Revision.BASE, launcher) or self._derive(
                            revision
                        )
                except (UnusableInput, OSError) as error:
                    self._problems[revision] = str(error)
            return self._problems[revision]

    def _create_base(self, launcher: ProcessLauncher) -> str:
        top, allowance = self.top(Revision.BASE), Allowance()
        self._check_out(
            Path(), self._base.commit, ProcessLauncher(self.scratch, stop=launcher.stop), allowance
        )
        link_neighbours(self.checkout, top)
        copy_overwritten(self.checkout, top, self.change.overwritten, allowance)
        if self._base.setup:
            # A build is meant to change the worktree and an environment, but not what is linked into it.
            links = [path for name in self._copied if (path := top / name).is_symlink()]
            launcher = replace(launcher, guard=launcher.guard and launcher.guard.only_over(links))
            command, caches = ["sh", "-c", self._base.setup], self.compile_caches(Revision.BASE)
            began = self._file_time()
            # The budget is what ends a long build.
            built = launcher.run(command, self.root(Revision.BASE), caches, UNLIMITED)
            self._setup_ran += [began, self._file_time()]
            if built.code:
                return f"--base-setup failed: {built.last_error}"
        self._own_untracked |= set(untracked(top)) - set(self._copied)
        return ""

    def _file_time(self) -> float:
        """Return the time by the clock that stamps files, which lags behind the process's."""
        (clock := self.scratch / "clock").touch()
        return clock.stat().st_mtime

    def is_made_by_setup(self, name: str) -> bool:
        """Return whether the base's build has written that file, so that each side has its own."""
        path = self.top(Revision.BASE) / name
        is_own = bool(self._setup_ran) and path.is_file() and path.resolve().is_relative_to(self.scratch)
        return is_own and self._setup_ran[0] <= path.stat().st_mtime <= self._setup_ran[1]

    def _check_out(self, folder: Path, commit: str, here: ProcessLauncher, allowance: Allowance) -> None:
        """Submodules too, from the objects that the checkout has of them."""
        repository, worktree = self.checkout / folder, self.top(Revision.BASE) / folder
        git_folder = git_folder_of(repository)
        expect_worktree(git_folder, self.scratch)
        # Run like a trial, since a filter may take longer than the budget.
        add = ["worktree", "add", "--quiet", "--detach", str(worktree), commit]
        added = here.run([*git_command(repository), *lfs.WITHOUT_FILTER, *add], repository, {}, UNLIMITED)
        if added.code:
            raise git_error(added.output, "worktree")
        for pointer, source in lfs.pointers_to_replace(worktree, repository, commit):
            if here.stop.is_set():
                raise Stopped
            # Even without a source: a test could take a pointer for data, and seem to fail as on the change.
            pointer.unlink()
            if source.is_file():
                allowance.give({source: pointer})
        for path, pinned in submodules(worktree).items():
            if (repository / path / ".git").exists():
                self._check_out(folder / path, pinned, here, allowance)
        copied = copy_untracked(repository, worktree, allowance, with_code=not self.is_built)
        links = (worktree / name for name in tracked_links(worktree))
        redirect_links(self.checkout, self.top(Revision.BASE), filter(Path.is_symlink, links))
        self._copied += [str(folder / name) for name in copied]

    def _derive(self, revision: Revision) -> str:
        """From a copy of the base, which need then be built only once."""
        top = self.copy_base(revision)
        for path in sorted(self.overlay(revision)):
            if (target := own_path(top, path)).is_symlink() or not target.is_dir():
                target.unlink(missing_ok=True)
            if (self.checkout / path).is_file():
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.checkout / path, target)
            elif (self.checkout / path).is_symlink() and not target.exists():
                Allowance().give({self.checkout / path: target})
                redirect_links(self.checkout, top, [target])
        return ""

    def copy_base(self, revision: Revision) -> Path:
        """Returns the top of the copy."""
        base, top = self.top(Revision.BASE), self.top(revision)
        gathered = {*self._copied, *untracked(base)} - self._own_untracked
        left_out = set() if revision is Revision.BASE_LIBRARY else {base / name for name in gathered}

        def ignored(folder: str, names: list[str]) -> list[str]:
            return [
                name for name in names if name in (".git", "__pycache__") or Path(folder, name) in left_out
            ]

        shutil.copytree(base, top, symlinks=True, ignore=ignored)
        link_neighbours(self.checkout, top)
        return top
