"""Defines the second half of `run`, which the `run` action calls once it has installed this package."""

import os
import shutil
import sys
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.invocation import Invocation, Part, report_from_results, start_budget
from flaky_numeric.cli.options import (
    Options,
    ScanAfter,
    Shard,
    project_of,
    scan_after_options,
    triage_options,
)
from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput, in_one_line
from flaky_numeric.git.fetch import base_commit
from flaky_numeric.jobs.handed_over import by_conditions, environment_of, green_suites, set_by_command
from flaky_numeric.jobs.interruption import Interruption, stop_on_signals
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.probe.protocol.handover import JUNIT, SESSIONS, Handover, read_handovers
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.text.phrases import listed
from flaky_numeric.results.load import load_results
from flaky_numeric.runners.project import Project
from flaky_numeric.step.outline import REPORT, SOURCE, read_handoff, secrets_of
from flaky_numeric.step.sessions import name_of_copy

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(hidden=True)
@click.argument("private", type=_FOLDER)
@click.argument("results", type=_FOLDER)
@triage_options(fail_on="real")
@scan_after_options
@click.option("--only-scan", is_flag=True)
def command(
    private: Path, results: Path, scan: float | None, scan_shard: Shard, only_scan: bool, **given: Any
) -> None:
    """Diagnose the `run` action's failures. PRIVATE has the hand-overs, and RESULTS the outline."""
    options, folder, stop = Options(**given), results.resolve(), stop_on_signals()
    is_whole = os.environ.get("GITHUB_EVENT_NAME") in ("schedule", "workflow_dispatch")
    after = ScanAfter(scan, scan_shard, is_whole) if scan else None
    if only_scan and after:
        # The outline stays as it is, so that the report job judges the tests as it would without a scan.
        stop.deadline.start_budget(after.seconds)
        with stop.deadline.enforced(is_red=lambda _: False):
            invocation, recorded, handovers = _read_sessions(options, private, folder, stop)
            invocation.continue_report(folder / REPORT)
            _scan(invocation, recorded, handovers, after)
            invocation.show_report()
        return
    start_budget(options, stop, scan)
    with stop.deadline.enforced(options.is_red):
        report, problem = conclude(options, private, folder, True, stop, after)
    if problem:
        raise UnusableInput(problem)
    sys.exit(options.is_red(report))


def conclude(
    options: Options,
    private: Path,
    folder: Path,
    may_rerun: bool,
    stop: Interruption,
    scan: ScanAfter | None = None,
) -> tuple[Report, str]:
    """Explain the failures that the test command left in `folder`, and then scan if that is asked for.

    Return the report, and what was wrong with the input if that kept the report from being finished.
    """
    invocation, results, handovers = _read_sessions(options, private, folder, stop)
    problem = _triage(invocation, results, handovers, may_rerun and not options.no_rerun)
    if scan and not problem:
        _scan(invocation, results, handovers, scan)
    invocation.show_report()
    return invocation.driver.report, problem


def _read_sessions(
    options: Options, private: Path, folder: Path, stop: Interruption
) -> tuple[Invocation, Results, list[Handover]]:
    """Read the pytest sessions, and remove their files before any trial, since those hold secrets."""
    sessions = read_handovers(private)
    # A mask in a message or in an id could change what a failure is taken for.
    originals = {folder / name_of_copy(index): session / JUNIT for index, session in enumerate(sessions)}
    try:
        config = options.config()
    except UnusableInput:  # It is reported when the reruns need it.
        config = Config()
    results, handovers = _results(folder, config, originals), list(sessions.values())
    shutil.rmtree(private / SESSIONS, ignore_errors=True)
    return Invocation(options, Secrets(*secrets_of(handovers)), stop, results.runs), results, handovers


def _triage(invocation: Invocation, results: Results, handovers: Sequence[Handover], reruns: bool) -> str:
    """Report each failure under its own conditions. Return what went wrong, or an empty string."""
    options = invocation.options
    try:
        config = options.config()
        groups = [(handed, own) for handed, own in by_conditions(results, handovers) if own.cases]
        cases = tuple(case for _, own in groups for case in own.cases)
        lacking = _warn_of_variables([handed for handed, _ in groups if handed])
        results = replace(results, cases=cases, warnings=results.warnings + lacking)
        invocation.begin(results)
        if reruns:
            invocation.triage(
                [Part(_project(options, config, handed), own) for handed, own in groups], config
            )
    except (UnusableInput, OSError) as error:
        problem = invocation.secrets.hide_in_name(in_one_line(error))
        what = "The reruns were given up" if isinstance(error, OSError) else "Nothing was rerun"
        _report_without_reruns(invocation, results, f"{what}: {quoted(problem)}.")
        return problem
    return ""


def _scan(invocation: Invocation, results: Results, handovers: Sequence[Handover], scan: ScanAfter) -> None:
    """Scan the green tests of each pytest session under that session's conditions."""
    options, driver, deadline = invocation.options, invocation.driver, time.monotonic() + scan.seconds
    try:
        config = options.config()
        base = base_commit(Path.cwd(), options.base) if options.base and not scan.is_whole else None
        suites = [
            (_project(options, config, handed), suite)
            for handed, own in by_conditions(results, handovers)
            for suite in green_suites(own)
        ]
        if not suites:
            raise UnusableInput("no pytest was recorded")
        driver.report = replace(driver.report, base=driver.report.base or base)
        for index, (project, suite) in enumerate(suites):
            budget = max(0.0, deadline - time.monotonic()) / (len(suites) - index)
            invocation.scan(project, config, base, scan.shard.of_suite(suite), budget)
    # Whatever goes wrong in a scan, the tests' own result must stand.
    except Exception as error:
        driver.publish(_with_warning(driver.report, f"The scan ended early: {quoted(error)}."))


def _results(folder: Path, config: Config, originals: Mapping[Path, Path]) -> Results:
    """Read the results, and add what the outline says is missing."""
    gaps, awaits_reruns = read_handoff(folder)
    try:
        results = load_results([str(folder)], Path.cwd(), config, originals)
    except UnusableInput as error:
        return Results((), (), gaps or (f"No results could be read: {quoted(error)}.",), (SOURCE,))
    if awaits_reruns and not results.cases:
        gaps += ("An attempt of a test failed, and the results do not show which.",)
    # The reader would say the same again, and less exactly.
    return replace(results, warnings=gaps, unread=(SOURCE,)) if gaps else results


def _project(options: Options, config: Config, handed: Handover | None) -> Project:
    """Describe how to rerun tests as the pytest session that left this hand-over ran them."""
    if handed is None:
        return project_of(config, options.python, options.pytest_args, options.launcher)
    environment = environment_of(handed)
    is_on_path = (
        shutil.which("python") == shutil.which("python", path=environment.get("PATH")) == handed.python
    )
    python = options.python or ("python" if is_on_path else handed.python)
    project = project_of(config, python, options.pytest_args, options.launcher)
    return replace(project, environment=environment, cpus=handed.cpus, was_tested_here=True)


def _warn_of_variables(handovers: list[Handover]) -> tuple[str, ...]:
    """Return a warning that names the variables which the printed commands lack, if there are any."""
    names = list(dict.fromkeys(name for handover in handovers for name in set_by_command(handover)))
    sentence = f"The test command sets {listed(names)}. Set the same before you reproduce a failure."
    return (sentence,) if names else ()


def report_only(options: Options, why: str, stop: Interruption) -> None:
    """Write the report and the comment, if they were asked for, of a command whose results are gone."""
    _report_without_reruns(Invocation(options, Secrets(), stop), Results((), (), (), (SOURCE,)), why)


def _report_without_reruns(invocation: Invocation, results: Results, why: str) -> None:
    """Go back to what the results alone say, with a warning. Write that report if it can be written."""
    report = _with_warning(report_from_results(invocation.options, results), why)
    try:
        invocation.driver.publish(report)
    except UnusableInput:
        invocation.driver.report = invocation.secrets.hide_in(report)


def _with_warning(report: Report, warning: str) -> Report:
    return replace(report, warnings=(*report.warnings, warning))
