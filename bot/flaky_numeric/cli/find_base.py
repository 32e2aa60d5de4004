"""Defines `flaky-numeric find-base`."""

import os
from pathlib import Path

import click

from flaky_numeric.action.job import WorkflowJob
from flaky_numeric.base_of_event.finding import find_base


@click.command(hidden=True)
def command() -> None:
    """For the GPU job's actions. It sets the step's output `commit`."""
    job = WorkflowJob(os.environ)
    job.set_outputs(
        {"commit": find_base(Path.cwd(), os.environ, lambda text: job.annotate("warning", text)) or ""}
    )
