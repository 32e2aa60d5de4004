"""Measures how near a green test comes to its bounds, and how likely another seed is to pass one."""

import math
from collections.abc import Sequence
from statistics import NormalDist, median

from flaky_numeric.model.report import Margin
from flaky_numeric.probe.protocol.events import Comparison
from flaky_numeric.probe.shared.thresholds import looks_like_a_tolerance
from flaky_numeric.scan.scanned_test import ScannedTest, by_place, mean_ratio, ratio_of

# The usual standard deviation of an error's logarithm. It counts as one more run, so that a few equal errors
# do not pass for steady.
USUAL_SPREAD = 0.3
# `x.max() <= 1` may come as near as it likes and never fail, so such a check is not followed far.
CHANCE_OF_A_RANGE_CHECK = 1e-3
# Under this, a plain threshold is taken for a tolerance, whatever its names are.
SMALLEST_RANGE = 0.1


def chance_of_missing(test: ScannedTest) -> float:
    """Estimate the chance that the test's next run fails, from the comparison that is likeliest to.

    The estimate only steers the search.
    """
    chances = []
    for comparisons in by_place(test.runs).values():
        chance = chance_past_one(list(map(ratio_of, comparisons)))
        chances.append(min(chance, CHANCE_OF_A_RANGE_CHECK) if _is_a_range_check(comparisons) else chance)
    return max(chances, default=0.0)


def chance_past_one(ratios: Sequence[float]) -> float:
    """Estimate the chance that the next ratio exceeds 1, by Student's t on the logarithms.

    Only the upper half gives the spread, since small errors say little.
    """
    logs = sorted(math.log(ratio) for ratio in ratios if ratio > 0)
    if not logs:
        return 0.0
    middle, upper, freedom = median(logs), logs[len(logs) // 2 :], max(1, len(ratios) - 1)
    spread = math.sqrt((USUAL_SPREAD**2 + sum((log - middle) ** 2 for log in upper)) / (1 + len(upper)))
    t = -middle / spread
    # Wallace's approximation, from t to a normal deviate.
    z = math.sqrt(freedom * math.log1p(t * t / freedom)) * (8 * freedom + 1) / (8 * freedom + 3)
    return NormalDist().cdf(-math.copysign(z, t))


def thinnest_margin(test: ScannedTest, device: str | None) -> Margin | None:
    """Return the margin of the comparison that came nearest to its bound.

    If other seeds fail the test, only its run on its own inputs has a margin.
    """
    runs = test.runs[:1] if test.failed else test.seeded or test.runs
    on_change = {place: figures for place, figures in by_place(runs).items() if is_an_error(figures)}
    if not on_change:
        return None
    place = max(on_change, key=lambda place: max(map(ratio_of, on_change[place])))
    base = [attempt for attempt in test.on_base if (attempt.seed is None) == (runs[0].seed is None)]
    measured, on_base = on_change[place], by_place(base).get(place)
    return Margin(
        test.id,
        measured[0].location,
        len(measured),
        worst=max(map(ratio_of, measured)),
        # Over the seeds that the base had too.
        mean=mean_ratio(measured[: len(on_base)] if on_base else measured),
        base_mean=mean_ratio(on_base) if on_base else None,
        device=device,
    )


def is_an_error(comparisons: Sequence[Comparison]) -> bool:
    """Return whether the comparison holds an error to a tolerance, unlike a statistic or range check."""
    return not (comparisons[0].measurement.statistic or _is_a_range_check(comparisons))


def _is_a_range_check(comparisons: Sequence[Comparison]) -> bool:
    measured, source = comparisons[0].measurement, comparisons[0].source
    is_plain = measured.rule in ("ceiling", "floor") and not measured.statistic and measured.total is None
    return is_plain and (measured.bound or 0) >= SMALLEST_RANGE and not looks_like_a_tolerance(source)
