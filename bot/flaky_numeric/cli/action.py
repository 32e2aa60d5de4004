"""Defines `flaky-numeric action`."""

import datetime
import os
import sys

import click

from flaky_numeric.action.main import run


@click.command()
def command() -> None:
    """Run the root action, which reads its inputs and the event from the environment."""
    sys.exit(run(os.environ, datetime.datetime.now(datetime.timezone.utc).date()))
