"""Tells whether some runs account for a miss, such as CI's."""

import math
from collections.abc import Sequence

from flaky_numeric.diagnosis import statistics
from flaky_numeric.diagnosis.evidence.samples import (
    MATERIAL_MOVE,
    Sample,
    bound_of,
    has_error,
    measurements,
    printed_and_measured,
)
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import LESS_IS_BETTER, Measurement, badness

# A count of mismatches can move by this much only through elements that lie right at the bound.
BORDERLINE_ELEMENTS = 20
ORDER_OF_MAGNITUDE = 10


def reaches(runs: Sample, miss: Measurement | None) -> bool:
    """Return whether the runs gave the miss, or have a spread whose tail reaches it.

    Any runs reach a miss that was not measured.
    """
    if miss is None:
        return True
    if miss.is_non_finite:
        return any(
            measurement.is_non_finite for run in runs.attempts for measurement in printed_and_measured(run)
        )
    if miss.error is None and miss.ratio is None:
        # A helper may print only how many elements missed.
        mismatches = (measurement.mismatched for measurement in measurements(runs.attempts))
        counts = [count for count in mismatches if count is not None]
        return not counts or (miss.mismatched or 0) <= statistics.tail_limit(counts) + BORDERLINE_ELEMENTS
    if any(_has_same_error_and_ratio(attempt, miss) for attempt in runs.attempts):
        return True
    if _is_far_larger(miss, measurements(runs.failed)):
        return False
    if miss.error is not None and not miss.exact and miss.rule in LESS_IS_BETTER:
        # The miss's ratio is only an upper limit, so the errors are compared.
        size = miss.error
        sizes = [measured.error for measured in measurements(runs.attempts) if measured.error is not None]
    else:
        size, sizes = badness(miss), list(runs.ratios)
    return not all(map(math.isfinite, sizes)) or (bool(sizes) and size <= statistics.tail_limit(sizes))


def _has_same_error_and_ratio(run: Attempt, miss: Measurement) -> bool:
    """Return whether the run has the miss's error, and under the same bound also its ratio.

    Under a relative bound, other inputs can pass with the same largest error.
    """
    return has_error(run, miss.error) and any(
        bound_of(measurement) != bound_of(miss) or badness(measurement) >= (1 - MATERIAL_MOVE) * badness(miss)
        for measurement in printed_and_measured(run)
    )


def _is_far_larger(miss: Measurement, others: Sequence[Measurement]) -> bool:
    """Return whether the miss has far more mismatches than each of the others, and a far larger error.

    A relative bound can give them all the same ratio.
    """
    return bool(others) and all(
        measurement.mismatched
        and measurement.error
        and (miss.mismatched or 0) > ORDER_OF_MAGNITUDE * measurement.mismatched + BORDERLINE_ELEMENTS
        and (miss.error or 0) > ORDER_OF_MAGNITUDE * measurement.error
        for measurement in others
    )
