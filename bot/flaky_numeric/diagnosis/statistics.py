"""Computes the few statistics that verdicts rest on. Each test is one-sided: is the change worse?"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Sequence
from statistics import NormalDist, fmean, variance

ALPHA = 0.001
TAIL_RATE = 1e-4
TAIL_DEVIATIONS = 6
# Three values or fewer show no tail.
FACTOR_FOR_FEW_VALUES = 1.5


def binomial_tail(at_least: int, trials: int, chance: float) -> float:
    """Return the probability of `at_least` successes or more in that many trials."""
    counts = range(at_least, trials + 1)
    return sum(math.comb(trials, k) * chance**k * (1 - chance) ** (trials - k) for k in counts)


def rate_interval(failed: int, runs: int) -> tuple[float, float]:
    """Return Clopper and Pearson's 95% interval for a rate of failure.

    It is one-sided where all runs agree.
    """
    outside = 0.05 if failed in (0, runs) else 0.025

    def lowest_rate(count: int) -> float:
        steps = 10_000
        return (
            bisect_left(range(steps), outside, key=lambda step: binomial_tail(count, runs, step / steps))
            / steps
        )

    return lowest_rate(failed), 1 - lowest_rate(runs - failed)


def p_fails_more_often(failed: int, runs: int, base_failed: int, base_runs: int) -> float:
    """Return the p-value of Fisher's exact test."""
    total = failed + base_failed
    ways = sum(
        math.comb(runs, k) * math.comb(base_runs, total - k) for k in range(failed, min(total, runs) + 1)
    )
    return ways / math.comb(runs + base_runs, total)


def p_ranks_higher(change: Sequence[float], base: Sequence[float]) -> float:
    """Return the p-value of Mann and Whitney's test, by the normal approximation with ties."""
    ordered, total = sorted(base), len(change) + len(base)
    wins = sum(bisect_left(ordered, value) + bisect_right(ordered, value) for value in change) / 2
    ties = sum(count**3 - count for count in Counter([*change, *base]).values())
    pairs = len(change) * len(base)
    spread = math.sqrt(pairs / 12 * (total + 1 - ties / (total * (total - 1)))) if pairs else 0
    return 1 - NormalDist(pairs / 2 + 0.5, spread).cdf(wins) if spread else 1.0


def largest_shift(change: Sequence[float], base: Sequence[float]) -> float:
    """Return an upper confidence bound on how far the mean has risen, in the base's standard deviations."""
    if not variance(base):
        return math.inf
    uncertainty = math.sqrt(variance(change) / len(change) + variance(base) / len(base))
    return (fmean(change) - fmean(base) + NormalDist().inv_cdf(1 - ALPHA) * uncertainty) / math.sqrt(
        variance(base)
    )


def tail_limit(values: Sequence[float]) -> float:
    """Return what one value in 10,000 would exceed, if the top quarter falls off exponentially.

    An error that takes only a few values ties at the top and shows no tail, so its spread sets a floor.
    """
    descending = sorted(values, reverse=True)
    top = descending[: len(descending) // 4]
    if not top:
        return descending[0] * (1 if len(set(values)) == 1 else FACTOR_FOR_FEW_VALUES)
    threshold = descending[len(top)]
    extrapolated = threshold + (fmean(top) - threshold) * math.log(len(top) / len(values) / TAIL_RATE)
    return max(top[0], extrapolated, fmean(values) + TAIL_DEVIATIONS * math.sqrt(variance(values)))
