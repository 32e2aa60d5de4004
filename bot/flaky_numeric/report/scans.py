"""What is said of a scan, as `Prose`: its drift, what it covered, and the chart of the errors."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flaky_numeric.model.report import Coverage, Drift, Prose, Report, quoted
from flaky_numeric.model.results import Location
from flaky_numeric.report.depth import because_of
from flaky_numeric.report.figures import counted, number, percent, times
from flaky_numeric.report.phrases import listed

MAX_CHARTED = 8


@dataclass(frozen=True, slots=True)
class MarginRow:
    """Each figure is a multiple of the bound."""

    test: str
    location: Location
    runs: int
    mean: float
    base_mean: float | None
    worst: float | None = None


def headline_of(drift: Drift) -> Prose:
    because, test = because_of(drift.edit), quoted(drift.test)
    growth = f"is {times(drift.ratio / drift.base_ratio)} the base's" if drift.base_ratio else "is new"
    sentence = f"{because}{'the' if because else 'The'} error of {test} {growth}"
    if drift.error is None or drift.base_error is None:
        return f"{sentence}: {_share(drift.ratio)} of its bound, against {_share(drift.base_ratio)}."
    errors = f"{number(drift.error)} against {number(drift.base_error)}"
    return f"{sentence}: {errors}, which is {_share(drift.ratio)} of its bound."


def suspects_of(drift: Drift) -> Prose:
    if not (drift.edit and drift.edit.suspects):
        return ""
    return f"Changed lines that it may execute: {listed(drift.edit.suspects, most=5)}."


def _share(ratio: float) -> str:
    return percent(ratio) if ratio >= 0.001 or not ratio else "under 0.1%"


def coverage_text(scan: Coverage) -> Prose:
    return " ".join(_sentences(scan))


def _sentences(scan: Coverage) -> Iterator[Prose]:
    if not scan.ran and scan.is_complete:
        yield (
            "The change edits no code, so no test was scanned." if scan.tests else "It had no tests to scan."
        )
        return
    device = f" on {quoted(scan.device)}" if scan.device else ""
    yield f"It ran {scan.ran:,} of {counted(scan.tests, 'test')}{device}."
    if scan.edited is not None:
        yield f"It sought risks in the {scan.edited:,} that the change adds or edits,"
        yield f"and compared the errors of {scan.compared or 0:,} with the base."
    if scan.rate_high is not None:
        yield f"{counted(scan.swept, 'random test')} passed {counted(scan.fewest_seeds, 'seed')} or more,"
        yield f"which puts the failure rate of each under {percent(scan.rate_high)} (95% confidence)."
    if scan.tied_to_seed:
        yield f"The expected values of {scan.tied_to_seed:,} may belong to one seed, which is no risk."
    if scan.forced:
        yield f"Tests leave {listed(scan.forced)} changed, so the others were run that way too."
    if scan.failing:
        yield f"Not green in the scan, and left out: {listed(scan.failing)}."
    if scan.unconfirmed:
        yield f"Seen to fail or do worse, but not confirmed in a fresh process: {listed(scan.unconfirmed)}."
    if not scan.is_complete:
        yield "The time ran out before it was done. The next scan begins elsewhere, with other seeds."


def margin_rows(report: Report, most: int) -> list[MarginRow]:
    """The thinnest first, and after them the drift that is not among those."""
    rows = [
        MarginRow(each.test, each.location, each.runs, each.mean, each.base_mean, each.worst)
        for each in report.margins[:most]
    ]
    shown = {(each.test, each.location) for each in rows}
    return rows + [
        MarginRow(each.test, each.location, each.runs, each.ratio, each.base_ratio)
        for each in report.drift[:most]
        if (each.test, each.location) not in shown
    ]


def chart_of(rows: Sequence[MarginRow]) -> str:
    """In Mermaid, of the rows that have grown most. They go by their numbers, so it has no user's text."""
    numbered = [(index, row) for index, row in enumerate(rows, start=1) if 0 <= row.mean < 10**6]
    numbered = sorted(numbered, key=lambda each: (each[1].base_mean or each[1].mean) - each[1].mean)
    if not (charted := sorted(numbered[:MAX_CHARTED], key=lambda each: each[0])):
        return ""
    # Mermaid draws series over one another, so each bar has its own line, which the other leaves empty.
    bars: list[tuple[str, float, float]] = []
    for index, row in charted:
        has_base = row.base_mean is not None and 0 <= row.base_mean < 10**6
        bars.append((f"{index} change" if has_base else str(index), row.mean, 0))
        bars += [(f"{index} base", 0, row.base_mean or 0)] if has_base else []
    labels, ours, its = zip(*bars, strict=True)

    def values(figures: Sequence[float]) -> str:
        return "[" + ", ".join(f"{each:.3f}" for each in figures) + "]"

    colours = '"themeVariables": {"xyChart": {"plotColorPalette": "#0969da, #8c959f, #cf222e"}}'
    return "\n".join(
        [
            f'%%{{init: {{"xyChart": {{"height": {110 + 22 * len(bars)}}}, {colours}}}}}%%',
            "xychart-beta horizontal",
            "x-axis [" + ", ".join(f'"{each}"' for each in labels) + "]",
            f'y-axis "Mean error, as a multiple of the bound (red)" 0 --> {1.1 * max(1, *ours, *its):.2f}',
            f"bar {values(ours)}",
            f"bar {values(its)}",
            f"line {values([1] * len(bars))}",
        ]
    )
