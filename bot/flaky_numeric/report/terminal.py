"""The report, and progress, as lines for a terminal or a job's log."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import astuple

import click

from flaky_numeric.model.report import Prose, Report
from flaky_numeric.model.results import name_of
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.report import figures, fixes, wording
from flaky_numeric.report.causes import Cause, causes_of
from flaky_numeric.report.escaping import for_log, shortened
from flaky_numeric.report.table import Row, rows_of

MAX_CAUSES = 50
MAX_NEAR_MISSES = 10
MAX_LINE_LENGTH = 1_000

_COLOURS = {"real": "red", "unexplained": "red", "flaky": "yellow"}
_REVISIONS = {
    Revision.CHANGE: "",
    Revision.BASE: "on the base",
    Revision.BASE_LIBRARY: "on the base's library",
    Revision.CLEAN_BASE: "on a clean base",
    Revision.CLEAN_CHANGE: "in a clean checkout",
    Revision.VARIANT: "in a copy of the checkout",
}


def summary(report: Report) -> Iterator[str]:
    yield click.style(wording.tally(report), bold=True) + " " + _text(wording.context_line(report))
    causes = causes_of(report.findings)
    for cause in causes[:MAX_CAUSES]:
        yield ""
        yield from _cause(cause)
    if len(causes) > MAX_CAUSES:
        yield f"\n{len(causes) - MAX_CAUSES:,} more causes are in the JSON report."
    for change in report.tolerance_changes:
        yield _text(f"Loosened at {change.path}:{change.line}: {wording.loosening(change)}")
    for near in report.near_misses[:MAX_NEAR_MISSES]:
        yield _text(f"Thin margin: {near.test} passes at {figures.ratio_of(near.measurement)} of its bound.")
    yield from (_text(f"Warning: {warning}") for warning in report.warnings)


def _cause(cause: Cause) -> Iterator[str]:
    finding = cause.finding
    title = click.style(
        f"{wording.title(finding)} [{finding.verdict}]", fg=_COLOURS[cause.standing], bold=True
    )
    yield f"{title}: {_text(wording.headline(cause))}"
    lines = (
        list(_table(rows_of(cause)))
        if finding.measurement or finding.trials
        else finding.message.splitlines()[:1]
    )
    lines += wording.remarks(cause)
    lines += figures.histogram(finding.spread).splitlines() if finding.spread else []
    lines += [f"Fix: {fix}"] if (fix := fixes.fix(finding)) else []
    yield from (_text(f"  {line}") for line in lines)
    if finding.repro:
        yield for_log(f"  Reproduce: {finding.repro}")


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


def progress(trial: Trial, outcome: Outcome, settled: int, failures: int, seconds_left: float) -> str:
    victims = trial.victims
    subject = name_of(victims[0]) if len(victims) == 1 else figures.counted(len(victims), "failing test")
    conditions = {
        _REVISIONS[trial.revision]: trial.revision is not Revision.CHANGE,
        f"after {figures.counted(len(trial.predecessors), 'test')}": trial.predecessors,
        f"with {figures.counted(len(trial.imports), 'import')}": trial.imports,
        f"setting {', '.join(trial.settings)}": trial.settings,
        f"over {figures.counted(len(trial.seeds), 'seed')}": trial.seeds,
        f"with hash seed {trial.hash_seed}": trial.hash_seed is not None,
        f"tracing {trial.trace and trial.trace.subject}": trial.trace,
        "watching the project's state": trial.survey,
        f"filling memory with {trial.fill}": trial.fill,
    }
    condition = " ".join(words for words, holds in conditions.items() if holds) or "alone"
    statuses = Counter(attempt.status for attempt in outcome.attempts)
    is_single = statuses.total() == 1
    result = ", ".join(status if is_single else f"{count:,} {status}" for status, count in statuses.items())
    standing = f"[{settled:,} of {failures:,} settled, {seconds_left:.0f} s left]"
    return _text(f"{standing} {outcome.seconds:5.1f} s  {shortened(subject, 80)} {condition}: {result}")
