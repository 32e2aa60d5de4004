"""Fills the memory that a test allocates without initialising it, so that reading it shows."""

import contextlib
import ctypes
import functools
import sys
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ..import_hooks import Replacements
from ..protocol.plan import Fill
from ..protocol.records import Location
from ..shared.paths import innermost_project_frame
from ..trace import dispatch

# As a float of any width, these bytes make NaN, a large finite number, and zero.
FILLS = {"nan": 0xFF, "large": 0x7B, "zeros": 0}

# numpy keeps 7 freed blocks of each size under 1 KiB, and so does glibc. Larger ones are split and reused.
_SMALL_SIZES = range(4, 1028, 4)
_LARGE_SIZES = [2**power for power in range(11, 17)]
_BLOCKS = 16


class MemoryFill:
    """Fills what torch and numpy allocate uninitialised, and notes the lines that ask for it."""

    def __init__(self, relative: Callable[[str], str]) -> None:
        self.lines: dict[Location, None] = {}
        """The project's lines that allocated such memory, in order."""
        self._byte, self._relative, self._is_on = 0, relative, False
        self._only_lines: Collection[Location] = ()
        self.replacements = Replacements()
        self.replacements.when_imported("numpy", self._take_over_numpy)

    @contextlib.contextmanager
    def switched_on(self, fill: Fill, only_lines: Collection[Location]) -> Iterator[None]:
        """Fill new memory within this context. With `only_lines`, what other lines allocate gets zeros."""
        self.lines, self._byte, self._only_lines, self._is_on = {}, FILLS[fill], only_lines, True
        try:
            with dispatch.intercepted(self._run):
                yield
        finally:
            self._is_on = False

    def fill_freed_blocks(self) -> None:
        """Fill and free blocks of many sizes.

        Native code allocates unseen, but gets the blocks freed last.
        """
        byte = 0 if self._only_lines else self._byte
        sizes = [size for size in (*_SMALL_SIZES, *_LARGE_SIZES) for _ in range(_BLOCKS)]
        libc = ctypes.CDLL(None)
        libc.malloc.restype, libc.free.argtypes = ctypes.c_void_p, [ctypes.c_void_p]
        arrays = (
            [numpy.full(size, byte, "u1") for size in sizes] if (numpy := sys.modules.get("numpy")) else []
        )
        for block in [ctypes.memset(libc.malloc(size), byte, size) for size in sizes]:
            libc.free(block)
        arrays.clear()

    def _byte_for_caller(self) -> int:
        frame = innermost_project_frame()
        line = Location(self._relative(frame.f_code.co_filename), frame.f_lineno) if frame else None
        if line:
            self.lines[line] = None
        return self._byte if not self._only_lines or line in self._only_lines else 0

    def _take_over_numpy(self, numpy: Any) -> None:
        def filling(allocate: Callable[..., Any]) -> Callable[..., Any]:
            @functools.wraps(allocate)
            def filled(*args: Any, **kwargs: Any) -> Any:
                array = allocate(*args, **kwargs)
                if self._is_on and type(array) is numpy.ndarray and array.dtype.kind in "fciu":
                    ctypes.memset(array.ctypes.data, self._byte_for_caller(), array.nbytes)
                return array

            return filled

        for name in ("empty", "empty_like"):
            self.replacements.replace(numpy, name, filling)

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """Run an operation, and fill what it allocates.

        A dispatch mode also sees the `at::empty` of an extension, and changes no kernel.
        """
        result = operation(*args, **kwargs)
        if dispatch.allocates(operation) and str(result.dtype) != "torch.bool" and result.numel():
            dispatch.fill(result, self._byte_for_caller())
        return result
