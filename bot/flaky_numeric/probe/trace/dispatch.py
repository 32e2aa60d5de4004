"""Lets the probe stand between a test and each of torch's operations."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ..import_hooks import when_imported
from ..measure import operands
from ..suppressed import reported

Handler = Callable[[Any, Any, dict[str, Any]], Any]
"""A function that is given an operation and its arguments, runs the operation and returns the result."""


@contextlib.contextmanager
def intercepted(handle: Handler) -> Iterator[None]:
    """Hand each operation to `handle`. Do nothing without torch.

    Compiled functions stay compiled, so their fused kernels are as unseen as a custom kernel is.
    A torch that lacks `ignore_compile_internals` runs them uncompiled.
    """
    if "torch" not in sys.modules:
        yield
        return
    operands.own_dispatch_modes += 1
    try:
        with _mode_class()(handle):
            yield
    finally:
        operands.own_dispatch_modes -= 1


@functools.cache
def _mode_class() -> Any:
    from torch.utils._python_dispatch import TorchDispatchMode

    class Intercepting(TorchDispatchMode):  # type: ignore[no-untyped-call]
        # Such as `cond` and `flex_attention`. Each arrives as one operation.
        supports_higher_order_operators = True

        def __init__(self, handle: Handler) -> None:
            super().__init__()  # type: ignore[no-untyped-call]
            self._handle = handle

        @classmethod
        def ignore_compile_internals(cls) -> bool:
            return True

        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            # Otherwise the first operation imports the compiler, which takes seconds. See `hide_from`.
            return False

        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return self._handle(operation, args, kwargs or {})

    def hide_from(dynamo: Any) -> None:
        # Between the graphs of a compiled function, Dynamo would compile the probe too.
        Intercepting.__torch_dispatch__ = dynamo.disable(Intercepting.__torch_dispatch__)  # type: ignore[method-assign]

    when_imported("torch._dynamo", hide_from)
    return Intercepting


def is_being_captured() -> bool:
    """Return whether operations go into a CUDA graph, so that reading a tensor would be an error."""
    cuda = sys.modules["torch"].cuda
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def is_higher_order(operation: Any) -> bool:
    """Return whether the operation runs functions that it is given.

    Such operations have no schema or tags.
    """
    return not hasattr(operation, "_schema")


def name_of(operation: Any) -> str:
    """Return the operation's name without its namespace and its overload."""
    return str(operation.__name__).partition(".")[0]


def allocates(operation: Any) -> bool:
    """Return whether the operation's result is uninitialised memory."""
    return name_of(operation).startswith(("empty", "new_empty"))


def fill(tensor: Any, byte: int) -> None:
    """Set every byte of a tensor's storage to `byte`."""
    # Not every kind of tensor has a storage.
    with reported("filling a tensor", NotImplementedError):
        tensor.untyped_storage().fill_(byte)


def is_view(operation: Any) -> bool:
    """Return whether the operation only gives another shape to memory, and computes nothing."""
    return bool(getattr(operation, "is_view", False)) or has_tag(operation, "inplace_view")


def has_tag(operation: Any, tag: str) -> bool:
    return not is_higher_order(operation) and getattr(sys.modules["torch"].Tag, tag) in operation.tags


def tensors_in(value: Any) -> list[Any]:
    """Return the tensors in a value, at any depth of lists, tuples and dictionaries."""
    if isinstance(value, list | tuple | dict):
        members = value.values() if isinstance(value, dict) else value
        return [tensor for member in members for tensor in tensors_in(member)]
    return [value] if isinstance(value, sys.modules["torch"].Tensor) else []


def written_by(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """Return the tensors among the arguments that the operation changes in place."""
    declared = [] if is_higher_order(operation) else operation._schema.arguments
    given = dict(zip((argument.name for argument in declared), args, strict=False)) | kwargs
    return tensors_in(
        [
            given.get(argument.name)
            for argument in declared
            if argument.alias_info and argument.alias_info.is_write
        ]
    )
