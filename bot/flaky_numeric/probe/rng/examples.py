"""Chooses a Hypothesis test's examples: those that falsified it in CI, or new ones from a seed."""

import base64
import sys
import zlib
from collections.abc import Callable, Sequence
from typing import Any

from ..protocol.plan import EXAMPLES_PER_SEED, arguments_of

_SEED = "_hypothesis_internal_use_seed"
_SETTINGS = "_hypothesis_internal_use_settings"


def pin(test: Any, examples: Sequence[str], set_attribute: Callable[..., None]) -> None:
    """Make a Hypothesis test run only these examples.

    They are either all calls, or all blobs such as Hypothesis prints for `@reproduce_failure`.
    """
    hypothesis, test = sys.modules["hypothesis"], _given(test)
    set_attribute(test, "hypothesis_explicit_examples", [], raising=False)
    if "(" in examples[0]:
        for arguments in (arguments_of(call) or {} for call in examples):
            # The printed call has pytest's parameters and fixtures too.
            hypothesis.example(**{name: arguments[name] for name in test.hypothesis._given_kwargs})(test)
        changes = {"phases": [hypothesis.Phase.explicit], "database": None}
    else:
        # `@reproduce_failure` itself would fail the test wherever the example passes.
        changes = {"phases": [hypothesis.Phase.reuse], "database": _database(list(map(_choices, examples)))}
    _configure(test, set_attribute, **changes)


def draw_new(test: Any, seed: int | None, set_attribute: Callable[..., None]) -> None:
    """Make a test draw a few examples that are neither stored nor shrunk, so that neither side chose them."""
    phases, test = [sys.modules["hypothesis"].Phase.generate], _given(test)
    set_attribute(test, _SEED, seed)
    _configure(test, set_attribute, phases=phases, database=None, max_examples=EXAMPLES_PER_SEED)


def store_none(test: Any) -> None:
    """Keep a Hypothesis test from using its database of examples. Other tests are left alone."""
    if hasattr(test := _given(test), _SETTINGS):
        setattr(test, _SETTINGS, sys.modules["hypothesis"].settings(getattr(test, _SETTINGS), database=None))


def _given(test: Any) -> Any:
    """Return the function that `@given` made. A decorator around it has only copies of its attributes."""
    test = getattr(test, "__func__", test)
    while hasattr(getattr(test, "__wrapped__", None), "hypothesis"):
        test = test.__wrapped__
    return test


def _configure(test: Any, set_attribute: Callable[..., None], **changes: Any) -> None:
    settings = sys.modules["hypothesis"].settings(getattr(test, _SETTINGS), derandomize=False, **changes)
    set_attribute(test, _SETTINGS, settings)


def _choices(blob: str) -> bytes:
    """Decode a blob, whose first byte says whether the rest is compressed."""
    data = base64.b64decode(blob)
    return zlib.decompress(data[1:]) if data[0] else data[1:]


def _database(choices: list[bytes]) -> Any:
    """Return a database that has these examples under every key, and that stores no others."""
    members = {"fetch": lambda *_: list(choices), "save": lambda *_: None, "delete": lambda *_: None}
    return type("FixedExamples", (sys.modules["hypothesis.database"].ExampleDatabase,), members)()
