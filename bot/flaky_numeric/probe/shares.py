"""Measures a bound on how many elements may be wrong, together with how wrong those elements are."""

import math
from typing import Any

from . import operands
from .collector import Mask
from .ratios import Figures

# A mean in float32 is no more exact than this.
_SAME_SHARE = 1e-5


def of_share(mask: Mask, measured: Any, limit: Any, relation: str) -> Figures | None:
    """None unless `measured` is the count, share or percentage of the elements in the mask just made."""
    value, bound, elements = operands.as_number(measured), operands.as_number(limit), mask.figures
    if not isinstance(value, int | float) or not isinstance(bound, int | float):
        return None
    total, is_floor = elements["total"], relation in ("gt", "ge")
    share = (total - mask.wrong if is_floor else mask.wrong) / total
    wholes = (total,) if isinstance(value, int) else (1, 100, total)
    whole = next((each for each in wholes if math.isclose(value, share * each, rel_tol=_SAME_SHARE)), None)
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
