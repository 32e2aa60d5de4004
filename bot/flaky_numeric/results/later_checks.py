"""Reads a test's source for what it would have gone on to check, had it not stopped at its failure."""

import ast
import re
from collections.abc import Collection, Iterator, Sequence

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_LOOPS = (ast.For, ast.AsyncFor, ast.While)
_COMPREHENSIONS = (ast.ListComp, ast.SetComp, ast.DictComp, ast.GeneratorExp)
_CHECKS = re.compile(r"assert|check|verify|compare|expect|validate|allclose", re.I)
_REPORTS = re.compile(r"p?print|_?log(?:ger|ging)?\.\w+|(?:warnings\.)?warn|[\w.]+\.(?:append|write)", re.I)
_SET_UP = re.compile(r"(?:async)?set_?up(?:_?(?:class|module|method|function))?", re.I)


def is_example(line: str) -> bool:
    """Return whether the line begins an example of a doctest."""
    return line.lstrip().startswith(">>> ")


def is_followed_by(examples: Collection[int], line: int, module: ast.Module | None) -> bool:
    """Return whether a line in `examples` comes after `line` in the same docstring or text file."""
    around = list(_enclosing(module.body, line)) if module else []
    end = (around[-1][0].end_lineno or line) if around else max(examples)
    return any(line < example <= end for example in examples)


def goes_on_after(module: ast.Module, line: int, is_test_code: bool) -> bool:
    """Return whether the function that stopped at `line` had a check, a loop's turn or the test left."""
    for depth, (statement, later) in enumerate(reversed(list(_enclosing(module.body, line)))):
        if isinstance(statement, _FUNCTIONS):
            return _is_setting_up(statement, line)
        # The test does go on after a subtest that fails.
        if _is_subtest(statement):
            break
        if isinstance(statement, _LOOPS) or (depth == 0 and _has_several_checks(statement)):
            return True
        if depth == 1 and _raises_for_several(statement, line):
            return True
        if any(_may_check(node, is_test_code) for rest in later for node in ast.walk(rest)):
            return True
    return False


def _is_setting_up(function: ast.FunctionDef | ast.AsyncFunctionDef, line: int) -> bool:
    """Return whether the line runs before the test's body. What follows a fixture's `yield` runs after it."""
    names = (ast.unparse(expression).partition("(")[0] for expression in function.decorator_list)
    is_fixture = any(name.endswith("fixture") for name in names)
    yields = [node.lineno for node in ast.walk(function) if isinstance(node, ast.Yield | ast.YieldFrom)]
    return (is_fixture or bool(_SET_UP.fullmatch(function.name))) and line <= max(yields, default=line)


def _may_check(node: ast.AST, is_test_code: bool) -> bool:
    """Return whether the node may check something.

    Any call in test code counts. Elsewhere, most calls only compute a result or build a message.
    """
    match node:
        case ast.Assert() | ast.Raise():
            return True
        case ast.Expr(ast.Call(function)):
            return not _REPORTS.fullmatch(ast.unparse(function))
        case ast.Call():
            return is_test_code or _is_named_as_check(node)
    return False


def _is_named_as_check(node: ast.AST) -> bool:
    return isinstance(node, ast.Call) and bool(_CHECKS.search(ast.unparse(node.func).rpartition(".")[2]))


def _has_several_checks(statement: ast.stmt) -> bool:
    """Return whether the statement stops at the first of several checks. Its message is ignored."""
    value = getattr(statement, "test", None) or getattr(statement, "value", None)
    if not isinstance(value, ast.expr):
        return False
    return isinstance(value, _COMPREHENSIONS) or any(map(_stops_early, ast.walk(value)))


def _raises_for_several(statement: ast.stmt, line: int) -> bool:
    """Return whether the statement is like `if a or b: raise`, where `a` being true hides `b`."""
    if not isinstance(statement, ast.If) or not (failing := list(_enclosing(statement.body, line))):
        return False
    match statement.test:
        case (
            ast.BoolOp(ast.Or())
            | ast.Call(ast.Name("any"))
            | ast.UnaryOp(ast.Not(), ast.BoolOp(ast.And()) | ast.Call(ast.Name("all")))
        ):
            return not isinstance(failing[0][0], ast.Assert)
    return False


def _stops_early(node: ast.AST) -> bool:
    match node:
        case ast.BoolOp(ast.And()) | ast.Call(ast.Name("all" | "any")):
            return True
    return isinstance(node, _COMPREHENSIONS) and any(map(_is_named_as_check, ast.walk(node)))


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
