"""`flaky-numeric run`."""

import contextlib
import shutil
import sys
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.conclude import conclude
from flaky_numeric.cli.examining import SECONDS, Options, examining_options
from flaky_numeric.cli.options import stop_on_signals
from flaky_numeric.cli.scanning import ScanAfter, Shard, scan_after_options
from flaky_numeric.report import gate
from flaky_numeric.report.escaping import for_log
from flaky_numeric.step.outline import Ran, write_outline
from flaky_numeric.trials.scratch import scratch_folder
from flaky_numeric.trials.user_command import run_command

RESULTS_PREFIX = "flaky-numeric-results-"


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@examining_options(fail_on="real")
@click.option(
    "--timeout", type=SECONDS, metavar="SECONDS", help="End the command after this, and name the hang."
)
@click.option(
    "--files", multiple=True, metavar="GLOB", help="JUnit files of tests that the recorder cannot reach."
)
@scan_after_options
def command(
    words: Sequence[str],
    timeout: float | None,
    files: Sequence[str],
    scan: float | None,
    scan_shard: Shard,
    **given: Any,
) -> None:
    """Run the tests, then explain their failures in the same conditions. Run it in the project's root.

    It exits with 0 if the tests pass, or if every failure is a proven flake that the change did not bring.
    """
    options, stop = Options(**given), stop_on_signals()
    with scratch_folder() as private, contextlib.ExitStack() as removal:
        ran = Ran(words, *run_command(words, private, timeout, stop), files)
        results = _results_folder(private)
        removal.callback(shutil.rmtree, results, ignore_errors=True)
        outline = write_outline(ran, private, results)
        if outline.is_green and not (options.json or options.markdown or scan):
            return
        may_rerun = outline.has_failures and not ran.ended_by
        after = ScanAfter(scan, scan_shard) if scan and not ran.ended_by else None
        report, problem = conclude(options, private, results, may_rerun, stop, after)
        if any(results.name in (finding.repro or "") for finding in report.findings):
            removal.pop_all()
    if problem:
        click.echo(for_log(f"flaky-numeric: {problem}"), err=True)
    if not outline.is_green:
        sys.exit((ran.code or 1) if problem else gate.fails(report, options.fail_on))


def _results_folder(private: Path) -> Path:
    """In the project if that can be written to, since a printed command may need the files."""
    try:
        folder = Path(tempfile.mkdtemp(prefix=RESULTS_PREFIX, dir=Path.cwd()))
    except OSError:
        folder = Path(tempfile.mkdtemp(prefix=RESULTS_PREFIX, dir=private))
    (folder / ".gitignore").write_text("*\n")
    return folder
