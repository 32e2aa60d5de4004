"""Reads lists of the elements that differ, as burn and many projects' own helpers print them."""

import math
import re
from collections.abc import Mapping
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement, badness
from flaky_numeric.probe.shared.thresholds import is_about_resources
from flaky_numeric.results.messages.asserts import read_assert, read_unittest
from flaky_numeric.results.messages.freeform import named_figures, with_figures
from flaky_numeric.results.messages.numbers import COUNT, NUMBER, is_whole, unwrapped, with_ratio_limit
from flaky_numeric.results.messages.tracebacks import Raised

_INDEX = r"[\[(]\d[\d, ]{0,80}[\])]"
_ENTRY = re.compile(
    r"[ \t=>*-]{0,20}(?:(?:mismatch|error|diff(?:erence|ers)?) )?"
    rf"(?:(?:at )?(?:position|pos|index|idx|element)[ =#]{{0,2}}(?:{_INDEX}|{COUNT})"
    rf"|(?:at )?\[\d[\d, ]{{0,80}}\]|at (?:{_INDEX}|{COUNT}))",
    re.I,
)
_CUT = re.compile(
    rf"\b(?!0 )({COUNT}) (?:more|further|others?)\b|^\s{{0,20}}(?:\.\.\.|…)|\b(?:first \d|truncated|omitted)",
    re.I | re.M,
)
_COUNTED = re.compile(rf"mismatched elements: ({COUNT})|\b({COUNT}) mismatch(?:es|ed)\b", re.I)
_DIFFERS = re.compile(r"!=|mismatch|\bdiffers?\b|\bnot (?:approx|close|equal)", re.I)
_TWO_VALUES = re.compile(
    rf"(?<![\w.])({NUMBER})(?: (?:!=|vs\.?) |,? (?:but )?(?:got|expected|actual|want|ref)[ =:]{{1,2}}"
    rf"|, \w{{1,40}}\[[^\]]{{0,80}}\] = )({NUMBER})"
)


def read(raised: Raised) -> Measurement | None:
    """Measure the worst element, unless the text also sums up all the elements."""
    entries, rest = _split(unwrapped(raised.text))
    if not entries or is_about_resources(rest[:200]):
        return None
    if any(
        compared and compared.value is not None for compared in (read_assert(raised), read_unittest(raised))
    ):
        return None
    summary = named_figures(rest)
    if counted := _COUNTED.search(rest):
        summary.setdefault("mismatched", float(counted[1] or counted[2]))
    differs = bool(_DIFFERS.search(rest))
    listed = [miss for entry in entries if (miss := _miss(entry, summary, differs))]
    if not listed:
        return None
    found = max(listed, key=lambda miss: (badness(miss), miss.max_abs or 0, miss.max_rel or 0))
    if badness(found) < math.inf and ("max_abs" in summary or "max_rel" in summary):
        return with_ratio_limit(with_figures(Measurement(None, None, found.atol, found.rtol), summary))
    is_cut = bool(_CUT.search(rest)) or summary.get("mismatched", 0) > len(listed)
    # An element that is not shown may be far worse, so the listed ones cannot prove a near miss.
    return replace(found, ratio=None, exact=False) if is_cut and found.severity == "near" else found


def _split(text: str) -> tuple[list[str], str]:
    """Return the entries, each with the lines that are indented below it, and all other lines."""
    entries: list[list[str]] = []
    rest = []
    depth = math.inf
    for line in text.splitlines():
        indent = len(line) - len(line.lstrip())
        if _ENTRY.match(line):
            entries.append([line])
            depth = indent
        elif indent > depth and not _CUT.search(line):
            entries[-1].append(line)
        else:
            rest.append(line)
            depth = math.inf
    return ["\n".join(lines) for lines in entries], "\n".join(rest)


def _miss(entry: str, summary: Mapping[str, float], differs: bool) -> Measurement | None:
    """Measure one entry. Return None if it passed, or has only whole numbers, which may be counts or ids."""
    shared = {name: figure for name, figure in summary.items() if name not in ("max_abs", "max_rel")}
    own = named_figures(entry, lists_one_element=True)
    figures = shared | {name: abs(figure) for name, figure in own.items()}
    # burn allows the larger of its tolerances. Others add them, for which this ratio is an upper limit.
    miss = with_ratio_limit(with_figures(Measurement(rule="max"), figures), from_one_element=True)
    if miss.atol and miss.rtol and "rtol" not in own:
        miss = replace(miss, exact=False)
    values = match.groups() if (match := _TWO_VALUES.search(entry)) else ()
    if miss.ratio is not None and not miss.ratio <= 1:
        return miss
    if not _DIFFERS.search(entry) and (miss.ratio is not None or not differs):
        return None
    if not all(math.isfinite(float(value)) for value in values):
        return replace(miss, ratio=math.nan)
    sizes = [own[name] for name in ("max_abs", "max_rel") if name in own]
    has_fraction = not all(map(is_whole, values)) or not all(size.is_integer() for size in sizes)
    return miss if has_fraction else None
