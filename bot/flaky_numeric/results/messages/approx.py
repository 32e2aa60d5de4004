"""Reads `pytest.approx`, which prints each element's tolerance, whether `abs` or `rel` gave it."""

import re
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import is_about_counts, is_about_resources
from flaky_numeric.results.messages.numbers import (
    NUMBER,
    difference,
    is_whole,
    mismatch_counts,
    number_after,
    unwrapped,
    worst,
)
from flaky_numeric.results.messages.tracebacks import Raised

_EXPECTED = rf"(?P<expected>{NUMBER}) ± (?P<allowed>{NUMBER})"
_SCALARS = (
    re.compile(rf"Obtained: (?P<obtained>{NUMBER})\n\s{{0,20}}Expected: {_EXPECTED}"),
    re.compile(rf"assert (?P<obtained>{NUMBER}) == {_EXPECTED}"),
    re.compile(rf"assert {_EXPECTED} == (?P<obtained>{NUMBER})"),
)
_ROW = re.compile(rf"\| (?P<obtained>{NUMBER}) {{0,40}}\| {_EXPECTED}")
_COMPARISON = re.compile(r"^assert .{0,4000}(?: ± |\bapprox\()", re.M)


def read(raised: Raised) -> Measurement | None:
    if not _COMPARISON.search(raised.text) or is_about_resources(raised.source):
        return None
    if "Impossible to compare" in raised.text or "mappings has different keys" in raised.text:
        return None
    text = unwrapped(raised.text)
    mismatched, total = mismatch_counts(text)
    if mismatched is None:
        scalar = next(filter(None, (pattern.search(text) for pattern in _SCALARS)), None)
        if scalar and is_whole(scalar["obtained"]) and is_about_counts(raised.source):
            return None
        return _element(scalar) if scalar else Measurement()
    rows = [_element(row) for row in _ROW.finditer(text)]
    max_abs = number_after("Max absolute difference: ", text)
    return replace(
        (worst(rows) or Measurement()) if len(rows) == mismatched else _of_cut_table(rows, max_abs),
        max_abs=max_abs,
        max_rel=number_after("Max relative difference: ", text),
        mismatched=mismatched,
        total=total,
    )


def _element(match: re.Match[str]) -> Measurement:
    expected = float(match["expected"])
    measured = difference(abs(float(match["obtained"]) - expected), float(match["allowed"]))
    return replace(measured, scale=abs(expected) or None)


def _of_cut_table(rows: list[Measurement], max_abs: float | None) -> Measurement:
    """Measure a table that pytest cut short, which is possible only if its rows share a tolerance."""
    allowances = {row.atol for row in rows}
    if max_abs is None or len(allowances) != 1:
        return Measurement()
    return replace(difference(max_abs, allowances.pop() or 0), exact=False)
