"""Finds the line that changes some state, and whether that was test code or a library's side effect."""

import contextlib
import functools
import importlib
import linecache
import re
import sys
import threading
import traceback
from collections.abc import Callable, Collection, Iterable, Iterator
from itertools import islice
from types import FrameType
from typing import Any

from .. import settings
from ..settings.table import SETTINGS
from ..shared.paths import is_project_code, package_of
from . import contents, objects
from .authorship import SetterCall, Watched, Write
from .plain_setters import is_plain_setter, subject_of

# A call into the library that owns a setting is the caller's own write.
_TRANSPARENT = frozenset(
    (
        *(setting.module.partition(".")[0] for setting in SETTINGS),
        *sys.stdlib_module_names,
        *("pytest", "_pytest", "pluggy", __name__.partition(".")[0]),
    )
)


class _Thread(threading.local):
    """Holds one thread's place.

    Untraced, a worker's write would be put down to the line that waits for it.
    """

    def __init__(self) -> None:
        self.traced: list[FrameType] = []
        self.setter: tuple[FrameType, SetterCall] | None = None
        self.line = 0


class Locator:
    """Reads the state after each line of the project's code, and after each call into another library."""

    def __init__(self, names: Iterable[str], is_test_code: Callable[[str], bool], expects_more: bool) -> None:
        """Watch the settings called `names`. With `expects_more`, other state may join `watched` later."""
        self.watched = {name: Watched(name, functools.partial(settings.read, name)) for name in names}
        self.is_test_code = functools.cache(is_test_code)
        self.running: str | None = None
        self._thread = _Thread()
        self._is_wanted = expects_more or bool(self.watched)

    def write_of(self, name: str) -> Write | None:
        """Return the write that left the state as it is now. None if that was not seen."""
        state = self.watched.get(name)
        if state and (value := state.read()) != state.value:
            state.changed(value, None, None)
        return state.write if state else None

    def start(self) -> None:
        """Begin to trace each line, in all threads, if there is any state to watch."""
        if self._is_wanted:
            threading.settrace(self._enter)
            sys.settrace(self._enter)

    def follow_setters(self) -> None:
        """Look only at the test code's calls of setters, which costs far less than a look at each line."""
        if self.watched:
            sys.settrace(self._enter_setter)

    def stop(self) -> None:
        if self._is_wanted:
            threading.settrace(None)
            sys.settrace(None)

    @contextlib.contextmanager
    def paused(self) -> Iterator[None]:
        """Stop tracing during the probe's own work, which tracing would make many times slower."""
        tracer = sys.gettrace()
        sys.settrace(None)
        try:
            yield
        finally:
            sys.settrace(tracer)

    def write_at(self, innermost: FrameType, line: int = 0, way: Collection[int] | None = None) -> Write:
        """Describe the write that the frame `innermost` is making.

        `line` is the line that the frame last ran, if the frame is the project's. `way` is as in `Watched`.
        """
        stack = [frame for frame, _ in traceback.walk_stack(innermost)]
        # Whoever reloads a module has asked for all that it does.
        start = next((at for at, frame in enumerate(stack) if frame.f_code is importlib.reload.__code__), 0)
        frames = [frame for frame in stack[start:] if not is_transparent(frame)]
        own, test = next(filter(_is_project, frames)), next(filter(self._is_test, frames), None)
        line = (own is innermost and line) or own.f_lineno
        is_asked_for = test is not None and _only_set(frames[: frames.index(test)], way)
        return Write(
            own.f_code.co_filename,
            line,
            is_asked_for and not (own is test and self._is_through_an_alias(own, line, way)),
            (test.f_code.co_filename, test.f_lineno) if test and test is not own else None,
            self.running,
        )

    def _is_through_an_alias(self, test: FrameType, line: int, way: Collection[int] | None) -> bool:
        """Return whether a test's line changes a library's object that only shares the watched state."""
        root = re.match(r"\s*(\w+)[.\[]", linecache.getline(test.f_code.co_filename, line))
        target = root and {**test.f_globals, **test.f_locals}.get(root[1])
        if way is None or id(target) in way or objects.is_a(target, type):
            return False
        file = objects.attributes(sys.modules.get(objects.module_of(target))).get("__file__")
        return type(file) is str and is_project_code(file) and not self.is_test_code(file)

    def _is_test(self, frame: FrameType) -> bool:
        return _is_project(frame) and self.is_test_code(frame.f_code.co_filename)

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        if not _is_project(frame):
            if not (self._thread.traced and _is_project(self._thread.traced[-1])) or is_transparent(frame):
                return None
            frame.f_trace_lines = False
        self._look()
        is_from_test = self._thread.traced and self._is_test(self._thread.traced[-1])
        if is_from_test and (call := _setter_call(frame, self.running)):
            self._thread.setter = frame, call
        self._thread.traced.append(frame)
        self._thread.line = frame.f_lineno
        return self._step

    def _step(self, frame: FrameType, event: str, argument: object) -> Any:
        self._look()
        if event == "return" and self._thread.traced and self._thread.traced[-1] is frame:
            self._thread.traced.pop()
        if event == "return" and self._thread.setter and self._thread.setter[0] is frame:
            for state in list(self.watched.values()):
                state.setter_returned(self._thread.setter[1])
            self._thread.setter = None
        self._thread.line = self._thread.traced[-1].f_lineno if self._thread.traced else 0
        return self._step

    def _enter_setter(self, frame: FrameType, event: str, argument: object) -> Any:
        if is_transparent(frame) or not (call := _setter_call(frame, self.running)):
            return None
        callers = (caller for caller, _ in traceback.walk_stack(frame.f_back) if not is_transparent(caller))

        def on_return(frame: FrameType, event: str, argument: object) -> Any:
            if event == "return":
                for state in list(self.watched.values()):
                    state.setter_returned(call)
            return on_return

        return on_return if any(map(self._is_test, islice(callers, 1))) else None

    def _look(self) -> None:
        for state in list(self.watched.values()):
            if (value := state.read()) != state.value:
                write = (
                    self.write_at(self._thread.traced[-1], self._thread.line, state.way)
                    if self._thread.traced
                    else None
                )
                state.changed(value, write, self._thread.setter[1] if self._thread.setter else None)


def _only_set(frames: list[FrameType], way: Collection[int] | None) -> bool:
    """Return whether all frames are plain setters.

    A method's caller asks to change only the method's object.
    """
    receiver = frames[-1].f_locals.get("self") if frames else None
    is_its_own = receiver is None or way is None or id(receiver) in way
    return is_its_own and all(is_plain_setter(frame.f_code) for frame in frames)


def _setter_call(frame: FrameType, running: str | None) -> SetterCall | None:
    code = frame.f_code
    if not is_plain_setter(code):
        return None
    given: dict[str, object] = {}
    for name, value in frame.f_locals.items():
        if name not in ("self", "cls", *code.co_freevars):
            options = value if type(value) is dict else {name: value}
            given |= {key: option for key, option in options.items() if type(key) is str}
    subject = code.co_filename, id(frame.f_locals.get("self")), subject_of(code.co_name)
    arguments = {
        name: None if option is None else str(contents.identity(option)) for name, option in given.items()
    }
    return SetterCall(subject, code.co_name, arguments, running, (frame.f_back or frame).f_lineno)


def _is_project(frame: FrameType) -> bool:
    return is_project_code(frame.f_code.co_filename)


def is_transparent(frame: FrameType) -> bool:
    """Return whether what a frame does counts as done by its caller."""
    # Code that is generated, as for a dataclass, has the module of its user.
    is_generated = frame.f_code.co_filename.startswith("<")
    return not _is_project(frame) and (is_generated or package_of(frame) in _TRANSPARENT)
