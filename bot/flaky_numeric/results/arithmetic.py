"""Works out the value of an arithmetic expression from its syntax tree, without running any code."""

import ast
import math
import operator
from collections.abc import Callable

_OPERATORS: dict[type[ast.AST], Callable[[float, float], float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
}


def fold(node: ast.expr, value_of: Callable[[ast.expr], float | None]) -> float | None:
    """Return an expression's value, or None if it is unknown or undefined.

    `value_of` gives the value of each part that is no arithmetic, such as a literal or a name.
    """
    try:
        match node:
            case ast.UnaryOp(op=ast.USub()):
                operand = fold(node.operand, value_of)
                return None if operand is None else -operand
            case ast.BinOp() if operation := _OPERATORS.get(type(node.op)):
                left, right = fold(node.left, value_of), fold(node.right, value_of)
                return None if left is None or right is None else operation(left, right)
        return value_of(node)
    except (ArithmeticError, ValueError):
        return None
