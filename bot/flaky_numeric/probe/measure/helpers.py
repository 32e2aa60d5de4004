"""Provides what an instrumented helper calls, and checks the measurements against its answer."""

import contextlib
import math
import operator
import sys
from collections.abc import Mapping
from types import FrameType, TracebackType
from typing import Any

from . import checks, collector, operands, ratios
from .collector import ComparisonCollector, Returned, badness
from .ratios import Figures

# A helper that computes its tolerance in bfloat16 differs from us by a few roundings.
_ROUNDING = 0.02


def by_usual_rule(inside: Figures, variables: Mapping[str, Any]) -> Figures | None:
    """Measure the helper's first two arrays under its `atol` and `rtol`, as `allclose` would.

    Return None unless the result agrees with `inside`, the figures of the helper's own mask. The result tells
    what the mask cannot: the tolerances, the expected values, and which NaNs are on both sides.
    """
    if "total" not in inside or "scale" in inside:
        return None
    arrays = (values for values in map(operands.as_values, variables.values()) if values is not None)
    pair = [array for array in arrays if math.prod(array.shape) == inside["total"]][:2]
    rtol, atol = (operands.as_number(variables.get(name)) or 0 for name in ("rtol", "atol"))
    if len(pair) < 2 or isinstance(rtol, complex) or isinstance(atol, complex) or not (rtol or atol):
        return None
    measure = ratios.of_tensors if operands.library_of(pair[0]) == "torch" else ratios.of_arrays
    for actual, expected in (pair, pair[::-1]):
        usual = measure(actual, expected, rtol, atol, True)
        if usual and math.isclose(badness(usual), inside["ratio"], rel_tol=_ROUNDING):
            return {**usual, "ratio": inside["ratio"], "mismatched": inside["mismatched"]}
    return None


def settle(
    active: ComparisonCollector, inside: Figures, usual: Figures | None, passed: bool, start: FrameType
) -> None:
    """Give the collector a helper's figures if they fit its answer, and otherwise note the contradiction.

    A ratio over 1 must mean that the helper failed, and no other ratio may.
    """
    figures = usual or (inside if passed else ratios.failing_if_not_finite(inside))
    if (ratio := figures["ratio"]) is None:
        active.add(figures, passed, start)
    elif passed and ratio <= 1 + _ROUNDING:
        active.add({**figures, "ratio": min(ratio, 1.0), "non_finite": 0}, passed, start)
    elif not passed and not ratio < 1 - _ROUNDING:
        active.add({**figures, "ratio": 1.0 if ratio < 1 else ratio}, passed, start)
    else:
        active.contradict(start)


observed = checks.observed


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
        is_open = passed and (not self._can_fail or (self._returns and badness(inside) > 1))
        usual = by_usual_rule(inside, frame.f_locals)
        if is_open:
            # The `with` that made this call stands on the helper's first line.
            first_line = frame.f_code.co_filename, frame.f_lineno
            active.returned = Returned(frame.f_code.co_name, first_line, inside, usual)
        else:
            settle(active, inside, usual, passed, frame.f_back)
