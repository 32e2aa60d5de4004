"""Measures a bound on how many elements may be wrong, together with how wrong those elements are."""

import math
from typing import Any

from . import operands
from .collector import Mask
from .ratios import Figures

# A mean in float32 is no more exact than this.
_SAME_SHARE = 1e-5


def counts_the_wrong(mask: Mask, measured: Any) -> bool:
    """Return whether `measured` counts the mask's wrong elements, and not those that agree."""
    value = operands.as_number(measured)
    return isinstance(value, int | float) and _whole_of(value, mask.wrong, mask.figures["total"]) is not None


def _whole_of(value: float, count: int, total: int) -> int | None:
    """Return what `value` would be for all elements, if it is `count`, or that as a share or percentage."""
    wholes = (total,) if isinstance(value, int) else (1, 100, total)
    return next(
        (whole for whole in wholes if math.isclose(value, count / total * whole, rel_tol=_SAME_SHARE)), None
    )


def of_share(mask: Mask, measured: Any, limit: Any, relation: str) -> Figures | None:
    """Measure a bound on the count, share or percentage of a mask's elements.

    Return None for other values.
    """
    value, bound, elements = operands.as_number(measured), operands.as_number(limit), mask.figures
    if not isinstance(value, int | float) or not isinstance(bound, int | float):
        return None
    total, is_floor = elements["total"], relation in ("gt", "ge")
    whole = _whole_of(value, total - mask.wrong if is_floor else mask.wrong, total)
    if whole is None:
        return None
    allowed = total * (whole - bound if is_floor else bound) / whole
    # Where no element may be wrong, the mask's own tolerance is the bound.
    if allowed < 1 or (math.isclose(allowed, 1) and relation in ("lt", "gt")):
        return None
    unit = whole if is_floor else 1
    return {
        **{name: elements.get(name) for name in ("max_abs", "total", "scale", "off_grid")},
        "mismatched": mask.wrong,
        "worst_element": math.nan if elements["non_finite"] else elements["ratio"],
        "value": value / unit,
        "bound": bound / unit,
        "ratio": mask.wrong / allowed,
        "exact": True,
        "rule": "similarity" if is_floor else "ceiling",
    }
