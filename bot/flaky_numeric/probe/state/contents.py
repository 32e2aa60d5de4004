"""Copies what a container, an array or a cache holds, so that it can be compared and put back."""

import ctypes
import functools
import sys
import zlib
from typing import Any

from ..measure import operands

MAX_ARRAY_BYTES = 64 * 2**20

_CACHE = type(functools.cache(len))


class Contents:
    """Stands for what an object held at one moment."""

    nbytes = 0
    fingerprint: object
    """A value that stays equal as long as the contents do."""

    def keep(self) -> None:
        """Make the copy that `put_into` needs."""

    def put_into(self, holder: Any) -> None:
        """Give `holder` these contents again."""
        raise NotImplementedError


class Items(Contents):
    """Holds the items of a built-in container."""

    def __init__(self, items: list[object]) -> None:
        self.items, self.fingerprint = items, list(map(identity, items))


class Entries(Contents):
    """Holds the number of entries in a `functools` cache, which can only be reset by emptying it."""

    def __init__(self, cache: Any) -> None:
        self.fingerprint = cache.cache_info().currsize

    def put_into(self, holder: Any) -> None:
        holder.cache_clear()


class Values(Contents):
    """Holds an array's or a tensor's values. The copy is on the host, as a test may need all of the GPU."""

    def __init__(self, array: Any) -> None:
        self._array, self.nbytes = array, array.nbytes
        self._device = array.device if is_tensor(array) else None
        self.fingerprint = str(array.dtype), tuple(array.shape), str(self._device), checksum(array)

    def keep(self) -> None:
        self._array = self._array.detach().to("cpu", copy=True) if self._device else self._array.copy()

    def put_into(self, holder: Any) -> None:
        kept = self._array
        if not self._device:
            holder[...] = kept
        elif (holder.dtype, holder.shape, holder.device) == (kept.dtype, kept.shape, self._device):
            holder.data.copy_(kept)
        else:
            holder.data = kept.to(self._device, copy=True)


def of_others(holder: Any) -> Contents | None:
    """Return the contents of a cache or a numeric array. Return None for other objects and huge arrays."""
    if is_cache(holder):
        return Entries(holder)
    is_array = type(holder) is getattr(sys.modules.get("numpy"), "ndarray", None)
    is_numeric = is_tensor(holder) or (is_array and holder.dtype.kind in "biufc")
    return Values(holder) if is_numeric and holder.nbytes <= MAX_ARRAY_BYTES else None


def is_cache(holder: object) -> bool:
    return type(holder) is _CACHE


def is_tensor(holder: object) -> bool:
    return type(holder).__name__ in ("Tensor", "Parameter") and operands.is_plain_tensor(holder)


def is_literal(value: Any) -> bool:
    """Return whether the value is None, a number, a string or a short tuple of such values."""
    if type(value) is tuple:
        return len(value) <= 8 and all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def identity(value: object) -> object:
    """Return a key that is equal for the same object, and for equal literals."""
    if type(value) is int:
        return (value,)
    return repr(value) if is_literal(value) else id(value)


def checksum(array: Any) -> int:
    """Return a checksum of the values of a plain tensor or a numpy array."""
    if not is_tensor(array):
        return zlib.crc32(array.tobytes())
    dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return zlib.crc32((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if dense.nbytes else 0
