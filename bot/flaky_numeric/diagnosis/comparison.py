"""Is the change's error worse than the base's? Finding no difference is not finding equality."""

import math
from collections.abc import Sequence
from statistics import median

from flaky_numeric.diagnosis import statistics
from flaky_numeric.diagnosis.evidence import SAME_ERROR, Sample, fingerprint, ratio_of
from flaky_numeric.diagnosis.statistics import ALPHA
from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.trials import Attempt

MIN_RUNS_TO_CLEAR = 50
_LESS_IS_BETTER = ("sum", "max", "ceiling")

Pair = tuple[Attempt, Attempt]


def is_worse(change: Sample, base: Sample) -> bool:
    if not has_same_bound(change, base):
        return False
    counts = len(change.failed), len(change.attempts), len(base.failed), len(base.attempts)
    pairs = _at_same_seeds(change, base)
    return (
        statistics.p_fails_more_often(*counts) < ALPHA
        or statistics.p_ranks_higher(_ranked(change), _ranked(base)) < ALPHA
        or _is_worse_seed_by_seed(pairs)
        or _is_worse_on_some_inputs(pairs)
    )


def is_identical(change: Sample, base: Sample) -> bool:
    pairs = _at_same_seeds(change, base)
    return len(pairs) == len(base.attempts) > 0 and all(agree(*pair) for pair in pairs)


def agree(ours: Attempt, its: Attempt) -> bool:
    """The largest error can stay while smaller elements go wrong, so under one bound all figures count."""
    one, other = ours.measurement or Measurement(), its.measurement or Measurement()
    if _bound_of(one) == _bound_of(other):
        return fingerprint(ours) == fingerprint(its)
    return _computed(ours) == _computed(its)


def is_no_worse(change: Sample, base: Sample, seen_elsewhere: Sequence[float]) -> bool:
    """The mean has not risen by a standard deviation, and nothing lies beyond the base's tail."""
    ours, its = change.ratios, base.ratios
    if min(len(ours), len(its)) < MIN_RUNS_TO_CLEAR or not all(map(math.isfinite, (*ours, *its))):
        return False
    within_tail = max(*ours, *seen_elsewhere) <= statistics.tail_limit(its)
    is_level = statistics.largest_shift(ours, its) < 1 and not _hides_behind_its_bound(change, base)
    return has_same_bound(change, base) and is_level and within_tail


def _hides_behind_its_bound(change: Sample, base: Sample) -> bool:
    """A bound that is computed from the inputs can grow with the error, and leave the ratio as it was."""
    if len(_bounds(change)) == 1:
        return False
    ours, its = (
        [each.error for each in _measured(sample) if each.error is not None and each.rule in _LESS_IS_BETTER]
        for sample in (change, base)
    )
    return min(len(ours), len(its)) > 1 and statistics.largest_shift(ours, its) >= 1


def has_same_bound(change: Sample, base: Sample) -> bool:
    """Or the ratios are in different units. A bound that is computed from the inputs has no one value."""
    ours, its = _bounds(change), _bounds(base)
    return len(ours) != 1 or len(its) != 1 or ours == its


def _bounds(sample: Sample) -> set[tuple[float | None, ...]]:
    return set(map(_bound_of, _measured(sample)))


def _bound_of(measured: Measurement) -> tuple[float | None, ...]:
    return measured.atol, measured.rtol, measured.bound


def _measured(sample: Sample) -> list[Measurement]:
    return [attempt.measurement for attempt in sample.attempts if attempt.measurement]


def _ranked(sample: Sample) -> list[float]:
    return [badness(attempt.measurement) for attempt in sample.attempts if ratio_of(attempt) is not None]


def _at_same_seeds(change: Sample, base: Sample) -> list[Pair]:
    by_seed = {attempt.seed: attempt for attempt in change.attempts if attempt.seed is not None}
    return [(by_seed[attempt.seed], attempt) for attempt in base.attempts if attempt.seed in by_seed]


def _computed(attempt: Attempt) -> str:
    """Apart from the bound, which the change may have edited."""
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
