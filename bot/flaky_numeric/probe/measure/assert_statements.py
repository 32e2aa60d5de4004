"""Measures `assert error < bound` and `assert allclose(...)`, by extending pytest's own rewriting.

pytest has already put each operand in a variable. A statement after the comparison hands those to us,
so nothing is evaluated twice and the failure's text stays as it was.
"""

import ast
from collections.abc import Callable
from typing import Any

from _pytest.assertion import rewrite

from ..shared.thresholds import is_about_resources
from . import checks
from .assert_syntax import RELATIONS, deciding_parts, is_bound_first, names_closeness

# pytest's cache of rewritten modules knows nothing of plugins. Change the tag whenever the rewriting changes.
CACHE_TAG = "flaky-numeric-2"


def install() -> None:
    """Extend pytest's assertion rewriter, so that each `assert` also reports its operands to `checks.py`."""
    rewriter: Any = rewrite.AssertionRewriter
    run, visit_assert = rewriter.run, rewriter.visit_Assert

    def run_observed(self: Any, module: ast.Module) -> None:
        if not self.is_rewrite_disabled(ast.get_docstring(module) or ""):
            _observe_assert_true(module)
        run(self, module)

    def visit_assert_observed(self: Any, statement: ast.Assert) -> Any:
        self.must_be = dict(deciding_parts(statement.test, True))
        return visit_assert(self, statement)

    rewriter.run, rewriter.visit_Assert = run_observed, visit_assert_observed
    rewriter.visit_Compare = _followed_by(rewriter.visit_Compare, _reports_of_comparison)
    rewriter.visit_Call = _followed_by(rewriter.visit_Call, _reports_of_call)
    vars(rewrite).update(
        flaky_numeric_compared=checks.compared,
        flaky_numeric_called=checks.called,
        flaky_numeric_observed=checks.observed,
        PYC_TAIL=f".{CACHE_TAG}{rewrite.PYC_TAIL}",
    )


def _followed_by(visit: Callable[..., Any], reports: Callable[..., list[ast.stmt]]) -> Callable[..., Any]:
    """Wrap a method of pytest's rewriter, so that the statements from `reports` follow those that it adds."""

    def visit_observed(self: Any, node: ast.expr) -> Any:
        source, start = ast.unparse(node), len(self.statements)
        result = visit(self, node)
        assignments = [added for added in self.statements[start:] if isinstance(added, ast.Assign)]
        self.statements.extend(reports(node, source, self.must_be.get(node), assignments))
        return result

    return visit_observed


def _reports_of_comparison(
    node: ast.Compare, source: str, must_be: bool | None, assignments: list[ast.Assign]
) -> list[ast.stmt]:
    """Return a call of `checks.compared` for each ordering that pytest has just assigned to a variable."""
    evaluated = [added for added in assignments if isinstance(added.value, ast.Compare)][-len(node.ops) :]
    sides = [node.left, *node.comparators]
    reports = []
    for left, right, added in zip(sides, sides[1:], evaluated, strict=False):
        match added:
            case ast.Assign([ast.Name(result)], ast.Compare(first, [relation], [second])):
                if type(relation) in RELATIONS and _are_plain(first, second):
                    facts = (RELATIONS[type(relation)], is_bound_first(left, right), must_be, source)
                    values = {"left": first, "right": second, "result": ast.Name(result, ast.Load())}
                    site = ast.Tuple(list(map(ast.Constant, facts)), ast.Load())
                    reports.append(_report("compared", site=site, **values))
    return reports


def _reports_of_call(
    node: ast.Call, source: str, must_be: bool | None, assignments: list[ast.Assign]
) -> list[ast.stmt]:
    """Return a call of `checks.called` for the call that pytest has just assigned, if it may be a check."""
    call = assignments[-1].value if assignments else None
    if not isinstance(call, ast.Call) or not isinstance(result := assignments[-1].targets[0], ast.Name):
        return []
    keywords = [keyword.value for keyword in call.keywords]
    is_wanted = (must_be or names_closeness(node)) and not is_about_resources(source)
    if not (is_wanted and _are_plain(call.func, *call.args, *keywords)):
        return []
    names = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
    arguments = {"args": ast.Tuple(call.args, ast.Load()), "kwargs": ast.Dict(list(names), keywords)}
    answer = {"result": ast.Name(result.id, ast.Load()), "decides": ast.Constant(bool(must_be))}
    return [_report("called", function=call.func, **answer, **arguments)]


def _are_plain(*operands: ast.expr) -> bool:
    return all(isinstance(operand, ast.Name | ast.Constant) for operand in operands)


def _report(hook: str, **arguments: ast.expr) -> ast.stmt:
    keywords = [ast.keyword(name, value) for name, value in arguments.items()]
    return ast.Expr(ast.Call(_hook(hook, "lambda **_: None"), [], keywords))


def _hook(name: str, otherwise: str) -> ast.expr:
    """Return an expression that looks up one of our hooks, and falls back on the source code `otherwise`.

    A rewritten function can be pickled into a process that has no probe.
    """
    builtins, module = ast.Name("@py_builtins", ast.Load()), ast.Name("@pytest_ar", ast.Load())
    stand_in = ast.parse(otherwise, mode="eval").body
    for part in ast.walk(stand_in):
        # Without a place of their own, these parts are given the assertion's.
        for place in part._attributes:
            delattr(part, place)
    arguments = [module, ast.Constant(f"flaky_numeric_{name}"), stand_in]
    return ast.Call(ast.Attribute(builtins, "getattr", ast.Load()), arguments, [])


def _observe_assert_true(module: ast.Module) -> None:
    """Wrap the inner call of `self.assertTrue(allclose(a, b))`, which is no `assert` statement."""
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Attribute(attr="assertTrue"), args=[ast.Call() as call, *_]):
                if not names_closeness(call):
                    continue
                wrapper = ast.Call(_hook("observed", "lambda function: function"), [], [])
                for part in ast.walk(wrapper):
                    ast.copy_location(part, call)
                wrapper.args, call.func = [call.func], wrapper
