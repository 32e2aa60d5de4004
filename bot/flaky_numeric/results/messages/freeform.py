"""Reads messages that projects word themselves, such as `max_abs=2e-3 tol=1e-3`, and users' patterns."""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import is_about_accuracy, is_about_resources
from flaky_numeric.results.messages.labels import Figure, labelled_figures
from flaky_numeric.results.messages.numbers import (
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
_OF_ONE_CHECK = {"max_abs", "max_rel", "atol", "rtol", "mismatched"}
_NON_FINITE = re.compile(
    rf"\b(?:non[_ -]?finite|(?:num_|n_)nans?|nan_count)\b ?(?:[=:]|is|of|was)? {{0,20}}({NUMBER})", re.I
)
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
    """Compile the user's patterns. Raise `UnusableInput` for a bad one, or a group that is no figure."""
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
    """Measure the worst line that has an error and its bound or, failing that, the whole text."""
    miss, figures = read_misses(text), named_figures(text)
    # An elementwise check may give each tolerance a line of its own. Both apply to each element.
    if figures.keys() >= _OF_ONE_CHECK and len(_SHARE.findall(text)) == 1:
        return _measured(figures, text)
    if miss and (miss.atol or miss.rtol or miss.value is not None):
        return miss
    if miss:
        # A NaN is a miss without a tolerance, which may stand on another line.
        return replace(miss, atol=figures.get("atol"), rtol=figures.get("rtol"))
    if is_about_resources(text[:200]):
        return None
    if any(_is_an_error(figures.get(name, 0)) for name in _SIZES):
        return _measured(figures, text)
    average = _average(unwrapped(text))
    return None if average is None else _measured(figures | average, "error")


def read_misses(text: str) -> Measurement | None:
    """Measure the worst line that misses its bound. In a log, passing checks print figures too."""
    lines = [unwrapped(line) for line in text.splitlines() if is_about_accuracy(line)]
    figures = list(map(_figures_of_line, lines))
    if not any("max_abs" in found or "max_rel" in found for found in figures):
        figures = [(_average(line) or {}) | found for line, found in zip(lines, figures, strict=True)]
    measured = map(_measured, figures, lines)
    return worst(line for line in measured if line.ratio is not None and not line.ratio <= 1)


def named_figures(text: str, lists_one_element: bool = False) -> dict[str, float]:
    """Return the figures that the text labels, by their names in `FIGURES`.

    If the text `lists_one_element`, a bare `diff` is the absolute difference. Elsewhere it could be any
    statistic.
    """
    text = unwrapped(text)
    labelled = list(labelled_figures(text))
    figures = _tolerances(labelled)
    errors = [
        figure
        for figure in labelled
        if figure.label.subject == "error"
        and figure.label.statistic != "average"
        and (figure.label.statistic or figure.label.scale or lists_one_element)
    ]
    # With several tolerances, only the first error is known to go with the first of them.
    is_one_check = len({figure.value for figure in labelled if _tolerance_name(figure)}) <= len(figures)
    for name, is_relative in (("max_abs", False), ("max_rel", True)):
        if found := [figure for figure in errors if (figure.label.scale == "relative") == is_relative]:
            figures[name] = _largest(found, is_one_check)
    if non_finite := _NON_FINITE.search(text):
        figures["non_finite"] = float(non_finite[1])
    if share := _SHARE.search(text):
        figures["mismatched"], figures["total"] = map(float, filter(None, share.groups()))
    return figures


def _is_an_error(size: float) -> bool:
    return size > 0 or math.isnan(size)


def _tolerance_name(figure: Figure) -> str | None:
    if figure.label.subject == "tolerance":
        return "rtol" if figure.label.scale == "relative" else "atol"
    return None if figure.label.subject == "error" else figure.label.subject


def _tolerances(labelled: Sequence[Figure]) -> dict[str, float]:
    """Return the first `atol` and the first `rtol`."""
    return {name: figure.value for figure in reversed(labelled) if (name := _tolerance_name(figure))}


def _largest(errors: Sequence[Figure], is_one_check: bool) -> float:
    """Return the largest error, since a `max` may be signed, and one without `max` may be any element's."""
    named = [figure.value for figure in errors if not figure.is_implied]
    implied = [figure.value for figure in errors if figure.is_implied and figure.label.statistic]
    has_maximum = any(figure.label.statistic and not figure.is_implied for figure in errors)
    sizes = named if has_maximum else named + implied[:1]
    if not (sizes and is_one_check):
        return (sizes or [errors[0].value])[0]
    return max(sizes, key=lambda size: math.inf if math.isnan(size) else size)


def _average(text: str) -> dict[str, float] | None:
    """Return an average error and its tolerance as a threshold, or None if it is absent or may be a count."""
    labelled = list(labelled_figures(text))
    averages = (
        figure for figure in labelled if figure.label.statistic == "average" and not figure.is_implied
    )
    average = next((figure for figure in averages if figure.label.subject == "error"), None)
    if average is None or not _is_an_error(average.value) or average.value.is_integer():
        return None
    tolerances = _tolerances(labelled)
    bound = tolerances.get("rtol" if average.label.scale == "relative" else "atol", tolerances.get("atol"))
    return {} if bound is None else {"value": average.value, "bound": bound}


def _figures_of_line(line: str) -> dict[str, float]:
    figures = named_figures(line)
    # In `max error 0.2, min 0.1`, the second is no bound.
    averages = {figure.start for figure in labelled_figures(line) if figure.label.statistic == "average"}
    for match in _THRESHOLD.finditer(line):
        label = line[max(0, match.start() - _LABEL_LENGTH) : match.start()]
        if is_whole(match["value"]) or not is_about_accuracy(label) or match.start("bound") in averages:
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
    """Return whether higher is better. `err 1e-5 < 1e-3` passed, but `cosine 0.9 < 0.99` failed."""
    return not re.search(r"err|diff|delta|deviation|mse|mae|mismatch|residual|loss", naming, re.I)


def with_figures(measurement: Measurement, figures: Mapping[str, float]) -> Measurement:
    """Return the measurement with the named figures filled in."""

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
