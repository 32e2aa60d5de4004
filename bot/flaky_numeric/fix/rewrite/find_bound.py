"""Finds the bounds of the comparison that a statement makes."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import libcst as cst
import libcst.matchers as m

from flaky_numeric.audit.bounds import bound_kind_of, kind_of_argument, parameters_of
from flaky_numeric.fix.rewrite.constants import constant_value
from flaky_numeric.fix.rewrite.source import CannotRewrite, Source, Statement
from flaky_numeric.probe.protocol.measurement import Measurement

UNPACKED = "**"

_LESS, _GREATER = (cst.LessThan, cst.LessThanEqual), (cst.GreaterThan, cst.GreaterThanEqual)
# A default of `allclose` or its like that is no larger than this does not matter beside a given tolerance.
_NEGLIGIBLE = 1e-5
_DECIDES = (cst.Expr, cst.Assert, cst.If, cst.UnaryOperation, cst.BooleanOperation)
_LOOPS = (cst.For, cst.While, cst.BaseComp)


@dataclass(frozen=True, slots=True, eq=False)
class BoundSlot:
    """Describes a bound in the source, or a keyword that the call leaves to its default."""

    name: str
    """The keyword's name. It is empty for the limit of a threshold, and `UNPACKED` for a dictionary of
    tolerances.
    """
    old: cst.BaseExpression | None
    """The bound's expression, or None if the call leaves the keyword out."""
    value: float | None
    """The bound's value, or None if it may have another on another machine or with other inputs."""
    call: cst.Call | None = None
    """The call whose arguments are to be edited, or None if only `old` is to be replaced."""
    default: str | None = None
    """The code of the keyword's default."""
    is_in_digits: bool = False
    """Whether `old` is a number of decimal places, which `name` is to replace."""


def slots_in(source: Source, statement: Statement, measured: Measurement) -> list[BoundSlot]:
    """Return the bounds of a statement's one comparison. Raise `CannotRewrite` if they are not certain."""
    head = statement.test if isinstance(statement, cst.If) else statement
    if isinstance(head, cst.BaseCompoundStatement):
        raise CannotRewrite
    checks = list(_checks(source, head))
    if measured.bound is None:
        given = [list(_tolerances(source, check, measured)) for check in checks]
    else:
        given = [
            [BoundSlot("", expression, constant_value(source, expression))]
            for expression in _limits(source, head, measured)
        ]
    found = list(
        filter(None, given if any(given) else [_of_helper(source, check, measured) for check in checks])
    )
    if len(found) != 1 or any(_differs_by_turn(source, statement, slot) for slot in found[0]):
        raise CannotRewrite
    if not (slots := [slot for slot in found[0] if slot.value != 0 or not slot.old]):
        raise CannotRewrite
    return [_where_defined(source, _in_branch(source, slots[0], measured))] if len(slots) == 1 else slots


def _checks(source: Source, head: cst.CSTNode) -> Iterator[cst.Call]:
    """Yield the calls that may compare. The arguments of any other call are inputs, whatever their names."""
    for call in source.all(cst.Call, head):
        if isinstance(source.parents(call)[0], _DECIDES) or parameters_of(source.code(call.func)):
            yield call


def _tolerances(source: Source, call: cst.Call, measured: Measurement) -> Iterator[BoundSlot]:
    """Yield the tolerances that a call gives, and the defaults that must be widened with them."""
    callee = source.code(call.func)
    known = parameters_of(callee)
    positional = [arg.value for arg in call.args if not (arg.keyword or arg.star)]
    is_method = callee.endswith(("allclose", "isclose")) and len(positional) == 1
    given = dict(zip(known, positional[1 if is_method or callee.endswith("approx") else 2 :], strict=False))
    given |= {arg.keyword.value: arg.value for arg in call.args if arg.keyword}
    given = {name: value for name, value in given.items() if kind_of_argument(name, callee)}
    if given.keys() & {"decimal", "significant"}:
        return
    if starred := [arg for arg in call.args if arg.star]:
        is_table = len(starred) == 1 and m.matches(starred[0], m.Arg(m.Name() | m.Attribute(), star="**"))
        if is_table and not given:
            yield BoundSlot(UNPACKED, starred[0].value, None, call)
        return
    if "places" in known and "delta" not in given:
        # A digit fewer would be ten times as wide, so `delta` takes its place.
        if len(positional) <= 3 and ("places" not in given or constant_value(source, given["places"])):
            yield BoundSlot("delta", given.get("places"), measured.atol, call, is_in_digits=True)
        return
    yield from (BoundSlot(name, old, constant_value(source, old), call) for name, old in given.items())
    if "rel" in known and not given:
        yield BoundSlot("rel", None, known["rel"], call, "None")
    for name in (name for name in ("atol", "rtol") if name in known and name not in given):
        value = getattr(measured, name)
        # `assert_close` takes both or neither.
        if known[name] is None or (value and (not given or value > _NEGLIGIBLE)):
            yield BoundSlot(name, None, value, call, str(known[name]))


def _of_helper(source: Source, call: cst.Call, measured: Measurement) -> list[BoundSlot]:
    """Return the keywords with which a call can override a helper's defaults."""
    name = source.code(call.func).removeprefix("self.")
    if parameters_of(name) or any(
        arg.star or (arg.keyword and bound_kind_of(arg.keyword.value)) for arg in call.args
    ):
        return []
    in_run = {"atol": measured.atol, "rtol": measured.rtol}
    if not (helpers := [function for function in source.all(cst.FunctionDef) if function.name.value == name]):
        # The helper is from another file. If it has no such keywords, the patch will not pass.
        return [BoundSlot(keyword, None, value, call) for keyword, value in in_run.items() if value]
    return [
        BoundSlot(parameter.name.value, None, value, call, source.code(parameter.default))
        for parameter in (*helpers[0].params.params[len(call.args) :], *helpers[0].params.kwonly_params)
        if parameter.default
        and bound_kind_of(parameter.name.value)
        and (value := constant_value(source, parameter.default))
        if any(_is_equal(value, figure) for figure in (measured.bound, *in_run.values()))
    ]


def _limits(source: Source, head: cst.CSTNode, measured: Measurement) -> list[cst.BaseExpression]:
    """Return the limit in `error < limit`, in `assertLess(error, limit)`, or among a helper's arguments."""
    comparisons = source.all(cst.Comparison, head)
    operands = [arg.value for call in _checks(source, head) for arg in call.args]
    operands += [comparison.left for comparison in comparisons]
    operands += [right.comparator for right in source.all(cst.ComparisonTarget, head)]
    if equal := [
        operand for operand in operands if _is_equal(constant_value(source, operand), measured.bound)
    ]:
        return equal
    match head:
        case cst.SimpleStatementLine(body=[cst.Assert(test=cst.Comparison(left=left, comparisons=[right]))]):
            if isinstance(right.operator, (*_LESS, *_GREATER)):
                is_right = isinstance(right.operator, _LESS) == (measured.rule == "ceiling")
                return [right.comparator if is_right else left]
    return [
        operand
        for operand in operands
        if isinstance(operand, cst.Name | cst.Attribute) and bound_kind_of(source.code(operand))
    ]


def _differs_by_turn(source: Source, statement: Statement, slot: BoundSlot) -> bool:
    """Return whether each turn of a loop has its own parameters or bound. Which turn missed is not known."""
    loops = [node for node in source.parents(slot.call or slot.old or statement) if isinstance(node, _LOOPS)]
    counting = [loop for loop in loops if m.matches(loop, m.While() | m.For(iter=m.Call(m.Name("range"))))]
    if not loops:
        return False
    if counting != loops or slot.old is None:
        return True
    targets = [inner.target for loop in loops for inner in source.all(cst.For, loop)]
    targets += [target.target for loop in loops for target in source.all(cst.AssignTarget, loop)]
    changing = {name.value for target in targets for name in source.all(cst.Name, target)}
    return any(name.value in changing for name in source.all(cst.Name, slot.old))


def _in_branch(source: Source, slot: BoundSlot, measured: Measurement) -> BoundSlot:
    """Narrow a bound such as `1e-3 if on_gpu else 1e-6` to the branch that was measured."""
    if not isinstance(slot.old, cst.IfExp):
        return slot
    value = measured.bound if not slot.name else measured.rtol if slot.name.startswith("r") else measured.atol
    taken = [
        expression
        for expression in (slot.old.body, slot.old.orelse)
        if _is_equal(constant_value(source, expression), value)
    ]
    return replace(slot, old=taken[0], value=value, call=None) if len(taken) == 1 else slot


def _where_defined(source: Source, slot: BoundSlot) -> BoundSlot:
    """Move a slot to the assignment of a local variable that only this comparison uses.

    The variable would otherwise be left unused.
    """
    if not (isinstance(slot.old, cst.Name) and slot.value and not slot.is_in_digits):
        return slot
    function, name = source.around(slot.old, cst.FunctionDef)[0], slot.old.value
    uses = [use for use in source.all(cst.Name, function) if use.value == name]
    uses = [use for use in uses if getattr(source.parents(use)[0], "keyword", None) is not use]
    assigns = [
        assignment
        for assignment in source.all(cst.Assign, function)
        if assignment.targets[0].target is uses[0]
    ]
    return replace(slot, old=assigns[0].value, call=None) if assigns and len(uses) == 2 else slot


def _is_equal(one: float | None, other: float | None) -> bool:
    return one is not None and other is not None and math.isclose(one, other)
