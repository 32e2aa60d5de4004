"""Measures both sides of a test's last comparison of tensors against their float64 shadows."""

import contextlib
import math
import sys
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

from .. import suppressed
from ..measure import collector, operands
from ..protocol.records import Location
from ..protocol.traces import Errors, Side, Sides, Trace, Traced
from . import dispatch
from .float64_shadow import BROUGHT_IN, CUSTOM, Node, Shadows, largest
from .stack import Stack, StackPosition

# Whatever the assertion's form, it comes down to one of these on the two tensors.
_COMPARISONS = ("sub", "allclose", "equal", "mse_loss")
_COPIES = ("", BROUGHT_IN, "_to_copy", "copy_", "clone", "cat", "stack", "_unsafe_view")


class _Compared(NamedTuple):
    tensors: tuple[Any, Any]
    nodes: tuple[int, ...]
    line: Location | None


class Float64Sides:
    """Traces a victim with float64 shadows, and remembers its last comparison of two tensors."""

    def __init__(self, stack: Stack, trace: Trace) -> None:
        self._stack, self._trace = stack, trace
        self._shadows: Shadows | None = None
        self._compared: _Compared | None = None

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self._shadows, self._compared = Shadows(self._stack, self._trace.inputs), None
        with collector.telling_of_arrays(self._note_arrays), dispatch.intercepted(self._run):
            yield

    def traced(self) -> Traced:
        with self._or_giving_up(), operands.unobserved():
            if self._shadows and self._compared:
                return Traced(sides=_measured(self._shadows, self._compared, self._trace))
        return Traced()

    @contextlib.contextmanager
    def _or_giving_up(self) -> Iterator[None]:
        """Stop tracing on any error, as when memory runs short. The test goes on with no result here."""
        try:
            yield
        except Exception as error:
            suppressed.report("repeating the operations in float64", error)
            self._shadows = self._compared = None

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if dispatch.is_being_captured():
            # Nothing could be seen of the graph's replays.
            self._shadows = self._compared = None
        if not self._shadows or (dispatch.is_view(operation) and dispatch.name_of(operation) != BROUGHT_IN):
            return operation(*args, **kwargs)
        position, parents = self._stack.position(), []
        with self._or_giving_up():
            inputs = filter(operands.is_plain_tensor, dispatch.tensors_in([args, kwargs]))
            parents = [
                self._shadows.node_of(tensor, position, dispatch.name_of(operation)) for tensor in inputs
            ]
            if dispatch.name_of(operation) in _COMPARISONS:
                self._note_comparison(args, position, parents)
        result = operation(*args, **kwargs)
        if dispatch.allocates(operation):
            # Memory that is used again may already hold what a kernel is about to write.
            dispatch.fill(result, 0)
        with self._or_giving_up():
            if self._shadows and not dispatch.is_view(operation):
                self._shadows.follow(operation, args, kwargs, result, position, parents)
        return result

    def _note_arrays(self, *arrays: Any) -> None:
        """Note a comparison by numpy, whose assertions are often given the arrays of two tensors."""
        tensors = [array.base for array in arrays if operands.library_of(array) == "numpy"]
        if self._shadows and len(tensors) == 2 and all(map(operands.is_plain_tensor, tensors)):
            position = self._stack.position()
            self._note_comparison(
                tensors, position, [self._shadows.node_of(tensor, position, "") for tensor in tensors]
            )

    def _note_comparison(self, args: Any, position: StackPosition, parents: list[int]) -> None:
        if position.by_library or len(set(parents)) != 2:
            return
        first, second, last = args[0], args[1], self._compared
        if first.shape != second.shape or not first.is_floating_point():
            return
        # An assertion may go on to other pairs, and its message may subtract a few of the elements.
        if last and last.line == position.test_line:
            bound = {"atol": self._trace.atol, "rtol": self._trace.rtol}
            if first.numel() < last.tensors[0].numel() or first.allclose(second.to(first), **bound):
                return
        self._compared = _Compared((first.detach(), second.detach()), tuple(parents), position.test_line)


def _measured(shadows: Shadows, compared: _Compared, trace: Trace) -> Sides | None:
    """Measure both sides of the comparison. Return None if they are not finite in the same places."""
    real, wide = [tensor.double() for tensor in compared.tensors], list(map(shadows.wide, compared.tensors))
    if not all((values.isfinite() == real[0].isfinite()).all() for values in (*real, *wide)):
        return None
    nodes, tight = shadows.nodes, _tightest(real, trace)
    first, second = (_ancestors(nodes, [node]) for node in compared.nodes)
    kernel = _the_kernels(nodes, first ^ second)
    last_cast = {node for node in compared.nodes if nodes[node].name in _COPIES}

    def side(index: int, only_here: set[int], only_there: set[int]) -> Side:
        """Describe one side, from the nodes that lead only to it and those that lead only to the other."""
        own, in_library = [nodes[node] for node in only_here], kernel & only_here
        dtype = _narrowest(nodes, compared.nodes[index], only_here, kernel)
        before_last = (nodes[node] for node in only_here - last_cast if nodes[node].error)
        handed_over = _ancestors(nodes, in_library) & only_here - in_library
        real_at_miss, wide_at_miss = ([tensor[tight] for tensor in pair] for pair in (real, wide))
        return Side(
            is_followed=_is_followed(own, [nodes[node] for node in only_there]),
            by_library=bool(in_library),
            has_arithmetic=any(node.parents and node.name not in _COPIES for node in own),
            has_steps=any(node.is_step for node in own),
            has_coarser_inputs=any(nodes[node].error for node in handed_over),
            bits=dtype.itemsize * 8,
            working_bits=min((node.dtype.itemsize * 8 for node in before_last), default=64),
            overall=_errors(index, real, wide, dtype),
            at_miss=_errors(index, real_at_miss, wide_at_miss, dtype),
            lossiest=_lossiest(nodes, own),
        )

    return Sides(
        first=side(0, first - second, second - first),
        second=side(1, second - first, first - second),
        elements=real[0].numel(),
        location=compared.line,
        rounded_inputs=tuple(sorted(node for node in first & second if nodes[node].error)),
    )


def _tightest(real: list[Any], trace: Trace) -> Any:
    """Return a mask of the elements whose tolerance is about as tight as the worst miss's, or tighter.

    Under a relative bound, a miss may be in values smaller than the largest one's rounding.
    """
    allowed = (trace.atol + trace.rtol * real[0].abs().maximum(real[1].abs())).nan_to_num(0.0, 0.0)
    worst = ((real[0] - real[1]).abs() / allowed).nan_to_num(0.0).argmax()
    return allowed <= 2 * allowed.flatten()[worst]


def _errors(index: int, real: list[Any], wide: list[Any], dtype: Any) -> Errors:
    _, exponent = math.frexp(max(map(largest, wide)))
    return Errors(
        distances=(largest(real[index] - wide[0]), largest(real[index] - wide[1])),
        rounding=math.ldexp(sys.modules["torch"].finfo(dtype).eps, exponent - 2),
        miss=largest(real[0] - real[1]),
        gap=largest(wide[0] - wide[1]),
    )


def _the_kernels(nodes: list[Node], either: set[int]) -> set[int]:
    """Return the nodes that the code under test computed.

    The project's own library comes before an installed one, which may be the reference.
    """
    by_project = {node for node in either if nodes[node].position.by_project}
    by_any = {node for node in either if nodes[node].position.by_library}
    # A test may call an extension directly, with none of the library's Python in between.
    return (by_project or by_any) | {node for node in either if nodes[node].name == CUSTOM}


def _is_followed(own: list[Node], other: list[Node]) -> bool:
    """Return whether torch saw all of a side's calculation. Each list has the nodes of one side alone."""
    # Values that the other side lacks may be this side's result. But an unseen kernel may have read inputs.
    may_share = any(node.is_unseen for node in other)
    has_own_source = any(node.is_source and (node.name == BROUGHT_IN or not may_share) for node in own)
    return not (has_own_source or any(node.is_unseen for node in own))


def _ancestors(nodes: list[Node], starts: Iterable[int], stop: Collection[int] = ()) -> set[int]:
    """Return `starts` with all their ancestors. The parents of a node in `stop` are not followed."""
    found = set(starts)
    waiting = list(found)
    while waiting:
        node = waiting.pop()
        parents = set() if node in stop else set(nodes[node].parents) - found
        found |= parents
        waiting += parents
    return found


def _narrowest(nodes: list[Node], last: int, own: set[int], kernel: set[int]) -> Any:
    """Return the narrowest of the type that the library returned and those that the test converted it to."""
    torch = sys.modules["torch"]
    stop = set(range(len(nodes))) - own | kernel
    types = (nodes[node].dtype for node in _ancestors(nodes, [last], stop) & own | {last})
    floats = (dtype for dtype in types if dtype.is_floating_point)
    return max(floats, key=lambda dtype: torch.finfo(dtype).eps, default=torch.float64)


def _lossiest(nodes: list[Node], own: list[Node]) -> Location | None:
    """Return the line that adds more than two thirds of the relative error, if there is one."""
    added: dict[Location, float] = defaultdict(float)
    for node in own:
        if line := node.position.line:
            inherited = max((nodes[parent].error for parent in node.parents), default=0.0)
            added[line] += max(0.0, node.error - inherited)
    worst = max(added, key=added.__getitem__, default=None)
    return worst if worst and added[worst] > 2 / 3 * sum(added.values()) else None
