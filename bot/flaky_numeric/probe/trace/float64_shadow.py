"""Repeats each of torch's operations in float64, on a shadow of each tensor, and notes what came from what.

A shadow belongs to a tensor's storage, so that views and changes in place need no care. Beside it lies a copy
of the real values, which shows where a custom kernel has written them out of torch's sight.
"""

import contextlib
import math
import sys
import weakref
from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from ..measure import operands
from . import compiled, dispatch
from .stack import Stack, StackPosition

MAX_BYTES = 4 * 2**30
MAX_NODES = 200_000
# In place of an operation's name: a kernel that is not torch's own.
CUSTOM = "custom"
# The operation through which values from numpy or from a list arrive.
BROUGHT_IN = "lift_fresh"

# Rounding to a coarse grid on purpose. The shadow takes the real result, or a tie could fall the other way.
_STEPS = ("round", "floor", "ceil", "trunc", "sign")
_OVERWRITES = ("copy_", "fill_", "zero_")
# Operations with these words in their names are tagged as random only for their dropout.
_RARELY_RANDOM = ("attention", "rnn", "lstm", "gru")


class TooLarge(Exception):
    """Says that the test has more tensors or operations than can be followed."""


@dataclass
class Node:
    """Describes what one operation wrote, or values that came from elsewhere."""

    name: str
    position: StackPosition
    dtype: Any
    parents: tuple[int, ...] = ()
    is_source: bool = False
    """Whether the node brings in several values that were not computed here: random, or another library's."""
    is_unseen: bool = False
    """Whether something computed the values that cannot be repeated in float64."""
    is_step: bool = False
    """Whether the operation rounds to a coarse grid on purpose."""
    error: float = 0.0
    """The largest difference from the shadow, as a share of the largest value."""
    at_hand: tuple[int, ...] = ()
    """For memory that a kernel may go on to write: the tensors of the function that allocated it."""


@dataclass
class ShadowTensor:
    """Holds a copy of one storage's real values, their float64 shadow, and the node that last wrote them."""

    real: Any
    wide: Any
    """The values in float64. None unless the storage holds real floats."""
    node: int


class Shadows:
    """Keeps a shadow for each storage, and the graph of the operations that wrote them."""

    def __init__(self, stack: Stack, exact: Collection[int]) -> None:
        """Begin with no shadows. The nodes in `exact` will keep their real values."""
        self.nodes: list[Node] = []
        self._stack, self._exact, self._bytes = stack, frozenset(exact), 0
        self._shadows: weakref.WeakKeyDictionary[Any, ShadowTensor] = weakref.WeakKeyDictionary()

    def wide(self, tensor: Any) -> Any:
        """Return a tensor's float64 shadow, or the tensor itself if it holds no floats."""
        wide = self._shadows[tensor.untyped_storage()].wide
        return tensor if wide is None else _like(tensor, wide)

    def node_of(self, tensor: Any, position: StackPosition, operation: str) -> int:
        """Return the node that last wrote a tensor. Call it on each input before `operation` runs."""
        shadow = self._shadows.get(tensor.untyped_storage())
        if shadow is None:
            node = Node(
                BROUGHT_IN if operation == BROUGHT_IN else "",
                position,
                tensor.dtype,
                is_source=tensor.numel() > 1,
            )
            if node.is_source and position.by_library:
                node.parents, node.is_unseen = self._at_hand(), True
            elif operation != BROUGHT_IN and compiled.exists():
                # It may be a result. Inductor's C++ wrapper, and its CUDA graphs, allocate out of sight.
                node.is_unseen = True
        elif _is_as_bytes(shadow, tensor):
            return shadow.node
        elif not _fits(shadow, tensor) or not _has_same_bits(tensor, _like(tensor, shadow.real)):
            last = self.nodes[shadow.node]
            node = Node(CUSTOM, last.position, tensor.dtype, (shadow.node, *last.at_hand), is_unseen=True)
        else:
            return shadow.node
        return self._take_over(tensor, self._add(node)).node

    def follow(
        self, operation: Any, args: Any, kwargs: Any, result: Any, position: StackPosition, parents: Any
    ) -> None:
        """Repeat on the shadows an operation that has just run, and add its node.

        `parents` are the nodes of its inputs.
        """
        name, written = dispatch.name_of(operation), dispatch.written_by(operation, args, kwargs)
        results = dispatch.tensors_in(result) or written
        if not (outputs := list(filter(operands.is_plain_tensor, results))):
            return
        node = Node(name, position, outputs[0].dtype, tuple(parents))
        if _is_random(operation):
            node.parents, node.is_source = (), outputs[0].numel() > 1
        elif not parents or name.endswith("_like") or name.startswith("new_"):
            node.parents, node.at_hand = (), self._at_hand()
        elif name in _OVERWRITES and outputs[0].nbytes == outputs[0].untyped_storage().nbytes():
            node.parents = node.parents[1:]
        node.is_step = _is_step(name, args, outputs[0])
        if compiled.running_frame():
            # It shows only some operations, and not whose they are. Most of its buffers are never seen read.
            node.name, node.is_unseen, node.parents = CUSTOM, True, node.parents + node.at_hand
        elif operation.namespace not in ("aten", "prims"):
            node.name, node.is_unseen = CUSTOM, True
        node.is_unseen |= any(output.dtype.is_complex for output in outputs)
        index, shadows = self._add(node), None
        is_computed = node.parents and not (node.is_step or node.is_unseen or index in self._exact)
        # An integer has no shadow, so it would be changed a second time.
        if is_computed and any(map(_holds_floats, outputs)) and all(map(_holds_floats, written)):
            shadows = self._in_float64(operation, args, kwargs, len(outputs))
            node.is_unseen = shadows is None
        for output, shadow in zip(outputs, shadows or outputs, strict=True):
            node.error = max(node.error, self._store(output, shadow, index))

    def _in_float64(self, operation: Any, args: Any, kwargs: Any, count: int) -> list[Any] | None:
        torch = sys.modules["torch"]

        def widened(thing: Any) -> Any:
            if isinstance(thing, torch.dtype):
                return torch.float64 if thing.is_floating_point else thing
            return self.wide(thing) if isinstance(thing, torch.Tensor) else thing

        # Many kernels for the GPU have no float64, and a tensor subclass has no shadow.
        with contextlib.suppress(RuntimeError, TypeError, KeyError):
            args, kwargs = torch.utils._pytree.tree_map(widened, (args, kwargs))
            if dispatch.name_of(operation) in ("_softmax", "_log_softmax"):
                args = (*args[:2], False)  # `half_to_float`
            shadows = dispatch.tensors_in(operation(*args, **kwargs)) or dispatch.written_by(
                operation, args, kwargs
            )
            return shadows if len(shadows) == count else None
        return None

    def _store(self, output: Any, values: Any, node: int) -> float:
        """Store an output and its float64 `values`, and return the output's error."""
        shadow = self._shadows.get(output.untyped_storage())
        if shadow and _is_as_bytes(shadow, output):
            return 0.0
        if shadow is None or not _fits(shadow, output):
            shadow = self._take_over(output, node)
        shadow.node = node
        _like(output, shadow.real).copy_(output)
        if shadow.wide is None or not output.numel():
            return 0.0
        wide = _like(output, shadow.wide).copy_(values)
        scale = largest(wide)
        return largest(wide - output.double()) / scale if scale and values is not output else 0.0

    def _take_over(self, tensor: Any, node: int) -> ShadowTensor:
        """Give a tensor's storage a new shadow, which starts with the real values."""
        storage = tensor.untyped_storage()
        count = storage.nbytes() // tensor.itemsize
        size = count * (tensor.itemsize + 8)
        if self._bytes + size > MAX_BYTES:
            raise TooLarge
        real = tensor.detach().as_strided((count,), (1,), 0).clone()
        shadow = ShadowTensor(real, real.double().clone() if _holds_floats(tensor) else None, node)
        self._shadows[storage], self._bytes = shadow, self._bytes + size
        weakref.finalize(shadow, self._release, size)
        return shadow

    def _release(self, size: int) -> None:
        self._bytes -= size

    def _add(self, node: Node) -> int:
        if len(self.nodes) >= MAX_NODES:
            raise TooLarge
        self.nodes.append(node)
        return len(self.nodes) - 1

    def _at_hand(self) -> tuple[int, ...]:
        """Return the nodes of the tensors in the calling function's variables, which a kernel may read."""
        frames = [frame] if (frame := compiled.running_frame()) else self._stack.frames()[:1]
        values = [value for frame in frames for value in frame.f_locals.values()]
        shadows = (
            self._shadows.get(value.untyped_storage()) for value in values if operands.is_plain_tensor(value)
        )
        return tuple(shadow.node for shadow in shadows if shadow)


def largest(values: Any) -> float:
    """Return the largest finite magnitude. A mask of infinities is no error."""
    return float(values.abs().nan_to_num(0.0, 0.0).max()) if values.numel() else math.nan


def _like(tensor: Any, flat: Any) -> Any:
    return flat.as_strided(tensor.shape, tensor.stride(), tensor.storage_offset())


def _fits(shadow: ShadowTensor, tensor: Any) -> bool:
    return bool(shadow.real.dtype == tensor.dtype and shadow.real.nbytes == tensor.untyped_storage().nbytes())


def _is_as_bytes(shadow: ShadowTensor, tensor: Any) -> bool:
    """Return whether floats are viewed as bytes, as when a storage is copied.

    If that changes their values, their next use shows it.
    """
    return shadow.wide is not None and str(tensor.dtype) == "torch.uint8"


def _has_same_bits(one: Any, other: Any) -> bool:
    torch = sys.modules["torch"]
    return bool(
        torch.equal(*(tensor.detach().reshape(-1).contiguous().view(torch.uint8) for tensor in (one, other)))
    )


def _holds_floats(tensor: Any) -> bool:
    return bool(tensor.dtype.is_floating_point)


def _is_random(operation: Any) -> bool:
    is_tagged = dispatch.has_tag(operation, "nondeterministic_seeded")
    return is_tagged and not any(word in operation.__name__ for word in _RARELY_RANDOM)


def _is_step(name: str, args: Any, output: Any) -> bool:
    if name in ("_to_copy", "copy_"):
        is_coarse = output.itemsize == 1 or not _holds_floats(output)
        return bool(is_coarse and _holds_floats(args[name == "copy_"]))
    return name.rstrip("_") in _STEPS
