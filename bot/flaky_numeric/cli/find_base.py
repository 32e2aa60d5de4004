"""Defines `flaky-numeric find-base`."""

import os
from pathlib import Path

import click

from flaky_numeric.action.find_base import find_base
from flaky_numeric.action.strictness import fail_on_for
from flaky_numeric.action.workflow_job import WorkflowJob
from flaky_numeric.github.trigger import read_trigger


@click.command(hidden=True)
def command() -> None:
    """Find the base for the GPU job's actions, and set the step's outputs `commit` and `fail_on`."""
    job = WorkflowJob(os.environ)
    fail_on = fail_on_for(read_trigger(os.environ), os.environ.get("INPUT_FAIL_ON", ""))
    commit = find_base(Path.cwd(), os.environ, lambda text: job.annotate("warning", text))
    job.set_outputs({"commit": commit or "", "fail_on": fail_on})
