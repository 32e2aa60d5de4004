"""Renders the report, and progress, as lines for a terminal or a job's log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple

import click

from flaky_numeric.model.report import Prose, Report
from flaky_numeric.model.results import name_of
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.report.causes import Cause, causes_of
from flaky_numeric.report.render.escaping import for_log, shortened
from flaky_numeric.report.text import advice, figures, headlines, scans
from flaky_numeric.report.text.table import Row, rows_of

MAX_CAUSES = 50
MAX_NEAR_MISSES = 10
THIN_MARGIN = 0.5
MAX_LINE_LENGTH = 1_000
MAX_DIFF_LINES = 200

_COLOURS = {"real": "red", "unexplained": "red", "flaky": "yellow"}
_REVISIONS = {
    Revision.CHANGE: "",
    Revision.BASE: "on the base",
    Revision.BASE_LIBRARY: "on the base's library",
    Revision.VARIANT: "in a copy of the checkout",
}


def summary(report: Report) -> Iterator[str]:
    yield click.style(headlines.tally(report), bold=True) + " " + _text(headlines.context_line(report))
    causes = [*causes_of(report.findings), *causes_of(report.risks)]
    for cause in causes[:MAX_CAUSES]:
        yield ""
        yield from _cause(cause)
    if len(causes) > MAX_CAUSES:
        yield f"\n{len(causes) - MAX_CAUSES:,} more causes are in the JSON report."
    for change in report.tolerance_changes:
        yield _text(f"Loosened at {change.path}:{change.line}: {headlines.loosening(change)}")
    for near in report.near_misses[:MAX_NEAR_MISSES]:
        yield _text(f"Thin margin: {near.test} passes at {figures.ratio_of(near.measurement)} of its bound.")
    yield from _scan(report)
    yield from (_text(f"Warning: {warning}") for warning in report.warnings)


def _scan(report: Report) -> Iterator[str]:
    if report.scans:
        yield ""
    for drift in report.drift[:MAX_CAUSES]:
        yield _text(f"Less accurate: {scans.headline_of(drift)} {scans.suspects_of(drift)}".strip())
    for margin in report.margins[:MAX_NEAR_MISSES]:
        runs = figures.counted(margin.runs, "run")
        if margin.worst >= THIN_MARGIN:
            yield _text(
                f"Thin margin: {margin.test} reaches {figures.times(margin.worst)} of its bound in {runs}."
            )
    yield from (_text(f"Scan: {scans.coverage_text(coverage)}") for coverage in report.scans)


def _cause(cause: Cause) -> Iterator[str]:
    finding = cause.finding
    title = click.style(
        f"{headlines.title(finding)} [{finding.verdict}]",
        fg="yellow" if finding.is_risk else _COLOURS[cause.standing],
        bold=True,
    )
    yield f"{title}: {_text(headlines.headline(cause))}"
    lines = (
        list(_table(rows_of(cause)))
        if finding.measurement or finding.trials
        else finding.message.splitlines()[:1]
    )
    lines += headlines.remarks(cause)
    lines += figures.histogram(finding.spread).splitlines() if finding.spread else []
    lines += [f"Fix: {fix}"] if (fix := advice.fix(finding)) else []
    yield from (_text(f"  {line}") for line in lines)
    if finding.repro:
        yield for_log(f"  Reproduce: {finding.repro}")
    for patched in cause.patched:
        yield "  Patch, verified by rerun:"
        # The bar keeps a line of the user's code from being read as a runner's command.
        yield from (for_log(f"  | {line}") for line in (patched.patch or "").splitlines()[2:MAX_DIFF_LINES])
        if patched.patch_note:
            yield _text(f"  {patched.patch_note}")
    if finding.patch_note and not cause.patched:
        yield _text(f"  No patch: {finding.patch_note}")


def _table(rows: Sequence[Row]) -> Iterator[str]:
    cells = [
        ("Experiment", "Failed", "Error", "Of the bound"),
        *(tuple(map(_text, astuple(row))) for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for line in cells:
        yield "  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)).rstrip()


def _text(prose: Prose) -> str:
    return for_log(shortened(prose.replace("`", ""), MAX_LINE_LENGTH))


def progress(trial: Trial, outcome: Outcome, standing: str, seconds_left: float) -> str:
    """Return the line that says how one trial ended, and how much time is left."""
    seeds = {seed for part in trial.in_turn for seed in part.seeds}
    traced = next((part.trace.subject for part in trial.in_turn if part.trace), None)
    conditions = {
        _REVISIONS[trial.revision]: trial.revision is not Revision.CHANGE,
        "with the patch": trial.variant and trial.variant.patch,
        f"after {_named_or_counted(trial.predecessors)}": trial.predecessors,
        f"with {figures.counted(len(trial.imports), 'import')}": trial.imports,
        f"setting {', '.join(trial.settings)}": trial.settings,
        "from a saved random state": trial.random_states,
        f"over {figures.counted(len(seeds), 'seed')}": seeds,
        f"with hash seed {trial.hash_seed}": trial.hash_seed is not None,
        f"tracing {traced}": traced,
        "watching the project's state": trial.survey,
        f"filling memory with {trial.fill}": trial.fill,
    }
    condition = " ".join(words for words, holds in conditions.items() if holds) or "alone"
    left_out = (
        "not reached"
        if trial.time_limit is not None and outcome.test_seconds > trial.time_limit
        else "missing"
    )
    statuses = Counter(
        left_out if attempt.status == "missing" else attempt.status for attempt in outcome.attempts
    )
    is_single = statuses.total() == 1
    result = ", ".join(status if is_single else f"{count:,} {status}" for status, count in statuses.items())
    times = f"[{standing}, {seconds_left:.0f} s left] {outcome.seconds:5.1f} s"
    return _text(f"{times}  {_named_or_counted(trial.victims)} {condition}: {result}")


def _named_or_counted(tests: tuple[str, ...]) -> str:
    return shortened(name_of(tests[0]), 80) if len(tests) == 1 else figures.counted(len(tests), "test")
