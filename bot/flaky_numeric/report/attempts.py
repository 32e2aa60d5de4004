"""Decides which reports still count after a workflow's jobs were re-run."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from flaky_numeric.model.report import Finding, Prose, Report, quoted
from flaky_numeric.report.gate import counts_against_change


@dataclass(frozen=True, slots=True)
class CurrentReports:
    current: tuple[int, ...]
    """The positions of the reports that no later attempt replaces."""
    earlier_bugs: tuple[Finding, ...]
    """The bugs that the replaced reports proved. Running the same commit again cannot disprove them."""
    warnings: tuple[Prose, ...]


def settle(reports: Sequence[Report]) -> CurrentReports:
    """Work out which reports are current.

    An attempt replaces a job's earlier attempts, unless it has fewer reports of that job than one of them.
    """
    counts: dict[str, Counter[int]] = defaultdict(Counter)
    for report in reports:
        if report.job is not None:
            counts[report.job][report.attempt] += 1
    # Two calls of one reusable workflow have the same `job`, and either can be re-run alone.
    last_whole = {
        job: max(per_attempt, key=lambda attempt: (per_attempt[attempt], attempt))
        for job, per_attempt in counts.items()
    }
    warnings = (
        f"Attempt {max(per_attempt)} has fewer reports of {quoted(job)} than attempt {last_whole[job]}. "
        "Nothing tells which job was re-run, so the reports of both attempts count."
        for job, per_attempt in counts.items()
        if max(per_attempt) != last_whole[job]
    )
    is_current = [report.job is None or report.attempt >= last_whole[report.job] for report in reports]
    earlier_bugs = (
        from_attempt(finding, report.attempt)
        for report, counts_still in zip(reports, is_current, strict=True)
        if not counts_still
        for finding in report.findings
        if is_proven_bug(finding) and not _is_proven_again(finding, report, reports)
    )
    current = (position for position, counts_still in enumerate(is_current) if counts_still)
    return CurrentReports(tuple(current), tuple(earlier_bugs), tuple(warnings))


def is_proven_bug(finding: Finding) -> bool:
    return finding.verdict in ("regression", "intermittent-bug")


def from_attempt(finding: Finding, attempt: int) -> Finding:
    """Add a note that the finding comes from an earlier attempt."""
    note = f"This is from attempt {attempt}. A later attempt does not clear a proven bug."
    return finding if note in finding.notes else replace(finding, notes=(note, *finding.notes))


def _is_proven_again(bug: Finding, report: Report, reports: Sequence[Report]) -> bool:
    return any(
        (finding.test, finding.device, finding.verdict) == (bug.test, bug.device, bug.verdict)
        and counts_against_change(finding) >= counts_against_change(bug)
        for later in reports
        if later.job == report.job and later.attempt > report.attempt
        for finding in later.findings
    )
