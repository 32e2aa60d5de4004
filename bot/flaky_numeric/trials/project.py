"""What the user says about how the project's tests are run."""

import importlib.util
import os
import re
import shutil
import sys
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.errors import UnusableInput

_VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


@dataclass(frozen=True, slots=True)
class Project:
    root: Path
    python: str = "python"
    pytest_args: tuple[str, ...] = ()
    launcher: tuple[str, ...] = ()
    patterns: tuple[re.Pattern[str], ...] = ()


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


def device_environments(count: int) -> list[dict[str, str]]:
    """For each of `count` devices, the variables that leave only that one visible."""
    if count == 1:
        return [{}]
    visible = {
        name: os.environ[name].replace(",", " ").split() for name in _VISIBLE_DEVICES if name in os.environ
    }
    for name, devices in visible.items():
        if len(devices) < count:
            raise UnusableInput(f"--devices is {count}, but {name} lists only {len(devices)}")
    # HIP obeys CUDA's variable too.
    visible = visible or {_VISIBLE_DEVICES[0]: [str(index) for index in range(count)]}
    return [{name: devices[index] for name, devices in visible.items()} for index in range(count)]
