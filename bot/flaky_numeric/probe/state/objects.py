"""Looks into objects, and writes to them, without running any of their code.

A property, a `__getattr__` or a lazy module could import, allocate or change what is being watched. So types
are told by `type()` alone, which `isinstance` does not keep to, and only the built-in descriptors are used.
"""

import collections
import contextlib
import contextvars
import re
import threading
from types import CellType, FunctionType, GetSetDescriptorType, MemberDescriptorType
from typing import Any

from . import contents

# Where a slot has no value.
ABSENT: Any = object()
# The label of all that a holder has apart from its named slots: a list's items, a tensor's values.
CONTENTS = ""

_NAME_LIKE = re.compile(r"[\w.:-]{1,40}", re.A)
_MRO, _CLASS_DICT = vars(type)["__mro__"].__get__, vars(type)["__dict__"].__get__
_OF_TENSORS = (".grad", ".requires_grad")


def is_a(thing: object, *kinds: type) -> bool:
    """Do what `isinstance` does, without asking the object for its `__class__`."""
    return issubclass(type(thing), kinds)


def module_of(thing: object) -> str:
    """Name the module that defines a class or a function, or else the one that defines the object's type."""
    if is_a(thing, FunctionType):
        return str(thing.__module__)
    name = _CLASS_DICT(thing if is_a(thing, type) else type(thing)).get("__module__")
    return name if type(name) is str else "builtins"


def attributes(holder: Any) -> Any:
    """Return the object's own `__dict__`, or an empty dictionary."""
    if is_a(holder, type):
        return _CLASS_DICT(holder)
    if is_a(holder, threading.local):
        return threading.local.__getattribute__(holder, "__dict__")
    for kind in _MRO(type(holder)):
        if type(found := _CLASS_DICT(kind).get("__dict__")) in (GetSetDescriptorType, MemberDescriptorType):
            return found.__get__(holder)
    return {}


def slots(holder: Any) -> dict[str, object]:
    """Return an object's attributes as `.name`, and its entries as `['key']` where the key is like a name."""
    found = {
        f".{name}": value
        for name, value in list(attributes(holder).items())
        if type(name) is str and not name.startswith(("__", "@", "_abc_"))
    }
    for name, place in _places(holder).items():
        with contextlib.suppress(AttributeError, ValueError):  # It is empty.
            found[f".{name}"] = place.cell_contents if is_a(place, CellType) else place.__get__(holder)
    if is_a(holder, dict):
        found |= {f"[{key!r}]": value for key, value in list(dict.items(holder)) if _is_named(key)}
    if type(holder) is contextvars.ContextVar:
        with contextlib.suppress(LookupError):
            found[".get()"] = holder.get()
    if contents.is_tensor(holder) and holder.is_leaf:
        found |= {label: getattr(holder, label[1:]) for label in _OF_TENSORS}
    return found


def members(holder: Any) -> dict[str, object]:
    """Return all that an object holds, by label. Only the members from `slots` can be written one by one."""
    if is_a(holder, FunctionType):
        items = [*(holder.__defaults__ or ()), *(holder.__kwdefaults__ or {}).values()]
        return slots(holder) | {f".__defaults__[{index}]": item for index, item in enumerate(items)}
    if is_a(holder, staticmethod, classmethod):
        return {".__func__": holder.__func__}
    if is_a(holder, type):
        # For its default arguments.
        return slots(holder) | {".__init__": attributes(holder).get("__init__")}
    items = _items(holder) or []
    values = items[1::2] if is_a(holder, dict) else [] if is_a(holder, set) else items
    return slots(holder) | {f"[{index}]": item for index, item in enumerate(values)}


def size(holder: Any) -> int:
    """Return how many items a built-in container has, or 0 for any other object."""
    kind = _container_type(holder)
    return kind.__len__(holder) if kind else 0


def read(holder: Any, label: str) -> Any:
    """Return the value under a label, or `ABSENT`. For `CONTENTS`, return a `contents.Contents` or None."""
    if label != CONTENTS:
        return slots(holder).get(label, ABSENT)
    items = _items(holder)
    return contents.of_others(holder) if items is None else contents.Items(items)


def write(holder: Any, label: str, value: Any) -> None:
    """Put a value that `read` gave back under its label. `ABSENT` deletes what is there."""
    name = label.removeprefix(".")
    if label == CONTENTS:
        _refill(holder, value.items) if is_a(value, contents.Items) else value.put_into(holder)
    elif label.startswith("["):
        _put(holder, label[2:-2], value)
    elif type(holder) is contextvars.ContextVar and value is not ABSENT:
        holder.set(value)
    elif contents.is_tensor(holder) and label in _OF_TENSORS:
        setattr(holder, name, None if value is ABSENT else value)
    elif is_a(place := _places(holder).get(name), CellType):
        delattr(place, "cell_contents") if value is ABSENT else setattr(place, "cell_contents", value)
    elif place:
        place.__delete__(holder) if value is ABSENT else place.__set__(holder, value)
    elif not is_a(holder, type):
        _put(attributes(holder), name, value)
    elif value is not ABSENT:
        type.__setattr__(holder, name, value)
    elif name in attributes(holder):
        type.__delattr__(holder, name)


def _places(holder: Any) -> dict[str, Any]:
    """Return a function's cells, or the descriptors of an object's `__slots__`, by name."""
    if is_a(holder, FunctionType):
        return dict(zip(holder.__code__.co_freevars, holder.__closure__ or (), strict=True))
    return {
        name: descriptor
        for kind in _MRO(type(holder))
        if "__slots__" in _CLASS_DICT(kind)
        for name, descriptor in _CLASS_DICT(kind).items()
        if type(descriptor) is MemberDescriptorType and not name.startswith("__")
    }


def _is_named(key: object) -> bool:
    return type(key) is str and bool(_NAME_LIKE.fullmatch(key))


def _container_type(holder: object) -> Any:
    # An ordered dictionary breaks if it is written to as a plain one.
    kinds = (collections.OrderedDict, dict, list, tuple, set, collections.deque)
    return next((kind for kind in kinds if is_a(holder, kind)), None)


def _items(holder: Any) -> list[object] | None:
    """Return a built-in container's items, or None for any other object.

    For a dictionary, these are the keys and values in turn, of the entries that `slots` leaves out.
    """
    if is_a(holder, dict):
        return [part for entry in list(dict.items(holder)) if not _is_named(entry[0]) for part in entry]
    kind = _container_type(holder)
    return list(kind.__iter__(holder)) if kind else None


def _put(mapping: Any, key: object, value: object) -> None:
    kind = _container_type(mapping)
    if value is not ABSENT:
        kind.__setitem__(mapping, key, value)
    elif dict.__contains__(mapping, key):
        kind.__delitem__(mapping, key)


def _refill(holder: Any, items: list[object]) -> None:
    kind = _container_type(holder)
    if is_a(holder, dict):
        for key in (_items(holder) or [])[::2]:
            _put(holder, key, ABSENT)
        for key, value in zip(items[::2], items[1::2], strict=True):
            _put(holder, key, value)
    else:
        kind.clear(holder)
        (kind.update if kind is set else kind.extend)(holder, items)
