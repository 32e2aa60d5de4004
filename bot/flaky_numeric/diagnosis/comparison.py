"""Is the change's error worse than the base's? Finding no difference is not finding equality."""

import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import product
from statistics import fmean, median

from flaky_numeric.diagnosis import chance, statistics
from flaky_numeric.diagnosis.samples import (
    MATERIAL_MOVE,
    SAME_ERROR,
    Sample,
    fingerprint,
    has_error,
    measurements,
    printed_and_measured,
    total,
)
from flaky_numeric.diagnosis.statistics import ALPHA
from flaky_numeric.model.measurement import LESS_IS_BETTER, Measurement, badness, worst_severity
from flaky_numeric.model.results import Kind, Location
from flaky_numeric.model.trials import Attempt

MIN_RUNS_TO_CLEAR = 50
# Where failures cannot be ranked by size, the change's rate must be under this many times the base's.
MAX_RATE_FACTOR = 3
# So many mismatches more or less are only elements that lie right at the bound.
BORDERLINE_ELEMENTS = 20
# Half of what one element that is far off adds to a `miss_weight`.
SAME_WEIGHT = 0.5
ORDER_OF_MAGNITUDE = 10
_LEVEL_OF_NAN = 1e30
_ADDRESS_OR_PATH = re.compile(r"0x[0-9a-f]+|(?<![\w.])/\S+")

Pair = tuple[Attempt, Attempt]


def is_worse(change: Sample, base: Sample) -> bool:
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
    """At every seed that the base ran. Without seeds, each side must have only one result."""
    if pairs := at_same_seeds(change, base):
        return len(pairs) == len(base.runs) and all(agree(*pair) for pair in pairs)
    return bool(base.runs) and all(agree(ours, its) for ours in change.runs for its in base.runs)


def agree(ours: Attempt, its: Attempt) -> bool:
    """The largest error can stay while smaller elements go wrong, so under one bound all figures count."""
    one, other = ours.measurement or Measurement(), its.measurement or Measurement()
    if _bound_of(one) == _bound_of(other):
        return fingerprint(ours) == fingerprint(its) and _symptoms(ours) == _symptoms(its)
    return _computed(ours) == _computed(its)


def has_larger_misses(change: Sample, base: Sample) -> bool:
    """Tell whether mismatches have grown behind a large one of the base's, in every run."""
    rises = [
        ours.typical_miss / its.typical_miss
        for ours, its in _behind_a_large_miss(change, base)
        if ours.typical_miss and its.typical_miss
    ]
    return min(rises, default=1) > 1 + SAME_ERROR


def has_other_mismatches(change: Sample, base: Sample) -> bool:
    """Tell whether other elements miss behind a large miss of the base's. A partial fix may break some."""
    pairs = [(ours, its) for ours, its in _behind_a_large_miss(change, base) if its.mismatched != its.total]
    counts = [ours.mismatched - its.mismatched for ours, its in pairs if ours.mismatched and its.mismatched]
    weights = [(ours.miss_weight or 0) - (its.miss_weight or 0) for ours, its in pairs]
    # A miss that comes and goes has another place each time.
    is_steady = not (change.is_mixed or base.is_mixed)
    return _all_beyond(counts, BORDERLINE_ELEMENTS) or (is_steady and _all_beyond(weights, SAME_WEIGHT))


def _behind_a_large_miss(change: Sample, base: Sample) -> list[tuple[Measurement, Measurement]]:
    runs = at_same_seeds(change, base) or product(change.runs, base.runs)
    pairs = ((ours.measurement, its.measurement) for ours, its in runs if ours.failure)
    return [(ours, its) for ours, its in pairs if ours and its and its.severity != "near"]


def _all_beyond(moves: Sequence[float], limit: float) -> bool:
    return bool(moves) and (min(moves) > limit or max(moves) < -limit)


def has_larger_error(run: Attempt, usual: Iterable[Attempt], by: float = MATERIAL_MOVE) -> bool:
    """Tell whether it came closer to any of the test's bounds than all usual runs, by that share of it."""
    largest: dict[Location, float] = defaultdict(float)
    for comparison in (comparison for other in usual for comparison in other.comparisons):
        largest[comparison.location] = max(largest[comparison.location], badness(comparison.measurement))
    return any(
        badness(comparison.measurement) > largest[comparison.location] + by for comparison in run.comparisons
    )


def has_new_symptoms(change: Sample, base: Sample) -> bool:
    """Whether the change always has more failures or a message that the base lacks, or ever a new kind."""
    ours, its = ([_symptoms(attempt) for attempt in side.runs] for side in (change, base))
    always = set(ours[0]).intersection(*ours)
    is_new = always.difference(*its) or _further_errors(change) - _further_errors(base)
    return min(map(len, ours)) > max(map(len, its)) or bool(is_new)


def _further_errors(sample: Sample) -> set[str]:
    """What went wrong beside the runs' worst failures, apart from missed bounds."""
    failures = (failure for run in sample.runs for failure in run.further_failures)
    return {failure.exception or failure.kind for failure in failures if failure.kind != "numeric"}


def _symptoms(attempt: Attempt) -> list[str]:
    """List its failing subtests, and its failures' messages apart from the one that its figures stand for."""
    if attempt.has_died and attempt.failure:
        # Last words hold clocks and process ids, or are whatever the test happened to print.
        return [attempt.failure.kind + attempt.failure.message.rpartition("\n")[2]]
    has_figures = attempt.measurement is not None and attempt.measurement.error is not None
    failures = (None if has_figures else attempt.failure, *attempt.further_failures)
    texts = (*attempt.failed_subtests, *(failure.message for failure in failures if failure))
    return [_ADDRESS_OR_PATH.sub("", text) for text in texts]


def is_no_worse(change: Sample, base: Sample) -> bool:
    """The mean has not risen by a standard deviation, and nothing lies beyond the base's tail."""
    ours, its = change.ratios, base.ratios
    if min(len(change.runs), len(base.runs)) < MIN_RUNS_TO_CLEAR or not has_same_bound(change, base):
        return False
    if _ratios_hide_a_rise(change, base) or _elements_may_be_worse(change, base):
        return False
    if chance.is_statistical(change) and chance.may_fail_more_often(change, base):
        return False
    if min(len(ours), len(its)) < MIN_RUNS_TO_CLEAR or not all(map(math.isfinite, (*ours, *its))):
        return _fails_as_often_and_as_badly(change, base)
    has_no_new_failures = not change.other_failures or bool(base.other_failures)
    return _is_level(ours, its) and has_no_new_failures


def _is_level(ours: Sequence[float], its: Sequence[float]) -> bool:
    return statistics.largest_shift(ours, its) < 1 and max(ours) <= statistics.tail_limit(its)


def _elements_may_be_worse(change: Sample, base: Sample) -> bool:
    """A bound on how many elements may miss lets those few get any worse, in passing runs too."""
    ours, its = _worst_elements(change), _worst_elements(base)
    return min(len(ours), len(its)) > 1 and max(ours) > min(its) and not _is_level(ours, its)


def _worst_elements(sample: Sample) -> list[float]:
    sizes = (
        measurement.worst_element
        for measurement in measurements(sample.attempts)
        if measurement.worst_element is not None
    )
    return [size if math.isfinite(size) else _LEVEL_OF_NAN for size in sizes]


def _fails_as_often_and_as_badly(change: Sample, base: Sample) -> bool:
    highest = statistics.rate_interval(len(change.all_failures), len(change.runs))[1]
    lowest = statistics.rate_interval(len(base.all_failures), len(base.runs))[0]
    return highest <= MAX_RATE_FACTOR * lowest and reaches(base, change.worst)


def reaches(runs: Sample, miss: Measurement | None) -> bool:
    """Whether the runs gave that miss, or a spread whose tail reaches it. An unmeasured miss sets no test."""
    if miss is None:
        return True
    if miss.is_non_finite:
        return any(
            measurement.is_non_finite for run in runs.attempts for measurement in printed_and_measured(run)
        )
    if miss.error is None and miss.ratio is None:
        # A helper may print only how many elements missed.
        counts = [
            measurement.mismatched
            for measurement in measurements(runs.attempts)
            if measurement.mismatched is not None
        ]
        return not counts or (miss.mismatched or 0) <= statistics.tail_limit(counts) + BORDERLINE_ELEMENTS
    if any(_has_that_miss(attempt, miss) for attempt in runs.attempts):
        return True
    if _dwarfs(miss, measurements(runs.failed)):
        return False
    if miss.error is not None and not miss.exact and miss.rule in LESS_IS_BETTER:
        # Its ratio is only an upper limit.
        size, sizes = (
            miss.error,
            [
                measurement.error
                for measurement in measurements(runs.attempts)
                if measurement.error is not None
            ],
        )
    else:
        size, sizes = badness(miss), list(runs.ratios)
    return not all(map(math.isfinite, sizes)) or (bool(sizes) and size <= statistics.tail_limit(sizes))


def _has_that_miss(run: Attempt, miss: Measurement) -> bool:
    """Require its ratio too. Under a relative bound, other inputs can pass with the same largest error."""
    return has_error(run, miss.error) and any(
        _bound_of(measurement) != _bound_of(miss)
        or badness(measurement) >= (1 - MATERIAL_MOVE) * badness(miss)
        for measurement in printed_and_measured(run)
    )


def _dwarfs(miss: Measurement, others: Sequence[Measurement]) -> bool:
    """Tell whether far more elements miss, and by far more. A relative bound can give both one ratio."""
    return bool(others) and all(
        measurement.mismatched
        and measurement.error
        and (miss.mismatched or 0) > ORDER_OF_MAGNITUDE * measurement.mismatched + BORDERLINE_ELEMENTS
        and (miss.error or 0) > ORDER_OF_MAGNITUDE * measurement.error
        for measurement in others
    )


def passes_under_bases_bound(miss: Measurement | None, identical: Sequence[Pair]) -> bool:
    """Tell whether the base would pass that miss, by the ratios that the same errors have on each side."""
    ratios = [(badness(ours.measurement), badness(its.measurement)) for ours, its in identical]
    shares = [its / ours for ours, its in ratios if ours > 0 and its > 0 and math.isfinite(ours)]
    return max(shares, default=1) * max(badness(miss), 1) < 1 - SAME_ERROR


def level(sample: Sample) -> float:
    """The mean ratio, in which an unmeasured failure counts as 1 and an unmeasured pass as 0."""
    return fmean(
        min(max(badness(attempt.measurement), bool(attempt.failure)), _LEVEL_OF_NAN)
        for attempt in sample.runs
    )


def is_small_miss(kind: Kind, miss: Measurement | None) -> bool:
    """Whether other inputs alone could have caused it."""
    return (kind == "numeric" or miss is not None) and worst_severity([miss]) != "gross"


def has_same_expected_values(change: Sample, base: Sample) -> bool:
    """Whether the expected values move with the seed, and are the same on both sides."""
    scales = [
        [measurement.scale for measurement in measurements(pair)] for pair in at_same_seeds(change, base)
    ]
    return len({tuple(pair) for pair in scales}) > 1 and all(len(set(pair)) == 1 for pair in scales)


def has_other_own_seeds(change: Sample, base: Sample) -> bool:
    """Tell whether the test itself asked for other seeds, under the same seed of a sweep."""
    return any(ours.own_seeds != its.own_seeds for ours, its in at_same_seeds(change, base))


def has_other_expected_values(change: Sample, base: Sample) -> bool:
    """Whether they differ by more than the errors explain. Tests often pass the reference first."""
    ours, its = change.worst or Measurement(), base.worst or Measurement()
    errors = (ours.max_abs or 0) + (its.max_abs or 0)
    return ours.scale is not None and its.scale is not None and abs(ours.scale - its.scale) > errors


def _ratios_hide_a_rise(change: Sample, base: Sample) -> bool:
    """A ratio stays as it was if it is infinite, or if its bound is computed and grows with the error."""
    if len(_bounds(change)) == 1 and math.inf not in base.ratios:
        return False
    ours, its = _errors(change), _errors(base)
    return min(len(ours), len(its)) > 1 and statistics.largest_shift(ours, its) >= 1


def rise(change: Sequence[Sample], base: Sequence[Sample]) -> float:
    """How many times worse the change's best process is than the base's worst, where all runs fail."""
    ours, its = total(change), total(base)
    rises = [
        min(map(level, change)) / max(map(level, base)),
        min(_mismatches(ours)) / max(_mismatches(its)),
    ]
    if any(elements := _worst_elements(its)):
        rises.append(min(_worst_elements(ours), default=0) / max(elements))
    # A purely relative bound makes the ratio infinite wherever a zero is expected.
    if math.inf in its.ratios and any(_errors(its)):
        rises.append(min(_errors(ours), default=math.inf) / max(_errors(its)))
    return max(rises)


def _errors(sample: Sample) -> list[float]:
    errors = (
        measurement.error
        for measurement in measurements(sample.attempts)
        if measurement.rule in LESS_IS_BETTER
    )
    return [error for error in errors if error is not None and math.isfinite(error)]


def _mismatches(sample: Sample) -> list[int]:
    return [
        (measurement.mismatched or 0) + BORDERLINE_ELEMENTS
        for measurement in measurements(sample.runs) or [Measurement()]
    ]


def has_same_bound(change: Sample, base: Sample) -> bool:
    """If not, the ratios are in different units. A bound computed from the inputs has no one value."""
    ours, its = _bounds(change), _bounds(base)
    return len(ours) != 1 or len(its) != 1 or ours == its


def _bounds(sample: Sample) -> set[tuple[float | None, ...]]:
    return set(map(_bound_of, measurements(sample.attempts)))


def _bound_of(measured: Measurement) -> tuple[float | None, ...]:
    return measured.atol, measured.rtol, measured.bound


def _ranked(sample: Sample) -> list[float]:
    return [
        badness(measurement) for measurement in measurements(sample.attempts) if measurement.ratio is not None
    ]


def at_same_seeds(change: Sample, base: Sample) -> list[Pair]:
    by_seed = {attempt.seed: attempt for attempt in change.runs if attempt.seed is not None}
    return [(by_seed[attempt.seed], attempt) for attempt in base.runs if attempt.seed in by_seed]


def _computed(attempt: Attempt) -> str:
    """What it computed, apart from the bound, which the change may have edited."""
    measured = attempt.measurement or Measurement()
    return attempt.status if measured.error is None else f"{measured.scale} {measured.error}"


def _growth(pair: Pair) -> float:
    ours, its = (max(0.0, badness(attempt.measurement)) for attempt in pair)
    return 1.0 if ours == its else ours / its if its else math.inf


def _is_worse_seed_by_seed(pairs: Sequence[Pair]) -> bool:
    """The sign test. It sees a small rise that the spread over seeds would hide."""
    growths = [growth for growth in map(_growth, pairs) if growth != 1]
    rose = sum(growth > 1 for growth in growths)
    return statistics.binomial_tail(rose, len(growths), 0.5) < ALPHA and median(growths) > 1 + SAME_ERROR


def _is_worse_on_some_inputs(pairs: Sequence[Pair]) -> bool:
    """Where most seeds agree to the last digit, the inputs are the same and no difference is chance."""
    agreeing = {_computed(ours) for ours, its in pairs if agree(ours, its)}
    differing = [pair for pair in pairs if not agree(*pair)]
    if len(agreeing) < len(pairs) / 2 or any(_growth(pair) < 1 - SAME_ERROR for pair in differing):
        return False
    return any(_growth(pair) > 1 + SAME_ERROR and pair[0].status == "failed" for pair in differing)
