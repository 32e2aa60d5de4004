"""Lists the bounds in one Python file, and knows which names stand for a bound."""

import ast
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Literal

from flaky_numeric.probe.shared.thresholds import is_a_score, is_about_accuracy, is_about_resources, words_of
from flaky_numeric.results.arithmetic import fold

BoundKind = Literal["tolerance", "allowance", "digits", "floor"]
"""What a bound limits. An `allowance` is a share or count of elements that may miss. For `digits` and
`floor`, less is looser.
"""

Parameters = Mapping[str, float | None]

_TOLERANCES = {"tol", "tols", "atol", "atols", "rtol", "rtols", "tolerance", "tolerances", "maxulp", "nulp"}
_LIMITS = {"max", "min", "threshold", "thresholds", "thresh", "bound", "limit", "allowed", "allow"}
_ERRORS = {"err", "error", "diff", "mse", "nmse", "rmse", "mae", "ulp", "ulps"}
_MISSES = {"mismatch", "mismatches", "mismatched", "outlier", "outliers"}

_CHECKER = re.compile(
    r"assert|check|close|compar|verif|valid|match|approx|equal|expect|test|tol|^dict$|partial", re.I
)
_SOLVER = re.compile(
    r"solve|odeint|minimi[sz]e|optim|pinv|rank|lstsq|quad|root|gmres|cg\b|bicg|lbfgs|eig|fit", re.I
)

# The parameters after the two operands, in order, with their defaults. None depends on the dtype.
_CLOSE: Parameters = {"rtol": 1e-5, "atol": 1e-8}
_PARAMETERS: Mapping[str, Parameters] = {
    "allclose": _CLOSE,
    "isclose": _CLOSE,
    "math.isclose": {"rel_tol": 1e-9, "abs_tol": 0},
    "assert_allclose": {"rtol": 1e-7, "atol": 0},
    "assert_close": {"rtol": None, "atol": None},
    "assertEqual": {"msg": None, "rtol": None, "atol": None},
    "assertAlmostEqual": {"places": 7},
    "assert_almost_equal": {"decimal": 7},
    "assert_array_almost_equal": {"decimal": 6},
    "assert_approx_equal": {"significant": 7},
    "approx": {"rel": 1e-6, "abs": 1e-12},
    "assert_array_equal": {"rtol": 0, "atol": 0},
    "torch.equal": {"rtol": 0, "atol": 0},
}
# What torch allows float32. Only a bound above these is surely more than the default.
TORCH_DEFAULTS = {"rtol": 1.3e-6, "atol": 1e-5}
# The decorators with which PyTorch's own tests set a tolerance.
_OVERRIDES = ("precisionOverride", "toleranceOverride")
_ORDERINGS = {
    "assertLess": False,
    "assertLessEqual": False,
    "assertGreater": True,
    "assertGreaterEqual": True,
}
"""For each of unittest's comparisons, whether its second argument is a floor."""

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef


@dataclass(frozen=True, slots=True)
class Bound:
    """Describes one tolerance or threshold in the source."""

    scope: str
    name: str
    subject: str
    """The source of what is bounded, by which the bound is known again after an edit."""
    kind: BoundKind
    value: float | None
    """The bound's number, or None for a default that depends on the dtype."""
    line: int
    unit: str = ""
    """The part of the bound that is no constant, as `tol` in `10 * tol`."""
    constant: str = ""
    """The name of the constant, if the bound only refers to one."""


def parameters_of(callee: str) -> Parameters:
    """Return a known assertion's parameters after its two operands, with their defaults."""
    return _PARAMETERS.get(callee) or _PARAMETERS.get(callee.rpartition(".")[2], {})


def bound_kind_of(name: str) -> BoundKind | None:
    """Return the kind of bound that a name stands for, or None if it stands for none."""
    words = words_of(name)
    if is_about_resources(name) or (
        words & {"solver", "convergence", "fault", "retries", "count"} and not words & _MISSES
    ):
        return None
    if words & _MISSES and (len(words) > 1):
        return "allowance"
    if words & _TOLERANCES or (words & _LIMITS and words & _ERRORS):
        return "tolerance"
    if words & _LIMITS and is_a_score(name):
        return "floor"
    return "digits" if name.lower() in ("places", "decimal") else None


def kind_of_argument(name: str, callee: str) -> BoundKind | None:
    """Return the kind of bound that an argument of a call stands for, or None if it stands for none.

    A solver's `tol` says when to stop, not what passes.
    """
    function = callee.rpartition(".")[2]
    if name in parameters_of(callee) and name != "msg":
        return bound_kind_of(name) or ("digits" if name == "significant" else "tolerance")
    if _CHECKER.search(function):
        return "tolerance" if name in ("delta", "prec") else bound_kind_of(name)
    is_telling = name != "tol" and bound_kind_of(name) != "digits" and not _SOLVER.search(function)
    return bound_kind_of(name) if is_telling else None


def bounds_in(tree: ast.Module) -> list[Bound]:
    return list(_Scope("", tree, {}).bounds())


def _own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """Yield a node's descendants in the source's order, without entering the definitions among them."""
    for child in ast.iter_child_nodes(node):
        yield child
        if not isinstance(child, Definition):
            yield from _own_nodes(child)


def _assignments(node: ast.AST) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Yield each target that a statement assigns, with its value."""
    if isinstance(node, ast.Assign | ast.AnnAssign) and node.value:
        for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value
    elif isinstance(node, ast.AugAssign):
        yield node.target, ast.copy_location(ast.BinOp(node.target, node.op, node.value), node)


def _cells(row: ast.expr) -> list[ast.expr]:
    """Return the values in one row of a `parametrize`: a `pytest.param`, a sequence or a lone value."""
    if isinstance(row, ast.Call):
        return row.args
    return row.elts if isinstance(row, ast.Tuple | ast.List) else [row]


class _Scope:
    """Finds the bounds in a module, a class or a function, and keeps track of its numeric constants."""

    def __init__(self, name: str, node: ast.AST, outer: Mapping[str, float]) -> None:
        self._name, self._node = name, node
        self._constants = dict(outer)

    def bounds(self) -> Iterator[Bound]:
        inner = []
        for node in _own_nodes(self._node):
            if isinstance(node, Definition):
                inner.append(node)
            yield from self._of_node(node)
        for definition in inner:
            yield from _Scope(
                f"{self._name}::{definition.name}".removeprefix("::"), definition, self._constants
            ).bounds()

    def _of_node(self, node: ast.AST) -> Iterator[Bound]:
        for target, value in _assignments(node):
            yield from self._of_assignment(ast.unparse(target).removeprefix("self."), value)
        match node:
            case ast.Call():
                yield from self._of_call(node, ast.unparse(node.func))
            case ast.arguments():
                positional = zip((node.posonlyargs + node.args)[::-1], node.defaults[::-1], strict=False)
                for parameter, default in (*positional, *zip(node.kwonlyargs, node.kw_defaults, strict=True)):
                    if default and (kind := kind_of_argument(parameter.arg, self._name.rpartition("::")[2])):
                        yield from self._of_expression(default, parameter.arg, "", kind)
            case ast.Dict():
                yield from self._of_dict(node)
            case ast.Return(value=ast.expr() as value) if kind := self._returned_kind(value):
                yield from self._of_expression(value, self._name.rpartition("::")[2], "", kind)
            case ast.Assert(test=test) | ast.Return(value=ast.Compare() as test):
                yield from self._of_condition(test, must_hold=True, is_assertion=isinstance(node, ast.Assert))
            case ast.If(body=[ast.Raise() | ast.Expr(ast.Call(func=ast.Attribute(attr="fail")))]):
                yield from self._of_condition(node.test, must_hold=False, is_assertion=False)

    def _returned_kind(self, value: ast.expr) -> BoundKind | None:
        """Return the kind of bound that a function such as `get_tolerances` returns.

        A function such as `within_tolerance` returns a comparison, which is no bound.
        """
        return None if isinstance(value, ast.Compare) else bound_kind_of(self._name.rpartition("::")[2])

    def _of_assignment(self, name: str, value: ast.expr) -> Iterator[Bound]:
        if kind := bound_kind_of(name):
            yield from self._of_expression(value, name, "", kind)
        self._constants.pop(name, None)
        if (number := self._number(value)) is not None:
            self._constants[name] = number

    def _of_dict(self, node: ast.Dict) -> Iterator[Bound]:
        for key, value in zip(node.keys, node.values, strict=True):
            if (
                isinstance(key, ast.Constant)
                and isinstance(key.value, str)
                and (kind := bound_kind_of(key.value))
            ):
                yield from self._of_expression(value, key.value, "", kind)

    def _of_call(self, call: ast.Call, callee: str) -> Iterator[Bound]:
        function = callee.rpartition(".")[2]
        if function == "parametrize":
            yield from self._of_parameters(call)
        elif function in _OVERRIDES and call.args:
            yield from self._of_expression(call.args[0], function, "", "tolerance")
        elif function in _ORDERINGS and len(call.args) > 1:
            yield from self._of_threshold(call.args[0], call.args[1], _ORDERINGS[function], is_assertion=True)
        elif function == "assertTrue" and call.args:
            yield from self._of_condition(call.args[0], must_hold=True, is_assertion=True)
        known = parameters_of(callee)
        is_method = function in ("allclose", "isclose") and len(call.args) == 1
        operands = 1 if function == "approx" or is_method else 2 if known else len(call.args)
        subject = ", ".join(map(ast.unparse, call.args[:operands]))
        given = dict(zip(known, call.args[operands:], strict=False))
        given |= {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
        for name, value in given.items():
            if kind := kind_of_argument(name, callee):
                yield from self._of_expression(value, name, subject, kind)
        # `**tolerances` may hold any of them, and `delta` stands in for `places`.
        if all(keyword.arg not in (None, "delta") for keyword in call.keywords):
            for name in known.keys() - given.keys():
                if kind := kind_of_argument(name, callee):
                    yield Bound(self._name, name, subject, kind, known[name], call.lineno)

    def _of_parameters(self, call: ast.Call) -> Iterator[Bound]:
        if len(call.args) < 2 or not isinstance(rows := call.args[1], ast.List | ast.Tuple):
            return
        columns = ast.unparse(call.args[0]).translate(str.maketrans("", "", "'\"()[] ")).split(",")
        for row in rows.elts:
            named = dict(zip(columns, _cells(row), strict=False))
            subject = ", ".join(
                ast.unparse(cell) for column, cell in named.items() if not bound_kind_of(column)
            )
            for column, cell in named.items():
                if kind := bound_kind_of(column):
                    yield from self._of_expression(cell, column, subject, kind)

    def _of_condition(self, test: ast.expr, must_hold: bool, is_assertion: bool) -> Iterator[Bound]:
        for node in ast.walk(test):
            if not isinstance(node, ast.Compare):
                continue
            for left, relation, right in zip(
                [node.left, *node.comparators], node.ops, node.comparators, strict=False
            ):
                if isinstance(relation, ast.Lt | ast.LtE | ast.Gt | ast.GtE):
                    is_floor = isinstance(relation, ast.Gt | ast.GtE) == must_hold
                    if self._number(left) is not None and self._number(right) is None:
                        yield from self._of_threshold(right, left, not is_floor, is_assertion)
                    else:
                        yield from self._of_threshold(left, right, is_floor, is_assertion)

    def _of_threshold(
        self, measured: ast.expr, limit: ast.expr, is_floor: bool, is_assertion: bool
    ) -> Iterator[Bound]:
        subject = ast.unparse(measured)
        source, value = f"{subject} {ast.unparse(limit)}", self._number(limit)
        # Where no name says so, only a bound this close to perfect is taken for a tolerance.
        is_tight = is_assertion and value is not None and (0.9 <= value < 1 if is_floor else 0 < value < 1)
        if is_about_accuracy(source) or (is_tight and not is_about_resources(source)):
            yield from self._of_expression(
                limit, f"{subject} {'>' if is_floor else '<'}", subject, "floor" if is_floor else "tolerance"
            )

    def _of_expression(self, node: ast.expr, name: str, subject: str, kind: BoundKind) -> Iterator[Bound]:
        """Yield the bounds in an expression: one for each number in a table, a tuple or a choice."""
        match node:
            case ast.Dict():
                for key, value in zip(node.keys, node.values, strict=True):
                    yield from self._of_expression(
                        value, f"{name}[{ast.unparse(key)}]" if key else name, subject, kind
                    )
            case ast.Tuple() | ast.List():
                for index, element in enumerate(node.elts):
                    yield from self._of_expression(element, f"{name}[{index}]", subject, kind)
            case _ if parts := self._parts(node):
                for part in parts:
                    yield from self._of_expression(part, name, subject, kind)
            case _:
                factor, unit = self._factored(node)
                is_reference = isinstance(node, ast.Name | ast.Attribute) and bound_kind_of(ast.unparse(node))
                constant = ast.unparse(node) if is_reference else ""
                yield Bound(self._name, name, subject, kind, factor, node.lineno, unit, constant)

    def _parts(self, node: ast.expr) -> list[ast.expr]:
        """Return the parts of an expression of which any, made larger, makes the whole larger."""
        match node:
            case ast.IfExp():
                return [node.body, node.orelse]
            case ast.BinOp(op=ast.Add()) if self._number(node) is None:
                return [node.left, node.right]
            case ast.Subscript(value=ast.Dict() as table):
                return [table]
            case ast.Call(func=ast.Attribute(value=table, attr="get"), args=[_, *default]):
                return [table, *default]
            case ast.Call(func=ast.Name(id="max" | "min" | "tol")):
                return node.args
        return []

    def _factored(self, node: ast.expr) -> tuple[float, str]:
        """Split an expression into its constant factor and the source of the rest."""
        if (number := self._number(node)) is not None:
            return number, ""
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult):
            (left, left_unit), (right, right_unit) = self._factored(node.left), self._factored(node.right)
            return left * right, " * ".join(filter(None, [left_unit, right_unit]))
        if isinstance(node, ast.BinOp) and isinstance(node.op, ast.Div):
            (left, left_unit), (right, right_unit) = self._factored(node.left), self._factored(node.right)
            unit = f"{left_unit or 1} / {right_unit}" if right_unit else left_unit
            return left / (right or 1), unit
        return 1.0, ast.unparse(node)

    def _number(self, node: ast.expr) -> float | None:
        return fold(node, self._literal_or_constant)

    def _literal_or_constant(self, node: ast.expr) -> float | None:
        match node:
            case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
                return float(value)
            case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name):
                return self._constants.get(name)
        return None
