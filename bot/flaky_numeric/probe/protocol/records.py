"""Defines the small records that both a trial's plan and its events hold, and reads them back from JSON."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, is_dataclass
from types import UnionType
from typing import Any, Union, get_args, get_origin

NOT_SHOWN = "(not shown)"
"""Stands in a `StateChange` for a value that may be a secret."""

RandomState = Mapping[str, str]
"""The encoded state of each global generator, by name. Only the probe looks inside."""

Settings = Mapping[str, str]
"""The process-global settings that are off their defaults, by name."""


@dataclass(frozen=True, slots=True)
class Location:
    """Names a line of a source file."""

    path: str
    line: int

    def __str__(self) -> str:
        return f"{self.path}:{self.line}"

    def is_in(self, path: str) -> bool:
        """Compare the files' names alone, since CI's paths may be absolute or from another folder."""
        return self.path.rpartition("/")[2] == path.rpartition("/")[2]

    def is_same(self, other: "Location") -> bool:
        """Return whether `other` is the same line of a file with the same name."""
        return self.line == other.line and self.is_in(other.path)


@dataclass(frozen=True, slots=True)
class Conditions:
    """Describes what a process started with."""

    interpreter: str = ""
    variables: Mapping[str, str] = field(default_factory=dict)
    """The listed environment variables, which are known to change results and to hold no secret."""
    variable_names: frozenset[str] = frozenset()
    """The names of all environment variables, listed or not."""
    executable: str = ""
    """The interpreter's path on the machine that ran the process."""


@dataclass(frozen=True, slots=True)
class StateChange:
    """Describes a setting, or other state, that a test or a module's import left at another value.

    The journal, the diagnosis and the stored report all use this record.
    """

    name: str
    value: str | None
    """The new value, fit to be shown. None where it was put back to its default, unset or removed."""
    set_by: str | None = None
    """The test that was running, or the module that was being imported."""
    location: Location | None = None
    """The line that wrote the value."""
    by_test_code: bool | None = None
    """False where a library wrote the value as a side effect. None where the write was not traced."""
    kind: str = "setting"
    """What holds the value:

    - `setting`: a listed setting or environment variable
    - `variable`: any other environment variable
    - `attribute`: the library's modules and classes, or an object that they hold
    - `shared`: an object that the tests hold, such as a parameter, a wide fixture or a global of theirs
    - `cache`: a cache of `functools`
    - `compiler-cache` or `file`
    """
    before: str | None = None
    """The value that the victim finds when it runs alone. None means the same as for `value`."""
    default: str | None = None
    """The setting's default value, where a trial has read it."""
    called_from: Location | None = None
    """The line of test code that led to the write, where the write itself is in other code."""


@dataclass(frozen=True, slots=True)
class LeftState:
    """Holds a change that a survey found, with what another process needs to reset or repeat it."""

    key: str
    """How the probe finds the same state in another process."""
    change: StateChange
    recipe: str | None = None
    """How another process can be given the value. It may hold a secret, so no report has it."""


def field_values(record: Any, kind: Any) -> dict[str, Any]:
    """Return the values that `record` has for the fields of `kind`, a dataclass from which it derives."""
    return {declared.name: getattr(record, declared.name) for declared in fields(kind)}


def from_json(kind: Any, value: Any) -> Any:
    """Turn parsed JSON back into a value of the type `kind`. The probe cannot import a library for this."""
    origin, arguments = get_origin(kind), get_args(kind)
    if value is None:
        return None
    if origin in (Union, UnionType):
        return from_json(arguments[0], value)  # Every union in these records is `X | None`.
    if origin is Mapping:
        return {key: from_json(arguments[1], item) for key, item in value.items()}
    if origin is tuple and arguments[-1] is not ...:
        return tuple(map(from_json, arguments, value))
    if origin in (tuple, list, frozenset):
        return origin(from_json(arguments[0], item) for item in value)
    if isinstance(kind, type) and is_dataclass(kind):
        types = {declared.name: declared.type for declared in fields(kind)}
        return kind(**{name: from_json(types[name], item) for name, item in value.items()})
    # JSON has no NaN or infinity, so `journal.portable` wrote them as text.
    return float(value) if kind is float else value
