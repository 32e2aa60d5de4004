"""Writes events, one JSON object to a line: the record of a CI run, and the result of a trial.

`step/` imports this module on Python 3.8, where `probe/protocol/events.py` cannot be imported.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .events import Event

FORMAT = 1
SUFFIX = ".flaky-numeric.jsonl"
# How many failures of subtests and phases are kept for one attempt.
KEPT_FAILURES = 20

# A field that has its default is left out of a line, except for these, which a record of this format always
# has. `step/` masks only the lines with certain keys, and knows a session's line by `options`.
_ALWAYS_WRITTEN = {
    "Session": ("options", "directory", "runner_labels", "leg", "rootdir", "files_from", "conditions"),
    "Conditions": ("interpreter", "executable", "variables", "variable_names"),
    "Import": ("text", "changes"),
    "Comparison": ("source",),
    "Device": ("versions", "count"),
    "Finish": ("stopped", "failed_hooks"),
}


class Journal:
    """Appends each event in one unbuffered write, so workers can share a file and a crash loses nothing."""

    def __init__(self, path: Path, process: str, on_loss: Callable[[], None] = lambda: None) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._process, self._on_loss = process, on_loss
        # A test may replace these, as with a fake file system.
        self._write, self._dumps = os.write, json.dumps

    def write(self, event: Event) -> None:
        """Append the event, or call `on_loss` if the disk does not take all of it."""
        fields = {"event": name_of(type(event)), "process": self._process, **_fields_of(event)}
        line = self._dumps(fields).encode() + b"\n"
        with contextlib.suppress(OSError):
            if self._write(self._descriptor, line) == len(line):
                return
        self._on_loss()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._descriptor)


def name_of(kind: type[Event]) -> str:
    """Return the `event` field of the lines that hold this kind of event."""
    return kind.__name__.lower()


def portable(value: Any) -> Any:
    """Return the value as JSON can hold it: with no dataclass, set, NaN, or half of a surrogate pair."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, float):
        return value if math.isfinite(value) else str(value)
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [portable(item) for item in value]
    if isinstance(value, frozenset):
        return portable(sorted(value))
    return _fields_of(value) if dataclasses.is_dataclass(value) else value


def _fields_of(record: Any) -> dict[str, Any]:
    kind: type = type(record)
    return {
        name: portable(value)
        for name, omitted in _layout_of(kind)
        if (value := getattr(record, name)) != omitted
    }


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _layout_of(kind: type) -> list[tuple[str, object]]:
    """Return each field's name, with the value at which it is left out. The positional fields come first."""
    layout: list[tuple[str, object]] = []
    for field in sorted(dataclasses.fields(kind), key=lambda field: bool(field.kw_only)):
        default = field.default_factory() if callable(field.default_factory) else field.default
        is_always_written = field.name in _ALWAYS_WRITTEN.get(kind.__name__, ())
        layout.append((field.name, dataclasses.MISSING if is_always_written else default))
    return layout
