"""Says how far a comparison was from its bound, and how bad that is."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ..shared.thresholds import Statistic

Severity = Literal["unmeasured", "near", "sparse", "gross"]

# The pass rule, which says how the figures make a ratio and in which terms a new bound is written.
Rule = Literal[
    "sum",  # difference <= atol + rtol * |expected|: torch, numpy
    "max",  # difference <= max(atol, rtol * |expected|): approx, and any lone tolerance
    "ceiling",  # value <= bound
    "floor",  # value >= bound
    "similarity",  # value >= bound, where 1 is perfect: cosine, accuracy
    "decibels",  # value >= bound, on a logarithmic scale: SQNR, PSNR
]
LESS_IS_BETTER: tuple[Rule, ...] = ("sum", "max", "ceiling")

# A passing comparison that uses this share of its tolerance is a near miss, which the recorder keeps.
NEAR_MISS = 0.9
NEAR_RATIO = 10
# Ten times a bound that already allows this share of the values is no rounding error.
LOOSE_BOUND = 0.01
NEAR_RATIO_OF_LOOSE_BOUND = 3
SPARSE_SHARE = 0.001


@dataclass(frozen=True, slots=True)
class Measurement:
    """Holds the figures of one comparison. What was neither printed nor measured is None."""

    max_abs: float | None = None
    max_rel: float | None = None
    atol: float | None = None
    rtol: float | None = None
    mismatched: int | None = None
    total: int | None = None
    non_finite: int | None = None
    value: float | None = None
    bound: float | None = None
    ratio: float | None = None
    """The error as a multiple of what was allowed."""
    exact: bool = False
    """False where `ratio` is only an upper limit, as it is from printed maxima."""
    rule: Rule = "sum"
    scale: float | None = None
    """The largest expected magnitude, which shows how generous `atol` is."""
    off_grid: bool | None = None
    """Whether the neighbours of the element that misses most expect values that are no whole number of its
    misses away. Then its miss is no step of a coarse rounding."""
    worst_element: float | None = None
    """Under a bound on how many elements may miss: the worst one's error, as a multiple of its tolerance."""
    typical_miss: float | None = None
    """The geometric mean of the mismatched elements' finite errors, which no one of them decides."""
    miss_weight: float | None = None
    """The sum of the mismatches, each weighted by its size and its place. It moves if other elements miss."""
    statistic: Statistic | None = None
    """What `value` is, if it is an outcome of chance. Then `ratio` only ranks runs, and is in no report."""

    @property
    def error(self) -> float | None:
        """Return the one figure by which two runs of a comparison are told apart."""
        return self.max_abs if self.value is None else self.value

    @property
    def is_non_finite(self) -> bool:
        figures = (self.max_abs, self.value, self.worst_element)
        # numpy's message on a NaN has no figures, and is read as a ratio of NaN.
        is_stated = bool(self.non_finite) or math.isnan(self.ratio or 0)
        return is_stated or any(figure is not None and not math.isfinite(figure) for figure in figures)

    @property
    def severity(self) -> Severity:
        """Return whether the miss is near its bound, confined to a few elements, or gross."""
        if self.is_non_finite:
            return "gross"
        if self.statistic:
            return "near"
        if self.ratio is None:
            return "unmeasured"
        most = NEAR_RATIO_OF_LOOSE_BOUND if self._bound_is_loose else NEAR_RATIO
        if self.ratio <= most and (self.worst_element or 0) <= NEAR_RATIO:
            return "near"
        if self.mismatched and self.total and self.mismatched <= SPARSE_SHARE * self.total:
            return "sparse"
        return "gross"

    @property
    def _bound_is_loose(self) -> bool:
        if self.bound is None:
            from_atol = (self.atol or 0) / self.scale if self.scale else 0
            return max(self.rtol or 0, from_atol) > LOOSE_BOUND
        if self.rule == "similarity":
            return round(1 - self.bound, 12) > LOOSE_BOUND
        if self.rule == "decibels":
            return self.bound < -20 * math.log10(LOOSE_BOUND)
        return self.rule == "floor" or self.bound > LOOSE_BOUND


def worst_severity(measurements: Iterable[Measurement | None]) -> Severity:
    seen = {measurement.severity for measurement in measurements if measurement}
    worst_first: tuple[Severity, ...] = ("gross", "sparse", "near")
    return next((severity for severity in worst_first if severity in seen), "unmeasured")


def badness(measurement: Measurement | None) -> float:
    """Return a key that sorts unmeasured comparisons first and NaN last."""
    if measurement is None or measurement.ratio is None:
        return math.inf if measurement and measurement.severity == "gross" else -1.0
    return math.inf if math.isnan(measurement.ratio) else measurement.ratio
