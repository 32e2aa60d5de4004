"""The options that say how the project's tests are run."""

import shlex
import shutil
import signal
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from flaky_numeric.config import Config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.results.messages.freeform import compile_patterns
from flaky_numeric.trials.project import Project, find_python

Command = Callable[..., Any]
Decorator = Callable[[Command], Command]


def together(*options: Decorator) -> Decorator:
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
    prefix = words_in(launcher, "--launcher")
    if prefix and not shutil.which(prefix[0]):
        raise UnusableInput(f"the launcher {prefix[0]} does not exist, or cannot be run")
    arguments = words_in(pytest_args, "--pytest-args")
    interpreter, patterns = find_python(python, bool(prefix)), compile_patterns(config.patterns)
    return Project(Path.cwd(), interpreter, arguments, prefix, patterns, helpers=config.helpers)


def words_in(text: str, option: str) -> tuple[str, ...]:
    try:
        return tuple(shlex.split(text))
    except ValueError as error:
        raise UnusableInput(f"{option} cannot be split into words: {error}") from error


class Interruption(threading.Event):
    """Set by a signal."""

    def __init__(self) -> None:
        super().__init__()
        self._followers: list[threading.Event] = []

    def set(self) -> None:
        super().set()
        for event in self._followers:
            event.set()

    def for_one_budget(self) -> threading.Event:
        """An event that follows this one. The end of that budget sets it too, and must not end later work."""
        self._followers.append(follower := threading.Event())
        if self.is_set():
            follower.set()
        return follower


def stop_on_signals() -> Interruption:
    """Trials run in sessions of their own, so they must be ended by us."""
    stop = Interruption()
    is_under_nohup = signal.getsignal(signal.SIGHUP) is signal.SIG_IGN
    for number in (signal.SIGINT, signal.SIGTERM, *([] if is_under_nohup else [signal.SIGHUP])):
        signal.signal(number, lambda *_: stop.set())
    return stop
