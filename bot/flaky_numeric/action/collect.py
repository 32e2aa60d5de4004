"""Reads the JUnit files and reports of a run, and adds what is known to be missing from them."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from flaky_numeric.action.inputs import Inputs, lines_of
from flaky_numeric.action.uploads import ARTIFACTS, gather_uploads
from flaky_numeric.action.validate import (
    check_belongs,
    fails_own_step,
    older_attempts,
    other_commits,
    unaccounted,
    with_repository_paths,
)
from flaky_numeric.action.workflow_job import WorkflowJob
from flaky_numeric.config import Config, load_config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.artifacts import Downloads
from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.report.merge import from_files, merge, settle, without_now_passing
from flaky_numeric.report.storage import read_report
from flaky_numeric.report.text.phrases import listed
from flaky_numeric.results.globs import expand
from flaky_numeric.results.load import load_results

MERGED_REPORT = "flaky-numeric-merged.json"


@dataclass(frozen=True, slots=True)
class Gathered:
    """Holds all the results and reports that the action found."""

    results: Results
    report: Report
    """The merge of all the reports and JUnit files."""
    reports: Sequence[Report]
    """The reports that no later attempt replaces."""
    red_jobs: int
    """The number of test jobs that are seen to have failures."""
    incomplete_jobs: int
    """The number of test jobs that are seen to lack results."""


def gather(
    root: Path,
    files: Sequence[str],
    reports: Sequence[str],
    config: Config,
    event: Event,
    lost: Mapping[str, str],
) -> Gathered:
    """Read and merge the JUnit files and reports under `root`.

    `lost` gives the reason for each source that is already known to be missing.
    """
    results, read, problems = results_in(root, files, config), [], dict(lost)
    for path in matching(root, reports):
        try:
            read.append(_admitted(read_report(root / path), event, bool(files)))
        except UnusableInput as error:
            problems[path] = str(error)
    # Beside JUnit files, a report that is not there only leaves its failures as not rerun.
    if not files:
        problems |= {pattern: "no file matches" for pattern in reports if not matching(root, [pattern])}
    read = [
        without_now_passing(report, results) if report.attempt < event.attempt else report for report in read
    ]
    report = with_missing(merge(from_files(results), read), problems)
    current = [read[position] for position in settle(read).current]
    red_files = {
        run.source for run in results.runs for failed_test in run.failures if not failed_test.passed_on_retry
    }
    red_reports = sum(fails_own_step(report, report.attempt >= event.attempt) for report in current)
    return Gathered(results, report, current, len(red_files) or red_reports, len(report.unread))


def results_in(root: Path, files: Sequence[str], config: Config) -> Results:
    """Read the JUnit files. If none can be read, return empty results that name them as missing."""
    try:
        return load_results(files, root, config) if files else Results((), ())
    except UnusableInput as error:
        return Results((), (), (f"No results could be read: {quoted(error)}.",), tuple(files))


def with_missing(report: Report, problems: Mapping[str, str]) -> Report:
    """Mark each source in `problems` as unread, with a warning that gives its reason."""
    warnings = (f"{quoted(source)} was left out: {quoted(why)}." for source, why in problems.items())
    return replace(report, warnings=(*report.warnings, *warnings), unread=(*report.unread, *problems))


def matching(root: Path, patterns: Sequence[str]) -> list[str]:
    """Return the files that the patterns name, except a merged report. A folder means its JSON files."""
    paths = {path for pattern in patterns for path in expand(pattern, root, ".json")}
    return sorted(path for path in paths if Path(path).name != MERGED_REPORT)


def _admitted(report: Report, event: Event, has_files: bool) -> Report:
    check_belongs(report, event)
    # The `run` action writes such a report when it reruns nothing, also after red tests.
    if report.run and not (has_files or report.tests or report.findings or report.unread or report.scans):
        raise UnusableInput("it leaves the results to its JUnit files, and the input files is empty")
    return with_repository_paths(report)


Download = Callable[[str, Path], Downloads]
"""A function that fetches the artifacts whose names match a pattern into a folder."""


def collect(job: WorkflowJob, inputs: Inputs, event: Event, download: Download | None) -> Gathered:
    """Gather the results from the workspace or the run's artifacts, and warn of what is missing."""
    gathered = _from_source(job, inputs, event, download)
    report = _warned(
        gathered.report,
        [*older_attempts(gathered.reports, event.attempt), *other_commits(gathered.reports, event)],
    )
    if why := unaccounted(inputs.job_results, gathered.red_jobs, gathered.incomplete_jobs):
        report = replace(report, warnings=(why, *report.warnings), unread=(*report.unread, "tests_result"))
    return replace(gathered, report=report)


def _from_source(job: WorkflowJob, inputs: Inputs, event: Event, download: Download | None) -> Gathered:
    files, reports, config = lines_of(inputs.files), lines_of(inputs.reports), _config(job)
    is_named = bool(files or reports)
    if is_named and (
        download is None or event.name != "workflow_run" or matching(job.workspace, [*files, *reports])
    ):
        return gather(job.workspace, files, reports, config, event, {})
    if download is None:
        raise UnusableInput(
            "the input files is empty, and so is reports: give one of them, or a github_token"
        )
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        if not is_named:
            return gather_uploads(folder, download(ARTIFACTS, folder), config, event, inputs.fail_on)
        fetched = download(inputs.artifacts, folder)
        gathered = gather(folder, _in_artifacts(files), _in_artifacts(reports), config, event, fetched.lost)
    warning = (
        f"Too large to fetch, and taken to hold no results: {listed(fetched.passed_over)}. "
        "To leave such artifacts out, narrow the input `artifacts`."
    )
    return replace(gathered, report=_warned(gathered.report, [warning] if fetched.passed_over else []))


def _warned(report: Report, warnings: Sequence[str]) -> Report:
    return replace(report, warnings=(*report.warnings, *warnings))


def _in_artifacts(patterns: Sequence[str]) -> list[str]:
    """Rewrite the patterns for downloaded artifacts.

    An upload drops the folders above its files, so a pattern that names a folder must match everything.
    """
    return [f"**/{pattern.removeprefix('**/')}" if Path(pattern).suffix else "." for pattern in patterns]


def _config(job: WorkflowJob) -> Config:
    try:
        return load_config(job.workspace)
    except UnusableInput as error:
        job.annotate("warning", f"The project's settings were left out: {error}")
        return Config()
