"""Widens the bound of one comparison, where it is used, for one case of a test."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import libcst as cst
import libcst.matchers as m

from flaky_numeric.audit import measured_bounds
from flaky_numeric.audit.names import kind_of, kind_of_argument, parameters_of
from flaky_numeric.diagnosis.advice import rounded_up, widened_limit
from flaky_numeric.model.measurement import Measurement
from flaky_numeric.model.results import function_of
from flaky_numeric.rewriting import functions
from flaky_numeric.rewriting.parameters import condition_for
from flaky_numeric.rewriting.source import CannotRewrite, Source, Statement

LINE_LENGTH = 88

_RELATIVE = ("rtol", "rel", "rel_tol")
_NO_SPACE = cst.SimpleWhitespace("")
_IS_LESS, _IS_GREATER = m.LessThan() | m.LessThanEqual(), m.GreaterThan() | m.GreaterThanEqual()


@dataclass(frozen=True, slots=True)
class Widening:
    test: str
    lines: Sequence[int]
    """Those of the test's file that were on the way to the miss."""
    measured: Measurement
    """The worst run."""
    is_steady: bool
    """Whether the bound was the same in every run, and so does not depend on the inputs."""
    factor: float
    runs: int


@dataclass(frozen=True, slots=True)
class _Slot:
    """A bound in the source, or a keyword that the call leaves to its default."""

    name: str
    old: cst.BaseExpression | None
    value: float | None
    """None where it has no one value."""
    call: cst.Call | None = None
    default: str | None = None


def widened(text: str, widening: Widening) -> str:
    source, test = Source(text), widening.test
    function = functions.function_for(source, test)
    # A helper's bound is that of all its callers, and a base class's is that of its subclasses.
    owners = {each.name.value for each in source.around(function, cst.ClassDef)}
    is_inherited = any(
        source.code(base.value) in owners for each in source.all(cst.ClassDef) for base in each.bases
    )
    if is_inherited or not (own := [line for line in widening.lines if line in source.lines(function)]):
        raise CannotRewrite
    statement = source.statement_at(own[-1])
    slots = _slots(source, statement, own[-1], widening)
    case = test.removeprefix(function_of(test))[1:-1]
    condition = condition_for(source, function, case) if case else ""
    numbers = [_number(slot, widening) for slot in slots]
    new = [_expression(source, slot, number, condition) for slot, number in zip(slots, numbers, strict=True)]
    if slots[0].call:
        source.replace(slots[0].call, _with_arguments(source, slots[0].call, slots, new))
    elif slots[0].old:
        is_bare = not condition or isinstance(source.parents(slots[0].old)[0], cst.Arg | cst.Assign)
        source.replace(slots[0].old, cst.parse_expression(new[0] if is_bare else f"({new[0]})"))
    edited = source.statement_of(slots[0].call or slots[0].old or statement)
    source.comment_on(edited, measured_bounds.comment(widening.measured.ratio or 0, widening.runs, numbers))
    return source.edited()


def _slots(source: Source, statement: Statement, line: int, widening: Widening) -> list[_Slot]:
    head = statement.test if isinstance(statement, cst.If) else statement
    calls = (
        each
        for each in source.all(cst.Call, head)
        if isinstance(head, cst.BaseExpression | cst.SimpleStatementLine)
    )
    if widening.measured.bound is None:
        found = [slots for call in calls if (slots := list(_tolerances(source, call, widening)))]
    else:
        found = [[each] for each in _limits(source, head, widening)]
    if len(found) != 1 or any(_changes_in_a_loop(source, statement, slot) for slot in found[0]):
        raise CannotRewrite
    slots = [slot for slot in found[0] if slot.value != 0 or slot.old is None]
    if not slots:
        raise CannotRewrite
    return [_where_defined(source, slots[0])] if len(slots) == 1 else slots


def _tolerances(source: Source, call: cst.Call, widening: Widening) -> Iterator[_Slot]:
    callee, measured = source.code(call.func), widening.measured
    known, positional = parameters_of(callee), [each.value for each in call.args if not each.keyword]
    is_method = callee.endswith(("allclose", "isclose")) and len(positional) == 1
    given = dict(zip(known, positional[1 if is_method or callee.endswith("approx") else 2 :], strict=False))
    given |= {each.keyword.value: each.value for each in call.args if each.keyword}
    given = {name: value for name, value in given.items() if kind_of_argument(name, callee)}
    if given.keys() & {"decimal", "significant"} or any(each.star for each in call.args):
        return
    if "places" in known and "delta" not in given:
        # A digit fewer would be ten times as wide.
        yield _Slot("delta", given.get("places"), measured.atol, call)
        return
    for name, old in given.items():
        in_run = (measured.rtol or None) if name in _RELATIVE else measured.atol
        yield _Slot(
            name,
            old,
            _value_of(old) if _value_of(old) is not None or not widening.is_steady else in_run,
            call,
        )
    # Under `approx`, the larger tolerance alone counts.
    wanted = ("rel",) if "rel" in known and not given else ("atol", "rtol")
    for name in (name for name in wanted if name in known and name not in given):
        value = known[name] if name == "rel" else getattr(measured, name)
        # `assert_close` takes both or neither, and a default of `allclose` is too small to matter.
        if known[name] is None or (value and (not given or value > 1e-5)):
            yield _Slot(name, None, value, call, str(None if name == "rel" else known[name]))


def _limits(source: Source, head: cst.CSTNode, widening: Widening) -> Iterator[_Slot]:
    """Of `error < limit`, `assertLess(error, limit)`, or a helper that is given its limit."""
    bound, is_ceiling = widening.measured.bound or 0, widening.measured.rule == "ceiling"
    operands = [
        *(each.value for each in source.all(cst.Arg, head)),
        *(each.left for each in source.all(cst.Comparison, head)),
        *(each.comparator for each in source.all(cst.ComparisonTarget, head)),
    ]
    limits = [each for each in operands if math.isclose(_value_of(each) or math.nan, bound)]
    if not limits and m.matches(
        head, m.SimpleStatementLine([m.Assert(m.Comparison(comparisons=[m.DoNotCare()]))])
    ):
        comparison = source.all(cst.Comparison, head)[0]
        if m.matches(operator := comparison.comparisons[0].operator, _IS_LESS | _IS_GREATER):
            is_right = m.matches(operator, _IS_LESS) == is_ceiling
            limits = [comparison.comparisons[0].comparator if is_right else comparison.left]
    for each in limits or (
        each for each in operands if m.matches(each, m.Name() | m.Attribute()) and kind_of(source.code(each))
    ):
        yield _Slot("", each, bound if widening.is_steady else None)


def _where_defined(source: Source, slot: _Slot) -> _Slot:
    """A local variable that only this comparison uses is edited itself, and not left unused."""
    if not (isinstance(slot.old, cst.Name) and slot.value and slot.name != "delta"):
        return slot
    function, name = source.around(slot.old, cst.FunctionDef)[0], slot.old.value
    uses = [each for each in source.all(cst.Name, function) if each.value == name]
    uses = [each for each in uses if getattr(source.parents(each)[0], "keyword", None) is not each]
    assigns = [each for each in source.all(cst.Assign, function) if each.targets[0].target is uses[0]]
    return _Slot(slot.name, assigns[0].value, slot.value) if assigns and len(uses) == 2 else slot


def _changes_in_a_loop(source: Source, statement: Statement, slot: _Slot) -> bool:
    """Then each turn has a bound of its own, and it is not known which turn missed."""
    loops = source.around(statement, cst.For)
    targets = [
        *(loop.target for loop in loops),
        *(each for loop in loops for each in source.all(cst.AssignTarget, loop)),
    ]
    changing = {name.value for target in targets for name in source.all(cst.Name, target)}
    return slot.old is not None and any(each.value in changing for each in source.all(cst.Name, slot.old))


def _number(slot: _Slot, widening: Widening) -> str:
    """The new bound or, where the old one has no one value, the factor."""
    if slot.value is None:
        if widening.measured.rule not in ("sum", "max", "ceiling"):
            raise CannotRewrite
        return f"{rounded_up(widening.factor):g}"
    new = (
        rounded_up(slot.value * widening.factor)
        if slot.name
        else widened_limit(widening.measured, widening.factor)
    )
    is_plain = (isinstance(slot.old, cst.Float) and "e" not in slot.old.value.lower()) or not 0 < abs(
        new
    ) < 0.1
    if is_plain and not 0 < abs(new) < 1e-4:
        return f"{new:.12g}"
    digits, _, exponent = f"{new:.1e}".partition("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}"


def _expression(source: Source, slot: _Slot, number: str, condition: str) -> str:
    old = source.code(slot.old) if slot.old else slot.default
    is_compound = (
        isinstance(slot.old, cst.BinaryOperation | cst.IfExp | cst.BooleanOperation) and not slot.old.lpar
    )
    new = number if slot.value is not None else f"{number} * " + (f"({old})" if is_compound else f"{old}")
    if condition and (old is None or (slot.name == "delta" and slot.call and _is_in_places(slot))):
        raise CannotRewrite
    return f"{new} if {condition} else {old}" if condition else new


def _is_in_places(slot: _Slot) -> bool:
    return not any(
        each.keyword and each.keyword.value == "delta" for each in (slot.call.args if slot.call else ())
    )


def _with_arguments(source: Source, call: cst.Call, slots: Sequence[_Slot], new: Sequence[str]) -> cst.Call:
    arguments = list(call.args)
    for slot, code in zip(slots, new, strict=True):
        value = cst.parse_expression(code)
        named = {"keyword": cst.Name(slot.name), "equal": cst.AssignEqual(_NO_SPACE, _NO_SPACE)}
        at = next((at for at, each in enumerate(arguments) if each.value is slot.old), None)
        if at is None:
            last, comma = (
                arguments[-1],
                arguments[-2].comma if len(arguments) > 1 else cst.MaybeSentinel.DEFAULT,
            )
            arguments[-1:] = [
                last.with_changes(comma=comma, whitespace_after_arg=_NO_SPACE),
                last.with_changes(value=value, **named),
            ]
        else:
            arguments[at] = arguments[at].with_changes(value=value, **(named if slot.name == "delta" else {}))
    return _wrapped(source, call, call.with_changes(args=arguments))


def _wrapped(source: Source, old: cst.Call, new: cst.Call) -> cst.Call:
    """With its arguments on a line of their own, if it would be the longest line of the file."""
    lines = source.text.splitlines()
    length = len(lines[source.lines(old).start - 1]) + len(source.code(new)) - len(source.code(old))
    if len(source.lines(old)) > 1 or length <= max(LINE_LENGTH, *map(len, lines)):
        return new
    indented = cst.ParenthesizedWhitespace(
        indent=True, last_line=cst.SimpleWhitespace(source.module.default_indent)
    )
    last = new.args[-1].with_changes(whitespace_after_arg=cst.ParenthesizedWhitespace(indent=True))
    return new.with_changes(whitespace_before_args=indented, args=[*new.args[:-1], last])


def _value_of(node: cst.BaseExpression) -> float | None:
    return float(node.evaluated_value) if isinstance(node, cst.Float | cst.Integer) else None
