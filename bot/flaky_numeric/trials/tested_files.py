"""Notices when a trial judges other code than was tested, as after a switch of branches."""

import os
import time
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flaky_numeric.git import head_commit, top_of, tracked, unadded_modules
from flaky_numeric.probe import undo
from flaky_numeric.trials.guard import Stamp, stamp_of
from flaky_numeric.trials.reads import Read


@dataclass(frozen=True, slots=True)
class TestedFiles:
    __test__ = False

    stamps: Mapping[str, Stamp | None] = field(default_factory=dict)
    """Of the project's files before the first trial. None for one that had been edited by then."""

    @classmethod
    def in_checkout(cls, root: Path, tests_began: float | None) -> "TestedFiles":
        """Note how they are now. Give `tests_began` if the tests ran in this very checkout."""
        if not ((top := top_of(root)) and head_commit(root)):
            return cls()
        now = time.time()

        def as_tested(path: str) -> Stamp | None:
            stamp = stamp_of(path)
            # Other files may be the tests' output.
            is_edited = stamp and tests_began and path.endswith(".py") and tests_began < stamp[1] <= now
            return None if is_edited else stamp

        stamps = {path: as_tested(path) for path in (str(top / name) for name in tracked(top))}
        # The tests may have generated these.
        unadded = (str(top / name) for name in unadded_modules(top))
        return cls(stamps | {path: stamp_of(path) for path in unadded})

    def first_edited(self, reads: Iterable[Read], scratch: Path) -> str | None:
        """Return a file that the trial read, and that someone else has written. Ask before it is put back."""
        known = (read.path for read in reads if read.path in self.stamps)
        written = (path for path in known if stamp_of(path) != self.stamps[path])
        return next((path for path in written if not undo.is_kept(scratch, os.path.realpath(path))), None)
