"""How the processes of a scratch folder, and of one trial in it, are told from all others."""

import contextlib
import hashlib
import itertools
import os
from dataclasses import dataclass
from pathlib import Path

import psutil

PREFIX = "FLAKY_NUMERIC_MARK_"
# Linux has not enforced this limit since 2.4, but every descendant still inherits it. So it marks those
# that clear their environment, or write their title over it, or fork and never read it anew.
SPARE_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)

_TRIALS = 2**22
_serial = itertools.count()


@dataclass(frozen=True, slots=True)
class Mark:
    scratch: Path
    trial: int = 0
    """0 stands for all of the folder's processes."""

    @classmethod
    def for_new_trial(cls, scratch: Path) -> "Mark":
        return cls(scratch, 1 + next(_serial) % (_TRIALS - 1))

    @property
    def variables(self) -> dict[str, str]:
        """The name is the folder's own, so a process can bear the marks of several folders."""
        return {f"{PREFIX}{self._folder:X}": str(self.trial)}

    @property
    def limit(self) -> int:
        return self._folder * _TRIALS + self.trial

    @property
    def _folder(self) -> int:
        return 2**40 + int(hashlib.sha256(os.fsencode(self.scratch)).hexdigest()[:10], 16)

    def put_on(self, pid: int) -> None:
        """For a process that was just started with `variables`."""
        if SPARE_LIMIT is not None:
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(pid)
                process.rlimit(SPARE_LIMIT, (self.limit, process.rlimit(SPARE_LIMIT)[1]))

    def is_on(self, process: psutil.Process) -> bool:
        with contextlib.suppress(psutil.Error, OSError):
            limit = 0 if SPARE_LIMIT is None else process.rlimit(SPARE_LIMIT)[0]
            if limit // _TRIALS == self._folder and self.trial in (0, limit % _TRIALS):
                return True
        with contextlib.suppress(psutil.Error, OSError):
            [(name, trial)] = self.variables.items()
            found = process.environ().get(name)
            return found is not None and trial in ("0", found)
        return False
