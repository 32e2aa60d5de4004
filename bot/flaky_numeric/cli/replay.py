"""Defines `flaky-numeric replay`, for the repro commands that pytest alone cannot express."""

import sys
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import get_args

import click

from flaky_numeric.cli.options import project_of, project_options
from flaky_numeric.config import Config, load_config, parse_settings
from flaky_numeric.diagnosis.evidence.samples import seeds_of
from flaky_numeric.errors import UnusableInput
from flaky_numeric.jobs.interruption import stop_on_signals
from flaky_numeric.model.results import Case, Run, Target
from flaky_numeric.model.trials import Trial, as_in_ci
from flaky_numeric.probe.protocol.plan import SEEDS, Fill, arguments_of
from flaky_numeric.results.load import load_results
from flaky_numeric.runners.factory import scratch_for
from flaky_numeric.runners.process.launcher import UNLIMITED, ProcessLauncher, Stopped
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.pytest.runner import PytestRunner


@click.command()
@click.argument("tests", nargs=-1, required=True)
@click.option("--after", multiple=True, metavar="TEST", help="Run this test first.")
@click.option("--import", "imports", multiple=True, metavar="MODULE", help="Import this test module too.")
@click.option(
    "--seed", "seeds", multiple=True, type=click.IntRange(0, SEEDS - 1), metavar="N", help="As in a sweep."
)
@click.option(
    "--example",
    "examples",
    multiple=True,
    metavar="CALL",
    help="Give the first test this Hypothesis example.",
)
@click.option("--global-seeds-only", is_flag=True, help="Leave torch.Generator alone, for compiled code.")
@click.option(
    "--seed-imports", is_flag=True, help="Let the first seed govern conftests and helper modules too."
)
@click.option("--fill-memory", type=click.Choice(get_args(Fill)), help="Fill uninitialised memory with this.")
@click.option("--repeat", type=click.IntRange(1, 10**5), default=1, metavar="N", help="On the same inputs.")
@click.option(
    "--set", "settings", multiple=True, metavar="SETTING=VALUE", help="Set this just before the test."
)
@click.option("--as-in", metavar="JUNIT", help="With that run's imports, order and recorded random state.")
@project_options
def command(
    tests: Sequence[str],
    after: Sequence[str],
    imports: Sequence[str],
    seeds: Sequence[int],
    examples: Sequence[str],
    global_seeds_only: bool,
    seed_imports: bool,
    fill_memory: Fill | None,
    repeat: int,
    settings: Sequence[str],
    as_in: str | None,
    python: str | None,
    pytest_args: str,
    launcher: str,
) -> None:
    """Run tests as a trial did. Exits 1 if one fails, and 2 if one did not run."""
    config = load_config(Path.cwd())
    if any("(" in example and not arguments_of(example) for example in examples):
        raise UnusableInput(
            "--example takes a call whose arguments are named literals, such as 'test(x=1.5)'"
        )
    case = _case_in(as_in, tests[0], config) if as_in else None
    trial = replace(
        as_in_ci(case) if case else Trial(tuple(tests), tuple(after), tuple(imports)),
        seeds=tuple(seeds),
        examples={tests[0]: tuple(examples)} if examples else {},
        global_seeds_only=global_seeds_only,
        seed_imports=seed_imports and bool(seeds),
        fill=fill_memory,
        repeats=repeat,
        settings=parse_settings(settings),
    )
    target = Target.of(case) if case else Target(Run(""))
    sys.exit(_fails(trial, target, project_of(config, python, pytest_args, launcher)))


def _case_in(junit: str, test: str, config: Config) -> Case:
    for case in load_results([junit], Path.cwd(), config).cases:
        if case.test == test:
            return case
    raise UnusableInput(f"{junit} has no failure of {test}")


def _fails(trial: Trial, target: Target, project: Project) -> bool:
    """Run the trial, print its output, and return whether a test failed."""
    with scratch_for(project) as scratch:
        runner = PytestRunner(
            project, ProcessLauncher(scratch, project.launcher, stop=stop_on_signals()), may_fork=False
        )
        try:
            attempts = runner.run(trial, target, UNLIMITED).attempts
        except Stopped:
            raise click.Abort from None
    click.echo(runner.last_output, nl=False)
    if unrun := next((attempt for attempt in attempts if attempt.status not in ("passed", "failed")), None):
        raise UnusableInput(f"{unrun.test} did not run: {unrun.detail or 'there is no such test'}")
    failed = [attempt for attempt in attempts if attempt.status == "failed"]
    if len(attempts) > 1:
        seeds = ", ".join(map(str, seeds_of(failed)))
        click.echo(f"{len(failed)} of {len(attempts)} runs failed." + (f" Seeds: {seeds}." if seeds else ""))
    return bool(failed)
