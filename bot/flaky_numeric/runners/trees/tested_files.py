"""Notices when a trial judges other code than was tested, as after a switch of branches."""

import os
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flaky_numeric.git.repo import changed_files, checkout_top, git, head_commit, tracked, unadded_modules
from flaky_numeric.probe.files import undo
from flaky_numeric.runners.process.guard import Stamp, stamp_of
from flaky_numeric.runners.provenance.reads import Read


@dataclass(frozen=True, slots=True)
class TestedFiles:
    """Remembers the size and time of the project's files before the first trial."""

    __test__ = False

    stamps: Mapping[str, Stamp | None] = field(default_factory=dict)
    """Each file's stamp, by its absolute path. It is None for a file that was edited after the tests began.
    """

    @classmethod
    def in_checkout(cls, root: Path, tests_began: float | None) -> "TestedFiles":
        """Note how the files are now. Give `tests_began` if the tests ran in this very checkout."""
        if not ((top := checkout_top(root)) and head_commit(root)):
            return cls()
        tracked_files = tracked(top)
        paths = [str(top / name) for name in (*tracked_files, *unadded_modules(top))]
        edited = _modules_edited_since(tests_began, top, tracked_files) if tests_began else set()
        return cls({path: None if path in edited else stamp_of(path) for path in paths})

    def first_edited(self, reads: Iterable[Read], scratch: Path) -> str | None:
        """Return a file that a trial read and that something other than a trial has written.

        Call this before the trial's own writes are put back.
        """
        known = (read.path for read in reads if read.path in self.stamps)
        written = (path for path in known if stamp_of(path) != self.stamps[path])
        return next((path for path in written if not undo.is_kept(scratch, os.path.realpath(path))), None)


def _modules_edited_since(moment: float, top: Path, tracked_files: Iterable[str]) -> set[str]:
    """Return the absolute paths of the modules that were edited after a moment.

    Other files may be the tests' output. So may a module that is as committed, unless HEAD has moved.
    """

    def is_touched(path: Path) -> bool:
        return path.is_file() and path.stat().st_ctime > moment

    has_head_moved = is_touched(top / git(top, "rev-parse", "--git-path", "logs/HEAD").rstrip("\n"))
    names = tracked_files if has_head_moved else changed_files(top, "HEAD")
    return {str(top / name) for name in names if name.endswith(".py") and is_touched(top / name)}
