"""Reads the project's `[tool.flaky-numeric]` table, and the same things from the command line."""

import re
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
import tomli

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.settings import is_known
from flaky_numeric.results.messages.freeform import compile_patterns


class Arm(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """Describes a variation under which each failure is measured too."""

    env: Mapping[str, str] = {}
    settings: Mapping[str, str | bool | int] = {}
    python: str | None = None

    def __post_init__(self) -> None:
        _check_settings(self.settings)


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    patterns: tuple[str, ...] = ()
    """Regular expressions for the messages of the project's own helpers. Each named group is a figure."""
    helpers: tuple[str, ...] = ()
    """The project's own assertion helpers, for the recorder to measure."""
    arms: Mapping[str, Arm] = {}
    runner: str | None = None
    command: str | None = None

    def __post_init__(self) -> None:
        compile_patterns(self.patterns)
        if wrong := [name for name in self.helpers if not re.search(r"(?:^|[.:])[^\W\d]\w*(?<!\.py)$", name)]:
            raise UnusableInput(
                f"the helper {wrong[0]!r} is no function's name, such as tests.utils.assert_close"
            )


def load_config(root: Path) -> Config:
    """Read the table from `pyproject.toml` in `root`. Without one, return the defaults."""
    path = root / "pyproject.toml"
    if not path.is_file():
        return Config()
    try:
        tools = msgspec.convert(tomli.loads(path.read_text(encoding="utf-8-sig")).get("tool", {}), dict)
        return msgspec.convert(tools.get("flaky-numeric", {}), Config)
    except msgspec.ValidationError as error:
        raise UnusableInput(f"[tool.flaky-numeric] in pyproject.toml: {error}") from error
    except (OSError, ValueError) as error:
        raise UnusableInput(f"pyproject.toml cannot be read: {error}") from error


def with_arm(config: Config, spelling: str) -> Config:
    """Add `NAME:VARIABLE=VALUE` to the arm of that name. The variable may also be a setting, or `python`."""
    name, _, assignment = spelling.partition(":")
    variable, equals, value = assignment.partition("=")
    if not (name and variable and equals):
        raise UnusableInput(f"the arm {spelling!r} is not of the form NAME:VARIABLE=VALUE")
    arm = config.arms.get(name, Arm())
    if variable == "python":
        arm = Arm(arm.env, arm.settings, value)
    elif "." in variable:
        arm = Arm(arm.env, {**arm.settings, variable: value}, arm.python)
    else:
        arm = Arm({**arm.env, variable: value}, arm.settings, arm.python)
    return msgspec.structs.replace(config, arms={**config.arms, name: arm})


def parse_settings(assignments: Iterable[str]) -> dict[str, str | None]:
    """Parse `SETTING=VALUE` assignments. An empty value gives None, which stands for the default."""
    settings = {
        name: value or None for name, _, value in (assignment.partition("=") for assignment in assignments)
    }
    _check_settings(settings)
    return settings


def _check_settings(names: Iterable[str]) -> None:
    if unknown := [name for name in names if not is_known(name)]:
        raise UnusableInput(f"there is no setting {unknown[0]!r}; an example is torch.default_dtype")
