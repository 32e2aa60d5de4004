"""Says how each kind of state that a survey can find changed is reported, reset and forced."""

import ast
import contextlib
import functools
import importlib
import json
import os
import re
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import settings
from ..protocol.records import NOT_SHOWN, LeftState, StateChange
from . import contents, descriptions, objects
from .authorship import Watched, Write
from .objects import ABSENT, CONTENTS, is_a
from .snapshot import Address, Difference, fingerprint, way_to

# More changed entries than this are one change of their dictionary.
MAX_ENTRIES_APART = 3
# At most this many members of a group are read after each line, to find who writes them.
MAX_TRACED = 16

_ENVIRONMENT = "os.environ"
# In place of a label: all of a dictionary's entries.
_ALL = "*"
# pytest and the probe set these for each test.
_OUR_VARIABLES = ("PYTEST_", "FLAKY_NUMERIC_", "PYTHONPATH")
# State with such a name chooses a test's inputs. A test that is wrong on other inputs must not pass for the
# victim of a leak.
_RANDOM_STREAM = re.compile(
    r"(?<![a-z])(?:seeds?|p?rngs?|random)(?![a-z])|\._?(?:keys?|generator(?:\._?(?:state|offset))?)$", re.I
)
_IN_PLACE = re.compile(
    r"[-+*/@%|&^\]] ?=(?!=)|\.data ?=|[a-z]_\(|\b(?:out|inplace)=|\.(?:backward|step|fill|sort)\("
)
_MODEL_PARTS = ("._modules", "._parameters", "._buffers")


@dataclass(frozen=True, kw_only=True)
class State(LeftState):
    """Adds to a piece of changed state what only the process that found it can use."""

    reset: Callable[[], object]
    write: Write | None = None
    """The write that changed the state, where that is known without tracing."""
    is_data: bool = False
    """Whether the state is the values of an array that is no part of a model."""

    def may_be_written_by(self, source: str) -> bool:
        """Return whether a test's line shows the write.

        An array can also change under a native kernel's call. An array that the library holds must be named
        in the line: the test may not know that it was handed a view of it.
        """
        is_named = self.change.kind == "shared" or re.findall(r"\w+", self.change.name)[-1] in source
        return not self.is_data or bool(is_named and _IN_PLACE.search(source))


def of_variables(before: Mapping[str, str]) -> Iterator[State]:
    """Yield the changed variables. The listed ones count too: they may matter only with other state."""
    for variable, value in sorted(settings.changes(dict(before), dict(os.environ)).items()):
        if not variable.startswith(_OUR_VARIABLES):
            name, address = settings.ENVIRONMENT + variable, (_ENVIRONMENT, variable)
            new, old = (None if text is None else NOT_SHOWN for text in (value, before.get(variable)))
            yield State(
                json.dumps([address]),
                StateChange(name, new, kind="variable", before=old),
                json.dumps([[address, None if value is None else repr(value)]]),
                reset=functools.partial(settings.write, name, before.get(variable)),
            )


def of_compilers() -> Iterator[State]:
    """Yield the cache of each loaded compiler. Nothing can be seen of it but that the compiler is loaded."""
    for module, name, reset in (
        ("torch._dynamo", "torch.compile", lambda: sys.modules["torch"].compiler.reset()),
        ("jax", "jax.jit", lambda: sys.modules["jax"].clear_caches()),
    ):
        if module in sys.modules:
            change = StateChange(name, "compiled code", kind="compiler-cache")
            yield State(json.dumps([["a compiler", name]]), change, reset=reset)


def of_objects(
    differences: Sequence[Difference], is_the_tests: Callable[[str], bool], variables: Collection[str]
) -> Iterator[State]:
    """Yield the state that differs in objects. `is_the_tests` tells whether a root belongs to the tests."""
    for address, group in _grouped(differences):
        first, name = group[0], descriptions.name_of(address, variables)
        if _RANDOM_STREAM.search(name):
            continue
        values = first.new, first.old
        value: str | None
        before: str | None
        if address != first.address:
            added = sum((difference.old is ABSENT) - (difference.new is ABSENT) for difference in group)
            count = objects.size(first.holder)
            value, before = map(descriptions.counted, (count, count - added))
        elif address[-1] == CONTENTS:
            value, before = (descriptions.described_contents(value, first.holder) for value in values)
        else:
            value, before = (descriptions.described(value, name, variables) for value in values)
        traced = [difference.address for difference in group[:: -(-len(group) // MAX_TRACED)]]
        traced = traced if address == first.address else [(*address[:-1], _ALL)]
        is_cache = contents.is_cache(first.holder) and address[-1] == CONTENTS
        kind = "cache" if is_cache else "shared" if is_the_tests(address[0]) else "attribute"
        yield State(
            json.dumps(traced),
            StateChange(name, value, kind=kind, before=before),
            _recipe(group),
            reset=functools.partial(_undo, group),
            write=_definition_of(first.holder) if is_cache else None,
            is_data=is_a(first.old, contents.Values) and not _model_in(first),
        )


def _grouped(differences: Sequence[Difference]) -> Iterator[tuple[Address, list[Difference]]]:
    """Group the differences into pieces of state, such as one change in all of a model's layers."""
    entries: dict[Address, list[Difference]] = defaultdict(list)
    for difference in differences:
        if difference.address[-1].startswith("["):
            entries[difference.address[:-1]].append(difference)
    groups: dict[Hashable, tuple[Address, list[Difference]]] = {}
    for difference in differences:
        address = key = difference.address
        if is_a(difference.holder, dict) and len(entries[address[:-1]]) > MAX_ENTRIES_APART:
            address = key = (*address[:-1], CONTENTS)
        elif model := _model_in(difference):
            key = (*model, address[-2] if address[-1] == CONTENTS else address[-1])
        groups.setdefault(key, (address, []))[1].append(difference)
    yield from groups.values()


def _model_in(difference: Difference) -> Address:
    """Return the address of the outermost `torch.nn.Module` on the way to a difference, if there is one."""
    address = difference.address
    part = next((index for index, label in enumerate(address) if label in _MODEL_PARTS), None)
    is_model = "_modules" in objects.attributes(difference.holder)
    return address[:part] if part else address[:-1] if is_model else ()


def _undo(group: Sequence[Difference]) -> None:
    for difference in group:
        objects.write(difference.holder, difference.address[-1], difference.old)


def _definition_of(cache: Any) -> Write | None:
    code = getattr(objects.attributes(cache).get("__wrapped__"), "__code__", None)
    return Write(code.co_filename, code.co_firstlineno, by_test_code=False) if code else None


def _recipe(group: Sequence[Difference]) -> str | None:
    """Return how to repeat some differences in another process, or None unless all values are literals."""
    with contextlib.suppress(ValueError):  # As for `inf`.
        if all(difference.new is ABSENT or contents.is_literal(difference.new) for difference in group):
            texts = [None if difference.new is ABSENT else repr(difference.new) for difference in group]
            list(map(ast.literal_eval, filter(None, texts)))
            return json.dumps(
                [[difference.address, text] for difference, text in zip(group, texts, strict=True)]
            )
    return None


def is_of_variable(recipe: str) -> bool:
    return bool(json.loads(recipe)[0][0][0] == _ENVIRONMENT)


def force(recipe: str, roots: Callable[[], Mapping[str, object]]) -> bool:
    """Carry out a recipe. Return False if the holder does not exist yet, as before a fixture is set up."""
    for address, text in json.loads(recipe):
        value = ABSENT if text is None else ast.literal_eval(text)
        if address[0] == _ENVIRONMENT:
            settings.write(settings.ENVIRONMENT + address[1], None if value is ABSENT else value)
            continue
        # The victim may import the module only when it runs.
        with contextlib.suppress(ImportError):
            if address[0] not in roots():
                importlib.import_module(address[0])
        if (holder := way_to(address, roots())[-1]) is ABSENT:
            return False
        objects.write(holder, address[-1], value)
    return True


def watched(key: str, roots: Mapping[str, object]) -> Watched | None:
    """Return the state with this key for the locator to watch, or None while its holder does not exist."""
    addresses = json.loads(key)
    if addresses[0][0] == _ENVIRONMENT:
        return Watched(addresses[0][1], functools.partial(os.environ.get, addresses[0][1]))
    ways = [way_to(address, roots) for address in addresses]
    slots = [(way[-1], address[-1]) for way, address in zip(ways, addresses, strict=True)]
    if any(holder is ABSENT for holder, _ in slots):
        return None
    return Watched(
        addresses[0][-1],
        lambda: [_fingerprint_of(*slot) for slot in slots],
        way={id(step) for way in ways for step in way},
        has_parts=len(slots) > 1 or slots[0][1] in (CONTENTS, _ALL),
    )


def _fingerprint_of(holder: object, label: str) -> object:
    if label != _ALL:
        return fingerprint(objects.read(holder, label))
    return [*map(fingerprint, objects.slots(holder).values()), _fingerprint_of(holder, CONTENTS)]
