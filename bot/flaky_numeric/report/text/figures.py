"""Formats numbers and histograms for people to read."""

import math
from bisect import bisect_left
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.model.report import Spread
from flaky_numeric.probe.protocol.measurement import Measurement

BAR_WIDTH = 20
MAX_BINS = 9

_WIDE_EDGES = (0, 0.01, 0.1, 0.5, 1, 2, 10, 1000, math.inf)


def number(value: float | None) -> str:
    if value is None:
        return ""
    if math.isnan(value):
        return "NaN"
    if not math.isfinite(value) or value == 0 or 0.01 <= abs(value) < 1e4:
        # Near 1, as a cosine is, the information lies in the nines.
        return f"{value:.7g}" if 0.99 < value < 1 else f"{value:.4g}"
    digits, _, exponent = f"{value:.2e}".partition("e")
    return f"{digits.rstrip('0').rstrip('.')}e{int(exponent)}"


def times(factor: float) -> str:
    """Format a factor, such as `1.25×`."""
    if not math.isfinite(factor):
        return "NaN" if math.isnan(factor) else "∞"
    if factor < 0.01:
        return "under 0.01×"
    return f"{factor:.2f}×" if factor < 10 else f"{factor:,.0f}×" if factor < 1e7 else f"{number(factor)}×"


def as_reported(measurement: Measurement | None) -> Measurement | None:
    """Drop the ratio of a statistic, whose distance from its bound is not the size of an error."""
    return replace(measurement, ratio=None) if measurement and measurement.statistic else measurement


def error_of(measurement: Measurement | None) -> str:
    name = "p = " if measurement and measurement.statistic == "p-value" else ""
    return name + number(measurement.error) if measurement else ""


def ratio_of(measurement: Measurement | None) -> str:
    """Format the error as a multiple of its bound, with `≤` if only an upper limit is known."""
    if measurement is None or measurement.ratio is None:
        return ""
    is_limit = not measurement.exact and math.isfinite(measurement.ratio)
    return ("≤" if is_limit else "") + times(measurement.ratio)


def percent(share: float) -> str:
    return f"{100 * share:.1f}%" if 0 < share < 0.1 else f"{100 * share:.0f}%"


def counted(count: int, noun: str) -> str:
    """Return the count with its noun, in the plural where needed."""
    return f"{count:,} {noun}" + ("" if count == 1 else "es" if noun.endswith("s") else "s")


def histogram(spread: Spread) -> str:
    """Draw the errors as multiples of the bound, which is always the edge of a bin."""
    columns = {
        name: ratios
        for name, ratios in (("this change", spread.ratios), ("base", spread.base_ratios))
        if ratios
    }
    if not spread.ratios:
        return ""
    edges = _edges([ratio for ratios in columns.values() for ratio in ratios])
    counts = {name: Counter(_bin(ratio, edges) for ratio in ratios) for name, ratios in columns.items()}
    tallest = max(max(counts[name].values()) / len(ratios) for name, ratios in columns.items())
    titles = [f"{name} ({len(ratios)} {spread.over})" for name, ratios in columns.items()]
    lines = [_line("of the bound", titles if spread.base_ratios else [f"{len(spread.ratios)} {spread.over}"])]
    used = [index for counter in counts.values() for index in counter]
    for index in range(min(used), max(used) + 1):
        low, high = edges[index], edges[index + 1]
        if low == 1:
            lines.append("─" * 12 + " the bound")
        bars = [_bar(counts[name][index], len(ratios) * tallest) for name, ratios in columns.items()]
        lines.append(_line(f"{low:g}–{high:g}×" if math.isfinite(high) else "more, or NaN", bars))
    return "\n".join(lines)


def _edges(ratios: Sequence[float]) -> Sequence[float]:
    if not all(0 <= ratio <= 4 for ratio in ratios):
        return _WIDE_EDGES
    low, high = min(*ratios, 1), max(*ratios, 1)
    step = next(step for step in (0.01, 0.02, 0.05, 0.1, 0.2, 0.25, 0.5) if (high - low) / step < MAX_BINS)
    return [round(index * step, 2) for index in range(int(low / step), int(high / step) + 2)]


def _bin(ratio: float, edges: Sequence[float]) -> int:
    return len(edges) - 2 if math.isnan(ratio) else min(max(bisect_left(edges, ratio) - 1, 0), len(edges) - 2)


def _bar(count: int, full: float) -> str:
    return f"{'█' * math.ceil(BAR_WIDTH * count / full - 1e-9)} {count}" if count else ""


def _line(label: str, cells: Sequence[str]) -> str:
    return (f"{label:>12}  " + "".join(cell.ljust(BAR_WIDTH + 7) for cell in cells)).rstrip()
