"""The second half of `run`, which the `run` action calls by itself once it has installed us."""

import os
import shutil
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.examining import Examiner, Options, Part, examining_options
from flaky_numeric.cli.options import Interruption, project_of, stop_on_signals
from flaky_numeric.cli.scanning import ScanAfter, Shard, scan_after_options, with_scan
from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput, in_one_line
from flaky_numeric.git.fetch import base_commit
from flaky_numeric.handed_over import by_conditions, environment_of, green_suites, set_by_command
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.probe.handover import JUNIT, SESSIONS, Handover, read_handovers
from flaky_numeric.report import gate
from flaky_numeric.report.phrases import listed
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import read_report
from flaky_numeric.results.load import load_results
from flaky_numeric.step.outline import NOT_RERUN, REPORT, SOURCE, secrets_of
from flaky_numeric.step.sessions import name_of_copy

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(hidden=True)
@click.argument("private", type=_FOLDER)
@click.argument("results", type=_FOLDER)
@examining_options(fail_on="real")
@scan_after_options
@click.option("--only-scan", is_flag=True)
def command(
    private: Path, results: Path, scan: float | None, scan_shard: Shard, only_scan: bool, **given: Any
) -> None:
    """For the `run` action. PRIVATE has the hand-overs, and RESULTS the outline of the report."""
    options, folder, stop = Options(**given), results.resolve(), stop_on_signals()
    is_whole = os.environ.get("GITHUB_EVENT_NAME") in ("schedule", "workflow_dispatch")
    after = ScanAfter(scan, scan_shard, is_whole) if scan else None
    if only_scan and after:
        # The outline stays as it is, so that the report job judges the tests as it would without a scan.
        handovers, examiner = _taken_over(options, private, folder, stop)
        report = _with_scan(examiner, read_report(folder / REPORT), handovers, after)
        examiner.show(report)
        return
    report, problem = conclude(options, private, folder, True, stop, after)
    if problem:
        raise UnusableInput(problem)
    sys.exit(gate.fails(report, options.fail_on))


def conclude(
    options: Options,
    private: Path,
    folder: Path,
    may_rerun: bool,
    stop: Interruption,
    scan: ScanAfter | None = None,
) -> tuple[Report, str]:
    """Returns the report, and what was wrong with the input if that kept it from being finished."""
    handovers, examiner = _taken_over(options, private, folder, stop)
    as_read = examiner
    try:
        config = options.config()
        results = examiner.results
        groups = [(handed, own) for handed, own in by_conditions(results, handovers) if own.cases]
        cases = tuple(case for _, own in groups for case in own.cases)
        lacking = _lacking_in_commands([handed for handed, _ in groups if handed])
        examiner = replace(
            examiner, results=replace(results, cases=cases, warnings=results.warnings + lacking)
        )
        report = examiner.write(examiner.before_trials())
        if may_rerun and not options.no_rerun:
            report = examiner.after_trials(
                report, [_part(options, config, *group) for group in groups], config
            )
        problem = ""
    except (UnusableInput, OSError) as error:
        problem = examiner.secrets.hide_in_name(in_one_line(error))
        what = "The reruns were given up" if isinstance(error, OSError) else "Nothing was rerun"
        report = _despite(f"{what}: {quoted(problem)}.", examiner)
    if scan and not problem:
        report = _with_scan(as_read, report, handovers, scan)
    examiner.show(report)
    return report, problem


def _taken_over(
    options: Options, private: Path, folder: Path, stop: Interruption
) -> tuple[list[Handover], Examiner]:
    """Reads the sessions, and removes their files before any trial, since those hold secrets."""
    sessions = read_handovers(private)
    # A mask in a message or in an id could change what a failure is taken for.
    originals = {folder / name_of_copy(index): session / JUNIT for index, session in enumerate(sessions)}
    try:
        config = options.config()
    except UnusableInput:  # It is reported when the reruns need it.
        config = Config()
    results, handovers = _results(folder, config, originals), list(sessions.values())
    shutil.rmtree(private / SESSIONS, ignore_errors=True)
    return handovers, Examiner(options, results, Secrets(*secrets_of(handovers)), stop)


def _with_scan(examiner: Examiner, report: Report, handovers: list[Handover], scan: ScanAfter) -> Report:
    options, deadline = examiner.options, time.monotonic() + scan.seconds

    def keep(so_far: Report) -> None:
        nonlocal report
        report = examiner.write(so_far)

    try:
        config = options.config()
        base = base_commit(Path.cwd(), options.base) if options.base and not scan.is_whole else None
        suites = [
            (_part(options, config, handed, own).project, suite)
            for handed, own in by_conditions(examiner.results, handovers)
            for suite in green_suites(own)
        ]
        if not suites:
            raise UnusableInput("no pytest was recorded")
        report = replace(report, base=report.base or base)
        for index, (project, suite) in enumerate(suites):
            budget = max(0.0, deadline - time.monotonic()) / (len(suites) - index)
            factory = examiner.factory(project, config, base)
            keep(with_scan(examiner, factory, scan.shard.of_suite(suite), report, budget, keep))
    # Whatever goes wrong in a scan, the tests' own result must stand.
    except Exception as error:
        report = replace(report, warnings=(*report.warnings, f"The scan ended early: {quoted(error)}."))
    return examiner.write(report)


def _results(folder: Path, config: Config, originals: Mapping[Path, Path]) -> Results:
    """Reads the results, and adds what the outline says is missing."""
    warnings = read_report(folder / REPORT).warnings
    gaps = tuple(warning for warning in warnings if warning != NOT_RERUN)
    try:
        results = load_results([str(folder)], Path.cwd(), config, originals)
    except UnusableInput as error:
        return Results((), (), gaps or (f"No results could be read: {quoted(error)}.",), (SOURCE,))
    if NOT_RERUN in warnings and not results.cases:
        gaps += ("An attempt of a test failed, and the results do not show which.",)
    # The reader would say the same again, and less exactly.
    return replace(results, warnings=gaps, unread=(SOURCE,)) if gaps else results


def _part(options: Options, config: Config, handed: Handover | None, results: Results) -> Part:
    if handed is None:
        return Part(project_of(config, options.python, options.pytest_args, options.launcher), results)
    environment = environment_of(handed)
    is_on_path = (
        shutil.which("python") == shutil.which("python", path=environment.get("PATH")) == handed.python
    )
    python = options.python or ("python" if is_on_path else handed.python)
    project = project_of(config, python, options.pytest_args, options.launcher)
    return Part(replace(project, environment=environment, cpus=handed.cpus, was_tested_here=True), results)


def _lacking_in_commands(handovers: list[Handover]) -> tuple[str, ...]:
    names = list(dict.fromkeys(name for handover in handovers for name in set_by_command(handover)))
    sentence = f"The test command sets {listed(names)}. Set the same before you reproduce a failure."
    return (sentence,) if names else ()


def report_only(options: Options, why: str, stop: Interruption) -> None:
    """Writes the report and the comment, if they were asked for, of a command whose results are gone."""
    _despite(why, Examiner(options, Results((), (), (), (SOURCE,)), Secrets(), stop))


def _despite(problem: str, examiner: Examiner) -> Report:
    report = examiner.without_base()
    report = replace(report, warnings=(*report.warnings, problem))
    try:
        return examiner.write(report)
    except UnusableInput:
        return examiner.secrets.hide_in(report)
