"""Reads from source code which comparisons decide whether a check fails."""

import ast
import re
from collections.abc import Iterator
from typing import TypeGuard

from ..shared.thresholds import names_a_bound

# The ordering operators, with their names in the `operator` module.
RELATIONS: dict[type[ast.cmpop], str] = {ast.Lt: "lt", ast.LtE: "le", ast.Gt: "gt", ast.GtE: "ge"}

_EXPECTS_FAILURE = re.compile(r"[Rr]aises\w*\(\(?(?:AssertionError|Exception)\b")
_CATCHES = re.compile(r"raises|suppress|subtest|xfail|check|assum|attempt|retr", re.I)

Part = tuple[ast.expr, bool]
"""An expression, and the truth value that it must have."""


def deciding_parts(test: ast.expr, must_be: bool) -> Iterator[Part]:
    """Yield the parts of a condition that can each fail the check by themselves.

    One side of an `or` that must hold is no such part.
    """
    reduction, connective = ("all", ast.And) if must_be else ("any", ast.Or)
    match test:
        case ast.UnaryOp(ast.Not(), operand):
            yield from deciding_parts(operand, not must_be)
        case ast.BoolOp(op, values) if isinstance(op, connective):
            for value in values:
                yield from deciding_parts(value, must_be)
        case ast.Call(ast.Attribute(value, name), []) if name in (reduction, "item"):
            yield from deciding_parts(value, must_be)
        case ast.Call(ast.Attribute(attr=name) | ast.Name(name), [argument]) if name in (reduction, "bool"):
            yield from deciding_parts(argument, must_be)
        case ast.Compare(ops=[_, _, *_]) if not must_be:
            return
        case _:
            yield test, must_be


def check_in(statement: ast.AST) -> tuple[ast.expr, bool, ast.stmt] | None:
    """Return a check's condition, the value that passes, and the statement that raises otherwise.

    Return None if the statement is no check.
    """
    match statement:
        case ast.Assert(test):
            return test, True, statement
        case ast.Expr(ast.Call(ast.Attribute(attr="assertTrue" | "assertFalse" as name), [test, *_])):
            return test, name == "assertTrue", statement
        case ast.If(test, [*_, last]) if always_fails(last):
            return test, False, last
        case ast.If(test, _, [*_, last]) if always_fails(last):
            return test, True, last
    return None


def message_building(statement: ast.AST) -> list[ast.stmt]:
    """Return the statements of a check that only build its message, since it fails whatever they find."""
    check = check_in(statement)
    if not (check and isinstance(statement, ast.If)):
        return []
    block = statement.orelse if check[1] else statement.body
    ways_out = (ast.Return, ast.Continue, ast.Break)
    return [] if any(isinstance(node, ways_out) for child in block for node in ast.walk(child)) else block


def lines_that_must_fail(source: str) -> frozenset[int]:
    """Return the numbers of the lines under `with pytest.raises(AssertionError)` and its relatives."""
    nodes = ast.walk(ast.parse(source)) if "raises" in source.lower() else ()
    return frozenset(
        line
        for node in nodes
        if isinstance(node, ast.With)
        and any(_EXPECTS_FAILURE.search(ast.unparse(item)) for item in node.items)
        for line in range(node.lineno, (node.end_lineno or 0) + 1)
    )


def lines_that_may_catch(source: str) -> frozenset[int]:
    """Return the numbers of the lines whose failure a `try` or a `with` may catch."""
    blocks = (node.body for node in ast.walk(ast.parse(source)) if _may_catch(node))
    return frozenset(
        line for body in blocks for line in range(body[0].lineno, (body[-1].end_lineno or 0) + 1)
    )


def _may_catch(node: ast.AST) -> TypeGuard[ast.Try | ast.With]:
    if isinstance(node, ast.With):
        return any(_CATCHES.search(ast.unparse(item).partition("(")[0]) for item in node.items)
    return bool(getattr(node, "handlers", ()))


def can_fail(node: ast.AST) -> bool:
    """Return whether the node is an assertion, a call of one, or a statement that fails the test."""
    is_assertion = isinstance(node, ast.Call) and _name_of(node).startswith("assert")
    return is_assertion or isinstance(node, ast.Assert) or always_fails(node)


def always_fails(node: ast.AST) -> bool:
    """Return whether the node is a statement that fails the test whenever it is reached."""
    match node:
        case ast.Expr(ast.Call() as call):
            return _name_of(call) == "fail"
    return isinstance(node, ast.Raise | ast.Assert) and _is_unconditional(node)


def _is_unconditional(node: ast.Raise | ast.Assert) -> bool:
    if isinstance(node, ast.Assert):
        return isinstance(node.test, ast.Constant) and not node.test.value
    return "skip" not in ast.unparse(node).partition("(")[0].lower()


def is_bound_first(left: ast.expr, right: ast.expr) -> bool:
    """Return whether the bound is on the left of a comparison, as in `TOL > err`."""
    first, second = (
        isinstance(side, ast.Constant) or names_a_bound(ast.unparse(side)) for side in (left, right)
    )
    return first and not second


def names_closeness(call: ast.Call) -> bool:
    """Return whether the called function has a name such as `allclose` or `isclose`."""
    return _name_of(call).endswith("close")


def _name_of(call: ast.Call) -> str:
    match call.func:
        case ast.Attribute(attr=name) | ast.Name(name):
            return name
    return ""
