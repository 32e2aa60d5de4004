"""Reads `torch.testing.assert_close`, and the older wordings of PyTorch's own TestCase."""

import math
import re

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.results.messages.numbers import (
    COUNT,
    NUMBER,
    mismatch_counts,
    number_after,
    unequal,
    with_ratio_limit,
    worst,
)
from flaky_numeric.results.messages.tracebacks import Raised

_HEADLINE = re.compile(
    r"(?:[Tt]ensor-likes|Tensors|Scalars|Sparse \w{3} \w{1,12}(?: \w{1,8})?) "
    # Types of one byte, such as float8, are compared bit by bit, and then the word is in quotes.
    r"are not (?:bitwise )?['\"]?(?:close|equal)['\"]?!"
)
_WHOLE_SCALARS = re.compile(rf"Scalars are not equal!\s+Expected -?{COUNT} but got -?{COUNT}\.$", re.M)
_DIFFERENCE = (
    rf" difference: ({NUMBER})(?: at (?:index )?(?:\([^)]{{0,200}}\)|{COUNT}))?"
    # Projects' own helpers copy this wording, and name the tolerance.
    rf"(?: \((?:up to |[ar]tol=)({NUMBER}))?"
)
_ABSOLUTE = re.compile("(?:Greatest a|A)bsolute" + _DIFFERENCE)
_RELATIVE = re.compile("(?:Greatest r|R)elative" + _DIFFERENCE)
_OLD_TENSORS = re.compile(
    rf"[Ww]ith rtol=(?P<rtol>{NUMBER}) and atol=(?P<atol>{NUMBER}), "
    rf"found (?P<mismatched>{COUNT}) element\(s\) "
    rf"\(out of (?P<total>{COUNT})\).{{0,80}}?including (?P<nans>{COUNT}) nan comparisons\)\. "
    rf"The greatest difference was (?P<max_abs>{NUMBER})"
)
_OLD_SCALARS = re.compile(
    rf"gives a difference of (?P<max_abs>{NUMBER}), but the allowed difference with rtol=(?P<rtol>{NUMBER}) "
    rf"and atol=(?P<atol>{NUMBER}) is only (?P<allowed>{NUMBER})"
)


def read(raised: Raised) -> Measurement | None:
    if _WHOLE_SCALARS.search(raised.text):
        return None
    before, *reports = _HEADLINE.split(raised.text)
    if reports:
        return worst(map(_current_wording, reports))
    # `msg=` can replace the headline and keep the figures.
    if "Greatest absolute difference" in before or "The first mismatched element is at" in before:
        return _current_wording(before)
    if raised.exception == "GradcheckError" and "mismatch" in before.partition("\n")[0]:
        return Measurement()
    return _old_tensors(before) or _old_scalars(before)


def _current_wording(text: str) -> Measurement:
    (max_abs, atol), (max_rel, rtol) = _with_allowance(_ABSOLUTE, text), _with_allowance(_RELATIVE, text)
    mismatched, total = mismatch_counts(text)
    expected = number_after(r"Expected ", text) if total is None else None
    scale = abs(expected) if expected and math.isfinite(expected) else None
    figures = Measurement(max_abs, max_rel, atol, rtol, mismatched, total, scale=scale)
    if not atol and not rtol:
        return unequal(figures)
    return with_ratio_limit(figures, from_one_element=mismatched in (None, 1))


def _with_allowance(pattern: re.Pattern[str], text: str) -> tuple[float | None, float | None]:
    match = pattern.search(text)
    if not match:
        return None, None
    return float(match[1]), float(match[2]) if match[2] else None


def _old_tensors(text: str) -> Measurement | None:
    match = _OLD_TENSORS.search(text)
    if not match:
        return None
    figures = Measurement(
        max_abs=float(match["max_abs"]),
        atol=float(match["atol"]),
        rtol=float(match["rtol"]),
        mismatched=int(match["mismatched"]),
        total=int(match["total"]),
        non_finite=int(match["nans"]),
    )
    return with_ratio_limit(figures)


def _old_scalars(text: str) -> Measurement | None:
    match = _OLD_SCALARS.search(text)
    if not match:
        return None
    max_abs, allowed = float(match["max_abs"]), float(match["allowed"])
    ratio = max_abs / allowed if allowed else None
    return Measurement(max_abs, atol=float(match["atol"]), rtol=float(match["rtol"]), ratio=ratio, exact=True)
