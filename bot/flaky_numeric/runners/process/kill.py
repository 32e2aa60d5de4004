"""Tags the processes that we start, finds them wherever they have gone, and ends them."""

import contextlib
import hashlib
import itertools
import os
import signal
import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from pathlib import Path

import psutil

from flaky_numeric.runners.process import build_locks

PREFIX = "FLAKY_NUMERIC_MARK_"
# Linux has not enforced this limit since 2.4, but every descendant still inherits it. So it tags the
# processes that clear their environment, write their title over it, or are forked without an `exec`.
TAG_LIMIT: int | None = getattr(psutil, "RLIMIT_LOCKS", None)
POLL_SECONDS = 0.01
# A process that is stuck in a GPU's driver may never die.
SECONDS_TO_DIE = 3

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
        """Return the tag as a value for `TAG_LIMIT`."""
        return self._folder_number * _MAX_TRIALS + self.trial

    @property
    def _folder_number(self) -> int:
        return 2**40 + int(hashlib.sha256(os.fsencode(self.scratch)).hexdigest()[:10], 16)

    def put_on(self, pid: int) -> None:
        """Set the limit of a process that was just started with `variables`."""
        if TAG_LIMIT is not None:
            with contextlib.suppress(psutil.Error, OSError, ValueError):
                process = psutil.Process(pid)
                process.rlimit(TAG_LIMIT, (self.limit, process.rlimit(TAG_LIMIT)[1]))

    def is_on(self, process: psutil.Process) -> bool:
        """Return whether a process has this tag, as a limit or as a variable."""
        with contextlib.suppress(psutil.Error, OSError):
            limit = 0 if TAG_LIMIT is None else process.rlimit(TAG_LIMIT)[0]
            if limit // _MAX_TRIALS == self._folder_number and self.trial in (0, limit % _MAX_TRIALS):
                return True
        with contextlib.suppress(psutil.Error, OSError):
            [(name, trial)] = self.variables.items()
            found = process.environ().get(name)
            return found is not None and trial in ("0", found)
        return False


class ProcessTree:
    """Tracks the processes that have a tag, their descendants, and the sessions that they lead."""

    def __init__(self, tag: ProcessTag, unrelated: Collection[int] = ()) -> None:
        self.tag = tag
        self._unrelated = {*unrelated, os.getpid()}
        self._leaders: set[int] = set()
        self._known: set[psutil.Process] = set()

    @classmethod
    def from_now_on(cls, tag: ProcessTag) -> "ProcessTree":
        """Return a tree that ignores the processes that already run, which is cheaper on a busy machine."""
        return cls(tag, psutil.pids())

    def adopt(self, leader: int) -> None:
        """Add a process and its session. The session stays in the tree even when its leader has ended."""
        self._leaders.add(leader)

    def living(self) -> set[psutil.Process]:
        """Return the processes of the tree that are still alive."""
        pids = set(psutil.pids())
        # An id that has come free may be given to a process of this tree.
        self._unrelated &= pids
        # The ids of each process's parent and of its session's leader.
        links: dict[psutil.Process, set[int]] = {}
        for pid in pids - self._unrelated:
            with contextlib.suppress(psutil.Error, OSError):
                if _is_alive(process := psutil.Process(pid)):
                    links[process] = {process.ppid(), os.getsid(pid)}
        found = {process for process in links if process in self._known or self.tag.is_on(process)}
        while True:
            ancestors = self._leaders | {process.pid for process in found}
            if not (more := {process for process in links.keys() - found if links[process] & ancestors}):
                self._known = found
                return found
            found |= more

    def end(self, seconds_to_unwind: float) -> None:
        """Interrupt the processes, kill those that are left, and remove the build locks that they held."""
        scratch, killed = self.tag.scratch, set[psutil.Process]()
        locks = build_locks.noted(scratch)
        if living := self.living():
            locks |= build_locks.note(scratch, living)
            _wait(_send(signal.SIGINT, living), time.monotonic() + seconds_to_unwind)
            deadline = time.monotonic() + SECONDS_TO_DIE
            # Repeatedly, since a process may fork just before it is killed.
            while (living := self.living() - killed) and time.monotonic() < deadline:
                # A stopped process cannot take a lock between our look and its death.
                stopped = _send(signal.SIGSTOP, living)
                try:
                    locks |= build_locks.note(scratch, stopped)
                finally:
                    _wait(_send(signal.SIGKILL, stopped), deadline)
                killed |= living
        if locks:
            others = ProcessTree(ProcessTag(scratch)).living() - killed
            build_locks.remove(scratch, locks - build_locks.held_by(others))


def _send(number: signal.Signals, processes: Iterable[psutil.Process]) -> list[psutil.Process]:
    """Send a signal to the processes, and return those that it reached."""
    reached = []
    for process in processes:
        with contextlib.suppress(psutil.Error):
            process.send_signal(number)
            reached.append(process)
    return reached


def _wait(processes: Collection[psutil.Process], deadline: float) -> None:
    """Wait until the processes are dead. `psutil.wait_procs` would take our own children's exit codes."""
    while any(map(_is_alive, processes)) and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)


def _is_alive(process: psutil.Process) -> bool:
    try:
        # The first thread can be a zombie while the others run on.
        return process.is_running() and (
            process.status() != psutil.STATUS_ZOMBIE or process.num_threads() > 1
        )
    except psutil.Error:
        return False
