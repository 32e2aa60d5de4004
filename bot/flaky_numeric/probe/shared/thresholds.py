"""Reads what a plain `value < bound` means from its words. The probe and the failure readers share this."""

import functools
import math
import re
from typing import Any, Literal

ThresholdRule = Literal["ceiling", "floor", "similarity", "decibels"]
Statistic = Literal["p-value", "count", "accuracy"]


def _vocabulary(words: str) -> frozenset[str]:
    return frozenset(words.split())


_RESOURCES = _vocabulary(
    """time times timing timer timeout elapsed duration took runtime latency wall walltime second seconds sec
    secs ms us ns millis milliseconds micros monotonic perf deadline delay slow slower faster speed speedup
    slowdown overhead throughput bandwidth flops gflops tflops fps qps tps gbps ttft tpot p50 p95 p99
    utilization occupancy memory mem vram rss allocated reserved bytes nbytes kb mb gb kib mib gib"""
)
_RESOURCE_PAIRS = tuple(map(_vocabulary, ("per s", "t0 t1", "hit rate")))
_COUNTS = _vocabulary("shape shapes len length count counts numel ndim size sizes stride strides")
_SHARES = _vocabulary("ratio share fraction frac percent percentage pct rate")
_DECIBELS = _vocabulary("sqnr psnr snr sdr db")
_SIMILARITIES = _vocabulary("cos cosine sim similarity corr correlation pcc ssim acc accuracy recall r2 iou")
_ERRORS = _vocabulary("err error errors mse nmse rmse mae residual mismatch mismatched ulp ulps atol rtol")
_DIFFERENCES = _vocabulary("diff difference abs fabs norm tol tolerance eps epsilon delta deviation loss")
_HITS = _vocabulary("hit hits successes accepted wins")
_TALLIES = _HITS | _vocabulary("success acceptance counts")
_ACCURACIES = _vocabulary("acc accuracy recall f1 auc")
_LIKENESSES = (_SIMILARITIES | _DECIBELS) - _ACCURACIES
# A count of wrong elements hides how wrong they are, and a cache's hits are no matter of chance.
_NO_STATISTIC = _ERRORS | _vocabulary("bad wrong nan nans inf close isclose allclose cache")
_P_VALUE = re.compile(r"(?<![a-z])p_?val(?:ue)?s?(?![a-z])", re.I)
_BARE_P = re.compile(r"(?:^|assert |Greater\()p(?: >=?|,) (?:0\.0?0?0?[15]\b|1e-0?[2-6]\b|alpha\b)")


@functools.lru_cache(maxsize=1024)
def words_of(source: str) -> frozenset[str]:
    """Return the lower-case words in some source code, with each identifier split into its parts."""
    return frozenset(word.lower() for word in re.findall(r"[A-Z]?[a-z]+\d*|[A-Z]+(?![a-z])", source))


def is_about_resources(source: str) -> bool:
    """Return whether a comparison is of time or memory.

    `elapsed < 1.0` and `err < 1.0` differ only in names.
    """
    words = words_of(source)
    has_pair = any(words >= pair for pair in _RESOURCE_PAIRS) and not words & _DIFFERENCES
    return (has_pair or bool(words & _RESOURCES)) and not words & (_ERRORS | _DECIBELS | _SIMILARITIES)


def is_about_counts(source: str) -> bool:
    return bool(words_of(source) & _COUNTS)


def is_about_accuracy(source: str) -> bool:
    named = words_of(source) & (_ERRORS | _DECIBELS | _SIMILARITIES | _DIFFERENCES)
    return bool(named) and not is_about_resources(source)


def is_a_score(source: str) -> bool:
    """Return whether the compared value is one of which more is better."""
    words = words_of(source)
    return bool(words & (_DECIBELS | _SIMILARITIES)) and not words & (_ERRORS | {"diff", "tol", "tolerance"})


def statistic_of(source: str, is_floor: bool) -> Statistic | None:
    """Return which outcome of chance is compared, if any.

    How far such a value misses its bound says nothing.
    """
    words = words_of(source)
    is_a_difference = bool(words & _DIFFERENCES) or " - " in re.split("[<>]", source)[0]
    if words & _NO_STATISTIC or (is_a_difference and not words & _HITS):
        return None
    if _P_VALUE.search(source) or _BARE_P.search(source):
        return "p-value"
    # Beside a measure of likeness or under a ceiling, `acc` is an accumulator and `correct` a reference.
    if words & _LIKENESSES:
        return None
    if is_floor and words & _ACCURACIES:
        return "accuracy"
    return "count" if words & _TALLIES or (is_floor and "correct" in words) else None


def figures_of_threshold(value: float, bound: float, is_floor: bool, source: str) -> dict[str, Any]:
    """Return the fields of a `Measurement` for a value that must be above or below a bound."""
    rule, statistic = threshold_rule(source, bound, is_floor), statistic_of(source, is_floor)
    ratio = threshold_ratio(rule, value, bound)
    if statistic == "p-value" and is_floor and 0 < value <= 1 and 0 < bound < 1:
        # On this scale, a true hypothesis gives the exponential tail that the comparisons assume.
        rule, ratio = "floor", math.log(value) / math.log(bound)
    return {
        "value": value,
        "bound": bound,
        "ratio": ratio,
        "exact": ratio is not None,
        "rule": rule,
        "statistic": statistic,
    }


def threshold_rule(source: str, bound: float, is_floor: bool) -> ThresholdRule:
    if not is_floor:
        return "ceiling"
    words = words_of(source)
    if words & _DECIBELS:
        return "decibels"
    if bound < 1 and (bound >= 0.9 or words & _SIMILARITIES):
        return "similarity"
    return "floor"


def threshold_ratio(rule: ThresholdRule, value: float, bound: float) -> float | None:
    """Return the error as a multiple of what was allowed, or None where the bound gives no scale."""
    if math.isnan(value):
        return math.nan
    if not math.isfinite(bound):
        return None
    if rule == "decibels":
        return math.pow(10, min((bound - value) / 20, 300))
    if rule == "similarity":
        return max(0.0, (1 - value) / (1 - bound))
    if bound <= 0:
        return None
    if rule == "ceiling":
        return max(0.0, value / bound)
    return bound / value if value > 0 else math.inf


def names_a_bound(source: str) -> bool:
    """Return whether one side of a comparison looks like its limit, as in `TOL > err`."""
    limits = _vocabulary("tol atol rtol tolerance threshold thresh bound limit eps epsilon allowed")
    return bool(words_of(source) & limits)


def looks_like_a_tolerance(source: str) -> bool:
    return is_about_accuracy(source) or (names_a_bound(source) and not is_about_resources(source))


def is_about_a_share(source: str) -> bool:
    return bool(words_of(source) & _SHARES)


def ratio_of_inequality(max_abs: float, max_rel: float) -> float | None:
    """Return the ratio for a comparison that allows no error: infinite for a large error, and else None.

    Any error is infinitely too much there, but that says something only of a large one.
    """
    if math.isnan(max_abs):
        return math.nan
    return math.inf if max_abs > 0.01 and max_rel > 0.1 else None
