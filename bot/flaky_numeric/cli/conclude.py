"""The second half of `run`, which the `run` action calls by itself once it has installed us."""

import shutil
import sys
import threading
from dataclasses import replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.cli.examining import Examiner, Options, Part, examining_options
from flaky_numeric.cli.options import project_of, stop_on_signals
from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.handed_over import by_conditions, environment_of, set_by_command
from flaky_numeric.model.report import Report, quoted
from flaky_numeric.model.results import Results
from flaky_numeric.probe.handover import SESSIONS, Handover, read_handovers
from flaky_numeric.report import gate, terminal
from flaky_numeric.report.phrases import listed
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import read_report
from flaky_numeric.results.load import load_results
from flaky_numeric.step.outline import NOT_RERUN, REPORT, SOURCE, secrets_of

_FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


@click.command(hidden=True)
@click.argument("private", type=_FOLDER)
@click.argument("results", type=_FOLDER)
@examining_options(fail_on="real")
def command(private: Path, results: Path, **given: Any) -> None:
    """For the `run` action. PRIVATE has the hand-overs, and RESULTS the outline of the report."""
    options = Options(**given)
    report, problem = conclude(options, private, results.resolve(), True, stop_on_signals())
    if problem:
        raise UnusableInput(problem)
    sys.exit(gate.fails(report, options.fail_on))


def conclude(
    options: Options, private: Path, folder: Path, may_rerun: bool, stop: threading.Event
) -> tuple[Report, str]:
    """Returns the report, and what was wrong with the input if that kept it from being finished."""
    handovers = list(read_handovers(private).values())
    shutil.rmtree(private / SESSIONS, ignore_errors=True)
    secrets, results = Secrets(further=secrets_of(handovers)), _results(folder, Config())
    examiner = Examiner(options, results, secrets, stop)
    try:
        config = options.config()
        results = _results(folder, config) if config.patterns else results
        groups = list(by_conditions(results, handovers))
        cases = tuple(case for _, own in groups for case in own.cases)
        lacking = _lacking_in_commands([handed for handed, _ in groups if handed])
        examiner = replace(
            examiner, results=replace(results, cases=cases, warnings=results.warnings + lacking)
        )
        report = examiner.write(examiner.before_trials())
        if may_rerun and not options.no_rerun:
            report = examiner.after_trials(report, [_part(options, config, *each) for each in groups], config)
        problem = ""
    except UnusableInput as error:
        report, problem = _despite(error, examiner), secrets.hide(str(error))
    click.echo("\n".join(terminal.summary(report)))
    return report, problem


def _results(folder: Path, config: Config) -> Results:
    """Of the copies, with what the outline says is missing."""
    gaps = tuple(each for each in read_report(folder / REPORT).warnings if each != NOT_RERUN)
    try:
        results = load_results([str(folder)], Path.cwd(), config)
    except UnusableInput as error:
        return Results((), (), gaps or (f"No results could be read: {quoted(error)}.",), (SOURCE,))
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
    return Part(replace(project, environment=environment, cpus=handed.cpus), results)


def _lacking_in_commands(handovers: list[Handover]) -> tuple[str, ...]:
    names = list(dict.fromkeys(name for each in handovers for name in set_by_command(each)))
    sentence = f"The test command sets {listed(names)}. Set the same before you reproduce a failure."
    return (sentence,) if names else ()


def _despite(error: UnusableInput, examiner: Examiner) -> Report:
    report = examiner.without_base()
    report = replace(report, warnings=(*report.warnings, f"Nothing was rerun: {quoted(error)}."))
    try:
        return examiner.write(report)
    except UnusableInput:
        return examiner.secrets.hide_in(report)
