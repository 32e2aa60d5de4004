"""The base and its variants, each laid out beside the change when a trial first needs it."""

import copy
import os
import re
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import changed_files, git, git_command, git_error, submodules, untracked
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.layout import is_test_code
from flaky_numeric.trials import lfs
from flaky_numeric.trials.processes import UNLIMITED, ProcessLauncher, Stopped
from flaky_numeric.trials.scratch import expect_worktree
from flaky_numeric.trials.untracked import copy_untracked

# These are keyed by an extension's name, or on only a part of the source. Triton's is keyed on all of it.
_COMPILE_CACHES = (
    "TORCHINDUCTOR_CACHE_DIR",
    "TORCH_EXTENSIONS_DIR",
    "FLASHINFER_WORKSPACE_BASE",
    "AITER_JIT_DIR",
    "VLLM_CACHE_ROOT",
)


@dataclass(frozen=True, slots=True)
class Base:
    commit: str
    setup: str | None = None
    """A shell command that builds it."""
    python: str | None = None


def git_folder_of(checkout: Path) -> Path:
    """The one that all of its worktrees share."""
    return (checkout / git(checkout, "rev-parse", "--git-common-dir").rstrip("\n")).resolve()


class Worktrees:
    """They are removed with the scratch folder."""

    def __init__(self, root: Path, base: Base, scratch: Path) -> None:
        self.python = base.python
        self.is_built = bool(base.setup or base.python)
        self.checkout = Path(git(root, "rev-parse", "--show-toplevel").rstrip("\n"))
        self.changed = changed_files(self.checkout, base.commit)
        self.base_time = int(
            git(root, "show", "--no-patch", "--no-show-signature", "--format=%ct", base.commit)
        )
        self.copied: list[str] = []
        """The checkout's untracked files that the base was given, and that the change may have produced."""
        self._base, self._scratch, self._prefix = base, scratch, root.relative_to(self.checkout)
        self._own_untracked: set[str] = set()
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
        folder = f"variant-{self._device}" if revision is Revision.VARIANT else revision.name.lower()
        return self._scratch / folder / self.checkout.name

    def root(self, revision: Revision) -> Path:
        return self.top(revision) / self._prefix

    def compile_caches(self, revision: Revision) -> dict[str, str]:
        """The variables that keep it from loading what another revision has compiled."""
        return {name: f"{self.top(revision).parent}-caches/{name.lower()}" for name in _COMPILE_CACHES}

    def moved(self, text: str, revision: Revision) -> str:
        """With its paths into the checkout leading into that revision, where that has them."""

        def move(found: re.Match[str]) -> str:
            path = f"{self.top(revision)}{found[1]}"
            return path if os.path.lexists(path) else found[0]

        return re.sub(rf"{re.escape(str(self.checkout))}((?:/[^\s:,;]*)?)(?![^\s:,;])", move, text)

    def overlay(self, revision: Revision) -> list[str]:
        """The changed paths that a revision has as the change has them."""
        paths = dict.fromkeys([*self.changed, *filter(None, self.changed.values())])
        if revision is Revision.BASE_LIBRARY:
            return [path for path in paths if self.is_test_code(path)]
        return list(paths) if revision is Revision.CLEAN_CHANGE else []

    def is_test_code(self, path: str) -> bool:
        return Path(path).is_relative_to(self._prefix) and is_test_code(path.removeprefix(f"{self._prefix}/"))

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
        self._check_out(Path(), self._base.commit, ProcessLauncher(self._scratch, stop=launcher.stop))
        if self._base.setup:
            # The budget is what ends a long build.
            command, caches = ["sh", "-c", self._base.setup], self.compile_caches(Revision.BASE)
            built = launcher.run(command, self.root(Revision.BASE), caches, UNLIMITED)
            if built.code:
                return f"--base-setup failed: {built.last_error}"
        self._own_untracked |= set(untracked(self.top(Revision.BASE))) - set(self.copied)
        return ""

    def _check_out(self, folder: Path, commit: str, here: ProcessLauncher) -> None:
        """Submodules too, from the objects that the checkout has of them."""
        repository, worktree = self.checkout / folder, self.top(Revision.BASE) / folder
        git_folder = git_folder_of(repository)
        expect_worktree(git_folder, self._scratch)
        # Run like a trial, since a filter may take longer than the budget.
        add = ["worktree", "add", "--quiet", "--detach", str(worktree), commit]
        added = here.run([*git_command(repository), *lfs.WITHOUT_FILTER, *add], repository, {}, UNLIMITED)
        if added.code:
            raise git_error(added.output, "worktree")
        if pointers := lfs.pointers(worktree):
            store = lfs.store_of(repository, git_folder)
            changed = changed_files(repository, commit)
            for name, oid in pointers.items():
                if here.stop.is_set():
                    raise Stopped
                lfs.fill_in(name, oid, worktree, repository, store, changed)
        for path, pinned in submodules(worktree).items():
            if (repository / path / ".git").exists():
                self._check_out(folder / path, pinned, here)
        copied = copy_untracked(repository, worktree, with_code=not self.is_built)
        self.copied += [str(folder / name) for name in copied]

    def _derive(self, revision: Revision) -> str:
        """From a copy of the base, which need then be built only once."""
        top = self.copy_base(revision)
        for path in self.overlay(revision):
            if not (top / path).is_dir():
                (top / path).unlink(missing_ok=True)
            if (self.checkout / path).is_file():
                (top / path).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(self.checkout / path, top / path)
        return ""

    def copy_base(self, revision: Revision) -> Path:
        """Returns the top of the copy."""
        base, top = self.top(Revision.BASE), self.top(revision)
        gathered = {*self.copied, *untracked(base)} - self._own_untracked
        left_out = set() if revision is Revision.BASE_LIBRARY else {base / name for name in gathered}

        def ignored(folder: str, names: list[str]) -> list[str]:
            return [
                name for name in names if name in (".git", "__pycache__") or Path(folder, name) in left_out
            ]

        shutil.copytree(base, top, symlinks=True, ignore=ignored)
        return top
