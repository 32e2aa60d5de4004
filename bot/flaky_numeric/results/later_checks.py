"""Reads a test's source for what it would have gone on to check, had it not stopped at its failure."""

import ast
from collections.abc import Iterator, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)


def goes_on_after(module: ast.Module, line: int) -> bool:
    """Tell whether the function that stopped at that line had an assertion, a call or a loop's turn left."""
    for statement, later in reversed(list(_enclosing(module.body, line))):
        if isinstance(statement, _FUNCTIONS):
            break
        is_repeated = isinstance(statement, _LOOPS) or (
            isinstance(statement, ast.Expr) and isinstance(statement.value, _COMPREHENSIONS)
        )
        # The test does go on after a subtest that fails.
        if _is_subtest(statement):
            break
        if is_repeated or any(
            isinstance(node, ast.Assert | ast.Call) for rest in later for node in ast.walk(rest)
        ):
            return True
    return False


def _enclosing(block: Sequence[ast.stmt], line: int) -> Iterator[tuple[ast.stmt, Sequence[ast.stmt]]]:
    """Yield the statements around a line, outermost first, each with those that follow it in its block."""
    for index, statement in enumerate(block):
        if statement.lineno <= line <= (statement.end_lineno or statement.lineno):
            yield statement, block[index + 1 :]
            for owner in (statement, *getattr(statement, "handlers", ()), *getattr(statement, "cases", ())):
                for name in ("body", "orelse", "finalbody"):
                    yield from _enclosing(getattr(owner, name, ()), line)


def _is_subtest(statement: ast.stmt) -> bool:
    items = statement.items if isinstance(statement, ast.With) else []
    return any("subtest" in ast.unparse(item.context_expr).partition("(")[0].lower() for item in items)
