"""Rewrites a project's helper so that it reports its comparisons.

The function keeps its own body, and gains a copy that runs only while a test is being measured. So a
compiler, or a process without the probe, meets the code as it was written.
"""

import ast
import builtins
import copy
from collections.abc import Callable, Collection, Iterator
from typing import Any

from ..shared.thresholds import is_about_a_share, is_about_resources, looks_like_a_tolerance
from .assert_syntax import (
    RELATIONS,
    can_fail,
    check_in,
    deciding_parts,
    is_bound_first,
    message_building,
    names_closeness,
)
from .checks import Site
from .going_on import single_checks

# `probe/measure/helpers.py` stands under this name among the builtins.
HOOKS = "_flaky_numeric_helpers"
_BUILTINS = "@py_builtins"
_SCOPES = (ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef, ast.Lambda)

Choice = Callable[[tuple[str, ...], ast.FunctionDef], bool]
"""A function that tells whether another is a helper, from its qualified name and its source."""


def instrument(
    module: ast.Module, is_helper: Choice, is_for_pytest: bool, is_script: bool = False, goes_on: bool = False
) -> bool:
    """Instrument a module's helpers in place, and return whether anything changed.

    `is_for_pytest` leaves each `assert` to pytest's rewriter. `is_script` covers the top level too.
    `goes_on` lets the functions run on past a failed check.
    """
    everything = list(functions_in(module))
    chosen = [function for name, function in everything if is_helper(name, function)]
    called = {
        node.func.id
        for function in chosen
        for node in ast.walk(function)
        if isinstance(node, ast.Call) and isinstance(node.func, ast.Name) and not _is_test(function)
    }
    # A helper may leave the comparison itself to a function beside it.
    chosen += [
        function
        for name, function in everything
        if name[0] in called and not function.decorator_list and function not in chosen
    ]
    changed = [_add_measured_body(function, is_for_pytest, goes_on) for function in reversed(chosen)]
    if is_script:
        changed.append(_Reporting(module.body, is_for_pytest).has_sites)
    start = next((at for at, statement in enumerate(module.body) if not _must_come_first(statement)), 0)
    module.body.insert(start, ast.Import([ast.alias("builtins", _BUILTINS)]))
    ast.fix_missing_locations(module)
    return any(changed)


def functions_in(
    node: ast.AST, outer: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], ast.FunctionDef]]:
    """Yield each function with its qualified name, before the functions inside it."""
    for child in ast.iter_child_nodes(node):
        name = (*outer, child.name) if isinstance(child, ast.FunctionDef | ast.ClassDef) else outer
        if isinstance(child, ast.FunctionDef):
            yield name, child
        if not isinstance(child, ast.expr):
            yield from functions_in(child, name)


def _is_test(function: ast.FunctionDef) -> bool:
    return function.name.startswith("test")


def _must_come_first(statement: ast.stmt) -> bool:
    match statement:
        case ast.Expr(ast.Constant(str())) | ast.ImportFrom("__future__"):
            return True
    return False


def _own_nodes(nodes: list[ast.stmt]) -> Iterator[ast.AST]:
    """Yield the nodes of some statements, without entering the functions and classes among them."""
    waiting: list[ast.AST] = list(nodes)
    while waiting:
        if not isinstance(node := waiting.pop(), _SCOPES):
            yield node
            waiting.extend(ast.iter_child_nodes(node))


def _add_measured_body(function: ast.FunctionDef, is_for_pytest: bool, goes_on: bool) -> bool:
    """Give a function a second body that reports its comparisons.

    Return False if it has nothing to report.
    """
    docstring = function.body[: int(ast.get_docstring(function) is not None)]
    original = function.body[len(docstring) :]
    nodes = list(_own_nodes(original))
    if any(isinstance(node, ast.Yield | ast.YieldFrom) for node in nodes):
        return False
    measured, fails = copy.deepcopy(original), any(map(can_fail, nodes))
    passable = single_checks(_own_nodes(measured)) if goes_on else set()
    if not (_Reporting(measured, is_for_pytest).has_sites or passable or (fails and not _is_test(function))):
        return False
    measured = list(map(_PassingOver(passable).visit, measured))
    if _is_test(function) and goes_on:
        # On the `def`, so that the line which this adds to a traceback is no check.
        measured = [ast.copy_location(ast.With([ast.withitem(_hook("WholeTest"))], measured), function)]
    elif not _is_test(function):
        returns = any(isinstance(node, ast.Return) and node.value for node in nodes)
        measured = [
            ast.With([ast.withitem(_hook("Call", ast.Constant(fails), ast.Constant(returns)))], measured)
        ]
    module = ast.Name(_BUILTINS, ast.Load())
    is_there = ast.Call(ast.Attribute(module, "hasattr", ast.Load()), [module, ast.Constant(HOOKS)], [])
    is_off = ast.UnaryOp(ast.Not(), ast.BoolOp(ast.And(), [is_there, _hook("is_measuring")]))
    function.body = [*docstring, ast.copy_location(ast.If(is_off, original, measured), original[0])]
    return True


def _hook(name: str, *arguments: ast.expr) -> ast.Call:
    # As a bare name it would stop `torch.compile`, which takes each builtin for a function or a constant.
    hooks = ast.Attribute(ast.Name(_BUILTINS, ast.Load()), HOOKS, ast.Load())
    return ast.Call(ast.Attribute(hooks, name, ast.Load()), list(arguments), [])


class _PassingOver(ast.NodeTransformer):
    """Puts each of the given statements under the hook that can pass over its failure."""

    def __init__(self, statements: Collection[ast.AST]) -> None:
        self._statements = statements

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.stmt) and node in self._statements:
            return ast.copy_location(ast.With([ast.withitem(_hook("OneCheck"))], [node]), node)
        return self.generic_visit(node)


class _Reporting(ast.NodeTransformer):
    """Rewrites the given statements in place, so that their comparisons and checks call the hooks."""

    def __init__(self, statements: list[ast.stmt], is_for_pytest: bool) -> None:
        self.has_sites, self._is_for_pytest = False, is_for_pytest
        checks = filter(None, map(check_in, _own_nodes(statements)))
        self._deciding = {
            part: (must_be, raising)
            for test, passing, raising in checks
            for part, must_be in deciding_parts(test, passing)
        }
        messages = [statement for node in _own_nodes(statements) for statement in message_building(node)]
        self._in_messages = set(_own_nodes(messages))
        statements[:] = [self.visit(statement) for statement in statements]

    def visit(self, node: ast.AST) -> Any:
        if isinstance(node, ast.Global | ast.Nonlocal):
            # The original body has declared it, and a second time would be an error.
            return ast.copy_location(ast.Pass(), node)
        if isinstance(node, _SCOPES) or (self._is_for_pytest and isinstance(node, ast.Assert)):
            return node
        if not isinstance(node, ast.Compare | ast.Call) or node in self._in_messages:
            return self.generic_visit(node)
        source = ast.unparse(node)
        must_be, place = self._deciding.get(node, (None, node))
        self.generic_visit(node)
        if is_about_resources(source):
            return node
        if isinstance(node, ast.Call):
            # Some builtins, such as `eval`, look at their caller's frame.
            is_builtin = isinstance(node.func, ast.Name) and hasattr(builtins, node.func.id)
            if is_builtin or not (must_be or names_closeness(node)):
                return node
            self.has_sites = True
            node.func = _placed(_hook("observed", node.func, ast.Constant(bool(must_be))), node)
            return ast.copy_location(node, place)
        relation = RELATIONS.get(type(node.ops[0])) if len(node.ops) == 1 else None
        if not relation or not (
            must_be is not None or looks_like_a_tolerance(source) or is_about_a_share(source)
        ):
            return node
        self.has_sites = True
        site = Site(relation, is_bound_first(node.left, node.comparators[0]), must_be, source)
        facts = ast.Tuple(list(map(ast.Constant, site)), ast.Load())
        # On the line that raises, so that a pass is put down to the same line as a failure.
        return _placed(_hook("compare", node.left, node.comparators[0], facts), place)


def _placed(call: ast.Call, place: ast.AST) -> ast.Call:
    for node in (call, call.func):
        ast.copy_location(node, place)
        node.end_lineno, node.end_col_offset = node.lineno, node.col_offset
    return call
