"""Reads the JUnit files and reports of a run, and adds what is known to be missing from them."""

import tempfile
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from flaky_numeric.action.gather import Gathered, gather, matching
from flaky_numeric.action.inputs import Inputs, lines_of
from flaky_numeric.action.uploads import ARTIFACTS, gather_uploads
from flaky_numeric.action.validate import (
    older_attempts,
    other_commits,
    unaccounted,
)
from flaky_numeric.action.workflow_job import WorkflowJob
from flaky_numeric.config import Config, load_config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.artifacts import Downloads
from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Report
from flaky_numeric.report.text.phrases import listed

Download = Callable[[str, Path], Downloads]
"""Downloads the artifacts whose names match a pattern into a folder."""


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
