"""Lets the probe stand between a test and each of torch's operations."""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

from . import operands

Handler = Callable[[Any, Any, dict[str, Any]], Any]
"""Given an operation and its arguments, it runs the operation and returns the result."""


@contextlib.contextmanager
def intercepted(handle: Handler) -> Iterator[None]:
    """Does nothing without torch. Meanwhile, `torch.compile` runs its functions uncompiled."""
    if "torch" not in sys.modules:
        yield
        return
    from torch.utils._python_dispatch import TorchDispatchMode

    class Intercepting(TorchDispatchMode):  # type: ignore[no-untyped-call]
        @classmethod
        def _should_skip_dynamo(cls) -> bool:
            # Or the first operation imports the compiler, which takes seconds.
            return "torch._dynamo" in sys.modules

        def __torch_dispatch__(self, operation: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
            return handle(operation, args, kwargs or {})

    operands.own_dispatch_modes += 1
    try:
        with Intercepting():  # type: ignore[no-untyped-call]
            yield
    finally:
        operands.own_dispatch_modes -= 1


def name_of(operation: Any) -> str:
    """Without its namespace and its overload."""
    return str(operation.__name__).partition(".")[0]


def allocates(operation: Any) -> bool:
    """Whether its result is uninitialised memory."""
    return name_of(operation).startswith(("empty", "new_empty"))


def fill(tensor: Any, byte: int) -> None:
    with contextlib.suppress(Exception):  # Not every kind of tensor has a storage.
        tensor.untyped_storage().fill_(byte)


def is_view(operation: Any) -> bool:
    """Whether it only gives another shape to memory, and computes nothing."""
    return bool(operation.is_view or sys.modules["torch"].Tag.inplace_view in operation.tags)


def tensors_in(thing: Any) -> list[Any]:
    if isinstance(thing, list | tuple | dict):
        members = thing.values() if isinstance(thing, dict) else thing
        return [tensor for each in members for tensor in tensors_in(each)]
    return [thing] if isinstance(thing, sys.modules["torch"].Tensor) else []


def written_by(operation: Any, args: Any, kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that it changes in place."""
    declared = operation._schema.arguments
    given = dict(zip((each.name for each in declared), args, strict=False)) | kwargs
    return tensors_in(
        [given.get(each.name) for each in declared if each.alias_info and each.alias_info.is_write]
    )
