"""Describes how the user runs the tests, and the variables that trials start with."""

import importlib.util
import os
import re
import shutil
import subprocess
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.repo import REPOSITORY_VARIABLES
from flaky_numeric.model.results import Case

# Through these files a process steers later steps of the workflow.
_STEP_FILES = ("GITHUB_ENV", "GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STATE", "GITHUB_STEP_SUMMARY")
_CREDENTIALS = ("ACTIONS_", "INPUT_", "GH_TOKEN", "GH_ENTERPRISE_TOKEN", "GITHUB_TOKEN")


def inherited() -> dict[str, str]:
    """Return this process's variables without the job's credentials, which the tests may never have had."""
    return {
        name: value for name, value in for_trials(os.environ).items() if not name.startswith(_CREDENTIALS)
    }


def for_trials(environment: Mapping[str, str]) -> dict[str, str]:
    """Return the variables without those that steer later steps or point git at a repository."""
    return {
        name: value
        for name, value in environment.items()
        if name not in (*_STEP_FILES, *REPOSITORY_VARIABLES)
    }


@dataclass(frozen=True, slots=True)
class Project:
    """Says where and how the project's tests are run."""

    root: Path
    python: str = "python"
    pytest_args: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()
    environment: Mapping[str, str] = field(default_factory=inherited, repr=False)
    cpus: Sequence[int] | None = None
    """The CPUs that the tests were confined to. Libraries choose their number of threads by these."""
    helpers: tuple[str, ...] = ()
    """The functions whose comparisons trials measure."""
    stores_examples: bool = True
    """Whether Hypothesis may use its database."""
    was_tested_here: bool = False
    """Whether the tests have just run in this checkout, as under `run`."""


def find_python(given: str | None, is_launched: bool = False) -> str:
    """Return the project's interpreter, as it is to appear in printed commands."""
    if is_launched:
        return given or "python"
    if given:
        if not shutil.which(given):
            raise UnusableInput(f"the interpreter {given} does not exist, or cannot be run")
        return given
    on_path = shutil.which("python")
    # Installed beside pytest, we are in the project's environment even if that is not activated.
    if importlib.util.find_spec("pytest") and "VIRTUAL_ENV" not in os.environ:
        return "python" if on_path and Path(on_path).parent == Path(sys.executable).parent else sys.executable
    return "python" if on_path else find_python("python3")


def recorded_python(cases: Sequence[Case]) -> str | None:
    """Return CI's interpreter if it is here too, has pytest, and would not be taken anyway.

    A later step of a job has not activated the environment that the tests had.
    """
    recorded = {case.run.conditions.executable for case in cases if case.run.conditions}
    if len(recorded) != 1 or "VIRTUAL_ENV" in os.environ or not (python := shutil.which(recorded.pop())):
        return None
    if Path(python).parent == Path(shutil.which("python") or "").parent:
        return None
    has_pytest = "import importlib.util, sys; sys.exit(not importlib.util.find_spec('pytest'))"
    lacks_pytest = subprocess.run([python, "-c", has_pytest], capture_output=True, check=False).returncode
    return None if lacks_pytest else python


def runnable(program: str, root: Path) -> str:
    """Make the program's path valid in any directory. No link is followed: a venv's Python is one."""
    return str(root / program) if "/" in program else program
