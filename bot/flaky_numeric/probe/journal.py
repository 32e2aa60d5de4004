"""Writes events, one JSON object to a line: the record of a CI run, and the result of a trial.

`results/events.py` declares their fields and reads them back. `step/` imports this on Python 3.8.
"""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

FORMAT = 1
SUFFIX = ".flaky-numeric.jsonl"
# Of the subtests and phases of one attempt.
KEPT_FAILURES = 20


class Journal:
    """Each event is one unbuffered append, so workers can share a file and a crash loses nothing."""

    def __init__(self, path: Path, process: str, on_loss: Callable[[], None] = lambda: None) -> None:
        self._descriptor = os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o666)
        self._process, self._on_loss = process, on_loss
        # A test may replace these, as with a fake file system.
        self._write, self._dumps = os.write, json.dumps

    def write(self, event: str, **fields: Any) -> None:
        line = self._dumps({"event": event, "process": self._process, **portable(fields)}).encode() + b"\n"
        with contextlib.suppress(OSError):
            if self._write(self._descriptor, line) == len(line):
                return
        self._on_loss()

    def close(self) -> None:
        with contextlib.suppress(OSError):
            os.close(self._descriptor)


def portable(value: Any) -> Any:
    """JSON has no NaN, and no half of a surrogate pair."""
    if isinstance(value, str):
        return value if value.isascii() else value.encode(errors="replace").decode()
    if isinstance(value, dict):
        return {key: portable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [portable(item) for item in value]
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
