"""Reads `numpy.testing`, through which jax and tensorflow report too, and `pandas.testing`."""

import math
import re
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import is_about_counts, is_about_resources
from flaky_numeric.results.messages.numbers import (
    NUMBER,
    is_whole,
    mismatch_counts,
    number_after,
    threshold,
    unequal,
    unwrapped,
    with_ratio_limit,
    worst,
)
from flaky_numeric.results.messages.tracebacks import Raised

_HEADLINE = re.compile(
    rf"Not equal to tolerance rtol=(?P<rtol>{NUMBER}), atol=(?P<atol>{NUMBER})"
    r"|Arrays are not almost equal to (?P<decimals>-?\d{1,2}) decimals"
    r"|(?P<ordered>Arrays are not (?:less-ordered|strictly ordered))"
    r"|(?P<rounded>Items are not equal to \d{1,2} significant digits"
    r"|(?:Arrays )?are not (?:almost )?equal (?:up )?to \S+ ULP)"
    r"|(?:Arrays|Items) are not equal"
)
_STRUCTURE = re.compile(r"\((?:shapes|dtypes) .{1,200} mismatch\)")
_NON_FINITE = re.compile(r"(?:nan|inf) (?:location|values) mismatch")
_SCALARS = re.compile(rf"ACTUAL: ({NUMBER})\n\s{{0,8}}DESIRED: ({NUMBER})$", re.M)
_WHOLE_DIFFERENCE = re.compile(r"Max absolute difference[a-z ]{0,20}: \d{1,20}$", re.M)
_UNORDERED = re.compile(rf"({NUMBER}) \(x\), ({NUMBER}) \(y\)")
_PANDAS = re.compile(r"(?:DataFrame|Series|numpy array|ExtensionArray).{0,200} values are different \(")
_PANDAS_PAIR = re.compile(rf"first diff: ({NUMBER}) != ({NUMBER})")


def read(raised: Raised) -> Measurement | None:
    headline = _HEADLINE.search(raised.text)
    if not headline or _STRUCTURE.search(raised.text):
        return None
    text = unwrapped(raised.text[headline.start() :])
    figures = _figures(text)
    if headline["atol"]:
        figures = replace(figures, atol=float(headline["atol"]), rtol=float(headline["rtol"]))
    elif headline["decimals"]:
        figures = replace(figures, atol=1.5 * 10.0 ** -int(headline["decimals"]), rule="max")
    if _NON_FINITE.search(text):
        return replace(figures, ratio=math.nan)
    if headline["ordered"]:
        return None if is_about_resources(raised.source) else _unordered(text, figures)
    if figures.atol or figures.rtol:
        # numpy 1 takes its maxima over all elements, the passing ones too.
        return with_ratio_limit(figures, figures.mismatched == 1 and "among violations" in text)
    scalars = _SCALARS.search(text)
    is_count = (scalars and is_whole(scalars[1]) and is_whole(scalars[2])) or (
        is_about_counts(raised.source) and _WHOLE_DIFFERENCE.search(text)
    )
    return unequal(figures) if headline["rounded"] or (figures.max_abs and not is_count) else None


def _figures(text: str) -> Measurement:
    max_abs = number_after(r"Max absolute difference(?: among violations)?: ", text)
    max_rel = number_after(r"Max relative difference(?: among violations)?: ", text)
    if max_abs is None and (scalars := _SCALARS.search(text)):
        max_abs = abs(float(scalars[1]) - float(scalars[2]))
    mismatched, total = mismatch_counts(text)
    return Measurement(max_abs, max_rel, mismatched=mismatched, total=total)


def _unordered(text: str, figures: Measurement) -> Measurement:
    pairs = _UNORDERED.findall(text)
    listed = worst(threshold(float(value), float(bound), False, "") for value, bound in pairs)
    if listed is None:
        return figures
    return replace(
        listed,
        max_abs=figures.max_abs,
        max_rel=figures.max_rel,
        mismatched=figures.mismatched,
        total=figures.total,
        # Only the first few are listed. The largest excess bounds the rest.
        ratio=listed.ratio if len(pairs) == figures.mismatched else 1 + (figures.max_rel or math.inf),
        exact=len(pairs) == figures.mismatched,
    )


def read_pandas(raised: Raised) -> Measurement | None:
    """Recognise a mismatch of floats. pandas prints neither its tolerance nor its largest difference."""
    if not _PANDAS.search(raised.text):
        return None
    if pair := _PANDAS_PAIR.search(unwrapped(raised.text)):
        return None if is_whole(pair[1]) and is_whole(pair[2]) else Measurement()
    return Measurement() if re.search(r"\[left\]: +\[-?\d{1,40}\.\d", raised.text) else None
