"""Checks that each report belongs to this run, and that no test job died without leaving one."""

import posixpath
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Edit, Finding, Prose, Report
from flaky_numeric.probe.protocol.records import Location, StateChange
from flaky_numeric.report.gate import counts_against_change, fails
from flaky_numeric.report.text.phrases import listed

# A job has one of the first four. A whole run, which `workflow_run` tells of, can have the others too.
RESULTS = (
    *("success", "failure", "cancelled", "skipped"),
    *("neutral", "timed_out", "startup_failure", "action_required", "stale"),
)

_HARMLESS = ("success", "skipped", "neutral")


def check_belongs(report: Report, event: Event) -> None:
    """Raise `UnusableInput` if the report is from another run or commit.

    Nothing cleans the workspace of a job that has no checkout, so old reports stay there.
    """
    if report.run and event.run and report.run not in (event.run, event.own_run):
        raise UnusableInput(f"it is from run {report.run}, and this is run {event.run}")
    # A report that names this run belongs to it, whatever the job has checked out or merged.
    if not report.run and event.is_unexpected(report.commit):
        raise UnusableInput(
            f"it is about commit {str(report.commit)[:7]}, which this run was not started for. "
            "If the tests check that one out on purpose, give it as the input commit"
        )


def other_commits(reports: Sequence[Report], event: Event) -> list[Prose]:
    """Return a warning if some reports are about other commits than the event's."""
    commits = sorted({str(report.commit)[:7] for report in reports if event.is_unexpected(report.commit)})
    return [f"The tests ran on {listed(commits)}, and not on this event's commit."] if commits else []


def older_attempts(reports: Sequence[Report], attempt: int) -> list[Prose]:
    """Return a warning if the latest report of some job is from an earlier attempt."""
    jobs = list(dict.fromkeys(report.job or "a job" for report in reports if report.attempt < attempt))
    warning = (
        f"This is attempt {attempt}, and the latest report of {listed(jobs)} is from an earlier one. "
        "If that job was re-run, its new results are not here."
    )
    return [warning] if jobs else []


def with_repository_paths(report: Report) -> Report:
    """Make the report's paths relative to the repository's root, where GitHub places annotations.

    Test ids and commands stay as they are.
    """
    directory = posixpath.normpath(report.directory)
    if directory == "." or directory.partition("/")[0] in ("", ".."):
        return report

    def path(relative: str) -> str:
        return posixpath.normpath(posixpath.join(directory, relative))

    def place(location: Location | None) -> Location | None:
        return location and Location(path(location.path), location.line)

    def settings(changes: Sequence[StateChange]) -> tuple[StateChange, ...]:
        return tuple(
            replace(change, location=place(change.location), called_from=place(change.called_from))
            for change in changes
        )

    def edited(edit: Edit) -> Edit:
        lines, suspects = (
            tuple(replace(span, path=path(span.path)) for span in part)
            for part in (edit.lines, edit.suspects)
        )
        return replace(edit, lines=lines, suspects=suspects)

    def located(record: Any) -> Any:
        return record and replace(record, location=place(record.location))

    def moved(finding: Finding) -> Finding:
        return replace(
            finding,
            location=place(finding.location),
            origin=finding.origin and replace(finding.origin, path=path(finding.origin.path)),
            edit=finding.edit and edited(finding.edit),
            operation=located(finding.operation),
            precision=located(finding.precision),
            tie=located(finding.tie),
            leaked=settings(finding.leaked),
            ruled_out=settings(finding.ruled_out),
        )

    return replace(
        report,
        directory=".",
        findings=tuple(map(moved, report.findings)),
        risks=tuple(map(moved, report.risks)),
        drift=tuple(
            replace(located(drift), edit=drift.edit and edited(drift.edit)) for drift in report.drift
        ),
        margins=tuple(map(located, report.margins)),
        near_misses=tuple(
            replace(near_miss, location=place(near_miss.location)) for near_miss in report.near_misses
        ),
        tolerance_changes=tuple(
            replace(change, path=path(change.path)) for change in report.tolerance_changes
        ),
    )


def fails_run_action(report: Report, fail_on: str) -> bool:
    """Return whether the report's failures fail the `run` action, assuming it has this step's `fail_on`."""
    return fails(report, "real" if fail_on == "nothing" else fail_on)


def fails_own_step(report: Report, is_of_this_attempt: bool) -> bool:
    """Return whether the report's failures fail a plain test step, which a retry keeps green."""
    # An earlier attempt's flake says nothing of why the job is red now.
    return any(
        not finding.passed_on_retry and (is_of_this_attempt or counts_against_change(finding))
        for finding in report.findings
    )


def unaccounted(results: Sequence[str], red: int, missing: int) -> Prose | None:
    """Return a warning if the jobs' `results` show more trouble than the reports explain.

    `red` is the number of jobs known to have failures, and `missing` the number known to lack results.
    """
    ended_early = sum(result not in (*_HARMLESS, "failure") for result in results)
    # No failure of a test explains why its job did not run to the end.
    if ended_early > missing:
        return "A test job was cancelled or did not finish, so its results may be missing."
    if results.count("failure") > red + missing - ended_early:
        return (
            "A test job failed, and no reported failure accounts for that. "
            "It may have died before or after its tests: see its log."
        )
    return None
