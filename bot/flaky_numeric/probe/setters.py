"""Recognises a plain setter: a function whose whole job is to set global state.

A test that calls one has asked for the state. Any other library code leaves it behind as a side effect.
"""

import ast
import inspect
import re
import textwrap
from types import CodeType

# Setting, reading and validating options, and saying so.
_PLAIN_CALL = re.compile(
    r"""_*(?: (?:set|get|use|enable|disable|allow|is|has|are)(?:_\w+)? | \w*seed\w* | set(?:attr|err|default)
    | get(?:attr|env|err) | hasattr | isinstance | update | pop | lower | upper | strip | format | join
    | bool | int | str | device | print | warn\w* | debug | info | log | \w+Error )""",
    re.X,
)
_DOES_MORE = (ast.Yield, ast.YieldFrom, ast.Await, ast.For, ast.While, ast.With, ast.BinOp, ast.AugAssign)


def is_plain_setter(code: CodeType) -> bool:
    # A constructor, a context manager's entry, or a module's import.
    if code.co_name.startswith(("__", "<")):
        return False
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return False
    return isinstance(function, ast.FunctionDef) and all(map(_only_sets, function.body))


def _only_sets(node: ast.AST) -> bool:
    match node:
        case ast.Raise():
            return True
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if _PLAIN_CALL.fullmatch(name):
            pass
        case ast.Call():
            return False
    return not isinstance(node, _DOES_MORE) and all(map(_only_sets, ast.iter_child_nodes(node)))
