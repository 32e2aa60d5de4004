"""Words a scan's results: its drift, what it covered, and the chart of the errors."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from flaky_numeric.model.report import Coverage, Drift, Prose, Report, quoted
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report.text.details import because_of
from flaky_numeric.report.text.figures import counted, number, percent, times
from flaky_numeric.report.text.phrases import listed
from flaky_numeric.scan.base_runs import FirstLook

MAX_CHARTED = 8
# Beside a longer bar, the bound could not be seen.
MAX_CHARTED_RATIO = 10


@dataclass(frozen=True, slots=True)
class MarginRow:
    """Holds one row of the table of margins. Each figure is a multiple of the bound."""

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
    if not (scan.ran or scan.skipped) and scan.is_complete and (scan.edited == 0 or not scan.tests):
        yield (
            "The change edits no code, so no test was scanned." if scan.tests else "It had no tests to scan."
        )
        return
    device = f" on {quoted(scan.device)}" if scan.device else ""
    skipped = (
        f", and {scan.skipped:,} were skipped" if scan.skipped > 1 else ", and 1 was skipped" * scan.skipped
    )
    yield f"It ran {scan.ran:,} of {counted(scan.tests, 'test')}{device}{skipped}."
    if scan.edited is not None:
        yield (
            f"The change adds or edits {counted(scan.edited, 'test')}."
            if scan.edited
            else "The change edits no test."
        )
        yield (
            f"The errors of {counted(scan.compared, 'test')} were compared with the base."
            if scan.compared
            else "No errors were compared with the base."
        )
    if scan.rate_high is not None:
        yield f"{counted(scan.swept, 'random test')} passed {counted(scan.fewest_seeds, 'seed')} or more,"
        yield f"which puts the failure rate of each under {percent(scan.rate_high)} (95% confidence)."
    if scan.median_rate_high is not None and scan.median_seeds > scan.fewest_seeds:
        rate = percent(scan.median_rate_high)
        yield f"Half of them passed {scan.median_seeds:,} or more, which puts it under {rate}."
    if scan.forced:
        yield f"Some tests leave {listed(scan.forced)} changed, so it forced those values on the others."
    lists = {
        "Left out, as the expected values may belong to one seed": scan.tied_to_seed,
        "Not green in the scan, and left out": scan.failing,
        "Ended by `--trial-timeout`": scan.timed_out,
        "No seed reaches the inputs of these, whose results differ between processes": scan.out_of_reach,
        "Seen to fail or do worse, but not confirmed in a fresh process": scan.unconfirmed,
    }
    yield from (f"{words}: {listed(tests)}." for words, tests in lists.items() if tests)
    if not scan.is_complete:
        yield "It had to stop before it was done. The next scan begins elsewhere, with other seeds."


def warnings_on(look: FirstLook | None) -> Iterator[Prose]:
    """Yield the reasons for which the comparison with the base may have missed drift."""
    if look and look.error:
        yield f"Some tests did not run on the base, so their errors were not compared: {quoted(look.error)}."
    if look and look.contamination:
        yield f"The scan may have missed drift. {look.contamination}"
    elif look and look.shared_file:
        yield (
            f"The scan may have missed drift. The base read {quoted(look.shared_file)}, "
            "which this change's code may have made."
        )


def margin_rows(report: Report, most: int) -> list[MarginRow]:
    """Return the thinnest margins first, and after them the drift that is not among those."""
    rows = [
        MarginRow(margin.test, margin.location, margin.runs, margin.mean, margin.base_mean, margin.worst)
        for margin in report.margins[:most]
    ]
    shown = {(margin_row.test, margin_row.location) for margin_row in rows}
    return rows + [
        MarginRow(drift.test, drift.location, drift.runs, drift.ratio, drift.base_ratio)
        for drift in report.drift[:most]
        if (drift.test, drift.location) not in shown
    ]


def chart_of(rows: Sequence[MarginRow]) -> str:
    """Draw the rows that have grown most as a Mermaid chart.

    Bars are labelled by their row's number, so the chart holds no user's text.
    """
    most_grown = sorted(enumerate(rows, start=1), key=lambda numbered: -_growth(numbered[1]))[:MAX_CHARTED]
    # Mermaid draws several series over one another, so both sides are bars of one.
    bars = {
        f"Row {index}{side}": mean
        for index, row in sorted(most_grown, key=lambda numbered: numbered[0])
        for side, mean in (("" if row.base_mean is None else ", change", row.mean), (", base", row.base_mean))
        if mean is not None and 0 <= mean < MAX_CHARTED_RATIO
    }
    if not bars:
        return ""
    size, colours = {"height": 110 + 22 * len(bars)}, {"plotColorPalette": "#0969da, #cf222e"}
    lines = (
        f"%%{{init: {json.dumps({'xyChart': size, 'themeVariables': {'xyChart': colours}})}}}%%",
        "xychart-beta horizontal",
        f"x-axis {json.dumps(list(bars))}",
        f'y-axis "Mean error, as a multiple of the bound (red)" 0 --> {1.1 * max(1, *bars.values()):.2f}',
        f"bar {[round(bar, 3) for bar in bars.values()]}",
        f"line {[1] * len(bars)}",
    )
    return "\n".join(lines)


def _growth(row: MarginRow) -> float:
    return 0.0 if row.base_mean is None else row.mean - row.base_mean
