"""Digests a test's parameters, since an id such as `cfg0` gives only their position.

A digest is the same in every process and checkout. What cannot be seen without running its code is left out.
"""

import enum
import functools
import hashlib
from collections.abc import Iterable, Iterator, Mapping
from itertools import count, islice
from types import BuiltinFunctionType, FunctionType, ModuleType
from typing import Any

import pytest

from .measure import operands
from .state import contents, objects
from .state.objects import is_a

MAX_DEPTH = 10
MAX_PARTS = 300
MAX_ARRAY_BYTES = 2**20


def are_spelled_out(parameters: Mapping[str, object], name: str) -> bool:
    """Return whether a test's name shows the value of each of its parameters."""
    return all(contents.is_literal(parameter) and str(parameter) in name for parameter in parameters.values())


def digests_of(tests: Mapping[str, Mapping[str, object]], root: str) -> dict[str, str]:
    """Return a digest of each test's parameters, which does not depend on the checkout's `root`."""
    # Stacked parameters repeat each value in many tests.
    values = {id(value): value for parameters in tests.values() for value in parameters.values()}
    texts = {key: _text(value, MAX_DEPTH, count()).replace(root, "") for key, value in values.items()}
    return {
        test: _hashed(ascii(sorted((name, texts[id(value)]) for name, value in parameters.items())))
        for test, parameters in tests.items()
    }


def digest_without_contents(item: pytest.Item) -> str:
    """Digest a test's parameters apart from what their arrays hold, which is as random as any other input."""
    parameters = getattr(getattr(item, "callspec", None), "params", {})
    if are_spelled_out(parameters, item.name):
        return ""
    text = _text(parameters, MAX_DEPTH, count(), reads_arrays=False)
    return _hashed(ascii(text.replace(str(item.config.rootpath), "")))


def _hashed(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]


def _text(value: Any, depth: int, visited: Iterator[int], reads_arrays: bool = True) -> str:
    if not depth or next(visited) > MAX_PARTS:
        return ""
    if (whole := _as_a_whole(value, reads_arrays)) is not None:
        return whole
    parts = [_text(part, depth - 1, visited, reads_arrays) for part in islice(_parts(value), MAX_PARTS)]
    return (
        f"{type(value).__name__}({','.join(sorted(parts) if is_a(value, dict, set, frozenset) else parts)})"
    )


def _as_a_whole(value: Any, reads_arrays: bool) -> str | None:
    """Return the text for a value that is not taken apart, or None for a container or an ordinary object."""
    library = operands.library_of(value)
    if contents.is_literal(value) or type(value) in (complex, range, slice):
        return repr(value)
    if is_a(value, enum.Enum):
        return f"{type(value).__name__}.{objects.attributes(value).get('_name_')}"
    if is_a(value, FunctionType) and value.__name__ == "<lambda>":
        code = value.__code__
        return repr((code.co_code, code.co_names, list(filter(contents.is_literal, code.co_consts))))
    if is_a(value, type, FunctionType, BuiltinFunctionType):
        return f"{value.__module__}.{value.__qualname__}"
    if is_a(value, ModuleType):
        return str(objects.attributes(value).get("__name__"))
    if contents.is_tensor(value) or (library, type(value).__name__) == ("numpy", "ndarray"):
        # Reading a GPU's memory would wait for it.
        is_read = value.nbytes <= MAX_ARRAY_BYTES and str(getattr(value, "device", "cpu")) == "cpu"
        has_numbers = reads_arrays and is_read and str(value.dtype) != "object"
        return f"{value.dtype}{tuple(value.shape)} {contents.checksum(value) if has_numbers else ''}"
    is_named = library == "torch" and type(value).__name__ in ("dtype", "device", "layout", "memory_format")
    is_numpys = library == "numpy" and (type(value).__name__ == "ufunc" or _is_of_numpy(value))
    return str(value) if is_named or is_numpys or library == "pathlib" else None


def _is_of_numpy(value: object) -> bool:
    return any(kind.__name__ in ("dtype", "generic") for kind in type(value).__mro__)


def _parts(value: Any) -> Iterable[object]:
    if is_a(value, dict):
        return map(list, dict.items(value))
    for kind in (list, tuple, set, frozenset):
        if is_a(value, kind):
            return kind.__iter__(value)
    if is_a(value, functools.partial):
        return [value.func, value.args, value.keywords]
    return [objects.slots(value)]
