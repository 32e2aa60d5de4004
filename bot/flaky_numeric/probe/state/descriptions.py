"""Names state, and says what it holds, in words that are fit for a public comment."""

import contextlib
import enum
import re
from collections.abc import Collection, Iterator
from types import FunctionType
from typing import Any

from ..protocol.records import NOT_SHOWN
from . import contents, objects
from .objects import ABSENT, is_a
from .snapshot import ARGUMENT, Address

MIN_SECRET_LENGTH = 6

# A mode's name, such as `high` or `cuda:0`. Longer text may be anything.
_WORD = re.compile(r"[\w.:+-]{0,16}", re.A)
_PRIVATE = re.compile(r"token|secret|pass|pwd|credential|auth|key\b", re.I)
_PART_OF_MODEL = re.compile(r"\._(?:modules|parameters|buffers)\['(\w+)'\]")


def name_of(address: Address, variables: Collection[str]) -> str:
    """Name a piece of state as Python code would, but hide any key that is a variable's value."""
    unsaid = {f"[{value!r}]" for value in variables if len(value) >= MIN_SECRET_LENGTH}
    name = "".join("[...]" if label in unsaid else label for label in address)
    return _PART_OF_MODEL.sub(r".\1", name).removeprefix(ARGUMENT)


def described(value: Any, name: str, variables: Collection[str]) -> str | None:
    """Describe a value without giving away a secret. Return None if the value is absent.

    `variables` are the environment's values, which a project may have copied into its own state.
    """
    if value is ABSENT:
        return None
    if contents.is_literal(value):
        return repr(value)[:60] if _may_be_shown(value, name, variables) else NOT_SHOWN
    if is_a(value, enum.Enum):
        return f"{type(value).__name__}.{objects.attributes(value).get('_name_')}"
    if is_a(value, type, FunctionType):
        return str(value.__qualname__)
    if objects.module_of(value) == "torch" and type(value).__name__ in ("dtype", "device"):
        return str(value)
    if contents.is_tensor(value) or (objects.module_of(value), type(value).__name__) == ("numpy", "ndarray"):
        return f"{value.dtype}{list(value.shape)}"
    return f"<{type(value).__name__}>"


def described_contents(held: Any, holder: object) -> str:
    """Describe what a container, an array or a cache holds, by a count or a checksum."""
    if is_a(held, contents.Values):
        dtype, shape, _, checksum = held.fingerprint
        return f"{dtype}{list(shape)}, checksum {checksum:08x}"
    if is_a(held, contents.Items):
        return counted(len(held.items) // (2 if is_a(holder, dict) else 1))
    return counted(held.fingerprint if held else 0)


def counted(entries: int) -> str:
    return "1 entry" if entries == 1 else f"{entries:,} entries"


def _may_be_shown(value: Any, name: str, variables: Collection[str]) -> bool:
    if type(value) is tuple:
        return all(_may_be_shown(item, name, variables) for item in value)
    if type(value) in (int, float):
        is_small = abs(value) < 1000 and value == int(value)
        return is_small or not (
            abs(value) > 10**18 or value in _numbers_in(variables) or _PRIVATE.search(name)
        )
    if type(value) in (str, bytes):
        is_word = type(value) is str and _WORD.fullmatch(value) and not _PRIVATE.search(name)
        # A part may be a password from a URL.
        return bool(is_word) and not any(
            value in variable if len(value) >= MIN_SECRET_LENGTH else value == variable
            for variable in variables
        )
    return True


def _numbers_in(variables: Collection[str]) -> Iterator[float]:
    for variable in variables:
        with contextlib.suppress(ValueError):
            yield float(variable)
