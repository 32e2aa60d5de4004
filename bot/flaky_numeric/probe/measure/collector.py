"""Collects what the running test's comparisons measure, by line."""

import contextlib
import functools
import linecache
import math
import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any, NamedTuple

from .. import suppressed
from ..protocol.events import Comparison
from ..protocol.measurement import NEAR_MISS, Measurement
from ..protocol.records import Location
from ..shared.paths import is_project_code
from . import operands
from .assert_syntax import lines_that_must_fail
from .ratios import Figures

_Key = tuple[str, int, bool]
"""A file, a line, and whether the comparison passed."""


class Noticed(NamedTuple):
    """Holds a comparison whose result is only a step towards an assertion, as a mask of errors is."""

    source: str
    worst: Figures
    """The worst figures of all the times in a row that the comparison was made."""


class Mask(NamedTuple):
    """Holds the figures of a comparison that was made element by element."""

    figures: Figures
    wrong: int
    """How many elements the comparison's own result marks as wrong."""


class Returned(NamedTuple):
    """Holds what `settle` needs of a helper that has just returned, apart from its answer."""

    name: str
    first_line: tuple[str, int]
    inside: Figures
    usual: Figures | None


class ComparisonCollector:
    """Collects for one run of one test. Unless `thorough`, it keeps only what is near a bound or past it."""

    def __init__(self, test_file: str, thorough: bool) -> None:
        self.thorough = thorough
        self._test_file = test_file
        self._worst: dict[_Key, Figures] = {}
        self._contradicted: set[_Key] = set()
        self.after_change: Callable[[], None] = lambda: None
        self.has_just_missed = False
        """Whether the latest comparison missed its bound."""
        self.helpers_running = 0
        self.noticed: Noticed | None = None
        """The latest step towards an assertion, unless an assertion has been measured since."""
        self.mask: Mask | None = None
        """The latest comparison that was made element by element."""
        self.returned: Returned | None = None
        self.refusing_helpers: list[tuple[str, int]] = []
        """The first lines of the helpers that returned False. No traceback shows how far they got."""

    @property
    def is_attentive(self) -> bool:
        """Return whether a comparison is worth measuring although it does not look like a tolerance."""
        return self.thorough or self.helpers_running > 0

    def successor(self) -> "ComparisonCollector":
        """Return an empty collector for the rest of the same run."""
        return ComparisonCollector(self._test_file, self.thorough)

    def add(self, figures: Figures, passed: bool, start: FrameType | None = None) -> None:
        """Keep a comparison if it is the worst of its line, which is sought at or above the frame `start`."""
        self.noticed = None
        if passed and not self.thorough and not (figures["ratio"] or 0) >= NEAR_MISS:
            return
        start = start or sys._getframe()
        frame = self._asserting_frame(start)
        if not frame or (self.thorough and not passed and _is_meant_to_fail(start)):
            return
        key = (frame.f_code.co_filename, frame.f_lineno, passed)
        if is_worst := key not in self._worst or ratio_for_ranking(figures) > ratio_for_ranking(
            self._worst[key]
        ):
            self._worst[key] = figures
        had_missed, self.has_just_missed = self.has_just_missed, not passed
        if is_worst or had_missed != self.has_just_missed:
            self.after_change()

    def contradict(self, start: FrameType) -> None:
        """Note that a helper's answer did not fit what was measured inside it."""
        self.noticed = None
        if frame := self._asserting_frame(start):
            self._contradicted.add((frame.f_code.co_filename, frame.f_lineno, True))
            self.after_change()

    def notice(self, source: str, figures: Figures, wrong: int | None = None) -> None:
        """Hold a comparison that is only a step, until an assertion or a helper's answer decides it."""
        earlier = self.noticed.worst if self.noticed and self.noticed.source == source else figures
        worst = max(
            figures,
            earlier,
            key=lambda candidate: (bool(candidate.get("non_finite")), ratio_for_ranking(candidate)),
        )
        self.noticed = Noticed(source, worst)
        self.mask = self.mask if wrong is None else Mask(figures, wrong)

    def _asserting_frame(self, frame: FrameType | None) -> FrameType | None:
        """Return the frame that a comparison is put down to.

        A line of the test's own file tells apart the calls of a shared helper.
        """
        innermost = None
        while frame and frame.f_globals.get("__name__") != "_pytest.runner":
            if frame.f_code.co_filename == self._test_file:
                return frame
            if innermost is None and is_project_code(frame.f_code.co_filename):
                innermost = frame
            frame = frame.f_back
        return innermost

    def comparisons(self, test_failed: bool, relative: Callable[[str], str]) -> tuple[Comparison, ...]:
        """Return the worst comparison of each line. A miss in a passing test was meant, and is left out."""
        found: list[tuple[_Key, Figures | None]] = [
            *self._worst.items(),
            *((key, None) for key in self._contradicted),
        ]
        return tuple(
            Comparison(
                Measurement(**figures or {}),
                Location(relative(path), line),
                linecache.getline(path, line).strip(),
                is_contradicted=figures is None,
            )
            for (path, line, passed), figures in found
            if passed or test_failed
        )


def _is_meant_to_fail(frame: FrameType) -> bool:
    """Return whether a comparison is a test's control, which shows that the test's check can fail."""
    places = ((caller.f_code.co_filename, line) for caller, line in traceback.walk_stack(frame))
    return any(line in _controls_in(path) for path, line in places if is_project_code(path))


@functools.cache
def _controls_in(path: str) -> frozenset[int]:
    return lines_that_must_fail("".join(linecache.getlines(path)))


def ratio_for_ranking(figures: Figures) -> float:
    """Return a key that sorts figures by their ratio, with no ratio at the bound and NaN last."""
    ratio = figures["ratio"]
    return 1.0 if ratio is None else math.inf if math.isnan(ratio) else float(ratio)


active: ComparisonCollector | None = None
# A tracer that is told of the operands of numpy's comparisons, which torch's dispatcher does not see.
on_arrays: Callable[[Any, Any], None] | None = None


@contextlib.contextmanager
def telling_of_arrays(tracer: Callable[[Any, Any], None]) -> Iterator[None]:
    """Within this context, hand `tracer` the operands of numpy's comparisons."""
    global on_arrays
    on_arrays = tracer
    try:
        yield
    finally:
        on_arrays = None


def _never() -> bool:
    return False


# Replaced by torch's own once that is imported. Hooks call it first: compiled code must meet nothing else.
is_compiling: Callable[[], bool] = _never


def quietly(act: Callable[..., object], *arguments: Any) -> None:
    """Call `act` with the active collector, if there is one. An error of ours must not fail a user's test."""
    try:
        if active:
            with operands.unobserved():
                act(active, *arguments)
    except Exception as error:
        suppressed.report("measuring a comparison", error)


def measure(passed: bool, compute: Callable[[], Figures | None]) -> None:
    """Give the active collector the figures from `compute`, which runs only while a test is measured."""
    quietly(lambda collector: (figures := compute()) and collector.add(figures, passed))
