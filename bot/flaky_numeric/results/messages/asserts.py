"""Reads plain comparisons: a rewritten `assert`, unittest's methods, and calls that answer True or False."""

import ast
import math
import operator
import re
from collections.abc import Callable
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import (
    is_about_accuracy,
    is_about_resources,
    names_a_bound,
    statistic_of,
)
from flaky_numeric.results.arithmetic import fold
from flaky_numeric.results.messages.numbers import (
    NUMBER,
    difference,
    is_whole,
    number_after,
    threshold,
    unwrapped,
)
from flaky_numeric.results.messages.tracebacks import Raised

MAX_EXPRESSION_LENGTH = 400

_ORDERED = re.compile(rf"^({NUMBER}) not (less|greater) than (?:or equal to )?({NUMBER})")
_ALMOST = re.compile(rf"^\S{{1,80}} != \S{{1,80}} within ({NUMBER}) (delta|places) \(({NUMBER}) difference\)")
_UNEQUAL = re.compile(rf"^({NUMBER}) != ({NUMBER})(?:$| :)", re.M)
_ASSERT = re.compile(r"^assert (.+)", re.M)
_CLOSENESS = re.compile(r"(?<!not )\b(?:\w{1,20}\.){0,3}(?:all_?close|is_?close)\b|\btorch\.equal\(")
_OF_TENSORS = re.compile(r"all_?close|torch\.equal")
_OWN_MESSAGE = re.compile(r"\bassert_close\(.{0,1000}\bmsg=")
_MISMATCHED_ATTRIBUTE = re.compile(r"values for attribute|Scalars are not equal|(?:keys|length) of the")
# An inline formula, which pytest prints with its operands and without its value.
_TENSORS_AGAINST_A_TIGHT_BOUND = re.compile(
    r"(?:tensor|array)\(.{0,3000}(?: <=? (?:0\.0\d{1,20}|[\d.]{1,20}e-\d\d)| >=? 0\.9\d{0,20})$"
)
_FLOAT_ARRAY = re.compile(r"array\(\[{1,8} {0,8}-?\d{1,20}\.")
_CLOSENESS_OPERANDS = re.compile(r"where .{0,1000}?(?:all_?close|is_?close)[^(\n]{0,80}\((.*)")
_ARRAY = re.compile(r"\b(?:tensor|[aA]rray)\(")
_NON_FINITE = re.compile(r"(?<![\w=])-?(?:nan|inf)\b")
_FINITENESS = re.compile(r"\bis_?(?:nan|inf|finite)\(")
_FALSE = re.compile(
    r"^assert (?:\(?False|\(?not |tensor\(False|np\.False_|[aA]rray\(False)|is not (?:true|false)", re.M
)
_RELATIONS: dict[type[ast.AST], Callable[[float, float], bool]] = {
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.Eq: operator.eq,
}


def read_unittest(raised: Raised) -> Measurement | None:
    if is_about_resources(raised.naming):
        return None
    text = unwrapped(raised.text)
    ordered = _ORDERED.match(text)
    if ordered and (not is_whole(ordered[1]) or _counts_hits(raised.naming)):
        return threshold(float(ordered[1]), float(ordered[3]), ordered[2] == "greater", raised.naming)
    if (almost := _ALMOST.match(text)) and not is_whole(almost[3]):
        allowed, error = float(almost[1]), float(almost[3])
        if almost[2] == "delta":
            return difference(error, allowed)
        return replace(difference(error, 0.5 * 10 ** -max(allowed, -300)), atol=None)
    if (unequal := _UNEQUAL.match(text)) and not is_whole(unequal[1]):
        return Measurement()
    return None


def read_assert(raised: Raised) -> Measurement | None:
    shown = _ASSERT.search(raised.text)
    if not shown or raised.exception != "AssertionError" or is_about_resources(raised.naming):
        return None
    read = read_comparison(unwrapped(shown[1]), raised.source, raised.naming)
    return read or (Measurement() if _TENSORS_AGAINST_A_TIGHT_BOUND.search(shown[1]) else None)


def read_comparison(expression: str, source: str, naming: str) -> Measurement | None:
    """Measure the first false comparison of floats in an expression such as `0.2 < (2 * 0.05)`."""
    try:
        tree = ast.parse(expression.strip()[:MAX_EXPRESSION_LENGTH], mode="eval")
    except (SyntaxError, ValueError):
        return None
    for node in ast.walk(tree):
        if not isinstance(node, ast.Compare) or type(node.ops[0]) not in _RELATIONS:
            continue
        left, right = fold(node.left, _printed_number), fold(node.comparators[0], _printed_number)
        if left is None or right is None or _RELATIONS[type(node.ops[0])](left, right):
            continue
        is_floor = isinstance(node.ops[0], ast.Gt | ast.GtE)
        if _bound_comes_first(left, right, source):
            left, right, is_floor = right, left, not is_floor
        is_equality = isinstance(node.ops[0], ast.Eq)
        if isinstance(left, int) and (is_equality or not _counts_hits(naming)):
            return None
        if is_equality:
            return Measurement()
        return threshold(float(left), float(right), is_floor, naming)
    return None


def _counts_hits(naming: str) -> bool:
    return statistic_of(naming, is_floor=True) == "count"


def _printed_number(node: ast.expr) -> float | None:
    match node:
        case ast.Constant(value=int() | float() as value):
            return value if abs(value) < 1e308 else math.inf
        case ast.Name(id="nan" | "inf" as name):
            return float(name)
    return None


def _bound_comes_first(left: float, right: float, source: str) -> bool:
    """Return whether the bound is on the left, as in `tol > err` or the start of `0.9 < x < 1.1`."""
    sides = re.split(r"[<>]=?", source.removeprefix("assert ").partition(",")[0])
    if len(sides) < 2:
        return False
    literals = {float(side) for side in sides if re.fullmatch(NUMBER, side.strip())}
    if literals:
        return left in literals and right not in literals
    return names_a_bound(sides[0]) and not names_a_bound(sides[1])


def read_predicate(raised: Raised) -> Measurement | None:
    """Read `allclose` and similar calls, which say that values differ but not by how much."""
    # Tensors are no timings, though they may come from "memory-efficient" attention.
    is_timing = is_about_resources(raised.naming) and not _OF_TENSORS.search(raised.source or raised.text)
    if raised.exception != "AssertionError" or is_timing:
        return None
    if _OWN_MESSAGE.search(raised.source) and not _MISMATCHED_ATTRIBUTE.search(raised.text):
        return Measurement()
    if raised.text and not _FALSE.search(raised.text) and _ASSERT.search(raised.text):
        return None
    if re.search(r"assert not |assertFalse", raised.source) or raised.text.startswith("assert not "):
        return Measurement(ratio=math.nan) if _FINITENESS.search(raised.source) else None
    if _CLOSENESS.search(raised.source or raised.text):
        if _shows_non_finite_mismatch(raised.text):
            return Measurement(max_abs=math.nan, ratio=math.nan)
        return Measurement(
            atol=number_after(r"\b(?:atol|abs_tol)=", raised.text),
            rtol=number_after(r"\b(?:rtol|rel_tol)=", raised.text),
        )
    if "array_equal(" in raised.source and _FLOAT_ARRAY.search(raised.text):
        return Measurement()
    if _FINITENESS.search(raised.source):
        return Measurement(ratio=math.nan)
    is_bound = re.search(r"\ball\(|assertTrue\(", raised.source) and re.search("[<>]", raised.source)
    return Measurement() if is_bound and is_about_accuracy(raised.source) else None


def _shows_non_finite_mismatch(text: str) -> bool:
    """Return whether the elements that pytest printed differ in a NaN or an infinity.

    An infinity in both operands may be a mask.
    """
    if not (call := _CLOSENESS_OPERANDS.search(text)):
        return False
    shown = {
        frozenset(_NON_FINITE.findall(operand)) for operand in _ARRAY.split(call[1]) if operand.strip("( ")
    }
    return len(shown) > 1 or ("equal_nan=True" not in call[1] and any("nan" in values for values in shown))
