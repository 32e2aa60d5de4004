"""Defines `flaky-numeric run`."""

import contextlib
import secrets
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.conclude import conclude, report_only
from flaky_numeric.cli.invocation import start_budget
from flaky_numeric.cli.options import SECONDS, Options, ScanAfter, Shard, scan_after_options, triage_options
from flaky_numeric.jobs.interruption import Interruption, stop_on_signals
from flaky_numeric.model.report import Report
from flaky_numeric.report.render.escaping import for_log
from flaky_numeric.runners.process.scratch import scratch_folder
from flaky_numeric.runners.process.user_command import install_recorder, run_command
from flaky_numeric.step.outline import NOT_SAVED, Outline, Ran, read_outline

RESULTS_PREFIX = "flaky-numeric-results-"


@click.command(context_settings={"allow_interspersed_args": False})
@click.argument("words", nargs=-1, required=True, metavar="-- COMMAND...")
@triage_options(fail_on="real")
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
    outline: Outline | None = None

    def is_red_if_cut_off(report: Report) -> bool:
        return not (outline and outline.is_green) and options.is_red(report)

    with stop.deadline.enforced(is_red_if_cut_off), contextlib.ExitStack() as removal:
        private = _private_folder(removal)
        ran = Ran(words, *run_command(words, private, timeout, stop), files)
        start_budget(options, stop, scan)
        if private is None:
            report_only(options, NOT_SAVED, stop)
            sys.exit(ran.code or bool(ran.ended_by))
        outline = read_outline(ran, private)
        if outline.is_green and not (options.json or options.markdown or scan):
            _say(*outline.notices)
            return
        after = ScanAfter(scan, scan_shard) if scan and not ran.ended_by else None
        is_red = _save_and_conclude(options, outline, ran, private, after, stop)
    if not outline.is_green:
        # A retry leaves the tests' own exit code at 0.
        sys.exit((ran.code or options.fail_on != "nothing") if is_red is None else is_red)


def _private_folder(removal: contextlib.ExitStack) -> Path | None:
    """Make the private folder with the recorder inside. If there is no room, remove it and return None."""
    try:
        private = removal.enter_context(scratch_folder())
        install_recorder(private)
    except OSError as error:
        removal.close()
        _say(f"The tests run unrecorded, and their own result stands: {error}")
        return None
    return private


def _save_and_conclude(
    options: Options, outline: Outline, ran: Ran, private: Path, scan: ScanAfter | None, stop: Interruption
) -> bool | None:
    """Save the results and explain them. Return whether the gate fails, or None if no rerun was set up."""
    # The results go into the project if it has room, since a printed command may need the files.
    places = (parent / f"{RESULTS_PREFIX}{secrets.token_hex(4)}" for parent in (Path.cwd(), private))
    results = next((place for place in places if outline.save(place, {})), None)
    if results is None:
        _say(*outline.gaps, NOT_SAVED)
        report_only(options, NOT_SAVED, stop)
        return None
    report = Report()
    stop.deadline.tidy.append(lambda: _remove_unless_needed(results, stop.deadline.report()))
    try:
        may_rerun = outline.has_failures and not ran.ended_by
        report, problem = conclude(options, private, results, may_rerun, stop, scan)
    finally:
        _remove_unless_needed(results, report)
    _say(*filter(None, [problem]))
    return None if problem else options.is_red(report)


def _remove_unless_needed(results: Path, report: Report) -> None:
    if not any(results.name in (finding.repro or "") for finding in report.findings):
        shutil.rmtree(results, ignore_errors=True)


def _say(*lines: str) -> None:
    for line in lines:
        click.echo(for_log(f"flaky-numeric: {line}"), err=True)
