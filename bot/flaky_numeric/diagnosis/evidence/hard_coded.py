"""Tells from a check's results at other seeds whether its expected values were copied from one seed's run."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from statistics import median

from flaky_numeric.probe.protocol.measurement import Measurement

# Expected values that were copied from one run fit that run this many times better than other runs.
COPIED_FIT = 10
NEARLY_ALL = 0.85


class HardCoded(Enum):
    """Says how strong the signs are. A doubt can spare a green test, but only proof can excuse a red one."""

    NO = auto()
    PERHAPS = auto()
    SURELY = auto()


def hard_coded(own: Measurement, others: Sequence[Measurement]) -> HardCoded:
    """Judge a check by its figures at the test's own seed, and at other seeds."""
    ratios, scales = list(map(_ratio, others)), {other.scale for other in others}
    failing_share = sum(ratio > 1 for ratio in ratios) / len(ratios)
    # Zeros, ones or an identity hold for any seed, and under a plain threshold the values are not seen.
    if (
        not any(ratio <= 1 for ratio in ratios)
        and len(scales) == 1
        and any(scale and scale % 1 for scale in scales)
    ):
        return HardCoded.SURELY
    if any(_has_other_reference(own, other) for other in others):
        return HardCoded.NO
    is_far_off, mostly_fails = median(ratios) > COPIED_FIT * _ratio(own), failing_share > 0.5
    if (own.scale or 0) in (0, 1):
        fits_only_its_own = failing_share >= NEARLY_ALL or (is_far_off and mostly_fails)
    else:
        fits_only_its_own = is_far_off or mostly_fails
    return HardCoded.PERHAPS if fits_only_its_own else HardCoded.NO


def _ratio(measured: Measurement) -> float:
    return math.nan if measured.ratio is None else measured.ratio


def _has_other_reference(one: Measurement, other: Measurement) -> bool:
    """Return whether two runs had different expected values.

    Whichever side of the comparison is fixed, `scale` can move by no more than the two runs' errors.
    """
    if one.scale is None or other.scale is None:
        return False
    return abs(one.scale - other.scale) > 1.01 * ((one.max_abs or 0) + (other.max_abs or 0))
