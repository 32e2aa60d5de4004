"""Defines `flaky-numeric triage`."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.action.matrix import in_share
from flaky_numeric.cli.invocation import Invocation, Part, start_budget
from flaky_numeric.cli.options import Options, project_of, triage_options
from flaky_numeric.jobs.interruption import Interruption, stop_on_signals
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.results.load import load_results
from flaky_numeric.runners.project import recorded_python


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE_OR_GLOB...")
@triage_options(fail_on="nothing")
@click.option("--share", help="Take only this share of the failures, from the action's matrix.")
def command(files: Sequence[str], share: str | None, **given: Any) -> None:
    """Explain the failures in JUnit files. Run it in the project's root."""
    options, stop = Options(**given), stop_on_signals()
    start_budget(options, stop)
    with stop.deadline.enforced(options.is_red):
        report = _triage(options, files, share, stop)
    sys.exit(options.is_red(report))


def _triage(options: Options, files: Sequence[str], share: str | None, stop: Interruption) -> Report:
    config = options.config()
    results = load_results(files, Path.cwd(), config)
    results = _only_share(share, results) if share else results
    invocation = Invocation(options, Secrets(), stop, results.runs)
    invocation.begin(results)
    if not options.no_rerun:
        python = options.python or (None if options.launcher else recorded_python(results.cases))
        project = project_of(config, python, options.pytest_args, options.launcher)
        invocation.triage([Part(project, results)], config)
    invocation.show_report()
    return invocation.driver.report


def _only_share(share: str, results: Results) -> Results:
    """Keep only the failures of one share. If there are none, mark the results as incomplete."""
    if cases := in_share(results.cases, share):
        return replace(results, cases=tuple(cases))
    warning = f"These files have no failure of the share {quoted(share)}, so it was planned from other files."
    return Results(results.runs, (), (*results.warnings, warning), (*results.unread, f"share {share}"))
