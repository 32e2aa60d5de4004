"""Reads which of a test module's imports can be done ahead of it, with the same result."""

import ast
import sys
from collections.abc import Iterable, Iterator, Sequence
from itertools import takewhile
from pathlib import Path

from flaky_numeric.probe.protocol.plan import PRELOADABLE

_LOADED_ANYWAY = frozenset((*sys.stdlib_module_names, *PRELOADABLE, "pytest"))
_DEFINITIONS = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def leading_imports(module: Path) -> list[str]:
    """Return a module's import statements, up to the first statement that may affect an import."""
    return [statement for node in takewhile(_is_inert, _body(module)) for statement in _imports_in(node)]


def imports_come_first(statements: Sequence[str], modules: Iterable[Path]) -> bool:
    """Return whether a process that imports `modules` runs all `statements` before any other action."""
    missing = set(statements)
    for module in modules:
        for node in _body(module):
            if not (missing and _is_inert(node)):
                return not missing
            missing.difference_update(_imports_in(node))
    return not missing


def _body(module: Path) -> list[ast.stmt]:
    try:
        return ast.parse(module.read_bytes()).body
    except (OSError, SyntaxError, ValueError):
        # The project's Python may be newer than ours. What cannot be read may do anything.
        return [ast.Raise()]


def _is_inert(node: ast.stmt) -> bool:
    """Return whether a statement only imports or defines, and so cannot affect a later import."""
    match node:
        case ast.Import() | ast.ImportFrom() | ast.Expr(value=ast.Constant()):
            return True
        case ast.Assign(targets=[ast.Name()], value=value) | ast.AnnAssign(target=ast.Name(), value=value):
            return not (value and any(isinstance(part, ast.Call) for part in ast.walk(value)))
    return isinstance(node, _DEFINITIONS)


def _imports_in(node: ast.stmt) -> Iterator[str]:
    """Yield one statement for each imported name, so that two modules' imports can be compared."""
    if isinstance(node, ast.Import):
        yield from (f"import {alias.name}" for alias in node.names if _is_worth_importing_ahead(alias.name))
    elif (
        isinstance(node, ast.ImportFrom)
        and node.module
        and not node.level
        and _is_worth_importing_ahead(node.module)
    ):
        yield from (f"from {node.module} import {alias.name}" for alias in node.names)


def _is_worth_importing_ahead(module: str) -> bool:
    return module.partition(".")[0] not in _LOADED_ANYWAY
