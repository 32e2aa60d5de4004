"""Tells whether two sets of indices that a test compares differ only where their scores are equal."""

import contextlib
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from ..measure import collector, operands
from ..protocol.traces import Indices, Traced
from ..suppressed import reported
from . import dispatch
from .stack import Stack

MAX_SELECTIONS = 8
MAX_DIFFERING_ROWS = 10_000
AGREEING_ROWS = 100

_SELECTIONS = ("topk", "sort", "argsort", "argmax", "argmin", "max", "min", "kthvalue")
_COMPARISONS = ("eq", "ne", "equal", "allclose", "sub")


class TiedIndices:
    """Traces a victim's selections such as `topk`, and its last comparison of integers that differ."""

    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._selected_from: deque[tuple[str, Any]] = deque(maxlen=MAX_SELECTIONS)
        self._found: Indices | None = None
        self._dimensions = 0

    @contextlib.contextmanager
    def switched_on(self) -> Iterator[None]:
        self._selected_from.clear()
        self._found = None
        with collector.telling_of_arrays(self._compare), dispatch.intercepted(self._run):
            yield

    def traced(self) -> Traced:
        return Traced(indices=self._found)

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        name, result = dispatch.name_of(operation), operation(*args, **kwargs)
        with reported("looking for ties"):
            if name in _SELECTIONS and any(map(_holds_integers, dispatch.tensors_in(result))):
                # Only the reference's: the kernel's own scores may be the very thing that is wrong.
                if not self._stack.position().by_library:
                    self._selected_from.append((f"torch.{name}", args[0].detach().clone()))
            elif name in _COMPARISONS:
                self._compare(*args[:2])
        return result

    def _compare(self, first: Any, second: Any) -> None:
        first, second = operands.as_values(first), operands.as_values(second)
        position = self._stack.position()
        if first is None or second is None or position.by_library or not position.test_line:
            return
        is_same_line = self._found is not None and self._found.location == position.test_line
        # The message of a failure compares them once more, flattened.
        if first.shape != second.shape or (is_same_line and first.ndim < self._dimensions):
            return
        if _holds_integers(first) and _holds_integers(second) and (first != second).any():
            tied = (name for name, scores in self._scores() if _differ_at_ties(first, second, scores))
            self._found = Indices(position.test_line, tied_scores=next(tied, None))
            self._dimensions = first.ndim

    def _scores(self) -> Iterator[tuple[str, Any]]:
        """Yield what the test has selected from with torch, or else its arrays.

        numpy's methods cannot be seen.
        """
        if self._selected_from:
            yield from reversed(self._selected_from)
            return
        for frame in self._stack.frames():
            for name, value in list(frame.f_locals.items()):
                scores = operands.as_values(value) if name.isidentifier() else None
                # Any indices tie in an array of zeros, or in a mask.
                if scores is not None and len(sys.modules[operands.library_of(scores)].unique(scores)) > 2:
                    yield name, scores


def _holds_integers(values: Any) -> bool:
    return "int" in str(values.dtype)


def _differ_at_ties(first: Any, second: Any, scores: Any) -> bool:
    """Return whether two sets of indices differ only among equal scores, along any axis of the scores.

    `argmax` drops that axis, and `topk` shortens it.
    """
    for axis in range(scores.ndim):
        others = (*scores.shape[:axis], *scores.shape[axis + 1 :])
        if tuple(first.shape) == others:
            pair = [array.reshape(*others[:axis], 1, *others[axis:]) for array in (first, second)]
        elif first.ndim == scores.ndim and (*first.shape[:axis], *first.shape[axis + 1 :]) == others:
            pair = [first, second]
        else:
            continue
        first_rows, second_rows, rows = (
            array.swapaxes(axis, -1).reshape(-1, array.shape[axis]) for array in (*pair, scores)
        )
        differing = [
            row for row, differs in enumerate((first_rows != second_rows).any(-1).tolist()) if differs
        ]
        # The rows that agree show that these are the scores at all.
        checked = {*differing, *range(min(len(rows), AGREEING_ROWS))}
        if len(differing) <= MAX_DIFFERING_ROWS and all(
            is_tie(first_rows[row].tolist(), second_rows[row].tolist(), rows[row].tolist()) for row in checked
        ):
            return True
    return False


def is_tie(first: list[int], second: list[int], scores: list[float]) -> bool:
    """Return whether both are right selections of the largest or smallest scores, in a right order."""
    if any(
        len(set(side)) < len(side) or min(side) < 0 or max(side) >= len(scores) for side in (first, second)
    ):
        return False
    one, other = ([scores[index] for index in side] for side in (first, second))
    # A test that does not care for the order sorts the indices.
    if first == sorted(first) and second == sorted(second):
        one, other = sorted(one), sorted(other)
    ranked = sorted(scores)
    return one == other and sorted(one) in (ranked[: len(one)], ranked[-len(one) :])
