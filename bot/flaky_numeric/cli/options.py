"""Declares the options that several commands share, and reads them."""

import re
import shlex
import shutil
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import click

from flaky_numeric.config import Config, load_config, with_arm
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Run
from flaky_numeric.report import gate
from flaky_numeric.results.messages.freeform import compile_patterns
from flaky_numeric.runners.presets import RUNNERS
from flaky_numeric.runners.project import Project, find_python
from flaky_numeric.scan.selection import in_shard

SECONDS = click.FloatRange(0, 10**6)
_FILE = click.Path(dir_okay=False, path_type=Path)

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*options: Decorator) -> Decorator:
    """Return one decorator that adds all these options, in this order."""

    def decorated(command: Command) -> Command:
        for option in reversed(options):
            command = option(command)
        return command

    return decorated


project_options = together(
    click.option("--python", metavar="PATH", help="The project's interpreter.  [default: the active one]"),
    click.option("--pytest-args", default="", metavar="ARGS", help="Options that the tests need."),
    click.option(
        "--launcher", default="", metavar="PREFIX", help="Run trials through this, such as 'srun -G1'."
    ),
)


def project_of(config: Config, python: str | None, pytest_args: str, launcher: str) -> Project:
    """Describe the project in the current directory, and check that its launcher and interpreter exist."""
    prefix = words_in(launcher, "--launcher")
    if prefix and not shutil.which(prefix[0]):
        raise UnusableInput(f"the launcher {prefix[0]} does not exist, or cannot be run")
    arguments = words_in(pytest_args, "--pytest-args")
    interpreter, patterns = find_python(python, bool(prefix)), compile_patterns(config.patterns)
    return Project(Path.cwd(), interpreter, arguments, prefix, patterns, helpers=config.helpers)


def words_in(text: str, option: str) -> tuple[str, ...]:
    """Split an option's value as a shell would. `option` is its name, for the error."""
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UnusableInput(f"{option} cannot be split into words: {error}") from error


@dataclass(frozen=True, slots=True)
class Options:
    """Holds the options of `triage`, `run` and `scan`."""

    base: str | None
    base_setup: str | None
    base_python: str | None
    budget: float
    trial_timeout: float | None
    python: str | None
    pytest_args: str
    launcher: str
    devices: int
    fix: bool
    job: str | None
    json: Path | None
    markdown: Path | None
    # `scan` has none of these.
    no_rerun: bool = False
    arm: Sequence[str] = ()
    runner: str | None = None
    command: str | None = None
    fail_on: str = "nothing"
    verbose: bool = False

    def is_red(self, report: Report) -> bool:
        """Return whether the report fails the gate."""
        return gate.fails(report, self.fail_on)

    def config(self) -> Config:
        """Load the project's configuration, and add the arms from the command line."""
        config = load_config(Path.cwd())
        for arm in self.arm:
            config = with_arm(config, arm)
        return config


trial_options = together(
    click.option("--base", metavar="REF", help="Compare with the revision that the change branched off."),
    click.option("--base-setup", metavar="COMMAND", help="Build the base, in its worktree."),
    click.option("--base-python", metavar="PATH", help="An interpreter in which the base is installed."),
    click.option(
        "--budget", type=SECONDS, default=900, show_default=True, metavar="SECONDS", help="For all trials."
    ),
    click.option(
        "--trial-timeout", type=SECONDS, metavar="SECONDS", help="For one.  [default: from the budget]"
    ),
    project_options,
    click.option(
        "--devices", type=click.IntRange(1, 64), default=1, metavar="N", help="Use N GPUs side by side."
    ),
    click.option("--fix", is_flag=True, help="Write a patch for each proven flake, and verify it by rerun."),
    click.option("--job", metavar="NAME", help="Tells this report from those of a matrix's other jobs."),
    click.option("--json", type=_FILE, help="Write the report here."),
    click.option("--markdown", type=_FILE, help="Write the comment here."),
)


def triage_options(fail_on: gate.FailOn) -> Decorator:
    """Return the options of the commands that explain failures. `fail_on` is that option's default."""
    return together(
        click.option("--no-rerun", is_flag=True, help="Only read the results."),
        trial_options,
        click.option(
            "--arm", multiple=True, metavar="NAME:VARIABLE=VALUE", help="Measure under this variation too."
        ),
        click.option("--runner", type=click.Choice(RUNNERS), help="What runs the tests.  [default: pytest]"),
        click.option(
            "--command", metavar="COMMAND", help="That runner's program, or the template for 'command'."
        ),
        click.option(
            "--fail-on",
            type=click.Choice(gate.FAIL_ON),
            default=fail_on,
            show_default=True,
            help="When to exit 1.",
        ),
        click.option(
            "--verbose", is_flag=True, help="Show every trial of each failure, and why it got its verdict."
        ),
    )


@dataclass(frozen=True, slots=True)
class Shard:
    """Names one of several parts of a suite. `number` counts from 1."""

    number: int = 1
    shards: int = 1

    def of_suite(self, suite: Run) -> Run:
        tests = in_shard(list(suite.tests), self.number, self.shards)
        return replace(suite, tests={test: suite.tests[test] for test in tests})


def shard_in(context: click.Context, parameter: click.Parameter, text: str | None) -> Shard:
    """Parse `I/N`, as click's callback for an option."""
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", (text or "1/1").strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise click.BadParameter("it takes a shard's number, from 1, and how many there are, such as 2/4")
    return Shard(int(found[1]), int(found[2]))


@dataclass(frozen=True, slots=True)
class ScanAfter:
    """Describes the scan that follows a run's own tests."""

    seconds: float
    shard: Shard
    is_whole: bool = False
    """Whether the scan takes the whole suite although the failures have a base."""


scan_after_options = together(
    click.option("--scan", type=SECONDS, metavar="SECONDS", help="Then scan the green tests, for this long."),
    click.option("--scan-shard", callback=shard_in, metavar="I/N", help="Scan the I-th of N parts of them."),
)
