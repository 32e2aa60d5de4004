"""Recognises a plain setter: a function whose whole job is to set global state.

A test that calls one has asked for the state. Any other library code leaves it behind as a side effect.
"""

import ast
import functools
import inspect
import re
import textwrap
from types import CodeType

# The calls that a plain setter may make: to set, read and validate options, and to log.
_PLAIN_CALL = re.compile(
    r"""_*(?: (?:set|get|use|enable|disable|allow|is|has|are)(?:_\w+)? | \w*seed\w* | set(?:attr|err)
    | get(?:attr|env|err) | hasattr | isinstance | update | pop | lower | upper | strip | format | join
    | items | super | __setattr__ | __setitem__
    | bool | int | str | device | print | warn\w* | debug | info | log | \w+Error )""",
    re.X,
)
_DOES_MORE = (ast.Yield, ast.YieldFrom, ast.Await, ast.While, ast.With, ast.BinOp, ast.AugAssign)
_NAMED_AS_SETTER = re.compile(r"_*(?:set|use|enable|disable|allow|config|register|update|toggle)|.*seed")
_ASSIGNMENTS = ("__setattr__", "__setitem__", "__delattr__", "__delitem__")


@functools.cache
def is_plain_setter(code: CodeType) -> bool:
    """Return whether a function's source shows that its whole job is to set state."""
    # A constructor, a context manager's entry, or a module's import.
    if code.co_name.startswith(("__", "<")) and code.co_name not in _ASSIGNMENTS:
        return False
    try:
        function = ast.parse(textwrap.dedent(inspect.getsource(code))).body[0]
    except (OSError, SyntaxError):
        return False
    if not (isinstance(function, ast.FunctionDef) and all(map(_only_sets, function.body))):
        return False
    if _keeps_an_earlier_value(function):
        return False
    given = {arg.arg for arg in function.args.args} - {"self", "cls"}
    has_another_job = any(_suggests_another_job(node, given) for node in ast.walk(function))
    return bool(_NAMED_AS_SETTER.match(code.co_name)) or not has_another_job


def subject_of(name: str) -> str:
    """Return a setter's name without its verb, which leaves what it sets."""
    return re.sub(r"^_*(?:set|reset|unset|restore|clear|use|enable|disable)_?", "", name)


def _keeps_an_earlier_value(function: ast.FunctionDef) -> bool:
    """Return whether an earlier write decides if the function writes again.

    Then a later call does nothing.
    """
    nodes = list(ast.walk(function))
    parameters = {node.arg for node in nodes if isinstance(node, ast.arg)} - {"self", "cls"}
    written = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
    for node in nodes:
        if isinstance(node, ast.Attribute | ast.Subscript) and isinstance(node.ctx, ast.Store):
            written.add(ast.unparse(node.value if isinstance(node, ast.Subscript) else node))
    branches = (node for node in nodes if isinstance(node, ast.If | ast.IfExp))
    return any(_decides_the_write(node, written, parameters) for node in branches)


def _decides_the_write(branch: ast.If | ast.IfExp, written: set[str], parameters: set[str]) -> bool:
    kinds = {type(node) for node in ast.walk(branch)}
    condition = list(ast.walk(branch.test))
    read = set(map(ast.unparse, condition))
    # Refusing a value aloud, skipping an equal one, or only logging hides nothing.
    skips_an_equal = bool(read & parameters) and any(
        isinstance(node, ast.Eq | ast.NotEq) for node in condition
    )
    only_logs = kinds.isdisjoint((ast.Store, ast.Return, ast.IfExp))
    # `if not enabled: enabled = True` ends alike whatever came before.
    only_sets_flags = all(
        isinstance(node.value, ast.Constant) and isinstance(node.value.value, bool)
        for node in ast.walk(branch)
        if isinstance(node, ast.Assign)
    ) and kinds.isdisjoint((ast.Is, ast.Return, ast.IfExp, ast.Call))
    is_harmless = ast.Raise in kinds or skips_an_equal or only_logs or only_sets_flags
    return bool(read & written) and not is_harmless


def _suggests_another_job(node: ast.AST, parameters: set[str]) -> bool:
    """Return whether a node suggests that the function sets state only in passing, as to fill a cache."""
    match node:
        case ast.Return(value=None | ast.Name(id="self") | ast.Constant()):
            return False
        case ast.Attribute(value=ast.Name(id=name), ctx=ast.Load()) if name in parameters:
            return True
    return isinstance(node, ast.Return | ast.For)


def _only_sets(node: ast.AST) -> bool:
    match node:
        case ast.Raise():
            return True
        case ast.Call(func=ast.Name(id=name) | ast.Attribute(attr=name)) if _PLAIN_CALL.fullmatch(name):
            pass
        case ast.Call():
            return False
    return not isinstance(node, _DOES_MORE) and all(map(_only_sets, ast.iter_child_nodes(node)))
