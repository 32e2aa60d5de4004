"""Provides the hooks that an instrumented helper calls while it runs. `instrument.py` writes those calls."""

import contextlib
import operator
import sys
from types import FrameType, TracebackType
from typing import Any

from . import checks, collector, going_on
from .answers import by_usual_rule, settle
from .collector import ComparisonCollector, Returned, ratio_for_ranking

observed = checks.observed
OneCheck, WholeTest = going_on.OneCheck, going_on.WholeTest


def is_measuring() -> bool:
    """Return whether a helper should run its measured body, and not its original one."""
    return not collector.is_compiling() and collector.active is not None


def compare(left: Any, right: Any, site: tuple[Any, ...]) -> Any:
    """Evaluate one ordering in a helper, report it, and return its result."""
    __tracebackhide__ = True
    result = getattr(operator, site[0])(left, right)
    checks.compared(left=left, right=right, result=result, site=site)
    return result


class Call(contextlib.AbstractContextManager["Call"]):
    """Spans one call of a helper.

    A mask or threshold that no measured assertion followed is what decided it.
    """

    def __init__(self, can_fail: bool, returns: bool) -> None:
        self._can_fail, self._returns = can_fail, returns
        self._active = collector.active or ComparisonCollector("", False)
        self._earlier = self._active.noticed
        self._active.helpers_running += 1
        self._active.noticed = self._active.returned = None

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, trace: TracebackType | None
    ) -> None:
        self._active.helpers_running -= 1
        # An error from further down, such as a kernel's, is no answer.
        is_answer = (
            kind is None or kind.__name__ in ("AssertionError", "Failed") or not (trace and trace.tb_next)
        )
        if is_answer:
            collector.quietly(self._conclude, sys._getframe(1), kind is None)
        self._active.noticed = self._active.noticed or self._earlier

    def _conclude(self, active: ComparisonCollector, frame: FrameType, passed: bool) -> None:
        if not (active.noticed and frame.f_back):
            return
        inside = active.noticed.worst
        # With a returned value, such as a share of mismatches, the caller may yet fail the test.
        is_open = passed and (not self._can_fail or (self._returns and ratio_for_ranking(inside) > 1))
        usual = by_usual_rule(inside, frame.f_locals)
        if is_open:
            # The `with` that made this call stands on the helper's first line.
            first_line = frame.f_code.co_filename, frame.f_lineno
            active.returned = Returned(frame.f_code.co_name, first_line, inside, usual)
        else:
            settle(active, inside, usual, passed, frame.f_back)
