"""Tells the processes of a scratch folder, and of one trial in it, from all others."""

import contextlib
import hashlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

PREFIX = "FLAKY_NUMERIC_MARK_"
# Linux has not enforced this limit since 2.4, but every descendant still inherits it. So it tags the
# processes that clear their environment, write their title over it, or are forked without an `exec`.
SPARE_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)

_MAX_TRIALS = 2**22
_serial = itertools.count()


@dataclass(frozen=True, slots=True)
class ProcessTag:
    """Tags a scratch folder's processes, by a variable and by a resource limit that descendants inherit."""

    scratch: Path
    trial: int = 0
    """The trial's serial number, or 0 for all of the folder's processes."""

    @classmethod
    def for_new_trial(cls, scratch: Path) -> "ProcessTag":
        return cls(scratch, 1 + next(_serial) % (_MAX_TRIALS - 1))

    @property
    def variables(self) -> dict[str, str]:
        """Return the tag as a variable. Each folder has its own name, so a process can have several tags."""
        return {f"{PREFIX}{self._folder_number:X}": str(self.trial)}

    @property
    def limit(self) -> int:
        """Return the tag as a value for `SPARE_LIMIT`."""
        return self._folder_number * _MAX_TRIALS + self.trial

    @property
    def _folder_number(self) -> int:
        return 2**40 + int(hashlib.sha256(os.fsencode(self.scratch)).hexdigest()[:10], 16)

    def put_on(self, pid: int) -> None:
        """Set the limit of a process that was just started with `variables`."""
        if SPARE_LIMIT is not None:
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(pid)
                process.rlimit(SPARE_LIMIT, (self.limit, process.rlimit(SPARE_LIMIT)[1]))

    def is_on(self, process: psutil.Process) -> bool:
        """Return whether a process has this tag, as a limit or as a variable."""
        with contextlib.suppress(psutil.Error, OSError):
            limit = 0 if SPARE_LIMIT is None else process.rlimit(SPARE_LIMIT)[0]
            if limit // _MAX_TRIALS == self._folder_number and self.trial in (0, limit % _MAX_TRIALS):
                return True
        with contextlib.suppress(psutil.Error, OSError):
            [(name, trial)] = self.variables.items()
            found = process.environ().get(name)
            return found is not None and trial in ("0", found)
        return False
