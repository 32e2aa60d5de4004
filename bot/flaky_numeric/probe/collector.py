"""Collects what the running test's comparisons measure, by line."""

import linecache
import math
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from .layout import is_project_code
from .ratios import Figures

NEAR_MISS = 0.9


class ComparisonCollector:
    """One run of one test. Under the recorder it keeps only what is close to a bound or past it."""

    def __init__(self, test_file: str, thorough: bool) -> None:
        self.thorough = thorough
        self._test_file = test_file
        self._worst: dict[tuple[str, int, bool], Figures] = {}

    def add(self, figures: Figures, passed: bool) -> None:
        if passed and not self.thorough and not (figures["ratio"] or 0) >= NEAR_MISS:
            return
        if frame := self._asserting_frame():
            key = (frame.f_code.co_filename, frame.f_lineno, passed)
            self._worst[key] = max(self._worst.get(key, figures), figures, key=_badness)

    def _asserting_frame(self) -> FrameType | None:
        """A line of the test's own file tells apart the calls of a shared helper."""
        frame: FrameType | None = sys._getframe(2)
        innermost = None
        while frame and frame.f_globals.get("__name__") != "_pytest.runner":
            if frame.f_code.co_filename == self._test_file:
                return frame
            if innermost is None and is_project_code(frame.f_code.co_filename):
                innermost = frame
            frame = frame.f_back
        return innermost

    def comparisons(self, test_failed: bool, relative: Callable[[str], str]) -> list[dict[str, Any]]:
        """A comparison that fails in a passing test was expected to."""
        return [
            {
                "measurement": figures,
                "location": {"path": relative(path), "line": line},
                "source": linecache.getline(path, line).strip(),
            }
            for (path, line, passed), figures in self._worst.items()
            if passed or test_failed
        ]


def _badness(figures: Figures) -> float:
    ratio = figures["ratio"]
    return 1.0 if ratio is None else math.inf if math.isnan(ratio) else float(ratio)


active: ComparisonCollector | None = None


def _never() -> bool:
    return False


# Replaced by torch's own once that is imported. Hooks call it first: compiled code must meet nothing else.
is_compiling: Callable[[], bool] = _never


def measure(passed: bool | None, compute: Callable[..., Figures | None], *operands: Any) -> None:
    """Never raises: an error of ours must not fail a user's test. With `passed` None, the ratio tells."""
    try:
        if active and (figures := compute(*operands)):
            active.add(figures, _badness(figures) <= 1 if passed is None else passed)
    except Exception:
        return
