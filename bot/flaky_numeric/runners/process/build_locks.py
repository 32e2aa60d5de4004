"""Removes the lock files that killed builds, such as those of `cpp_extension`, leave behind.

Such a lock is a plain file that its holder keeps open, and removes when it is done. If the holder is killed,
every later build waits for ever. So locks are noted in the scratch folder while their holders live.
"""

import contextlib
import fcntl
import hashlib
import json
import os
import re
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

import psutil

# The names of torch's locks, and of those of aiter's copy of that code.
_NAME = re.compile(r"lock(?:_.+)?")
_NOTES = "locks"
# A process's start is known only to the second.
_SLACK_SECONDS = 1


class Lock(NamedTuple):
    """Identifies a lock file. Another build's lock at the same path is a different `Lock`."""

    path: str
    inode: int
    made_ns: int


def held_by(processes: Iterable[psutil.Process]) -> set[Lock]:
    """Return the empty lock files that the processes have open, and that are newer than their holder."""
    locks = set()
    for process in processes:
        with contextlib.suppress(psutil.Error, OSError):
            for file in process.open_files():
                if not _NAME.fullmatch(Path(file.path).name):
                    continue
                # The path may by now name another file than the one that is open.
                status = Path(f"/proc/{process.pid}/fd/{file.fd}" if psutil.LINUX else file.path).stat()
                if not status.st_size and status.st_mtime > process.create_time() - _SLACK_SECONDS:
                    locks.add(Lock(file.path, status.st_ino, status.st_mtime_ns))
    return locks


def note(scratch: Path, processes: Iterable[psutil.Process]) -> set[Lock]:
    """Record in the scratch folder the locks that the processes hold, and return those locks."""
    locks = held_by(processes)
    for lock in locks:
        with contextlib.suppress(OSError):
            (scratch / _NOTES).mkdir(exist_ok=True)
            with _note_of(scratch, lock).open("x") as file:
                json.dump(lock, file)
    return locks


def noted(scratch: Path) -> set[Lock]:
    """Return the locks that are recorded in the scratch folder."""
    locks = set()
    with contextlib.suppress(OSError):
        for path in (scratch / _NOTES).iterdir():
            with contextlib.suppress(OSError, ValueError, TypeError):
                locks.add(Lock(*json.loads(path.read_bytes())))
    return locks


def remove(scratch: Path, locks: Iterable[Lock]) -> None:
    """Remove the locks and their records. The caller must know that their holders are dead."""
    for lock in locks:
        with contextlib.suppress(OSError):
            if _is_stale(lock):
                Path(lock.path).unlink()
        with contextlib.suppress(OSError):
            _note_of(scratch, lock).unlink()


def _is_stale(lock: Lock) -> bool:
    """Return whether the lock is still the same file, and unused.

    A file of that name may also be one that several programs lock with `flock`.
    """
    with Path(lock.path).open("rb") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
        except OSError:
            pass  # This file system cannot lock it, for others either.
        status = os.fstat(file.fileno())
    return (status.st_ino, status.st_mtime_ns) == (lock.inode, lock.made_ns)


def _note_of(scratch: Path, lock: Lock) -> Path:
    return scratch / _NOTES / hashlib.sha256(json.dumps(lock).encode()).hexdigest()
