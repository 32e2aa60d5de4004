"""Judges statistical assertions, such as on a p-value or a count of hits, by how often they fail."""

import math
from collections.abc import Iterable
from statistics import pstdev

from flaky_numeric.diagnosis import statistics
from flaky_numeric.diagnosis.evidence.samples import Sample, measurements
from flaky_numeric.probe.protocol.measurement import Measurement

# A rise in the rate that is this unlikely by chance proves nothing, but keeps the change from being cleared.
DOUBT = 0.05
# A test of a true hypothesis fails as often as its level says. This allows for ten of them on one line.
MAX_TESTS_ON_A_LINE = 10
# Chance does not go beyond these in any number of runs that could be made: a p-value as a share of its bound,
# and a distance from the nearest pass in standard deviations.
IMPOSSIBLE_P_VALUE = 1e-9
IMPOSSIBLE_DEVIATIONS = 10


def is_statistical(sample: Sample) -> bool:
    """Return whether the test asserts on an outcome of chance, and not on the size of an error."""
    return any(measurement.statistic for measurement in measurements(sample.attempts))


def may_fail_more_often(change: Sample, base: Sample) -> bool:
    """Return whether the change fails so much more often than the base that it cannot be cleared."""
    counts = len(change.all_failures), len(change.runs), len(base.all_failures), len(base.runs)
    return statistics.p_fails_more_often(*counts) < DOUBT


def fails_beyond_its_level(sample: Sample) -> bool:
    """Return whether a p-value is under its bound so often that the hypothesis must be false."""
    worst = sample.worst
    if not (worst and _is_floor_on_a_p_value(worst) and worst.bound):
        return False
    lowest_rate = statistics.rate_interval(len(sample.failed), len(sample.attempts))[0]
    return lowest_rate > MAX_TESTS_ON_A_LINE * worst.bound


def is_beyond_chance(misses: Iterable[Measurement | None], sample: Sample) -> bool:
    """Return whether chance cannot explain some miss, given the sample's passes.

    That is so when a race spoils a run, for example.
    """
    passes = measurements(run for run in sample.attempts if not run.failure)
    values = [passed.value for passed in passes if passed.value is not None and math.isfinite(passed.value)]
    return any(_is_impossible(measurement, values) for measurement in misses if measurement)


def _is_impossible(miss: Measurement, passes: list[float]) -> bool:
    if miss.value is None or miss.bound is None:
        return False
    if _is_floor_on_a_p_value(miss):
        return miss.value < IMPOSSIBLE_P_VALUE * miss.bound
    gap = min((abs(miss.value - value) for value in passes), default=0)
    return len(passes) > 1 and gap > IMPOSSIBLE_DEVIATIONS * pstdev(passes)


def _is_floor_on_a_p_value(measured: Measurement) -> bool:
    return measured.statistic == "p-value" and measured.rule != "ceiling"
