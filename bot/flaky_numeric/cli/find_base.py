"""Defines `flaky-numeric find-base`."""

import os
from pathlib import Path

import click

from flaky_numeric.action.find_base import find_base
from flaky_numeric.action.workflow_job import WorkflowJob


@click.command(hidden=True)
def command() -> None:
    """Find the base for the GPU job's actions, and set the step's output `commit`."""
    job = WorkflowJob(os.environ)
    job.set_outputs(
        {"commit": find_base(Path.cwd(), os.environ, lambda text: job.annotate("warning", text)) or ""}
    )
