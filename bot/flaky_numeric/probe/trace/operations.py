"""Logs each of torch's operations with its line, and with checksums of what goes in and comes out."""

import contextlib
from typing import Any

from ..measure import operands
from ..protocol.records import Location
from ..protocol.traces import Step, Traced
from ..state import contents
from . import dispatch
from .stack import Stack

MAX_STEPS = 20_000


class OperationLog:
    def __init__(self, stack: Stack) -> None:
        self._stack = stack
        self._steps: list[Step] = []
        self._last_written: dict[int, Location | None] = {}

    def switched_on(self) -> contextlib.AbstractContextManager[None]:
        self._steps, self._last_written = [], {}
        return dispatch.intercepted(self._run)

    def traced(self) -> Traced:
        return Traced(steps=tuple(self._steps))

    def _run(self, operation: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        if len(self._steps) >= MAX_STEPS or dispatch.is_being_captured():
            return operation(*args, **kwargs)
        line, inputs = self._stack.position().line, _plain([args, kwargs])
        is_logged = not (dispatch.is_view(operation) or dispatch.allocates(operation))
        before = tuple(map(contents.checksum, inputs)) if is_logged else ()
        result = operation(*args, **kwargs)
        outputs = _plain([result, dispatch.written_by(operation, args, kwargs)])
        if dispatch.allocates(operation):
            # Otherwise garbage in the part that is not yet written would be the first difference.
            dispatch.fill(result, 0)
        if is_logged:
            step = Step(
                name=f"{operation.namespace}.{dispatch.name_of(operation)}",
                inputs=before,
                outputs=tuple(map(contents.checksum, outputs)),
                location=line,
                last_written=tuple(self._last_written.get(_memory_of(tensor)) for tensor in inputs),
            )
            self._steps.append(step)
        # A view may be taken long after a kernel has written the memory. `lift_fresh` brings in numpy's.
        if not dispatch.is_view(operation) or dispatch.name_of(operation) == "lift_fresh":
            self._last_written.update(dict.fromkeys(map(_memory_of, outputs), line))
        return result


def _plain(things: Any) -> list[Any]:
    return list(filter(operands.is_plain_tensor, dispatch.tensors_in(things)))


def _memory_of(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())
