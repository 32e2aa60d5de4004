"""Finds the line that changes a setting, by reading the setting after each line of the project's code."""

import sys
from collections.abc import Iterable
from types import FrameType
from typing import Any

from . import settings
from .collector import is_project_code


class Locator:
    def __init__(self, names: Iterable[str]) -> None:
        self.lines: dict[str, tuple[str, int]] = {}
        self._values = {name: settings.read(name) for name in names}
        self._running: tuple[str, int] | None = None

    def start(self) -> None:
        if self._values:
            sys.settrace(self._enter)

    def stop(self) -> None:
        if self._values:
            sys.settrace(None)

    def _enter(self, frame: FrameType, event: str, argument: object) -> Any:
        return self._step if is_project_code(frame.f_code.co_filename) else None

    def _step(self, frame: FrameType, event: str, argument: object) -> Any:
        for name, before in self._values.items():
            if (value := settings.read(name)) != before:
                self._values[name] = value
                self.lines.pop(name, None)
                if self._running:
                    self.lines[name] = self._running
        # After a return, the caller's line goes on.
        running = frame.f_back if event == "return" else frame
        is_ours = running and is_project_code(running.f_code.co_filename)
        self._running = (running.f_code.co_filename, running.f_lineno) if running and is_ours else None
        return self._step
