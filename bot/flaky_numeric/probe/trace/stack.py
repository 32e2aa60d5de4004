"""Tells from the call stack where in the project an operation is, and on whose behalf."""

import os
import re
import sys
from collections.abc import Callable
from types import FrameType
from typing import NamedTuple

from ..protocol.records import Location
from ..shared.paths import is_project_code
from ..state.locator import is_transparent

# A library may ship its own references, and the helpers that compare with them.
_FOR_TESTING = re.compile(
    r"(?<![a-z])(?:ref|reference|naive|baseline|golden|expected|testing|assert|(?:all|is)?close|compare|verify)"
    r"(?![a-z])|^(?:einops|opt_einsum|scipy)\."
)


class StackPosition(NamedTuple):
    """Says where in the project an operation is, and on whose behalf it runs."""

    line: Location | None
    """The innermost of the project's lines on the stack."""
    test_line: Location | None
    """The outermost line of test code on the stack."""
    by_library: bool
    """Whether the test has called what may be the code under test."""
    by_project: bool
    """Whether the code that the test has called is in the checkout, and no installed library."""


class Stack:
    def __init__(self, root: str, is_test_code: Callable[[str], bool]) -> None:
        self.root, self._is_test_code = root, is_test_code
        self._files: dict[str, tuple[str | None, bool]] = {}

    def position(self) -> StackPosition:
        frames = self.frames()
        own = [frame for frame in frames if self._file(frame)[0]]
        tests = [frame for frame in own if self._file(frame)[1]]
        called = frames[: frames.index(tests[0])] if tests else frames
        by_library = bool(called) and not _is_for_testing(called[-1])
        return StackPosition(
            self._line(own[0]) if own else None,
            self._line(tests[-1]) if tests else None,
            by_library,
            by_library and any(frame in own for frame in called),
        )

    def frames(self) -> list[FrameType]:
        """Return the running test's frames, innermost first.

        torch, pytest and the standard library are left out.
        """
        frames: list[FrameType] = []
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_globals.get("__name__") != "_pytest.runner":
            if not is_transparent(frame):
                frames.append(frame)
            frame = frame.f_back
        return frames

    def _line(self, frame: FrameType) -> Location:
        return Location(self._file(frame)[0] or "", frame.f_lineno)

    def _file(self, frame: FrameType) -> tuple[str | None, bool]:
        """Return the path of a frame's file in the project, and whether the file is test code."""
        if (name := frame.f_code.co_filename) not in self._files:
            path = os.path.relpath(name, self.root) if is_project_code(name) else None
            self._files[name] = path, bool(path) and self._is_test_code(name)
        return self._files[name]


def _is_for_testing(frame: FrameType) -> bool:
    name = f"{frame.f_globals.get('__name__')}.{getattr(frame.f_code, 'co_qualname', frame.f_code.co_name)}"
    return bool(_FOR_TESTING.search(re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower()))
