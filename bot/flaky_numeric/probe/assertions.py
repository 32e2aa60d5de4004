"""Measures `assert error < bound` and `assert allclose(...)`, by extending pytest's own rewriting.

pytest has already put each operand in a variable. A statement after the comparison hands those to us,
so nothing is evaluated twice and the failure's text stays as it was.
"""

import ast
import functools
from collections.abc import Callable, Iterator
from typing import Any

from _pytest.assertion import rewrite

from . import collector, ratios
from .thresholds import is_about_accuracy, is_about_resources, names_a_bound

# pytest's cache of rewritten modules knows nothing of plugins. Change the tag whenever the rewriting changes.
CACHE_TAG = "flaky-numeric-1"

_CLOSENESS = ("allclose", "isclose", "equal", "array_equal")
_EQUALITIES = (("torch", "equal"), ("numpy", "array_equal"))
# An unnamed bound this small is taken for a tolerance; `assert x.max() < 1` is a range check.
_SMALL_BOUND = 0.1


def install() -> None:
    rewriter: Any = rewrite.AssertionRewriter
    run, visit_assert = rewriter.run, rewriter.visit_Assert

    def run_observed(self: Any, module: ast.Module) -> None:
        if not self.is_rewrite_disabled(ast.get_docstring(module) or ""):
            _observe_assert_true(module)
        run(self, module)

    def visit_assert_observed(self: Any, statement: ast.Assert) -> Any:
        self.must_hold = list(_must_hold(statement.test))
        return visit_assert(self, statement)

    rewriter.run, rewriter.visit_Assert = run_observed, visit_assert_observed
    rewriter.visit_Compare = _followed_by(rewriter.visit_Compare, _reports_of_comparison)
    rewriter.visit_Call = _followed_by(rewriter.visit_Call, _reports_of_call)
    vars(rewrite).update(
        flaky_numeric_compared=_compared,
        flaky_numeric_called=_called,
        flaky_numeric_observed=_observed,
        PYC_TAIL=f".{CACHE_TAG}{rewrite.PYC_TAIL}",
    )


def _must_hold(test: ast.expr) -> Iterator[ast.expr]:
    """Under `not` or `or`, a comparison may be false in a healthy test."""
    match test:
        case ast.BoolOp(op=ast.And()):
            for value in test.values:
                yield from _must_hold(value)
        case ast.Call(func=ast.Attribute(attr="all" | "item") as method, args=[]):
            yield from _must_hold(method.value)
        case ast.Call(func=ast.Attribute(attr="all") | ast.Name(id="bool"), args=[argument]):
            yield from _must_hold(argument)
        case _:
            yield test


def _followed_by(visit: Callable[..., Any], reports: Callable[..., list[ast.stmt]]) -> Callable[..., Any]:
    def visit_observed(self: Any, node: ast.expr) -> Any:
        source = ast.unparse(node) if node in self.must_hold else None
        start = len(self.statements)
        result = visit(self, node)
        if source:
            assignments = [added for added in self.statements[start:] if isinstance(added, ast.Assign)]
            self.statements.extend(reports(node, source, assignments))
        return result

    return visit_observed


def _reports_of_comparison(node: ast.Compare, source: str, assignments: list[ast.Assign]) -> list[ast.stmt]:
    evaluated = [added.value for added in assignments if isinstance(added.value, ast.Compare)]
    sides = [node.left, *node.comparators]
    reports = []
    for left, right, comparison in zip(sides, sides[1:], evaluated[-len(node.ops) :], strict=False):
        value, bound = comparison.left, comparison.comparators[0]
        if isinstance(comparison.ops[0], ast.Lt | ast.LtE | ast.Gt | ast.GtE) and _are_plain(value, bound):
            is_floor = isinstance(comparison.ops[0], ast.Gt | ast.GtE)
            if _is_a_bound(left) and not _is_a_bound(right):
                value, bound, is_floor = bound, value, not is_floor
            facts = {"is_floor": ast.Constant(is_floor), "source": ast.Constant(source)}
            reports.append(_report("compared", value=value, bound=bound, **facts))
    return reports


def _is_a_bound(side: ast.expr) -> bool:
    return isinstance(side, ast.Constant) or names_a_bound(ast.unparse(side))


def _reports_of_call(node: ast.Call, source: str, assignments: list[ast.Assign]) -> list[ast.stmt]:
    call = assignments[-1].value if assignments else None
    if not isinstance(call, ast.Call) or not isinstance(result := assignments[-1].targets[0], ast.Name):
        return []
    keywords = [keyword.value for keyword in call.keywords]
    if not _are_plain(call.func, *call.args, *keywords) or is_about_resources(source):
        return []
    names = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
    arguments = {"args": ast.Tuple(call.args, ast.Load()), "kwargs": ast.Dict(list(names), keywords)}
    return [_report("called", function=call.func, result=ast.Name(result.id, ast.Load()), **arguments)]


def _are_plain(*operands: ast.expr) -> bool:
    return all(isinstance(operand, ast.Name | ast.Constant) for operand in operands)


def _report(hook: str, **arguments: ast.expr) -> ast.stmt:
    keywords = [ast.keyword(name, value) for name, value in arguments.items()]
    return ast.Expr(ast.Call(_hook(hook, "lambda **_: None"), [], keywords))


def _hook(name: str, otherwise: str) -> ast.expr:
    """With a stand-in, because a rewritten function can be pickled into a process that has no probe."""
    builtins, module = ast.Name("@py_builtins", ast.Load()), ast.Name("@pytest_ar", ast.Load())
    stand_in = ast.parse(otherwise, mode="eval").body
    for part in ast.walk(stand_in):
        # Without a place of their own, these parts are given the assertion's.
        for place in part._attributes:
            delattr(part, place)
    arguments = [module, ast.Constant(f"flaky_numeric_{name}"), stand_in]
    return ast.Call(ast.Attribute(builtins, "getattr", ast.Load()), arguments, [])


def _observe_assert_true(module: ast.Module) -> None:
    """`self.assertTrue(allclose(a, b))` is no `assert`, so the callee is wrapped at that one place."""
    for node in ast.walk(module):
        match node:
            case ast.Call(func=ast.Attribute(attr="assertTrue"), args=[ast.Call() as call, *_]):
                if not ast.unparse(call.func).endswith("close"):
                    continue
                wrapper = ast.Call(_hook("observed", "lambda function: function"), [], [])
                for part in ast.walk(wrapper):
                    ast.copy_location(part, call)
                wrapper.args, call.func = [call.func], wrapper


def _compared(*, value: Any, bound: Any, is_floor: bool, source: str) -> None:
    if collector.is_compiling() or collector.active is None:
        return
    collector.measure(None, threshold, value, bound, is_floor, source)


def threshold(value: Any, bound: Any, is_floor: bool, source: str) -> ratios.Figures | None:
    if is_about_resources(source):
        return None
    is_small = isinstance(bound, float) and bound <= _SMALL_BOUND and not is_floor
    if is_small or is_about_accuracy(source) or (collector.active and collector.active.thorough):
        return ratios.of_threshold(value, bound, is_floor, source)
    return None


def _observed(function: Callable[..., Any]) -> Callable[..., Any]:
    if collector.is_compiling():
        return function
    return functools.partial(_call_and_report, function)


def _call_and_report(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    result = function(*args, **kwargs)
    _called(function=function, result=result, args=args, kwargs=kwargs)
    return result


def _called(*, function: Any, result: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    if collector.is_compiling() or collector.active is None:
        return
    collector.measure(result if isinstance(result, bool) else None, _closeness, function, args, kwargs)


def _closeness(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ratios.Figures | None:
    """Only for the libraries' own functions: a project's `allclose` may have another rule."""
    if function.__name__ not in _CLOSENESS:
        return None
    owner = getattr(function, "__self__", None)
    if type(owner).__module__.startswith("torch"):
        library, args = "torch", (owner, *args)
    else:
        library = function.__module__.partition(".")[0]
    if library == "math":
        actual, expected = sorted(args, key=abs)
        return ratios.of_scalars(
            actual, expected, kwargs.get("rel_tol", 1e-9), kwargs.get("abs_tol", 0), "max"
        )
    measure = ratios.of_tensors if library == "torch" else ratios.of_arrays
    if function.__name__.endswith("equal"):
        # Worth its cost only in a trial, where the size of a difference matters.
        is_wanted = (
            (library, function.__name__) in _EQUALITIES and collector.active and collector.active.thorough
        )
        return measure(args[0], args[1], 0, 0, False) if is_wanted else None
    return measure(*_with_defaults(*args, **kwargs)) if library in ("torch", "numpy", "jax", "mlx") else None


def _with_defaults(
    actual: Any, expected: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> tuple[Any, Any, float, float, bool]:
    return actual, expected, rtol, atol, equal_nan
