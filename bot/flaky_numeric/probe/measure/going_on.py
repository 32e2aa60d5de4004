"""Lets a test run on past its failed checks, so that an old failure cannot hide a new one behind it.

The first failure is raised again when the test function ends. So decorators, plugins and the report see the
run that they would have seen anyway.
"""

import ast
import contextlib
import functools
import linecache
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from itertools import takewhile
from types import FrameType, TracebackType

from ..protocol.journal import KEPT_FAILURES
from ..shared.paths import is_project_code
from ..suppressed import reported
from . import collector
from .assert_syntax import always_fails, check_in, lines_that_may_catch
from .collector import ComparisonCollector
from .last_check import Checks, Place, is_assertion

_SEVERAL = (ast.BoolOp, ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


@dataclass
class Stretch:
    """Holds one stretch of a test: from its start or a failed check, to the next failure or its end."""

    collector: ComparisonCollector
    failure: str = ""
    places: list[Place] | None = None
    """The project's lines that led to the failure. None if no check raised it."""
    resumed: list[Place] = field(default_factory=list)
    """The lines of the frames that went on after the failure."""


@dataclass
class Continuation:
    """Gathers the stretches of one run of one test."""

    checks: Checks
    describe: Callable[[BaseException], str]
    stretches: list[Stretch] = field(default_factory=list)
    """Empty unless the test went on after a failure."""
    _test: FrameType | None = None
    _first: BaseException | None = None

    def begin(self, test: FrameType) -> bool:
        """Start over for a call of the test function. Return False for a call from within another."""
        if self._test:
            return False
        self._test, self.stretches = test, []
        return True

    def goes_on_after(self, error: BaseException, frame: FrameType) -> bool:
        """Note an error that has reached `frame`, and return whether that frame should ignore it."""
        active = collector.active
        if not (self._test and active and is_assertion(error)) or len(self.stretches) >= KEPT_FAILURES:
            return False
        # A helper's mask is measured only as the failure leaves that helper.
        if (active.helpers_running and active.noticed) or self.checks.places_of(error) is None:
            return False
        frames = [*takewhile(lambda caller: caller is not self._test, _callers(frame)), self._test]
        if any(map(_may_catch, frames)):
            return False
        for caller in frames[1:]:
            error.with_traceback(TracebackType(error.__traceback__, caller, caller.f_lasti, caller.f_lineno))
        self._end_stretch(error, [(caller.f_code.co_filename, caller.f_lineno) for caller in frames])
        self._first, collector.active = self._first or error, active.successor()
        return True

    def end(self, error: BaseException | None) -> BaseException | None:
        """End the call of the test function, and return its first failure if it went on after one."""
        first, self._first, self._test = self._first, None, None
        if first:
            with reported("describing the end of a test that went on"):
                self._end_stretch(error, [])
            collector.active = self.stretches[0].collector
        return first

    def _end_stretch(self, error: BaseException | None, resumed: list[Place]) -> None:
        assert collector.active
        stretch = Stretch(collector.active, resumed=resumed)
        if error:
            places = self.checks.places_of(error)
            stretch.failure = self.describe(error)
            stretch.places = None if places is None else places + stretch.collector.refusing_helpers
        self.stretches.append(stretch)


is_wanted = False
"""Whether the functions that are compiled from now on are to be able to go on."""
active: Continuation | None = None


class WholeTest(contextlib.AbstractContextManager["WholeTest"]):
    """Spans the body of a test function, and raises the first failure that was passed over in it."""

    def __init__(self) -> None:
        self._run = active if active and active.begin(sys._getframe(1)) else None

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        __tracebackhide__ = True
        if self._run and (first := self._run.end(error)):
            context = first.__context__
            try:
                raise first
            finally:
                # The later error is no cause of the first.
                first.__context__ = context


class OneCheck(contextlib.AbstractContextManager["OneCheck"]):
    """Spans one statement that may be a check, and passes over its failure."""

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> bool:
        if active and error:
            frame = sys._getframe(1)
            with reported("going on after a failed check"):
                return active.goes_on_after(error, frame)
        return False


def _callers(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        yield frame
        frame = frame.f_back


def _may_catch(frame: FrameType) -> bool:
    """Return whether a frame may expect the failure, or handle it. Only the project's source is read."""
    path = frame.f_code.co_filename
    return not is_project_code(path) or frame.f_lineno in _catching_lines(path)


@functools.cache
def _catching_lines(path: str) -> frozenset[int]:
    return lines_that_may_catch("".join(linecache.getlines(path)))


def single_checks(statements: Iterator[ast.AST]) -> set[ast.AST]:
    """Return the statements that can fail for one reason only, so that passing over them hides nothing."""
    found: set[ast.AST] = set()
    for statement in statements:
        check = check_in(statement)
        if isinstance(statement, ast.If) and check and _is_single(check[0]):
            found.add(check[2])
        elif isinstance(statement, ast.Assert | ast.Expr) and not always_fails(statement):
            condition = statement.test if isinstance(statement, ast.Assert) else statement.value
            found.update([statement] if _is_single(condition) else [])
    return found


def _is_single(condition: ast.expr) -> bool:
    for node in ast.walk(condition):
        match node:
            case ast.Call(ast.Name("all" | "any" | "map")) | ast.Compare(ops=[_, _, *_]):
                return False
    return not any(isinstance(node, _SEVERAL) for node in ast.walk(condition))
