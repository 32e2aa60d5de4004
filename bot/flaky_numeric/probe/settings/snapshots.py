"""Takes `settings.snapshot()` after every test more cheaply, by first looking whether anything moved."""

import functools
import os
import sys
from collections.abc import Callable

from .. import settings
from ..suppressed import reported
from .table import SETTINGS

_LIBRARIES = tuple(dict.fromkeys(setting.module for setting in SETTINGS))


class Snapshots:
    def __init__(self) -> None:
        self._libraries: list[object] = []
        self._readers: list[Callable[[], object]] = []
        self._raw: object = None
        self._last: dict[str, str] = {}

    def take(self) -> dict[str, str]:
        """Return what `settings.snapshot()` would, reusing the last result if no raw value has moved."""
        libraries: list[object] = [sys.modules.get(name) for name in _LIBRARIES]
        if libraries != self._libraries:
            self._libraries, self._readers = libraries, _working_readers()
        # Equal to nothing, so that a failure below leads to a full snapshot.
        raw = object()
        with reported("looking whether a setting has changed"):
            # `os.environ` itself would decode every name and value.
            raw = [read() for read in self._readers], dict(vars(os.environ)["_data"])
        if raw != self._raw:
            self._raw, self._last = raw, settings.snapshot()
        return self._last


def _working_readers() -> list[Callable[[], object]]:
    """Return a reader for each setting that the loaded libraries have in their version."""
    readers: list[Callable[[], object]] = []
    for setting in SETTINGS:
        if (library := sys.modules.get(setting.module)) is None:
            continue
        with reported(f"reading {setting.name}", AttributeError):
            read = functools.partial(setting.peek or setting.read, library)
            read()
            readers.append(read)
    return readers
