"""Decides whose write left some state as it is. In doubt it is the library's, and so is not harmless."""

import re
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from typing import NamedTuple

from ..protocol.records import Location, StateChange

_RESETS_ALL = re.compile(r"(?:reset|restore)(?:_(?:all|(?:to_)?defaults?|config|options|settings))?")


class Write(NamedTuple):
    """Describes the line that wrote some state, and on whose behalf."""

    path: str
    line: int
    by_test_code: bool
    called_from: tuple[str, int] | None = None
    """The line of test code that led to the write, where that is another line."""
    by: str | None = None
    """The test that was running, or the module that was being imported."""

    def added_to(self, change: StateChange, relative: Callable[[str], str]) -> StateChange:
        """Return the change, with this write as the one that made it."""
        caller = self.called_from
        return replace(
            change,
            set_by=self.by,
            location=Location(relative(self.path), self.line),
            by_test_code=self.by_test_code,
            called_from=Location(relative(caller[0]), caller[1]) if caller else None,
        )


class SetterCall(NamedTuple):
    """Describes a test's call of a setter."""

    subject: tuple[str, int, str]
    """The setter's file, object, and name without the verb. `enable_tf32` and `disable_tf32` share these."""
    name: str
    arguments: dict[str, str | None]
    """The arguments by name, with the entries of a dictionary of options in that dictionary's place."""
    by: str | None
    """The test that was running."""
    line: int
    """The number of the caller's line."""

    def resets_all_like(self, first: "SetterCall") -> bool:
        """Return whether this is a bare `reset()` of the module or object whose setter was called `first`."""
        return self.subject[:2] == first.subject[:2] and bool(_RESETS_ALL.fullmatch(self.name))

    def repeats(self, first: "SetterCall") -> bool:
        """Return whether one test asks for the same again, as when it restores a snapshot that is no copy."""
        return self.line != first.line and self._replace(line=first.line) == first

    def changed_since(self, first: "SetterCall") -> set[str]:
        """Name the arguments that have another value now. Among several, None leaves one as it is."""
        shared = self.arguments.keys() & first.arguments.keys()
        pairs = {name: (self.arguments[name], first.arguments[name]) for name in shared}
        is_lone = len(self.arguments) == 1
        return {name for name, pair in pairs.items() if pair[0] != pair[1] and (is_lone or None not in pair)}


class _SideEffect(NamedTuple):
    before: object
    after: object
    write: Write


@dataclass
class Watched:
    """Holds one piece of state, and the write that is to answer for it."""

    name: str
    read: Callable[[], object]
    """A function whose result changes when the state does."""
    way: Collection[int] | None = None
    """If an object holds the state: the ids of the objects on the way to it."""
    has_parts: bool = False
    """Whether one write can leave another's standing, as in a dictionary."""

    def __post_init__(self) -> None:
        self.value = self.read()
        self.write: Write | None = None
        self._side_effect: _SideEffect | None = None
        self._set_by: SetterCall | None = None

    def changed(self, value: object, write: Write | None, call: SetterCall | None) -> None:
        """Note a new value, with the write and the setter's call that led to it, as far as they were seen."""
        earlier, before = self._side_effect, self.value
        self.value, self.write, self._set_by = value, write, call
        if write and not write.by_test_code:
            first = earlier.before if earlier else before
            self._side_effect = None if value == first else _SideEffect(first, value, write)
        # A patch that ends only puts back what the library had left.
        elif earlier and (self.has_parts or value == earlier.after):
            self.write = earlier.write

    def setter_returned(self, call: SetterCall) -> None:
        """Blame the library if the test has asked a setter for another value, and this state has stayed."""
        first = self._set_by
        is_to_undo = first and self._is_to_undo(first, call)
        if is_to_undo and self.write and self.read() == self.value:
            self.write = self.write._replace(by_test_code=False)

    def _is_to_undo(self, first: SetterCall, call: SetterCall) -> bool:
        if call.resets_all_like(first) or call.repeats(first):
            return call is not first
        if call.subject != first.subject:
            return False
        words = {word.strip("_") for word in re.findall(r"\w+", self.name.lower())}
        changed, is_counterpart = call.changed_since(first), call.name != first.name
        # An option that is named like the state is the one that sets it.
        if not is_counterpart and (own := {name for name in words if first.arguments.get(name)}):
            return not changed.isdisjoint(own)
        # In `enable("fast")` the argument says what to set, and a call for another thing undoes nothing.
        keys = [next(iter(setter_call.arguments.values()), None) or "" for setter_call in (first, call)]
        key, name = (set(re.findall(r"[a-z_]\w*", text.lower())) for text in (keys[0], self.name))
        is_keyed = self.has_parts or (bool(key) and key <= name)
        return (is_counterpart or bool(changed)) and (not is_keyed or keys[0] == keys[1])
