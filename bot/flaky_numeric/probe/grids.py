"""Tells one step of a quantiser from an element that is simply wrong, by the values around it."""

import math
from collections.abc import Sequence

# The significant bits of bfloat16, float16 and float32. A float64 has often been computed in float32.
_PRECISIONS = (8, 11, 24)


def is_one_step(actual: float, expected: float, actuals: Sequence[float], expecteds: Sequence[float]) -> bool:
    """Return whether the expected neighbours lie on a grid that has the two values as adjacent points."""
    neighbours = list(filter(math.isfinite, expecteds))
    step, middle = abs(actual - expected), (actual + expected) / 2
    if not math.isfinite(step) or any(abs(value - middle) < 0.4 * step for value in neighbours):
        return False
    # Two computations of one point differ in their last bits, and that error grows with each step.
    bits = min(_precision(actuals), _precision(expecteds))
    slack = 2.0 ** (2 - bits) * max(map(abs, [actual, *neighbours]))
    # Floating-point formats have finer steps towards zero.
    least = min(abs(actual), abs(expected))
    distances = (abs(value - expected) for value in neighbours if abs(value) >= least)
    return all(abs(math.remainder(distance, step)) <= slack * (distance / step + 2) for distance in distances)


def _precision(values: Sequence[float]) -> int:
    """Return the significant bits that the values need. Tests often widen the type before they compare."""
    mantissas = [math.frexp(value)[0] for value in values if math.isfinite(value)]
    fitting = (
        bits for bits in _PRECISIONS if all((mantissa * 2**bits).is_integer() for mantissa in mantissas)
    )
    return next(fitting, _PRECISIONS[-1])
