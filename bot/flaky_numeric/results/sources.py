"""Reads the test modules, without importing them, for what a test may write and what it checks last."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from pathlib import PurePosixPath

from flaky_numeric.model.results import function_of, module_of, name_of
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.probe.settings import ENVIRONMENT
from flaky_numeric.probe.settings.table import SETTINGS
from flaky_numeric.probe.shared.paths import is_test_code, is_test_module
from flaky_numeric.probe.shared.variables import VARIABLES
from flaky_numeric.results.later_checks import goes_on_after, is_example, is_followed_by
from flaky_numeric.results.node_ids import Checkout

_PATTERNS = {setting.name: re.compile(setting.written_by) for setting in SETTINGS} | {
    ENVIRONMENT + name: re.compile(rf"""environ\[["']{name}["']\]\s*=[^=]""") for name in VARIABLES
}

Function = ast.FunctionDef | ast.AsyncFunctionDef


class ProjectSources:
    """Answers the diagnosis's questions about the tests, which `investigation.Sources` describes."""

    def __init__(self, checkout: Checkout) -> None:
        self._checkout = checkout
        self._tree = cache(checkout.syntax_tree)

    @cached_property
    def writers(self) -> Mapping[str, frozenset[str]]:
        modules = (module for found in self._checkout.modules_by_name.values() for module in found)
        return {
            test: written
            for module in sorted(filter(is_test_module, modules))
            if _written_by(self._text(module))
            for test, written in self._tests(module)
            if written
        }

    def tests_in(self, module: str) -> Sequence[str]:
        return [test for test, _ in self._tests(module)]

    def goes_on_after(self, test: str, frames: Sequence[Location]) -> bool:
        own = module_of(test)
        if self._has_later_example(test, [frame.line for frame in frames if frame.is_in(own)]):
            return True
        for frame in (frame for frame in frames if frame.path.endswith(".py")):
            for module in [own] if frame.is_in(own) else self._modules_at(frame):
                tree = self._tree(module)
                # What cannot be parsed may hold any check.
                if not tree or goes_on_after(tree, frame.line, module == own or is_test_code(module)):
                    return True
        return False

    def _has_later_example(self, test: str, lines: Sequence[int]) -> bool:
        """Return whether a doctest has examples after the one that failed.

        If the traceback shows no example, assume so for a doctest, which alone has a dot in its name.
        """
        own = module_of(test)
        try:
            text = self._text(own)
        except OSError:
            return False
        examples = {number for number, line in enumerate(text.split("\n"), 1) if is_example(line)}
        if not (failed := examples.intersection(lines)):
            return len(examples) > 1 and "." in name_of(function_of(test))
        return is_followed_by(examples, min(failed), self._tree(own))

    def _modules_at(self, frame: Location) -> list[str]:
        """Find the modules whose paths end most like the frame's, which may be from another folder."""
        path = PurePosixPath(frame.path)
        named = self._checkout.modules_by_name.get(path.stem, [])
        for start in range(len(path.parts)):
            tail = "/" + "/".join(path.parts[start:])
            if found := [module for module in named if f"/{module}".endswith(tail)]:
                return found
        return []

    def _text(self, module: str) -> str:
        return (self._checkout.root / module).read_text(encoding="utf-8-sig", errors="replace")

    def _tests(self, module: str) -> list[tuple[str, frozenset[str]]]:
        # A large suite's trees are not kept.
        if not (tree := self._checkout.syntax_tree(module)):
            return []
        return list(_tests_under(tree.body, module, self._text(module).split("\n"), frozenset()))


def _tests_under(
    body: list[ast.stmt], prefix: str, lines: list[str], inherited: frozenset[str]
) -> Iterator[tuple[str, frozenset[str]]]:
    """Yield each test with the settings that it may write.

    What fixtures, helpers and `setUp` write is put down to every test in their reach.
    """

    def written_in(node: ast.stmt) -> frozenset[str]:
        return _written_by("\n".join(lines[node.lineno - 1 : node.end_lineno]))

    shared = inherited.union(*(written_in(node) for node in body if not _holds_tests(node)))
    for node in filter(_holds_tests, body):
        if isinstance(node, ast.ClassDef):
            yield from _tests_under(node.body, f"{prefix}::{node.name}", lines, shared)
        elif isinstance(node, Function):
            yield f"{prefix}::{node.name}", shared | written_in(node)


def _holds_tests(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return any(map(_holds_tests, node.body))
    return isinstance(node, Function) and node.name.startswith("test")


def _written_by(source: str) -> frozenset[str]:
    return frozenset(name for name, pattern in _PATTERNS.items() if pattern.search(source))
