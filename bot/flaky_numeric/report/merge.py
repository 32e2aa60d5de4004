"""Merges the reports of a matrix of jobs, some of which may have been re-run, and their JUnit files."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import chain
from typing import TypeVar

from flaky_numeric.model.report import Cost, Finding, Prose, Report, quoted
from flaky_numeric.model.results import NearMiss, Results
from flaky_numeric.probe.protocol.measurement import badness
from flaky_numeric.probe.shared.devices import model_of
from flaky_numeric.report.findings import not_rerun
from flaky_numeric.report.gate import counts_against_change, is_real

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class CurrentReports:
    current: tuple[int, ...]
    """The positions of the reports that no later attempt replaces."""
    earlier_bugs: tuple[Finding, ...]
    """The bugs that the replaced reports proved. Running the same commit again cannot disprove them."""
    warnings: tuple[Prose, ...]


def from_files(results: Results, has_base: bool = False) -> Report:
    """Return the report that the result files alone support, with every failure as not rerun."""
    runs = results.runs
    near_misses = (near for run in runs for near in run.near_misses)
    return Report(
        findings=tuple(not_rerun(case, has_base) for case in results.cases),
        near_misses=tuple(sorted(near_misses, key=lambda near: -badness(near.measurement))),
        tests=sum(len(run.tests) - len(run.skipped) for run in runs),
        devices=_distinct(run.device for run in runs if run.device),
        versions=next((run.versions for run in runs if run.versions), {}),
        warnings=results.warnings,
        unread=results.unread,
    )


def merge(files: Report, reports: Sequence[Report]) -> Report:
    """Merge `reports` into the report made from the `files`. A failure that no report has stays not rerun."""
    settled = settle(reports)
    current = [reports[position] for position in settled.current]
    findings = [*(finding for report in current for finding in report.findings), *settled.earlier_bugs]
    reported: dict[str, list[Finding]] = defaultdict(list)
    # A superseded report's failure is settled if a later one speaks of the same test.
    spoken_of = {finding.key for finding in findings}
    for finding in chain.from_iterable(report.findings for report in reports):
        if finding.key in spoken_of:
            reported[finding.key].append(finding)
    unreported = [
        finding
        for finding in files.findings
        if not any(_is_about(other, finding) for other in reported[finding.key])
    ]
    # Where two jobs say the same but for who is at fault, the graver stays.
    examined: dict[Hashable, Finding] = {}
    for finding in findings:
        key = finding.key or finding.test, finding.digest, finding.device, finding.verdict
        examined[key] = max(
            examined.get(key, finding),
            finding,
            key=lambda candidate: (is_real(candidate), counts_against_change(candidate)),
        )
    all_reports = [files, *current]
    changes = {
        (change.path, change.line, change.name): change
        for report in all_reports
        for change in report.tolerance_changes
    }
    near_misses = {
        _identity(near_miss): near_miss for report in all_reports for near_miss in report.near_misses
    }
    return replace(
        files,
        findings=(*examined.values(), *unreported),
        near_misses=tuple(sorted(near_misses.values(), key=lambda near: -badness(near.measurement))),
        tolerance_changes=tuple(changes.values()),
        risks=_gravest(
            chain(*(report.risks for report in all_reports)),
            lambda finding: (finding.test, finding.device, finding.verdict, finding.flaky),
            lambda finding: bool(finding.introduced),
        ),
        drift=_gravest(
            chain(*(report.drift for report in all_reports)),
            lambda drift: (drift.test, drift.device),
            lambda drift: drift.ratio,
        ),
        margins=_gravest(
            chain(*(report.margins for report in all_reports)),
            lambda margin: (margin.test, margin.device),
            lambda margin: margin.worst,
        ),
        scans=tuple(coverage for report in all_reports for coverage in report.scans),
        tests=files.tests or sum(report.tests for report in current),
        devices=_distinct(device for report in all_reports for device in report.devices),
        versions=next((report.versions for report in all_reports if report.versions), {}),
        base=next((report.base for report in current if report.base), None),
        warnings=_distinct(chain(*(report.warnings for report in all_reports), settled.warnings)),
        unread=_distinct(source for report in all_reports for source in report.unread),
        cost=Cost(
            sum(report.cost.seconds for report in current),
            sum(report.cost.processes for report in current),
            sum(report.cost.tests_executed for report in current),
        ),
    )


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
        _with_attempt_note(finding, report.attempt)
        for report, counts_still in zip(reports, is_current, strict=True)
        if not counts_still
        for finding in report.findings
        if is_proven_bug(finding) and not _is_proven_again(finding, report, reports)
    )
    current = (position for position, counts_still in enumerate(is_current) if counts_still)
    return CurrentReports(tuple(current), tuple(earlier_bugs), tuple(warnings))


def without_now_passing(report: Report, results: Results) -> Report:
    """Drop from an earlier attempt's report the failures of tests that pass now, except proven bugs.

    A job whose tests pass writes no later report that would replace this one.
    """
    passing = {test for run in results.runs for test in run.tests if test not in run.skipped}
    passing -= {case.test for case in results.cases}
    left = (
        _with_attempt_note(finding, report.attempt) if is_proven_bug(finding) else finding
        for finding in report.findings
        if is_proven_bug(finding) or passing.isdisjoint((finding.test, finding.key))
    )
    return replace(report, findings=tuple(left))


def is_proven_bug(finding: Finding) -> bool:
    return finding.verdict in ("regression", "intermittent-bug")


def _with_attempt_note(finding: Finding, attempt: int) -> Finding:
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


def _identity(near: NearMiss) -> Hashable:
    """Return a key that is the same in a file and in a report, whose paths may start from other folders."""
    place = near.location and (near.location.path.rpartition("/")[2], near.location.line)
    return place, near.device, near.test.rpartition("::")[2]


def _is_about(finding: Finding, failure: Finding) -> bool:
    """Return whether a report's `finding` describes the `failure` that a JUnit file shows.

    Without the record, a file shows neither a retry's message nor more of the device than `cuda:0`.
    """
    is_same_failure = finding.digest == failure.digest or (
        finding.passed_on_retry and failure.passed_on_retry
    )
    names = (None, finding.device, model_of(finding.device or ""))
    return is_same_failure and (failure.device in names or ":" in (failure.device or ""))


def _distinct(values: Iterable[T]) -> tuple[T, ...]:
    return tuple(dict.fromkeys(values))


def _gravest(
    entries: Iterable[T], key: Callable[[T], Hashable], gravity: Callable[[T], float]
) -> tuple[T, ...]:
    """Keep the gravest entry of each key, and put the gravest first."""
    kept: dict[Hashable, T] = {}
    for entry in sorted(entries, key=gravity, reverse=True):
        kept.setdefault(key(entry), entry)
    return tuple(kept.values())
