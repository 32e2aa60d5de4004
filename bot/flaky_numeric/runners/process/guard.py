"""Protects the user's files: what a trial changes or removes is put back when the trial ends."""

import contextlib
import math
import os
import stat
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

from flaky_numeric.probe.files import undo
from flaky_numeric.probe.files.undo import Act, UndoLog
from flaky_numeric.probe.shared.paths import is_project_code, source_of
from flaky_numeric.runners.process import restore
from flaky_numeric.runners.process.kill import ProcessTag

Stamp = tuple[int, float]
"""A file's size, and when it was last written."""


@dataclass(frozen=True, slots=True)
class Guard:
    """Keeps each file before a trial changes it. All devices share one guard.

    What trials have added is removed with the scratch folder.
    """

    log: UndoLog
    began: float
    """When the guard began, by the clock that stamps files."""
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _running: list[object] = field(default_factory=list)
    waiting: set[int] = field(default_factory=set)
    """The ids of the processes that were started ahead. One may write to an open file after it is put back.
    """

    @classmethod
    def over(cls, projects: Sequence[Path], scratch: Path) -> "Guard":
        """Guard these folders against any change, and the files elsewhere against loss."""
        return cls(UndoLog(str(scratch), tuple(map(os.path.realpath, projects))), undo.begin(scratch))

    def only_over(self, paths: Sequence[Path]) -> "Guard":
        """Return a guard for a command that is meant to change other files, as a build does."""
        return replace(self, log=UndoLog(self.log.scratch, tuple(map(os.path.realpath, paths)), 0))

    @contextlib.contextmanager
    def trial(self) -> Iterator[None]:
        """Put the files back afterwards, unless another device's trial may be using them."""
        with self._lock:
            self._running.append(None)
        try:
            yield
        finally:
            with self._lock:
                self._running.pop()
                if not self._running:
                    put_back(Path(self.log.scratch), again_later=bool(self.waiting))

    def before(self, act: Act, path: str) -> None:
        with self._lock:
            self.log.before(act, path)

    def before_moving(self, source: str, target: str) -> None:
        with self._lock:
            self.log.before_moving(source, target)

    def before_linking(self, source: str, target: str) -> None:
        with self._lock:
            self.log.before_linking(source, target)


def put_back(scratch: Path, changed_until: float = math.inf, again_later: bool = False) -> None:
    """Undo the trials' changes, but not in a log or a database that another job has open for writing."""
    if updated := set(undo.updated_in_place(scratch)):
        _note_shared(scratch, updated)
    restore.put_back(scratch, changed_until, again_later)


def _note_shared(scratch: Path, updated: set[str]) -> None:
    """Log which of the updated files a process outside this run has open for writing."""
    tag = ProcessTag(scratch)
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error, OSError):
            if tag.is_on(process):
                continue
            for file in process.open_files():
                if file.path in updated and getattr(file, "mode", "w") != "r":
                    undo.share(scratch, file.path)


class ProcessObserver:
    """Observes the system calls of one process and its descendants, for the guard and for their reads."""

    def __init__(self, guard: Guard) -> None:
        self.before, self.before_moving = guard.before, guard.before_moving
        self.before_linking = guard.before_linking
        self._read: dict[str, Stamp | None] = {}

    def read(self, path: str) -> None:
        """Note a file's stamp before the process can change it. An installed file needs only its name."""
        path = os.path.normpath(source_of(path))
        if path not in self._read:
            self._read[path] = stamp_of(path) if is_project_code(path) else (0, 0.0)

    def take_reads(self) -> dict[str, Stamp]:
        """Return the files that were read since the last call."""
        read, self._read = self._read, {}
        return {path: stamp for path, stamp in list(read.items()) if stamp}


def stamp_of(path: str) -> Stamp | None:
    """Return the stamp of a regular file, or None for anything else."""
    try:
        status = os.stat(path)  # noqa: PTH116
    except OSError:
        return None
    return (status.st_size, status.st_mtime) if stat.S_ISREG(status.st_mode) else None
