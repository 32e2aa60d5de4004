"""Finds the line that changes some state, and whether that was test code or a library's side effect."""

import contextlib
import functools
import sys
import traceback
from collections.abc import Callable, Iterable, Iterator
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
    called_from: tuple[str, int] | None = None
    """The line of test code that led to it, where that is another."""
    by: str | None = None
    """The test that was running, or the module that was being imported."""

    def facts(self, relative: Callable[[str], str]) -> dict[str, Any]:
        places = {"location": (self.path, self.line), "called_from": self.called_from}
        located = {name: {"path": relative(at[0]), "line": at[1]} for name, at in places.items() if at}
        return {**located, "by_test_code": self.by_test_code}


class Locator:
    """Reads the state after each line of the project's code, and after each call into another library."""

    def __init__(self, names: Iterable[str], is_test_code: Callable[[str], bool], expects_more: bool) -> None:
        """`names` are those of settings. With `expects_more`, `watch` may add other state later."""
        self.writes: dict[str, Write] = {}
        self.is_test_code = is_test_code
        self.running: str | None = None
        self._readers: dict[str, Callable[[], object]] = {}
        self._values: dict[str, object] = {}
        self._traced: list[FrameType] = []
        self._line = 0
        for name in names:
            self.watch(name, functools.partial(settings.read, name))
        self._is_wanted = expects_more or bool(self._readers)

    def watch(self, name: str, read: Callable[[], object]) -> None:
        self._readers[name], self._values[name] = read, read()

    def start(self) -> None:
        if self._is_wanted:
            sys.settrace(self._enter)

    def stop(self) -> None:
        if self._is_wanted:
            sys.settrace(None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """For the probe's own work, which tracing would make many times slower."""
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(tracer)

    def write_at(self, innermost: FrameType, line: int = 0) -> Write:
        """That which `innermost` is making. `line` is the one that it last ran, if it is the project's."""
        frames = [frame for frame, _ in traceback.walk_stack(innermost) if not is_transparent(frame)]
        own = next(filter(_is_project, frames))
        tests = (each for each in frames if _is_project(each) and self.is_test_code(each.f_code.co_filename))
        test = next(tests, None)
        return Write(
            own.f_code.co_filename,
            (own is innermost and line) or own.f_lineno,
            # Only plain setters may lie between test code and the write.
            test is not None and all(is_plain_setter(each.f_code) for each in frames[: frames.index(test)]),
            (test.f_code.co_filename, test.f_lineno) if test and test is not own else None,
            self.running,
        )

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        if not _is_project(frame):
            if not (self._traced and _is_project(self._traced[-1])) or is_transparent(frame):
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
        for name, read in self._readers.items():
            if (value := read()) != self._values[name]:
                self._values[name] = value
                self.writes.pop(name, None)
                if self._traced:
                    self.writes[name] = self.write_at(self._traced[-1], self._line)


def _is_project(frame: FrameType) -> bool:
    return is_project_code(frame.f_code.co_filename)


def is_transparent(frame: FrameType) -> bool:
    """Whether what it does counts as done by its caller."""
    # Code that is generated, as for a dataclass, has the module of its user.
    is_generated = frame.f_code.co_filename.startswith("<")
    return not _is_project(frame) and (is_generated or package_of(frame) in _TRANSPARENT)
