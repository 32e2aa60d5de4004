"""Parses numbers as programs print them, and works out the ratio of an error to its bound."""

import math
import re
from collections.abc import Iterable
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement, badness
from flaky_numeric.probe.shared.thresholds import figures_of_threshold, ratio_of_inequality

# Every repeat is bounded, so that no pattern built from these can backtrack far.
_EXPONENT = r"[eE][-+]?\d{1,3}"
# numpy prints `2.` and `2.e-05`.
_MANTISSA = rf"\d{{1,40}}(?:\.\d{{1,60}}|\.(?={_EXPONENT})|\.(?![\w.]))?|\.\d{{1,60}}"
NUMBER = rf"[-+]?(?:(?:{_MANTISSA})(?:{_EXPONENT})?|(?i:nan|inf)\b)"
COUNT = r"\d{1,18}"

_WRAPPED = re.compile(
    rf"\b(?:[Tt]ensor|[Aa]rray|(?:np|numpy)\.\w{{1,12}})\(\[{{0,4}}({NUMBER})\]{{0,4}}"
    r"(?:,\s?[a-z_]{1,12}=[^,()]{1,60}){0,4}\)"
)


def unwrapped(text: str) -> str:
    """Replace `tensor(0.5, device='cuda:0')` and similar wrappers with the bare number."""
    return _WRAPPED.sub(r"\1", text)


def is_whole(printed: str) -> bool:
    return printed.lstrip("+-").isdigit()


def number_after(prefix: str, text: str) -> float | None:
    match = re.search(rf"(?:{prefix})({NUMBER})", text)
    return float(match[1]) if match else None


def mismatch_counts(text: str) -> tuple[int, int] | tuple[None, None]:
    match = re.search(rf"Mismatched elements: ({COUNT}) / ({COUNT})", text)
    return (int(match[1]), int(match[2])) if match else (None, None)


def worst(measurements: Iterable[Measurement | None]) -> Measurement | None:
    return max(filter(None, measurements), key=badness, default=None)


def with_ratio_limit(figures: Measurement, from_one_element: bool = False) -> Measurement:
    """Add the upper limit of the ratio, given maxima that may come from different elements."""
    max_abs, max_rel, atol, rtol = figures.max_abs, figures.max_rel, figures.atol, figures.rtol
    if max_abs is not None and not math.isfinite(max_abs):
        return replace(figures, ratio=abs(max_abs))
    if not atol and not rtol:
        return figures
    shares = [allowed / error for allowed, error in ((atol, max_abs), (rtol, max_rel)) if allowed and error]
    if not shares:
        return figures
    allowed = sum(shares) if figures.rule == "sum" else max(shares)
    exact = (from_one_element and len(shares) == 2) or not atol or not rtol
    return replace(figures, ratio=1 / allowed if allowed else math.inf, exact=exact)


def unequal(figures: Measurement) -> Measurement:
    """Add the ratio for a comparison that allows no difference."""
    return replace(figures, ratio=ratio_of_inequality(figures.max_abs or 0, figures.max_rel or 0))


def difference(max_abs: float, atol: float) -> Measurement:
    """Measure a difference against a lone absolute tolerance."""
    return with_ratio_limit(Measurement(max_abs=max_abs, atol=atol, rule="max"))


def threshold(value: float, bound: float, is_floor: bool, naming: str) -> Measurement:
    """Measure a value against a ceiling or a floor. The words in `naming` say what the value is."""
    return Measurement(**figures_of_threshold(value, bound, is_floor, naming))
