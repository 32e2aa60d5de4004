"""Reads and writes the settings of `probe/settings/table.py`, and the environment's variables, by name."""

import importlib
import os
import sys
from collections.abc import Iterable

from ..shared.variables import VARIABLES
from ..suppressed import reported
from .table import IMPLIED, SETTINGS, Setting

ENVIRONMENT = "env."

_BY_NAME = {setting.name: setting for setting in SETTINGS}
_defaults = {setting.name: str(setting.default) for setting in SETTINGS if setting.default is not None}


def is_known(name: str) -> bool:
    """Return whether the name is that of a listed setting or a listed environment variable."""
    return name in _BY_NAME or name.removeprefix(ENVIRONMENT) in VARIABLES


def snapshot() -> dict[str, str]:
    """Return the settings that are off their defaults, with the listed variables that are set."""
    found = variables()
    for setting in SETTINGS:
        if (value := _off_default(setting)) is not None:
            found[setting.name] = value
    return found


def variables() -> dict[str, str]:
    """Return the listed environment variables that are set, under their names as settings."""
    return {ENVIRONMENT + name: os.environ[name] for name in VARIABLES.intersection(os.environ)}


def read(name: str) -> str | None:
    """Return a setting's value as text, or None if it has its default."""
    if name.startswith(ENVIRONMENT):
        return os.environ.get(name.removeprefix(ENVIRONMENT))
    return _off_default(_BY_NAME[name])


def default_of(name: str) -> str | None:
    return _defaults.get(name)


def _off_default(setting: Setting) -> str | None:
    library = sys.modules.get(setting.module)
    if library is None:
        return None
    # An AttributeError only shows that this version of the library has no such setting.
    with reported(f"reading {setting.name}", AttributeError):
        value = str(setting.read(library))
        return None if value == _defaults.setdefault(setting.name, value) else value
    return None


def write(name: str, value: str | None) -> None:
    """Give a setting a value, or its default for None. Raise if it does not have that value afterwards."""
    if name.startswith(ENVIRONMENT):
        os.environ.pop(name.removeprefix(ENVIRONMENT), None)
        if value is not None:
            os.environ[name.removeprefix(ENVIRONMENT)] = value
        _release_triton_knob(name.removeprefix(ENVIRONMENT))
        return
    setting = _BY_NAME[name]
    library = importlib.import_module(setting.module)
    current = str(setting.read(library))
    default = _defaults.setdefault(name, current)
    wanted = default if value is None else value
    if current != wanted:
        setting.write(library, _typed(wanted))
    if (result := str(setting.read(library))) not in (wanted, IMPLIED):
        raise RuntimeError(f"it is still {result}")


def _release_triton_knob(variable: str) -> None:
    """Make Triton's knob follow its variable again. Setting a knob in code sets both, and ends that link."""
    for group in list(getattr(sys.modules.get("triton.knobs"), "__dict__", {}).values()):
        for name, knob in vars(type(group)).items():
            if getattr(knob, "__dict__", {}).get("key") == variable:
                vars(group).pop(name, None)


def _typed(value: str) -> object:
    return int(value) if value.isdigit() else {"True": True, "False": False}.get(value, value)


def changes(before: dict[str, str], after: dict[str, str]) -> dict[str, str | None]:
    """Return the settings that differ between two snapshots, with their later values. None is the default."""
    return {name: after.get(name) for name in {**before, **after} if before.get(name) != after.get(name)}


def in_order(names: Iterable[str]) -> list[str]:
    """Sort names into the order in which to write them, as some settings overwrite later ones."""
    position = {name: index for index, name in enumerate(_BY_NAME)}
    return sorted(names, key=lambda name: position.get(name, -1))


def restore(wanted: dict[str, str]) -> None:
    """Bring all settings back to an earlier snapshot."""
    # The second pass mends what the first overwrote.
    for _ in range(2):
        for name in in_order(changes(snapshot(), wanted)):
            with reported(f"restoring {name}"):
                write(name, wanted.get(name))
