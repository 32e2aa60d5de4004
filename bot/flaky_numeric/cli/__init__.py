"""Defines the command line, which reads the arguments and wires the parts together."""

import importlib
import shutil
import sys

import click

from flaky_numeric.errors import NO_ROOM, UnusableInput, in_one_line
from flaky_numeric.report.render.escaping import for_log
from flaky_numeric.report.secrets import Secrets

_COMMANDS = ("run", "triage", "scan", "fix", "replay", "action", "conclude", "find-base")


class _Commands(click.Group):
    """Imports each command only when it is asked for, so that a green run does not wait for the runners."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        module = f"{__name__}.{cmd_name.replace('-', '_')}"
        return importlib.import_module(module).command if cmd_name in _COMMANDS else None

    def invoke(self, ctx: click.Context) -> None:
        try:
            super().invoke(ctx)
        except (UnusableInput, OSError) as error:
            if not isinstance(error, UnusableInput | shutil.Error) and error.errno not in NO_ROOM:
                raise
            click.echo(for_log(Secrets().hide_in_name(f"flaky-numeric: {in_one_line(error)}")), err=True)
            sys.exit(2)


@click.group(cls=_Commands)
@click.version_option(package_name="flaky-numeric")
def main() -> None:
    """Explain red numeric tests with controlled reruns."""
