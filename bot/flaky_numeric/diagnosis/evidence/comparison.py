"""Compares the change's errors with the base's. Finding no difference does not show that they are equal."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, median

from flaky_numeric.diagnosis import statistics
from flaky_numeric.diagnosis.evidence import chance
from flaky_numeric.diagnosis.evidence.reach import BORDERLINE_ELEMENTS, reaches
from flaky_numeric.diagnosis.evidence.samples import (
    MATERIAL_MOVE,
    SAME_ERROR,
    Sample,
    bound_of,
    fingerprint,
    joined,
    measurements,
    without_addresses,
)
from flaky_numeric.diagnosis.statistics import ALPHA
from flaky_numeric.model.results import Kind
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import LESS_IS_BETTER, Measurement, badness, worst_severity
from flaky_numeric.probe.protocol.records import Location

MIN_RUNS_TO_CLEAR = 50
# Where failures cannot be ranked by size, the change's rate must be under this many times the base's.
MAX_RATE_FACTOR = 3
# Half of what one element that is far off adds to a `miss_weight`.
SAME_WEIGHT = 0.5
_RATIO_OF_NAN = 1e30

Pair = tuple[Attempt, Attempt]
"""A run on the change, and the base's run that corresponds to it."""


def is_worse(change: Sample, base: Sample) -> bool:
    """Return whether the change fails significantly more often than the base, or has larger errors."""
    counts = len(change.all_failures), len(change.runs), len(base.all_failures), len(base.runs)
    if statistics.p_fails_more_often(*counts) < ALPHA:
        return True
    pairs = at_same_seeds(change, base)
    return has_same_bound(change, base) and (
        statistics.p_ranks_higher(_ranked(change), _ranked(base)) < ALPHA
        or statistics.p_ranks_higher(_worst_elements(change), _worst_elements(base)) < ALPHA
        or _is_worse_seed_by_seed(pairs)
        or _is_worse_on_some_inputs(pairs)
    )


def is_identical(change: Sample, base: Sample) -> bool:
    """Return whether the sides have the same result at every seed that the base ran.

    Without seeds, all runs of both sides must have the same result.
    """
    if pairs := at_same_seeds(change, base):
        return len(pairs) == len(base.runs) and all(is_same_result(*pair) for pair in pairs)
    return bool(base.runs) and all(
        is_same_result(on_change, on_base) for on_change in change.runs for on_base in base.runs
    )


def is_same_in_full(change: Sample, base: Sample) -> bool:
    """Return whether the sides are identical under one bound, and so are all their mismatches' figures."""
    is_same = is_identical(change, base) and has_same_bound(change, base)
    return is_same and not (has_larger_misses(change, base) or has_other_mismatches(change, base))


def is_same_result(on_change: Attempt, on_base: Attempt) -> bool:
    """Return whether two runs have the same result.

    The largest error can stay while smaller elements go wrong, so under the same bound all figures count.
    """
    one, other = on_change.measurement or Measurement(), on_base.measurement or Measurement()
    if bound_of(one) == bound_of(other):
        return fingerprint(on_change) == fingerprint(on_base) and _symptoms(on_change) == _symptoms(on_base)
    return _computed(on_change) == _computed(on_base)


def has_larger_misses(change: Sample, base: Sample) -> bool:
    """Return whether, in every run, the typical mismatch has grown behind a large miss of the base's."""
    rises = [
        on_change.typical_miss / on_base.typical_miss
        for on_change, on_base in _pairs_with_large_base_miss(change, base)
        if on_change.typical_miss and on_base.typical_miss
    ]
    return min(rises, default=1) > 1 + SAME_ERROR


def has_other_mismatches(change: Sample, base: Sample) -> bool:
    """Return whether other elements miss behind a large miss of the base's. A partial fix may break some."""
    pairs = [
        (on_change, on_base)
        for on_change, on_base in _pairs_with_large_base_miss(change, base)
        if on_base.mismatched != on_base.total
    ]
    counts = [
        on_change.mismatched - on_base.mismatched
        for on_change, on_base in pairs
        if on_change.mismatched and on_base.mismatched
    ]
    weights = [(on_change.miss_weight or 0) - (on_base.miss_weight or 0) for on_change, on_base in pairs]
    # A miss that comes and goes has another place each time.
    is_steady = not (change.is_mixed or base.is_mixed)
    return _all_beyond(counts, BORDERLINE_ELEMENTS) or (is_steady and _all_beyond(weights, SAME_WEIGHT))


def _pairs_with_large_base_miss(change: Sample, base: Sample) -> list[tuple[Measurement, Measurement]]:
    """Return the sides' measurements in pairs, where the change fails and the base exceeds a near miss."""
    runs = at_same_seeds(change, base) or product(change.runs, base.runs)
    pairs = ((on_change.measurement, on_base.measurement) for on_change, on_base in runs if on_change.failure)
    return [
        (on_change, on_base)
        for on_change, on_base in pairs
        if on_change and on_base and on_base.severity != "near"
    ]


def _all_beyond(moves: Sequence[float], limit: float) -> bool:
    """Return whether all the moves exceed the limit, and in the same direction."""
    return bool(moves) and (min(moves) > limit or max(moves) < -limit)


def has_larger_error(run: Attempt, usual: Iterable[Attempt], by: float = MATERIAL_MOVE) -> bool:
    """Return whether, at any check, the run's ratio exceeds all usual ones by more than `by`."""
    largest: dict[Location, float] = defaultdict(float)
    for comparison in (comparison for other in usual for comparison in other.comparisons):
        largest[comparison.location] = max(largest[comparison.location], badness(comparison.measurement))
    return any(
        badness(comparison.measurement) > largest[comparison.location] + by for comparison in run.comparisons
    )


def has_new_symptoms(change: Sample, base: Sample) -> bool:
    """Return whether the change fails in a way that the base does not.

    That is so if it always has more failures or a message that the base lacks, or ever a further exception of
    a new kind.
    """
    on_change, on_base = ([_symptoms(attempt) for attempt in side.runs] for side in (change, base))
    always = set(on_change[0]).intersection(*on_change)
    is_new = always.difference(*on_base) or _further_errors(change) - _further_errors(base)
    return min(map(len, on_change)) > max(map(len, on_base)) or bool(is_new)


def _further_errors(sample: Sample) -> set[str]:
    """Return the exceptions beside the runs' worst failures, apart from missed bounds."""
    failures = (failure for run in sample.runs for failure in run.further_failures)
    return {failure.exception or failure.kind for failure in failures if failure.kind != "numeric"}


def _symptoms(attempt: Attempt) -> list[str]:
    """Return a run's failing subtests and messages, without the message of a measured failure."""
    if attempt.has_died and attempt.failure:
        # A dying process's output holds clocks and process ids, or is whatever the test happened to print.
        return [attempt.failure.kind + attempt.failure.message.rpartition("\n")[2]]
    has_figures = attempt.measurement is not None and attempt.measurement.error is not None
    failures = (None if has_figures else attempt.failure, *attempt.further_failures)
    texts = (*attempt.failed_subtests, *(failure.message for failure in failures if failure))
    return [without_addresses(text) for text in texts]


def is_no_worse(change: Sample, base: Sample) -> bool:
    """Return whether the runs show that the change is no worse, although they are not identical.

    The mean must have risen by less than a standard deviation, and nothing may lie beyond the base's tail.
    """
    on_change, on_base = change.ratios, base.ratios
    if min(len(change.runs), len(base.runs)) < MIN_RUNS_TO_CLEAR or not has_same_bound(change, base):
        return False
    if _ratios_hide_a_rise(change, base) or _elements_may_be_worse(change, base):
        return False
    if chance.is_statistical(change) and chance.may_fail_more_often(change, base):
        return False
    if min(len(on_change), len(on_base)) < MIN_RUNS_TO_CLEAR or not all(
        map(math.isfinite, (*on_change, *on_base))
    ):
        return _fails_as_often_and_as_badly(change, base)
    has_no_new_failures = not change.other_failures or bool(base.other_failures)
    return _is_within_spread(on_change, on_base) and has_no_new_failures


def _is_within_spread(on_change: Sequence[float], on_base: Sequence[float]) -> bool:
    """Return whether the change's values have about the base's mean, and stay within the base's tail."""
    return statistics.largest_shift(on_change, on_base) < 1 and max(on_change) <= statistics.tail_limit(
        on_base
    )


def _elements_may_be_worse(change: Sample, base: Sample) -> bool:
    """Return whether the worst elements may have become worse, under a bound on how many elements may miss.

    Such a bound lets those few elements get any worse, in passing runs too.
    """
    on_change, on_base = _worst_elements(change), _worst_elements(base)
    return (
        min(len(on_change), len(on_base)) > 1
        and max(on_change) > min(on_base)
        and not _is_within_spread(on_change, on_base)
    )


def _worst_elements(sample: Sample) -> list[float]:
    sizes = (measurement.worst_element for measurement in measurements(sample.attempts))
    return [size if math.isfinite(size) else _RATIO_OF_NAN for size in sizes if size is not None]


def _fails_as_often_and_as_badly(change: Sample, base: Sample) -> bool:
    """Return whether the change is no worse by its rate of failure, for runs that cannot be ranked."""
    highest = statistics.rate_interval(len(change.all_failures), len(change.runs))[1]
    lowest = statistics.rate_interval(len(base.all_failures), len(base.runs))[0]
    return highest <= MAX_RATE_FACTOR * lowest and reaches(base, change.worst)


def passes_under_bases_bound(miss: Measurement | None, identical: Sequence[Pair]) -> bool:
    """Return whether the miss would pass under the base's bound.

    The two bounds are compared by the ratios that identical errors have on each side.
    """
    ratios = [
        (badness(on_change.measurement), badness(on_base.measurement)) for on_change, on_base in identical
    ]
    shares = [
        on_base / on_change
        for on_change, on_base in ratios
        if on_change > 0 and on_base > 0 and math.isfinite(on_change)
    ]
    return max(shares, default=1) * max(badness(miss), 1) < 1 - SAME_ERROR


def mean_ratio(sample: Sample) -> float:
    """Return the runs' mean ratio. An unmeasured failure counts as 1, and an unmeasured pass as 0."""
    return fmean(
        min(max(badness(attempt.measurement), bool(attempt.failure)), _RATIO_OF_NAN)
        for attempt in sample.runs
    )


def is_small_miss(kind: Kind, miss: Measurement | None) -> bool:
    """Return whether the miss is small enough that other inputs alone could have caused it."""
    return (kind == "numeric" or miss is not None) and worst_severity([miss]) != "gross"


def has_same_expected_values(change: Sample, base: Sample) -> bool:
    """Return whether the expected values move with the seed, and are the same on both sides."""
    scales = [
        [measurement.scale for measurement in measurements(pair)] for pair in at_same_seeds(change, base)
    ]
    return len({tuple(pair) for pair in scales}) > 1 and all(len(set(pair)) == 1 for pair in scales)


def has_other_own_seeds(change: Sample, base: Sample) -> bool:
    """Return whether the test itself set other seeds on the two sides, under the same seed of a sweep."""
    return any(on_change.own_seeds != on_base.own_seeds for on_change, on_base in at_same_seeds(change, base))


def has_other_expected_values(change: Sample, base: Sample) -> bool:
    """Return whether the sides' expected values differ by more than their errors explain.

    Tests often pass the reference first, so the values that count as expected may hold the error.
    """
    on_change, on_base = change.worst or Measurement(), base.worst or Measurement()
    errors = (on_change.max_abs or 0) + (on_base.max_abs or 0)
    return (
        on_change.scale is not None
        and on_base.scale is not None
        and abs(on_change.scale - on_base.scale) > errors
    )


def _ratios_hide_a_rise(change: Sample, base: Sample) -> bool:
    """Return whether the errors may have risen although the ratios have not.

    A ratio stays as it was if it is infinite, or if its bound is computed and grows with the error.
    """
    if len(_bounds(change)) == 1 and math.inf not in base.ratios:
        return False
    on_change, on_base = _errors(change), _errors(base)
    return min(len(on_change), len(on_base)) > 1 and statistics.largest_shift(on_change, on_base) >= 1


def rise(change: Sequence[Sample], base: Sequence[Sample]) -> float:
    """Return how many times worse the change's best process is than the base's worst, where all runs fail."""
    on_change, on_base = joined(change), joined(base)
    rises = [
        min(map(mean_ratio, change)) / max(map(mean_ratio, base)),
        min(_mismatches(on_change)) / max(_mismatches(on_base)),
    ]
    if any(elements := _worst_elements(on_base)):
        rises.append(min(_worst_elements(on_change), default=0) / max(elements))
    # A purely relative bound makes the ratio infinite wherever a zero is expected.
    if math.inf in on_base.ratios and any(_errors(on_base)):
        rises.append(min(_errors(on_change), default=math.inf) / max(_errors(on_base)))
    return max(rises)


def _errors(sample: Sample) -> list[float]:
    errors = (measured.error for measured in measurements(sample.attempts) if measured.rule in LESS_IS_BETTER)
    return [error for error in errors if error is not None and math.isfinite(error)]


def _mismatches(sample: Sample) -> list[int]:
    return [
        (measurement.mismatched or 0) + BORDERLINE_ELEMENTS
        for measurement in measurements(sample.runs) or [Measurement()]
    ]


def has_same_bound(change: Sample, base: Sample) -> bool:
    """Return whether the sides' ratios can be compared, which they cannot if the change edits a fixed bound.

    A bound that is computed from the inputs has no single value, and counts as the same.
    """
    on_change, on_base = _bounds(change), _bounds(base)
    return len(on_change) != 1 or len(on_base) != 1 or on_change == on_base


def _bounds(sample: Sample) -> set[tuple[float | None, ...]]:
    return set(map(bound_of, measurements(sample.attempts)))


def _ranked(sample: Sample) -> list[float]:
    return [
        badness(measurement) for measurement in measurements(sample.attempts) if measurement.ratio is not None
    ]


def at_same_seeds(change: Sample, base: Sample) -> list[Pair]:
    """Pair each of the base's runs with the change's run at the same seed."""
    by_seed = {attempt.seed: attempt for attempt in change.runs if attempt.seed is not None}
    return [(by_seed[attempt.seed], attempt) for attempt in base.runs if attempt.seed in by_seed]


def _computed(attempt: Attempt) -> str:
    """Return a text for what the run computed, apart from its bound, which the change may have edited."""
    measured = attempt.measurement or Measurement()
    return attempt.status if measured.error is None else f"{measured.scale} {measured.error}"


def _growth(pair: Pair) -> float:
    """Return the change's ratio as a multiple of the base's."""
    on_change, on_base = (max(0.0, badness(attempt.measurement)) for attempt in pair)
    return 1.0 if on_change == on_base else on_change / on_base if on_base else math.inf


def _is_worse_seed_by_seed(pairs: Sequence[Pair]) -> bool:
    """Return whether the sign test finds a rise.

    It sees a small one that the spread over seeds would hide.
    """
    growths = [growth for growth in map(_growth, pairs) if growth != 1]
    rose = sum(growth > 1 for growth in growths)
    return statistics.binomial_tail(rose, len(growths), 0.5) < ALPHA and median(growths) > 1 + SAME_ERROR


def _is_worse_on_some_inputs(pairs: Sequence[Pair]) -> bool:
    """Return whether most seeds agree to the last digit, and the change is worse and fails at the others.

    The inputs are then the same on both sides, so no difference is chance.
    """
    agreeing = {_computed(on_change) for on_change, on_base in pairs if is_same_result(on_change, on_base)}
    differing = [pair for pair in pairs if not is_same_result(*pair)]
    if len(agreeing) < len(pairs) / 2 or any(_growth(pair) < 1 - SAME_ERROR for pair in differing):
        return False
    return any(_growth(pair) > 1 + SAME_ERROR and pair[0].status == "failed" for pair in differing)
