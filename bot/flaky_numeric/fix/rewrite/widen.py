"""Widens the bound of one comparison, where it is used, for one case of a test."""

from collections.abc import Sequence
from dataclasses import dataclass

import libcst as cst

from flaky_numeric.diagnosis.tolerance import rounded_up, widened_limit
from flaky_numeric.fix.rewrite import functions
from flaky_numeric.fix.rewrite.find_bound import UNPACKED, BoundSlot, slots_in
from flaky_numeric.fix.rewrite.parametrize import condition_for
from flaky_numeric.fix.rewrite.source import NO_SPACE, CannotRewrite, Source
from flaky_numeric.model.results import function_of
from flaky_numeric.probe.protocol.measurement import Measurement

LINE_LENGTH = 88

_COMPOUND = (cst.BinaryOperation, cst.IfExp, cst.BooleanOperation)


@dataclass(frozen=True, slots=True)
class Widening:
    """Says which test's bound to widen, and by how much."""

    test: str
    lines: Sequence[int]
    """The lines of the test's file that were on the way to the miss."""
    measured: Measurement
    """The measurement of the worst run."""
    factor: float
    runs: int


def widened(text: str, widening: Widening) -> str:
    """Return the test file's text with the wider bound, and a comment that says why."""
    source, test = Source(text), widening.test
    function = functions.function_for(source, test)
    # A helper's bound is that of all its callers, and a base class's is that of its subclasses.
    owners = {definition.name.value for definition in source.around(function, cst.ClassDef)}
    bases = {source.code(base.value) for definition in source.all(cst.ClassDef) for base in definition.bases}
    statements = (source.statement_at(line) for line in widening.lines if line in source.lines(function))
    own = [statement for statement in statements if functions.scope_of(source, statement) is function]
    if owners & bases or not own:
        raise CannotRewrite
    slots, case = slots_in(source, own[-1], widening.measured), test.removeprefix(function_of(test))[1:-1]
    condition = condition_for(source, function, case) if case else ""
    new = {slot: _wider_bound(source, slot, widening, condition) for slot in slots}
    if call := slots[0].call:
        source.replace(call, _wrapped(source, call, _with_arguments(source, call, new)))
    elif old := slots[0].old:
        is_bare = not condition or isinstance(source.parents(old)[0], cst.Arg | cst.Assign)
        source.replace(old, _parsed(new[slots[0]] if is_bare else f"({new[slots[0]]})"))
    comment = (
        f"flaky-numeric: widened {rounded_up(widening.factor):g}x, "
        f"as {widening.runs} runs reached {widening.measured.ratio or 0:.2f}x the old bound."
    )
    source.comment_on(source.statement_of(slots[0].call or slots[0].old or own[-1]), comment)
    return source.edited()


def _wider_bound(source: Source, slot: BoundSlot, widening: Widening, condition: str) -> str:
    """Return the code of the wider bound. With a `condition`, the other cases keep the old bound."""
    old, measured, factor = (
        source.code(slot.old) if slot.old else slot.default,
        widening.measured,
        widening.factor,
    )
    times = f"{rounded_up(factor):g} * "
    if slot.name == UNPACKED:
        keys = (source.string(name) for name in ("atol", "rtol") if getattr(measured, name))
        new = "{" + ", ".join([f"**{old}", *(f"{key}: {times}{old}[{key}]" for key in keys)]) + "}"
    elif slot.value is not None:
        value = rounded_up(slot.value * factor) if measured.bound is None else widened_limit(measured, factor)
        new = _number(value, slot.old)
    elif slot.old and measured.rule in ("sum", "max", "ceiling"):
        new = times + (f"({old})" if isinstance(slot.old, _COMPOUND) and not slot.old.lpar else f"{old}")
    else:
        raise CannotRewrite
    if not condition:
        return new
    # The other cases need their old bound back, in the same terms.
    if slot.is_in_digits or old is None:
        raise CannotRewrite
    return (
        f"({new} if {condition} else {old})" if slot.name == UNPACKED else f"{new} if {condition} else {old}"
    )


def _number(value: float, old: cst.BaseExpression | None) -> str:
    """Write a number, with an exponent if it is small, unless the old one was written without."""
    is_decimal = isinstance(old, cst.Float) and "e" not in old.value.lower()
    if not 0 < abs(value) < (1e-4 if is_decimal else 0.1):
        return f"{value:.12g}"
    digits, _, exponent = f"{value:.1e}".partition("e")
    return f"{digits.removesuffix('.0')}e{int(exponent)}"


def _parsed(code: str) -> cst.BaseExpression:
    return cst.parse_expression(f"({code})" if "\n" in code else code)


def _with_arguments(source: Source, call: cst.Call, new: dict[BoundSlot, str]) -> cst.Call:
    """Return the call with the new code for each slot, as an added or a replaced argument."""
    arguments = list(call.args)
    for slot, code in new.items():
        is_named = slot.old is None or slot.is_in_digits
        named = (
            {"keyword": cst.Name(slot.name), "equal": cst.AssignEqual(NO_SPACE, NO_SPACE)} if is_named else {}
        )
        index = next((index for index, argument in enumerate(arguments) if argument.value is slot.old), None)
        if index is None:
            arguments = source.appended(arguments, cst.Arg(_parsed(code)).with_changes(**named))
        else:
            arguments[index] = arguments[index].with_changes(value=_parsed(code), **named)
    return call.with_changes(args=arguments)


def _wrapped(source: Source, old: cst.Call, new: cst.Call) -> cst.Call:
    """Return the new call, with its arguments on a line of their own if it would be the longest line."""
    lines = source.text.splitlines()
    length = len(lines[source.lines(old).start - 1]) + len(source.code(new)) - len(source.code(old))
    if len(source.lines(old)) > 1 or length <= max(LINE_LENGTH, *map(len, lines)):
        return new
    indented = cst.ParenthesizedWhitespace(
        indent=True, last_line=cst.SimpleWhitespace(source.module.default_indent)
    )
    last = new.args[-1].with_changes(whitespace_after_arg=cst.ParenthesizedWhitespace(indent=True))
    return new.with_changes(whitespace_before_args=indented, args=[*new.args[:-1], last])
