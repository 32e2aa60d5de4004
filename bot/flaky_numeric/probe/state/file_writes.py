"""Notes the files that the project's code writes, by the line that does it."""

import functools
import json
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from ..protocol.records import StateChange
from ..shared.paths import innermost_project_frame, package_of
from ..suppressed import reported
from .authorship import Write
from .changes import State

MAX_FILES = 200

# These write in native code, which raises no audit event.
_NATIVE_WRITERS = (("torch", "save", 1),)


class FileWrites:
    """Notes each file that is opened for writing or renamed into place, through an audit hook."""

    def __init__(self, write_at: Callable[[FrameType], Write], relative: Callable[[str], str]) -> None:
        self.is_on = True
        self._write_at, self._relative = write_at, relative
        self._writes: dict[str, Write] = {}
        self._created: set[str] = set()
        sys.addaudithook(self._audit)

    def watch_native_writers(self) -> None:
        """Wrap the functions that write files without raising an audit event."""
        for module, name, position in _NATIVE_WRITERS:
            if original := getattr(sys.modules.get(module), name, None):
                setattr(sys.modules[module], name, self._noting(original, position))

    def states(self) -> Iterator[State]:
        """Yield each written file that still exists.

        A temporary file has another name in each process, so the key is the line that wrote the file.
        """
        for path, write in self._writes.items():
            if os.path.lexists(path):
                name = self._relative(path)
                yield State(
                    json.dumps([["a file", self._relative(write.path), str(write.line)]]),
                    StateChange(Path(path).name if name.startswith("..") else name, "written", kind="file"),
                    reset=functools.partial(self._remove, path),
                    write=write,
                )

    def _remove(self, path: str) -> None:
        """Remove a file, but never one that was there before this trial."""
        if path in self._created:
            Path(path).unlink(missing_ok=True)

    def _noting(self, function: Callable[..., Any], position: int) -> Callable[..., Any]:
        @functools.wraps(function)
        def noting(*args: Any, **kwargs: Any) -> Any:
            self._note(args[position] if len(args) > position else None)
            return function(*args, **kwargs)

        return noting

    def _audit(self, event: str, arguments: tuple[Any, ...]) -> None:
        is_write = event == "os.rename" or (event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR))
        if is_write and not _is_the_probes(sys._getframe(1)):
            self._note(arguments[1 if event == "os.rename" else 0])

    def _note(self, target: object) -> None:
        if not (self.is_on and isinstance(target, str | Path)) or len(self._writes) >= MAX_FILES:
            return
        with reported("noting a write to a file"):
            path, frame = os.path.abspath(target), innermost_project_frame()  # noqa: PTH100
            if frame and "__pycache__" not in path and not path.startswith("/dev/"):
                if not os.path.lexists(path):
                    self._created.add(path)
                self._writes[path] = self._write_at(frame)


def _is_the_probes(frame: FrameType | None) -> bool:
    """Return whether the probe is writing a note of its own, while the project's code waits."""
    while frame and package_of(frame) in sys.stdlib_module_names:
        frame = frame.f_back
    return frame is not None and package_of(frame) == __name__.partition(".")[0]
