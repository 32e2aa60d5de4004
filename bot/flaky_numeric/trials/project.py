"""What the user says about how the project's tests are run."""

import importlib.util
import os
import re
import shutil
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.trials.environment import inherited


@dataclass(frozen=True, slots=True)
class Project:
    root: Path
    python: str = "python"
    pytest_args: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()
    environment: Mapping[str, str] = field(default_factory=inherited, repr=False)


def find_python(given: str | None, is_launched: bool = False) -> str:
    """The project's interpreter, as it is to appear in printed commands."""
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


def runnable(program: str, root: Path) -> str:
    """A path stays valid in another directory. A link is not followed: a virtual environment is one."""
    return str(root / program) if "/" in program else program
