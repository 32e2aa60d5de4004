"""State that earlier tests leave behind, beyond the listed settings."""

from dataclasses import dataclass
from typing import Literal

from flaky_numeric.model.results import Location

StateKind = Literal[
    "setting",  # a listed setting or variable
    "variable",  # any other environment variable
    "attribute",  # of the library's modules and classes, or of an object that they hold
    "shared",  # of an object that the tests hold: a parameter, a wide fixture, a global of theirs
    "cache",  # of `functools`
    "compiler-cache",
    "file",
]


@dataclass(frozen=True, slots=True)
class LeftState:
    """One thing that a survey found changed."""

    key: str
    """How the probe finds it again in another process."""
    name: str
    kind: StateKind
    value: str | None = None
    before: str | None = None
    """With `value`, fit to be shown. None where it is absent."""
    recipe: str | None = None
    """How another process can be given the value. It may hold a secret, and is in no report."""
    set_by: str | None = None
    location: Location | None = None
    called_from: Location | None = None
    by_test_code: bool | None = None


@dataclass(frozen=True, slots=True)
class Survey:
    """Watches the project's state during the predecessors, and may change it just before the victims."""

    from_imports: bool = False
    """Watch the test modules' imports too."""
    reset: tuple[LeftState, ...] = ()
    force: tuple[LeftState, ...] = ()
    locate: tuple[LeftState, ...] = ()
    """Trace the line that writes each."""
