"""The base revision, checked out beside the change when a trial first needs it."""

import contextlib
import shutil
import threading
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import changed_files, git
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.trials.processes import UNLIMITED, ProcessLauncher

HOW_TO_COMPARE = (
    "To compare, build the base with `--base-setup COMMAND`, or give its interpreter as `--base-python`."
)

_COMPILED = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".cu",
    ".cuh",
    ".h",
    ".hpp",
    ".hip",
    ".metal",
    ".mm",
    ".pyx",
    ".rs",
    ".f90",
)
_BUILD_FILES = ("CMakeLists.txt", ".cmake", "meson.build", "setup.py", "Makefile")
_GENERATED = (":(glob)**/_version.py", ":(glob)**/version.py")


@dataclass(frozen=True, slots=True)
class Base:
    commit: str
    setup: str | None = None
    """A shell command that builds it."""
    python: str | None = None


class Worktree:
    def __init__(self, root: Path, base: Base, scratch: Path) -> None:
        self.commit, self.python = base.commit, base.python
        self.is_built = bool(base.setup or base.python)
        self.checkout = Path(git(root, "rev-parse", "--show-toplevel").rstrip("\n"))
        self.top = scratch / "base"
        self.root = self.top / root.relative_to(self.checkout)
        self.changed = changed_files(self.checkout, base.commit)
        self._setup = base.setup
        self._lock = threading.Lock()
        self._problem: str | None = None

    @property
    def contamination(self) -> Prose:
        """An extension that is installed elsewhere would be the change's on both sides."""
        compiled = [path for path in self.changed if path.endswith(_COMPILED + _BUILD_FILES)]
        if self.is_built or not compiled:
            return ""
        return f"The change touches {quoted(compiled[0])}, and the base was not built. {HOW_TO_COMPARE}"

    def prepare(self, launcher: ProcessLauncher) -> str:
        """Returns what went wrong, if anything."""
        with self._lock:
            if self._problem is None:
                try:
                    self._problem = self._create(launcher)
                except UnusableInput as error:
                    self._problem = str(error)
            return self._problem

    def _create(self, launcher: ProcessLauncher) -> str:
        git(self.checkout, "worktree", "add", "--detach", str(self.top), self.commit)
        # Written at install time, and imported by the package.
        listed = git(
            self.checkout, "ls-files", "-z", "--others", "--ignored", "--exclude-standard", *_GENERATED
        )
        for name in filter(None, listed.split("\0")):
            if (self.top / name).parent.is_dir():
                shutil.copy(self.checkout / name, self.top / name)
        if not self._setup:
            return ""
        # The budget is what ends a long build.
        built = launcher.run(["sh", "-c", self._setup], self.root, {}, UNLIMITED)
        return f"--base-setup failed: {built.last_error}" if built.code else ""

    def remove(self) -> None:
        if self.top.exists():
            with contextlib.suppress(UnusableInput):
                git(self.checkout, "worktree", "remove", "--force", "--force", str(self.top))
