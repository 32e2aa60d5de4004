"""Picks, from all that a test compared, the comparison that a failure is about."""

from collections.abc import Sequence

from flaky_numeric.model.measurement import Measurement
from flaky_numeric.model.results import Failure, Location
from flaky_numeric.model.trials import Comparison
from flaky_numeric.results.messages.figures import worst


def measured_at(comparisons: Sequence[Comparison], failure: Failure) -> Measurement | None:
    """A roomy comparison elsewhere in the test says nothing of the one that failed."""
    return worst(each.measurement for each in comparisons if is_about(each.location, failure))


def is_about(location: Location, failure: Failure) -> bool:
    return not failure.frames or any(location.is_same(frame) for frame in failure.frames)
