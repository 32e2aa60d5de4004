"""The comment that a patch leaves above a bound that it widens, and how the review knows it again."""

import re
from collections.abc import Iterable

from flaky_numeric.model.measurement import NEAR_RATIO
from flaky_numeric.model.report import ToleranceChange

# A bound is rounded up to two digits.
ROUNDING = 1.11
# The tail that a suggested bound covers never ends further beyond the largest error than this.
MAX_BEYOND_LARGEST = 8
# The most that torch allows any type by default.
_LARGEST_DEFAULTS = {"rtol": 1.6e-2, "atol": 1e-5}

_COMMENT = re.compile(
    r"# flaky-numeric: widened (\d+\.?\d*)x, as \d+ runs reached (\d+\.\d+)x the old bound\."
)


def comment(factor: float, runs: int, ratio: float) -> str:
    return f"flaky-numeric: widened {factor:g}x, as {runs} runs reached {ratio:.2f}x the old bound."


def is_measured(change: ToleranceChange, comments: Iterable[str]) -> bool:
    """Whether one of the comments is ours, and accounts for all of the change."""
    default = _LARGEST_DEFAULTS.get(change.name) if change.old is None else None
    actual = change.new / default if default else change.factor
    stated = (map(float, found.groups()) for found in map(_COMMENT.fullmatch, comments) if found)
    return actual is not None and any(
        actual <= factor * ROUNDING and factor <= ratio * MAX_BEYOND_LARGEST and ratio <= NEAR_RATIO
        for factor, ratio in stated
    )
