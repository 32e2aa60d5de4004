"""The project's `[tool.flaky-numeric]` table."""

from collections.abc import Mapping
from pathlib import Path

import msgspec
import tomli

from flaky_numeric.errors import UnusableInput


class Arm(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """A variation under which each failure is measured too."""

    env: Mapping[str, str] = {}
    settings: Mapping[str, str | bool | int] = {}
    python: str | None = None


class Config(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    patterns: tuple[str, ...] = ()
    """Regular expressions for the project's own assertion helpers; group names are figures."""
    arms: Mapping[str, Arm] = {}
    runner: str | None = None
    command: str | None = None


def load_config(root: Path) -> Config:
    path = root / "pyproject.toml"
    if not path.is_file():
        return Config()
    try:
        tools = tomli.loads(path.read_text(encoding="utf-8-sig")).get("tool", {})
        return msgspec.convert(tools.get("flaky-numeric", {}), Config)
    except msgspec.ValidationError as error:
        raise UnusableInput(f"[tool.flaky-numeric] in pyproject.toml: {error}") from error
    except (OSError, ValueError) as error:
        raise UnusableInput(f"pyproject.toml cannot be read: {error}") from error
