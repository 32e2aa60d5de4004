"""The action's steps, in order. What needs no request comes first, so a bad day at GitHub loses nothing."""

import datetime
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING

import click

from flaky_numeric.action.gathering import Gathered, gather, matching
from flaky_numeric.action.inputs import Inputs, lines_of, read_inputs
from flaky_numeric.action.job import Job
from flaky_numeric.action.presenting import annotate, present
from flaky_numeric.action.template import Template
from flaky_numeric.config import Config, load_config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.events import Event, read_event
from flaky_numeric.report import gate, terminal
from flaky_numeric.sharding import matrix_of

if TYPE_CHECKING:
    from flaky_numeric.action.publishing import Publisher


def run(
    environment: Mapping[str, str], today: datetime.date, sleep: Callable[[float], None] = time.sleep
) -> bool:
    """Returns whether the gate fails the job."""
    job, inputs, event = Job(environment), read_inputs(environment), read_event(environment)
    has_token = bool(inputs.github_token and event.repository)

    @cache
    def github() -> "Publisher":
        # PyGithub is the slowest import, and a run with no token has no use for it.
        from flaky_numeric.action.publishing import Publisher

        return Publisher(job, inputs, event, today, sleep)

    if event.name == "issues":
        if has_token:
            github().label_new_issue()
        return False
    download = github().download if has_token and event.name == "workflow_run" else None
    gathered = _gather(job, inputs, event.attempt, download)
    report = job.secrets.hide_in(replace(gathered.report, commit=event.commit))
    matrix, template = _matrix(gathered, inputs, event), Template(job, inputs.template_path)
    present(job, report, matrix, {}, template)
    try:
        if has_token:
            reviewed = github().with_review(report)
            issues = github().track(reviewed, gathered.results)
            if issues or reviewed.tolerance_changes or reviewed.warnings:
                present(job, report := reviewed, matrix, issues, template)
            github().comment(report, issues, template)
    finally:
        click.echo("\n".join(terminal.summary(report)))
        annotate(job, report)
    return gate.fails(report, inputs.fail_on)


def _gather(
    job: Job, inputs: Inputs, attempt: int, download: Callable[[Path], Mapping[str, str]] | None
) -> Gathered:
    files, reports, config = lines_of(inputs.files), lines_of(inputs.reports), _config(job)
    if not (files or reports):
        raise UnusableInput("the input files is empty: give the paths or globs of the JUnit files")
    if download is None or matching(job.workspace, [*files, *reports]):
        return gather(job.workspace, files, reports, config, attempt, {})
    with tempfile.TemporaryDirectory() as folder:
        lost = download(Path(folder))
        return gather(Path(folder), _in_artifacts(files), _in_artifacts(reports), config, attempt, lost)


def _in_artifacts(patterns: Sequence[str]) -> list[str]:
    """An upload drops the folders above its files, so a folder can only stand for them all."""
    return [f"**/{each.removeprefix('**/')}" if Path(each).suffix else "." for each in patterns]


def _config(job: Job) -> Config:
    try:
        return load_config(job.workspace)
    except UnusableInput as error:
        job.annotate("warning", f"The project's settings were left out: {error}")
        return Config()


def _matrix(gathered: Gathered, inputs: Inputs, event: Event) -> list[dict[str, object]]:
    """A privileged workflow must not let a fork's files choose its runners."""
    if event.is_fork and event.name != "pull_request":
        return []
    labels = lines_of(inputs.runner_labels.replace(",", "\n"))
    return matrix_of(gathered.results.cases, inputs.jobs_per_runner, labels)
