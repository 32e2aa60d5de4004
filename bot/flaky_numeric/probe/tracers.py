"""Chooses what traces a victim. Each tracer reports some of the fields of `model.Traced`."""

import contextlib
from typing import Any, Protocol

from .executed_lines import ExecutedLines
from .float64_sides import Float64Sides
from .operation_log import OperationLog
from .plan import Tracing
from .stack import Stack
from .tied_indices import TiedIndices


class Tracer(Protocol):
    def switched_on(self) -> contextlib.AbstractContextManager[object]:
        """For one run of a victim."""

    def facts(self) -> dict[str, Any]:
        """Of that run, as it ends."""


def tracer_for(tracing: Tracing, stack: Stack) -> Tracer:
    if tracing.subject == "lines":
        return ExecutedLines(stack.root, tracing.paths)
    if tracing.subject == "float64":
        return Float64Sides(stack, tracing)
    return OperationLog(stack) if tracing.subject == "operations" else TiedIndices(stack)
