"""Finds the line that changes a setting, and whether that was test code or a library's side effect."""

import sys
import traceback
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, NamedTuple

from . import settings
from .layout import is_project_code, package_of
from .setters import is_plain_setter

# A call into the library that owns a setting is the caller's own write.
_TRANSPARENT = frozenset(
    (
        *(setting.module.partition(".")[0] for setting in settings.SETTINGS),
        *sys.stdlib_module_names,
        *("pytest", "_pytest", "pluggy", __name__.partition(".")[0]),
    )
)


class Write(NamedTuple):
    path: str
    line: int
    by_test_code: bool


class Locator:
    """Reads the settings after each line of the project's code, and after each call into another library."""

    def __init__(self, names: Iterable[str], is_test_code: Callable[[str], bool]) -> None:
        self.writes: dict[str, Write] = {}
        self._is_test_code = is_test_code
        self._values = {name: settings.read(name) for name in names}
        self._traced: list[FrameType] = []
        self._line = 0

    def start(self) -> None:
        if self._values:
            sys.settrace(self._enter)

    def stop(self) -> None:
        if self._values:
            sys.settrace(None)

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        if not _is_project(frame):
            if not (self._traced and _is_project(self._traced[-1])) or package_of(frame) in _TRANSPARENT:
                return None
            frame.f_trace_lines = False
        self._look()
        self._traced.append(frame)
        self._line = frame.f_lineno
        return self._step

    def _step(self, frame: FrameType, event: str, argument: object) -> Any:
        self._look()
        if event == "return" and self._traced and self._traced[-1] is frame:
            self._traced.pop()
        self._line = self._traced[-1].f_lineno if self._traced else 0
        return self._step

    def _look(self) -> None:
        for name, before in self._values.items():
            if (value := settings.read(name)) != before:
                self._values[name] = value
                self.writes.pop(name, None)
                if self._traced:
                    self.writes[name] = self._write()

    def _write(self) -> Write:
        innermost = self._traced[-1]
        frame, line = (innermost, self._line) if _is_project(innermost) else (self._traced[-2], 0)
        return Write(frame.f_code.co_filename, line or frame.f_lineno, self._was_asked_for(innermost))

    def _was_asked_for(self, innermost: FrameType) -> bool:
        """Whether only plain setters lie between test code and the write."""
        for frame, _ in traceback.walk_stack(innermost):
            if _is_project(frame) and self._is_test_code(frame.f_code.co_filename):
                return True
            if frame in self._traced and not is_plain_setter(frame.f_code):
                return False
        return False


def _is_project(frame: FrameType) -> bool:
    return is_project_code(frame.f_code.co_filename)
