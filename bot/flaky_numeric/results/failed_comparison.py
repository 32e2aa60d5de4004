"""Picks, from all that a test compared, the comparison that a failure is about."""

from collections.abc import Sequence

from flaky_numeric.model.results import Failure
from flaky_numeric.probe.protocol.events import Comparison
from flaky_numeric.probe.protocol.measurement import Measurement, badness
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.results.messages.numbers import worst


def measurement_of(failure: Failure, comparisons: Sequence[Comparison]) -> Measurement | None:
    """Choose between the probe's measurement and the one in the failure's text.

    The probe's figures are exact, but may be of a comparison on the same line that passed.
    """
    measured = measured_at(comparisons, failure) if failure.kind in ("numeric", "other") else None
    if measured is None:
        return failure.measurement
    if failure.kind == "other":
        # The failure's text does not say that a bound was missed, so the figures must.
        return measured if badness(measured) >= 1 else failure.measurement
    return failure.measurement if measured.ratio is not None and measured.ratio < 0.99 else measured


def measured_at(comparisons: Sequence[Comparison], failure: Failure) -> Measurement | None:
    """Return the worst of the failure's comparisons, or None if one of them is contradicted."""
    about = comparisons_about(comparisons, failure)
    if any(comparison.is_contradicted for comparison in about):
        return None
    return worst(comparison.measurement for comparison in about)


def comparisons_about(comparisons: Sequence[Comparison], failure: Failure) -> list[Comparison]:
    """Return the comparisons that the failure is about. One elsewhere in the test says nothing of it.

    A parent reports only the first rank to fail, or only an exit code. So each miss in a child counts, and
    where the traceback leads to no comparison, all that the children compared. But if every child went on
    after its misses, something else has failed the test.
    """
    in_children = [comparison for comparison in comparisons if comparison.is_in_child]
    if on_traceback := [
        comparison for comparison in comparisons if _is_on_traceback(comparison.location, failure)
    ]:
        return on_traceback + list(filter(_is_a_miss, in_children))
    has_failed = any(comparison.child_ended_on_miss for comparison in in_children)
    return [comparison for comparison in in_children if has_failed or not _is_a_miss(comparison)]


def is_second_hand(comparisons: Sequence[Comparison], failures: Sequence[Failure]) -> bool:
    """Return whether the failures only report misses that were caught elsewhere, as in a thread."""
    misses = [comparison.location for comparison in comparisons if _is_a_miss(comparison)]
    return bool(misses) and not any(
        _is_on_traceback(miss, failure) for miss in misses for failure in failures
    )


def _is_a_miss(comparison: Comparison) -> bool:
    return badness(comparison.measurement) > 1


def _is_on_traceback(location: Location, failure: Failure) -> bool:
    return not failure.frames or any(location.is_same(frame) for frame in failure.frames)
