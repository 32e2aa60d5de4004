"""Chooses what traces a victim, and holds the simplest tracer, which notes executed lines."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any, Protocol

from ..protocol.records import Location
from ..protocol.traces import Trace, Traced
from .float64_compare import Float64Sides
from .operations import OperationLog
from .stack import Stack
from .tied_indices import TiedIndices


class Tracer(Protocol):
    """Traces one subject in a victim, and fills that subject's field of `Traced`."""

    def switched_on(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which one run of a victim is traced."""

    def traced(self) -> Traced:
        """Return what was seen in the run that is ending."""


def tracer_for(trace: Trace, stack: Stack) -> Tracer:
    if trace.subject == "lines":
        return ExecutedLines(stack.root, trace.paths)
    if trace.subject == "float64":
        return Float64Sides(stack, trace)
    return OperationLog(stack) if trace.subject == "operations" else TiedIndices(stack)


class ExecutedLines:
    """Notes which lines of some files are executed, from the import of the test modules on."""

    def __init__(self, root: str, paths: Iterable[str]) -> None:
        wanted = {os.path.realpath(f"{root}/{path}"): path for path in paths}
        self._path_of = functools.cache(lambda filename: wanted.get(os.path.realpath(filename)))
        self._lines: set[tuple[str, int]] = set()
        threading.settrace(self._trace)
        sys.settrace(self._trace)

    def switched_on(self) -> contextlib.AbstractContextManager[None]:
        return contextlib.nullcontext()

    def traced(self) -> Traced:
        return Traced(lines=tuple(Location(path, line) for path, line in list(self._lines)))

    def _trace(self, frame: FrameType, event: str, argument: object) -> Any:
        if not (path := self._path_of(frame.f_code.co_filename)):
            return None
        self._lines.add((path, frame.f_lineno or 0))
        return self._trace
