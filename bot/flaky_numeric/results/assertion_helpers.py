"""Finds the project's own assertion helpers in the tracebacks of CI's failures.

A check that the library makes of itself is no helper. Its failure is one that users meet, however near.
"""

import ast
import functools
import posixpath
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile

from flaky_numeric.model.results import Case, function_of, is_test
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.probe.shared.paths import is_test_code
from flaky_numeric.probe.shared.thresholds import words_of
from flaky_numeric.results.node_ids import Checkout

_CHECKING = frozenset(
    """assert asserts assertions check checks expect require verify validate ensure compare comparison close
    allclose isclose near similar same match matches equal agree agrees test tests testing""".split()  # noqa: SIM905
)
_ASSERTED_CALL = re.compile(r"(?:assert |self\.assertTrue\()\s*(?:\w{1,80}\.){0,5}(\w{1,80})\(")
_OWN_METHOD = re.compile(r"self\.(?!assertTrue)(\w{1,80})\(")
_FAILS_THE_TEST = re.compile(r"(?:self|pytest)\.fail\(")


def helpers_of(cases: Sequence[Case], checkout: Checkout) -> list[str]:
    """Return the helpers as `path::Class::function`, or as a bare name where only that is known."""
    sources = _Sources(checkout)
    judged = (case for case in cases if case.failure.kind in ("numeric", "other") and is_test(case.test))
    return list(dict.fromkeys(name for case in judged for name in _helpers_in(case, sources)))


def _helpers_in(case: Case, sources: "_Sources") -> Iterator[str]:
    failure, is_called_by_test = case.failure, True
    # A child process's traceback may have been lost, and with it the test's own frame.
    yield function_of(case.test)
    for frame in failure.frames:
        if not (found := sources.function_at(frame)):
            continue
        path, function = found
        is_test_itself = is_test_code(path) or frame == failure.entry_of_child
        is_a_check = bool(_CHECKING & words_of(f"{posixpath.basename(path)} {function}"))
        # Whatever its name and place, code that calls the test's own `fail` is part of the test.
        fails_the_test = frame is failure.frames[-1] and bool(_FAILS_THE_TEST.match(failure.statement))
        is_called_by_test = is_test_itself or fails_the_test or (is_called_by_test and is_a_check)
        if is_called_by_test:
            yield f"{path}::{function}"
    # A helper that only answers True or False has returned before the failure, and a base class may hide its
    # frames.
    unseen = _ASSERTED_CALL.match(failure.statement) or _OWN_METHOD.match(failure.statement)
    if is_called_by_test and unseen and unseen[1] != "fail":
        yield unseen[1]


class _Sources:
    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._tree = functools.cache(checkout.syntax_tree)
        self.function_at = functools.cache(self._function_at)

    def _function_at(self, frame: Location) -> tuple[str, str] | None:
        """Return the frame's file in the checkout, and the innermost function at its line.

        CI's paths may begin anywhere, so the file whose path ends most like the frame's is taken.
        """
        name = posixpath.basename(frame.path).removesuffix(".py")
        paths = self._checkout.modules_by_name.get(name, ())
        path = max(paths, key=lambda path: (_shared_ending(path, frame.path), -len(path)), default=None)
        if not (path and (tree := self._tree(path))):
            return None
        names = []
        node: ast.AST = tree
        while inner := next(
            (child for child in ast.iter_child_nodes(node) if _spans_line(child, frame.line)), None
        ):
            if isinstance(inner, ast.FunctionDef | ast.ClassDef):
                names.append(inner.name)
            node = inner
        return (path, "::".join(names)) if names else None


def _spans_line(node: ast.AST, line: int) -> bool:
    return isinstance(node, ast.stmt | ast.ExceptHandler) and node.lineno <= line <= (node.end_lineno or 0)


def _shared_ending(one: str, other: str) -> int:
    pairs = zip(reversed(one.split("/")), reversed(other.split("/")), strict=False)
    return len(list(takewhile(lambda pair: pair[0] == pair[1], pairs)))
