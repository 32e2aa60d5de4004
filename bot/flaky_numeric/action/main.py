"""Runs the action's steps. Those that need no request come first, so an outage at GitHub loses nothing."""

import datetime
import time
from collections.abc import Callable, Mapping
from dataclasses import replace

import click
import msgspec

from flaky_numeric.action.collect import collect
from flaky_numeric.action.gather import Gathered
from flaky_numeric.action.inputs import Inputs, lines_of, read_inputs
from flaky_numeric.action.matrix import matrix_of
from flaky_numeric.action.publish import Publisher
from flaky_numeric.action.strictness import fail_on_for
from flaky_numeric.action.summary import Template, annotate, present
from flaky_numeric.action.workflow_job import WorkflowJob
from flaky_numeric.github.events import Event, event_of, with_inputs, with_reported_commits
from flaky_numeric.github.trigger import read_trigger
from flaky_numeric.report import gate
from flaky_numeric.report.render import terminal
from flaky_numeric.report.render.links import source_url


def run(
    environment: Mapping[str, str], today: datetime.date, sleep: Callable[[float], None] = time.sleep
) -> bool:
    """Run the action, and return whether the gate fails the job."""
    inputs, trigger = read_inputs(environment), read_trigger(environment)
    inputs = msgspec.structs.replace(inputs, fail_on=fail_on_for(trigger, inputs.fail_on))
    job = WorkflowJob(environment, inputs.quiet)
    event = with_inputs(event_of(trigger), inputs.pull_request, inputs.commit)
    has_token = bool(inputs.github_token and event.repository)
    publisher = Publisher(job, inputs, today, sleep, event)
    if event.name == "issues":
        if has_token:
            publisher.label_new_issue()
        return False
    gathered = collect(job, inputs, event, publisher.download if has_token else None)
    event = with_reported_commits(event, {report.commit for report in gathered.reports}, inputs.commit)
    report = job.secrets.hide_in(replace(gathered.report, commit=event.commit))
    # A pull request is tested as merged, and the lines are that commit's.
    tested = next((report.commit for report in gathered.reports if report.commit), None)
    template = Template(job, inputs.template_path, source_url(event.repository_url, tested))
    present(job, report, _matrix(gathered, inputs, event), {}, template)
    try:
        if has_token:
            found = publisher.look_up(event)
            reviewed = publisher.with_review(replace(report, commit=found.commit))
            issues = publisher.track(reviewed, gathered)
            if issues or found != event or reviewed.tolerance_changes or reviewed.warnings:
                report = reviewed
                present(job, report, _matrix(gathered, inputs, found), issues, template)
            publisher.comment(report, gathered.reports, issues, template)
            publisher.propose_patches(report, gathered.reports)
    finally:
        click.echo("\n".join(terminal.summary(report)))
        if not inputs.quiet:
            annotate(job, report)
    return gate.fails(report, inputs.fail_on)


def _matrix(gathered: Gathered, inputs: Inputs, event: Event) -> list[dict[str, object]]:
    """Return the matrix of rerun jobs.

    A fork's files must not choose the runners, unless the workflow's own file is the fork's too.
    """
    if event.is_fork and event.name not in ("pull_request", "push"):
        return []
    labels = lines_of(inputs.runner_labels.replace(",", "\n"))
    return matrix_of(gathered.results.cases, inputs.jobs_per_runner, labels)
