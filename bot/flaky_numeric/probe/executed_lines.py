"""Notes which lines of some files are executed, from the import of the test modules on."""

import contextlib
import functools
import os
import sys
import threading
from collections.abc import Iterable
from types import FrameType
from typing import Any

from .records import Location
from .traces import Traced


class ExecutedLines:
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
