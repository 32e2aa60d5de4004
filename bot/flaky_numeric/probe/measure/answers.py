"""Checks the figures that were measured inside a project's helper against the answer that the helper gave."""

import math
from collections.abc import Mapping
from types import FrameType
from typing import Any

from . import operands, ratios
from .collector import ComparisonCollector, ratio_for_ranking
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
        if usual and math.isclose(ratio_for_ranking(usual), inside["ratio"], rel_tol=_ROUNDING):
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
