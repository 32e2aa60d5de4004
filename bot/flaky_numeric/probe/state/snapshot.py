"""Keeps a copy of each object that the project holds as it was first seen, and finds what differs since."""

import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from types import FunctionType, ModuleType
from typing import Any, NamedTuple

from ..suppressed import reported
from . import contents, objects
from .objects import ABSENT, CONTENTS, is_a

MAX_OBJECTS = 200_000
# Each layer of a model takes two steps.
MAX_DEPTH = 48
MAX_ITEMS = 10_000
MAX_COPIED_BYTES = 512 * 2**20

# The objects of these packages hold no input of a calculation, and lead to all else in the process.
_NOT_WALKED = frozenset(
    (*sys.stdlib_module_names, "pytest", "_pytest", "pluggy", "hypothesis", __name__.partition(".")[0])
) - {
    "builtins",
    "types",
    "collections",
    "functools",
    "argparse",
    "_thread",
    "configparser",
    "abc",
    "_contextvars",
}
_HOOKED_BY_PYTEST = ("sys", "warnings", "threading", "pdb")

# Begins the name of a root that is a test's argument, since a module may have that name too.
ARGUMENT = "@"

Address = tuple[str, ...]
"""The name of a root, and the labels that lead from it."""


class Difference(NamedTuple):
    """Describes one slot whose value differs from its copy."""

    address: Address
    """The way to the slot. The last label is the slot's own."""
    holder: Any
    old: Any
    new: Any


class StateSnapshot:
    """Copies each object that can be reached from some roots, and later compares it with its copy."""

    def __init__(self, is_own: Callable[[str], bool]) -> None:
        """Begin empty. `is_own` tells from a module's name whether it is the project's."""
        self._is_own, self._bytes = is_own, 0
        self._copies: dict[int, tuple[object, dict[str, Any]]] = {}

    def remember(self, roots: Mapping[str, object]) -> None:
        """Copy the objects that have not been seen before."""
        for _, holder in self._walk(roots):
            if id(holder) not in self._copies:
                with reported("copying an object of the project"):
                    # Holding the object keeps its id from being reused.
                    self._copies[id(holder)] = holder, self._copy_of(holder)

    def differences(self, roots: Mapping[str, object]) -> list[Difference]:
        """Return what differs from the copies, with the slots nearest to a root first."""
        found: list[Difference] = []
        for address, holder in self._walk(roots):
            if id(holder) in self._copies:
                with reported("comparing an object with its copy"):
                    found += self._compare(address, holder, self._copies[id(holder)][1])
        return found

    def _copy_of(self, holder: object) -> dict[str, Any]:
        copy, held = objects.slots(holder), objects.read(holder, CONTENTS)
        if held and self._bytes + held.nbytes <= MAX_COPIED_BYTES:
            self._bytes += held.nbytes
            held.keep()
            copy[CONTENTS] = held
        return copy

    def _compare(self, address: Address, holder: object, copy: dict[str, Any]) -> Iterator[Difference]:
        now = objects.slots(holder) | ({CONTENTS: objects.read(holder, CONTENTS)} if CONTENTS in copy else {})
        for label in copy | now:
            old, new = copy.get(label, ABSENT), now.get(label, ABSENT)
            if old is new or fingerprint(old) == fingerprint(new):
                continue
            is_import = old is ABSENT and is_a(new, ModuleType)
            if _is_stand_in(old, new, address[0]) if self._is_foreign(address) else not is_import:
                yield Difference((*address, label), holder, old, new)

    def _is_foreign(self, address: Address) -> bool:
        """Return whether an address is in another library, where only functions and methods are watched."""
        return not (address[0].startswith(ARGUMENT) or self._is_own(address[0]))

    def _walk(self, roots: Mapping[str, object]) -> Iterator[tuple[Address, object]]:
        """Yield the objects that can be reached from the roots.

        The walk is breadth first, so that each object has its shortest address and the limit cuts off the
        deepest ones.
        """
        waiting: deque[tuple[Address, object]] = deque(
            ((name,), root) for name, root in roots.items() if is_a(root, ModuleType) or self._is_walked(root)
        )
        seen: dict[int, object] = {}
        while waiting and len(seen) < MAX_OBJECTS:
            address, holder = waiting.popleft()
            if id(holder) in seen or objects.size(holder) > MAX_ITEMS:
                continue
            seen[id(holder)] = holder
            yield address, holder
            with reported("listing an object's members"):
                waiting += (((*address, label), member) for label, member in self._members(address, holder))

    def _members(self, address: Address, holder: object) -> list[tuple[str, object]]:
        if not self._is_foreign(address):
            members = objects.members(holder).items() if len(address) < MAX_DEPTH else ()
            return [(label, member) for label, member in members if self._is_walked(member)]
        slots = objects.slots(holder).items() if len(address) == 1 else ()
        return [
            (label, member)
            for label, member in slots
            if is_a(member, type) and objects.module_of(member) == address[0]
        ]

    def _is_walked(self, thing: object) -> bool:
        if contents.is_literal(thing) or is_a(thing, ModuleType):
            return False
        module = objects.module_of(thing)
        is_code = is_a(thing, type, FunctionType)
        return self._is_own(module) or not (is_code or module.partition(".")[0] in _NOT_WALKED)


def _is_stand_in(old: object, new: object, library: str) -> bool:
    """Return whether a function was replaced by one that comes from neither `library` nor the probe."""
    module = new.__globals__.get("__name__", "") if type(new) is FunctionType else objects.module_of(new)
    insiders = (library.partition(".")[0], __name__.partition(".")[0])
    is_function = callable(old) and callable(new)
    return is_function and library not in _HOOKED_BY_PYTEST and module.partition(".")[0] not in insiders


def fingerprint(value: Any) -> object:
    """Return a key for a value from `holders.read`, which stays equal as long as the value does."""
    return value.fingerprint if is_a(value, contents.Contents) else contents.identity(value)


def way_to(address: Address, roots: Mapping[str, object]) -> list[Any]:
    """Return the objects from the root to the holder of the slot at `address`. The last may be `ABSENT`."""
    way = [roots.get(address[0], ABSENT)]
    for label in address[1:-1]:
        way.append(objects.members(way[-1]).get(label, ABSENT))
    return way
