"""Reads what the `run` action uploads: an artifact for each use, with a report and its own JUnit files."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.action.gather import Gathered, results_in, with_missing
from flaky_numeric.action.validate import check_belongs, fails_run_action, with_repository_paths
from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.artifacts import Downloads
from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Results
from flaky_numeric.report.merge import from_files, merge, settle
from flaky_numeric.report.storage import read_report
from flaky_numeric.step.outline import REPORT

ARTIFACTS = "flaky-numeric-*"


@dataclass(frozen=True, slots=True)
class _Upload:
    report: Report
    """The uploaded report, with the failures added that only its JUnit files show."""
    results: Results


def gather_uploads(root: Path, downloads: Downloads, config: Config, event: Event, fail_on: str) -> Gathered:
    """Read and merge the downloaded artifacts of the `run` action."""
    uploads, problems = [], dict(downloads.lost)
    for name in downloads.folders:
        try:
            uploads.append(_read(root, name, config, event))
        except UnusableInput as error:
            problems[name] = str(error)
    if not (uploads or problems):
        problems[ARTIFACTS] = "this run has no such artifact. Use the run action, or give files or reports"
    all_reports = [upload.report for upload in uploads]
    current = [uploads[position] for position in settle(all_reports).current]
    results = Results(
        tuple(run for upload in current for run in upload.results.runs),
        tuple(case for upload in current for case in upload.results.cases),
    )
    reports = [upload.report for upload in current]
    return Gathered(
        results,
        with_missing(merge(Report(), all_reports), problems),
        reports,
        red_jobs=sum(fails_run_action(report, fail_on) and not report.unread for report in reports),
        incomplete_jobs=sum(bool(report.unread) for report in reports) + len(problems),
    )


def _read(root: Path, name: str, config: Config, event: Event) -> _Upload:
    try:
        report = read_report(root / name / REPORT)
    except UnusableInput as error:
        # The artifact's JUnit files may still show failures.
        report = with_missing(Report(attempt=event.attempt), {f"{name}/{REPORT}": str(error)})
    check_belongs(report, event)
    has_files = any(path.suffix in (".xml", ".jsonl") for path in (root / name).glob("*"))
    results = results_in(root, [name] if has_files else [], config)
    if not (has_files or report.tests or report.findings or report.unread):
        report = with_missing(report, {name: "it holds no results"})
    files = replace(
        _without_reported(from_files(results), report),
        job=report.job,
        attempt=report.attempt,
        commit=report.commit,
        directory=report.directory,
    )
    return _Upload(with_repository_paths(merge(files, [report])), results)


def _without_reported(files: Report, report: Report) -> Report:
    """Drop from `files` the failures that `report` has findings for.

    They are matched by test and counted. A message in the files may differ once its secrets are masked.
    """
    failures, findings = (Counter(finding.key for finding in source.findings) for source in (files, report))
    left = (finding for finding in files.findings if failures[finding.key] > findings[finding.key])
    return replace(files, findings=tuple(left))
