"""Suggests a wider bound for a miss that is noise, or gives the reason why none is suggested."""

import math
from collections.abc import Sequence
from enum import Enum, auto
from statistics import median

from flaky_numeric.diagnosis.statistics import tail_limit
from flaky_numeric.model.report import Suggestion
from flaky_numeric.probe.protocol.measurement import Measurement

MIN_SAMPLES = 100
MIN_DISTINCT = 20
HEAVY_TAIL = 10
"""Errors have a heavy tail if the largest is over this many times their median."""
# The rate of failure that a suggested bound promises. `tail_limit` aims ten times lower, which keeps the real
# rate under this in the calibration benchmark.
PROMISED_RATE = 1e-3


class NoBound(Enum):
    """Says why no bound is suggested."""

    TOO_FEW_VALUES = auto()
    TOO_FEW_RUNS = auto()
    HEAVY_TAIL = auto()


def advise(ratios: Sequence[float], worst: Measurement) -> Suggestion | NoBound:
    """Return a bound that covers the tail of the measured ratios, written in the terms of `worst`."""
    largest = max(*ratios, worst.ratio or 0, 0)
    if len(set(ratios)) < min(MIN_DISTINCT, len(ratios)):
        return NoBound.TOO_FEW_VALUES
    if len(ratios) < MIN_SAMPLES:
        return NoBound.TOO_FEW_RUNS
    if largest > HEAVY_TAIL * median(ratios):
        return NoBound.HEAVY_TAIL
    factor = max(largest, tail_limit(ratios))
    return Suggestion(_widened(worst, factor), factor, len(ratios), PROMISED_RATE)


def _widened(measured: Measurement, factor: float) -> str:
    if measured.bound is None:
        tolerances = {"atol": measured.atol, "rtol": measured.rtol}
        if measured.rule == "max" and not measured.rtol:
            return f"± {rounded_up((measured.atol or 0) * factor):g}"
        return ", ".join(f"{name}={rounded_up((old or 0) * factor):g}" for name, old in tolerances.items())
    return f"{'<' if measured.rule == 'ceiling' else '>'} {widened_limit(measured, factor):.12g}"


def widened_limit(measured: Measurement, factor: float) -> float:
    """Return the `bound` of a single value, widened to allow `factor` times the error."""
    bound = measured.bound or 0
    if measured.rule == "ceiling":
        return rounded_up(bound * factor)
    if measured.rule == "similarity":
        return 1 - rounded_up((1 - bound) * factor)
    if measured.rule == "decibels":
        return math.floor(10 * (bound - 20 * math.log10(factor))) / 10
    return -rounded_up(-bound / factor)


def rounded_up(value: float) -> float:
    """Round up to two significant digits."""
    unit = 10.0 ** (math.floor(math.log10(abs(value))) - 1) if value else 1
    return math.ceil(value / unit) * unit
