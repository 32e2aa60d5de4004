"""Keeps claims: files that show whether the run that made them still lives, and list what it must clear away.

The run holds a lock on the file, which the kernel drops however the run ends. Unlike a process id, a lock
means the same in every container.
"""

import contextlib
import fcntl
import json
import os
import socket
import stat
import time
from collections.abc import Iterator
from pathlib import Path

# No job on GitHub runs for longer than five days.
MAX_AGE_SECONDS = 6 * 24 * 3600


@contextlib.contextmanager
def holding(claim: Path) -> Iterator[None]:
    """Create a claim and hold its lock. The file stays, so that what was not cleared away can be found."""
    with claim.open("x") as file:
        # Where nothing can be locked, the file stays without a machine, and is never taken for abandoned.
        machine = []
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_EX)
            machine = _machine()
        print(json.dumps(machine), file=file, flush=True)
        yield


def add(claim: Path, path: Path) -> None:
    """Append a path to the claim's list, if the claim can be written."""
    with contextlib.suppress(OSError), claim.open("r+") as file:
        file.seek(0, os.SEEK_END)
        print(json.dumps(str(path)), file=file)


def listed(claim: Path) -> list[Path]:
    """Return the paths that were added to the claim, as far as they can be read."""
    paths = []
    with contextlib.suppress(OSError, ValueError, TypeError):
        for line in claim.read_text().splitlines()[1:]:
            paths.append(Path(json.loads(line)))
    return paths


def is_abandoned(claim: Path) -> bool:
    """Return whether the claim's run is known to be dead. Another user's claim never counts as abandoned."""
    try:
        status = claim.lstat()
        if not stat.S_ISREG(status.st_mode) or status.st_uid != os.geteuid():
            return False
        with claim.open() as file:
            # The first line is written once the lock is held, so it must be read before the lock is tried.
            machine = set(json.loads(file.readline()))
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except (OSError, ValueError, TypeError):
        return False
    # A shared file system may keep each machine's locks to that machine.
    is_old = time.time() - status.st_mtime > MAX_AGE_SECONDS
    return bool(machine) and (is_old or not machine.isdisjoint(_machine()))


def _machine() -> list[str]:
    """Return two names for this machine.

    The host name outlasts a restart, and the kernel's boot id is the same in all of the machine's containers.
    """
    names = [socket.gethostname()]
    with contextlib.suppress(OSError):
        names.append(Path("/proc/sys/kernel/random/boot_id").read_text().strip())
    return names
