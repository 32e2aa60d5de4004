"""Copies of what a container, an array or a cache holds, which can be compared and put back."""

import ctypes
import functools
import sys
import zlib
from typing import Any

from . import operands

MAX_ARRAY_BYTES = 64 * 2**20

_CACHE = type(functools.cache(len))


class Contents:
    nbytes = 0
    fingerprint: object
    """Equal as long as the contents are."""

    def keep(self) -> None:
        """Make the copy that `put_into` needs."""

    def put_into(self, holder: Any) -> None:
        raise NotImplementedError


class Items(Contents):
    def __init__(self, items: list[object]) -> None:
        self.items, self.fingerprint = items, list(map(identity, items))


class Entries(Contents):
    """Of a `functools` cache, which can only be emptied."""

    def __init__(self, cache: Any) -> None:
        self.fingerprint = cache.cache_info().currsize

    def put_into(self, holder: Any) -> None:
        holder.cache_clear()


class Values(Contents):
    """Of a tensor or a numpy array. The copy is kept on the host, since a test may need all of the GPU."""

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
    """For all but the built-in containers."""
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
    if type(value) is tuple:
        return len(value) <= 8 and all(map(is_literal, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def identity(value: object) -> object:
    """Equal for the same object, and for equal literals."""
    if type(value) is int:
        return (value,)
    return repr(value) if is_literal(value) else id(value)


def checksum(array: Any) -> int:
    """Of the values of a plain tensor or a numpy array."""
    if not is_tensor(array):
        return zlib.crc32(array.tobytes())
    dense = array.detach().cpu().resolve_conj().resolve_neg().contiguous()
    return zlib.crc32((ctypes.c_char * dense.nbytes).from_address(dense.data_ptr())) if dense.nbytes else 0
