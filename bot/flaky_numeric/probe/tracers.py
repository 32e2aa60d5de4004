"""Chooses what traces a victim. Each tracer fills one field of `Traced`."""

import contextlib
from typing import Protocol

from .executed_lines import ExecutedLines
from .float64_sides import Float64Sides
from .operation_log import OperationLog
from .stack import Stack
from .tied_indices import TiedIndices
from .traces import Trace, Traced


class Tracer(Protocol):
    def switched_on(self) -> contextlib.AbstractContextManager[object]:
        """Return the context in which one run of a victim is traced."""

    def traced(self) -> Traced:
        """Return what was seen in the run that is ending."""


def tracer_for(trace: Trace, stack: Stack) -> Tracer:
    if trace.subject == "lines":
        return ExecutedLines(stack.root, trace.paths)
    if trace.subject == "float64":
        return Float64Sides(stack, trace)
    return OperationLog(stack) if trace.subject == "operations" else TiedIndices(stack)
