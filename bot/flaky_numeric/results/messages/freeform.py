"""Messages that projects word themselves, such as `max_abs=2e-3 tol=1e-3`, and users' patterns for them."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.measurement import Measurement
from flaky_numeric.probe.thresholds import is_about_accuracy, is_about_resources
from flaky_numeric.results.messages.figures import (
    COUNT,
    NUMBER,
    is_whole,
    threshold,
    unwrapped,
    with_ratio_limit,
    worst,
)

FIGURES = ("max_abs", "max_rel", "atol", "rtol", "mismatched", "total", "non_finite", "value", "bound")

_SIZES = ("max_abs", "max_rel", "non_finite")
_ERROR = r"(?:diff(?:erence)?|err(?:or)?|delta|deviation)"
_MAX = r"max(?:imum)?[_ -]?"
_NAMES = {
    "max_abs": rf"{_MAX}(?:abs(?:olute)?[_ -]?)?{_ERROR}|{_MAX}abs|abs(?:olute)?[_ ]{_ERROR}",
    "max_rel": rf"(?:{_MAX})?rel(?:ative)?[_ -]?{_ERROR}|{_MAX}rel",
    "atol": r"atol|abs_tol|(?<!relative )tol(?:erance)?",
    "rtol": r"rtol|rel_tol|relative tolerance",
    "non_finite": r"non[_ -]?finite|(?:num_|n_)nans?|nan_count",
}
_NAMED = {
    figure: re.compile(rf"\b(?:{name})\b ?(?:[=:]|is|of|was)? {{0,20}}({NUMBER})", re.I)
    for figure, name in _NAMES.items()
}
_SHARE = re.compile(
    rf"(?:mismatch(?:ed|es)?(?: elements)?[=: ] ?({COUNT}) ?/ ?({COUNT})"
    rf"|\b({COUNT}) ?(?:/|of|out of) ?({COUNT}) (?:elements|values|mismatch))",
    re.I,
)
_EXCEEDS = r"[<>]=?|exceed(?:s|ed)|(?:is |was )?(?:above|below|over|under|(?:greater|less|lower|higher) than)"
_THRESHOLD = re.compile(
    rf"(?<![\w.])(?P<value>{NUMBER})(?: ?(?:dB|%))?,? \(?"
    rf"(?:(?:{_EXCEEDS}) ?[a-z_ ]{{0,30}}|(?:threshold|limit|bound|min(?:imum)?|required|expected [<>]=?))"
    rf"[=: (]{{0,2}}(?P<bound>{NUMBER})",
    re.I,
)
_LABEL_LENGTH = 40


def compile_patterns(patterns: Iterable[str]) -> tuple[re.Pattern[str], ...]:
    return tuple(map(_compiled, patterns))


def _compiled(pattern: str) -> re.Pattern[str]:
    try:
        compiled = re.compile(pattern)
    except re.error as error:
        raise UnusableInput(f"the pattern {pattern!r} is not a regular expression: {error}") from error
    if unknown := sorted(set(compiled.groupindex) - set(FIGURES)):
        known = ", ".join(FIGURES)
        raise UnusableInput(f"the pattern {pattern!r} has a group {unknown[0]!r}; the figures are {known}")
    return compiled


def read_patterns(text: str, patterns: Sequence[re.Pattern[str]]) -> Measurement | None:
    return worst(
        _measured(_numbers(match.groupdict()), match[0])
        for pattern in patterns
        for match in pattern.finditer(text)
    )


def read(text: str) -> Measurement | None:
    """The worst line that holds an error and its bound; failing that, the figures of the whole text."""
    if miss := read_misses(text):
        return miss
    figures = named_figures(text)
    has_error = any(figures.get(name, 0) > 0 or math.isnan(figures.get(name, 0)) for name in _SIZES)
    return _measured(figures, text) if has_error and not is_about_resources(text[:200]) else None


def read_misses(text: str) -> Measurement | None:
    """For logs, where the figures of passing checks stand beside those of the failure."""
    lines = (line for line in text.splitlines() if is_about_accuracy(line))
    measured = (_measured(_figures_of_line(unwrapped(line)), line) for line in lines)
    return worst(line for line in measured if line.ratio is not None and not line.ratio <= 1)


def named_figures(text: str) -> dict[str, float]:
    text = unwrapped(text)
    figures = {name: float(match[1]) for name, pattern in _NAMED.items() if (match := pattern.search(text))}
    if share := _SHARE.search(text):
        figures["mismatched"], figures["total"] = map(float, filter(None, share.groups()))
    return figures


def _figures_of_line(line: str) -> dict[str, float]:
    figures = named_figures(line)
    for match in _THRESHOLD.finditer(line):
        label = line[max(0, match.start() - _LABEL_LENGTH) : match.start()]
        if is_whole(match["value"]) or not is_about_accuracy(label):
            continue
        value, bound = float(match["value"]), float(match["bound"])
        if figures.get("max_abs") == value:
            return {"atol": bound, **figures}
        if figures.get("max_rel") == value:
            figures = {name: figure for name, figure in figures.items() if figure not in (value, bound)}
        return {**figures, "value": value, "bound": bound}
    return figures


def _numbers(groups: Mapping[str, str | None]) -> dict[str, float]:
    return {name: float(text) for name, text in groups.items() if text and re.fullmatch(NUMBER, text)}


def _measured(figures: Mapping[str, float], naming: str) -> Measurement:
    if "value" in figures and "bound" in figures:
        value, bound = figures["value"], figures["bound"]
        return with_figures(threshold(value, bound, value < bound and _is_a_score(naming), naming), figures)
    return with_ratio_limit(with_figures(Measurement(rule="sum" if "rtol" in figures else "max"), figures))


def _is_a_score(naming: str) -> bool:
    """`err 1e-5 < 1e-3` in a log is a check that passed; `cosine 0.9 < 0.99` is one that failed."""
    return not re.search(r"err|diff|mse|mae|mismatch|residual|loss", naming, re.I)


def with_figures(measurement: Measurement, figures: Mapping[str, float]) -> Measurement:
    def count(name: str) -> int | None:
        return int(figures[name]) if 0 <= figures.get(name, -1) < 2**63 else None

    return replace(
        measurement,
        max_abs=figures.get("max_abs", measurement.max_abs),
        max_rel=figures.get("max_rel", measurement.max_rel),
        atol=figures.get("atol", measurement.atol),
        rtol=figures.get("rtol", measurement.rtol),
        mismatched=count("mismatched"),
        total=count("total"),
        non_finite=count("non_finite"),
    )
