"""`flaky-numeric triage`."""

import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.options import project_of, project_options, stop_on_signals, words_in
from flaky_numeric.config import Config, load_config, with_arm
from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import base_commit, head_commit
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Results
from flaky_numeric.report import gate, terminal
from flaky_numeric.report.ledger import ledger_lines
from flaky_numeric.report.markdown import render_comment
from flaky_numeric.report.merge import from_files
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import to_json
from flaky_numeric.results.load import load_results
from flaky_numeric.sharding import in_share
from flaky_numeric.triage import Triage, loosened_since
from flaky_numeric.trials.factory import RunnerFactory
from flaky_numeric.trials.presets import RUNNERS
from flaky_numeric.trials.project import find_python
from flaky_numeric.trials.worktree import Base

_SECONDS = click.FloatRange(0, 10**6)
_FILE = click.Path(dir_okay=False, path_type=Path)


@dataclass(frozen=True, slots=True)
class _Options:
    files: Sequence[str]
    no_rerun: bool
    base: str | None
    base_setup: str | None
    base_python: str | None
    budget: float
    trial_timeout: float | None
    python: str | None
    pytest_args: str
    launcher: str
    devices: int
    arm: Sequence[str]
    runner: str | None
    command: str | None
    share: str | None
    job: str | None
    json: Path | None
    markdown: Path | None
    fail_on: str
    verbose: bool


@click.command()
@click.argument("files", nargs=-1, required=True, metavar="FILE_OR_GLOB...")
@click.option("--no-rerun", is_flag=True, help="Only read the files.")
@click.option("--base", metavar="REF", help="Compare with the revision that the change branched off.")
@click.option("--base-setup", metavar="COMMAND", help="Build the base, in its worktree.")
@click.option("--base-python", metavar="PATH", help="An interpreter in which the base is installed.")
@click.option(
    "--budget", type=_SECONDS, default=900, show_default=True, metavar="SECONDS", help="For all trials."
)
@click.option(
    "--trial-timeout", type=_SECONDS, metavar="SECONDS", help="For one.  [default: from the budget]"
)
@project_options
@click.option(
    "--devices", type=click.IntRange(1, 64), default=1, metavar="N", help="Use N GPUs side by side."
)
@click.option("--arm", multiple=True, metavar="NAME:VARIABLE=VALUE", help="Measure under this variation too.")
@click.option("--runner", type=click.Choice(RUNNERS), help="What runs the tests.  [default: pytest]")
@click.option("--command", metavar="COMMAND", help="That runner's program, or the template for 'command'.")
@click.option("--share", help="Take only this share of the failures, from the action's matrix.")
@click.option("--job", metavar="NAME", help="Tells this report from those of a matrix's other jobs.")
@click.option("--json", type=_FILE, help="Write the report here.")
@click.option("--markdown", type=_FILE, help="Write the comment here.")
@click.option(
    "--fail-on", type=click.Choice(gate.FAIL_ON), default="nothing", show_default=True, help="When to exit 1."
)
@click.option("--verbose", is_flag=True, help="Show every trial of each failure, and why it got its verdict.")
def command(**given: Any) -> None:
    """Explain the failures in JUnit files. Run it in the project's root."""
    options, root, stop = _Options(**given), Path.cwd(), stop_on_signals()
    config, secrets = load_config(root), Secrets()
    for arm in options.arm:
        config = with_arm(config, arm)
    results = load_results(options.files, root, config)
    if options.share:
        results = replace(results, cases=tuple(in_share(results.cases, options.share)))
    report = _before_trials(options, results, root)
    factory = None if options.no_rerun else _runner_factory(options, config, report.base)
    # Written now as well: a path that cannot be written should not cost a search, nor a kill the report.
    report = _write(options, results, secrets.hide_in(report))
    if factory:
        triage = Triage(
            factory,
            options.budget,
            lambda line: click.echo(secrets.hide(line), err=True),
            lambda so_far: _write(options, results, secrets.hide_in(so_far)),
            options.trial_timeout,
            config.arms,
            stop,
        )
        report, evidence = triage.examine(results, report)
        report = _write(options, results, secrets.hide_in(report))
        for each in evidence if options.verbose else ():
            click.echo(secrets.hide("\n".join(ledger_lines(each))) + "\n")
    click.echo("\n".join(terminal.summary(report)))
    sys.exit(gate.fails(report, options.fail_on))


def _before_trials(options: _Options, results: Results, root: Path) -> Report:
    base = base_commit(root, options.base) if options.base else None
    attempt, run = os.environ.get("GITHUB_RUN_ATTEMPT", ""), os.environ.get("GITHUB_RUN_ID", "")
    return replace(
        from_files(results, has_base=bool(base)),
        tolerance_changes=loosened_since(root, base) if base else (),
        commit=head_commit(root),
        base=base,
        job=options.job,
        attempt=int(attempt) if attempt.isdecimal() else 1,
        run=int(run) if run.isdecimal() else None,
    )


def _runner_factory(options: _Options, config: Config, base_commit: str | None) -> RunnerFactory:
    project = project_of(config, options.python, options.pytest_args, options.launcher)
    base_python = options.base_python
    if base_python and not options.base_setup:
        base_python = find_python(base_python, bool(project.launcher))
    return RunnerFactory(
        project,
        Base(base_commit, options.base_setup, base_python) if base_commit else None,
        options.devices,
        options.runner or config.runner or "pytest",
        words_in(options.command or config.command or "", "--command"),
    )


def _write(options: _Options, results: Results, report: Report) -> Report:
    inputs = {Path(run.source).resolve() for run in results.runs}
    for path, render in ((options.json, to_json), (options.markdown, render_comment)):
        if path is None:
            continue
        if path.resolve() in inputs:
            raise UnusableInput(f"{path} is one of the JUnit files, and would be overwritten")
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(report), encoding="utf-8")
        except OSError as error:
            raise UnusableInput(f"{path} cannot be written: {error.strerror}") from error
    return report
