"""Reads the assertions of GoogleTest and Catch2, and Rust's assertion macros."""

import re
from collections.abc import Iterator
from dataclasses import replace

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.shared.thresholds import is_about_accuracy, is_about_resources
from flaky_numeric.results.messages.asserts import read_comparison
from flaky_numeric.results.messages.numbers import (
    NUMBER,
    difference,
    is_whole,
    number_after,
    threshold,
    with_ratio_limit,
    worst,
)
from flaky_numeric.results.messages.tracebacks import Raised

_NEAR = re.compile(
    rf"The difference between (?P<naming>.{{1,400}}?) is (?P<error>{NUMBER}), "
    rf"(?:which exceeds .{{1,200}}, )?where\n"
    rf".{{1,300}}\n.{{1,300}}\n.{{1,200}} evaluates to (?P<allowed>{NUMBER})"
)
_ORDERED = re.compile(
    rf"Expected: (?P<naming>\(.{{1,300}}\) (?P<relation>[<>])=? \(.{{1,200}}\)), "
    rf"actual: (?P<value>{NUMBER}) vs (?P<bound>{NUMBER})"
)
_MATCHER = re.compile(
    rf"is approximately (?P<expected>{NUMBER}) \(absolute error <= (?P<allowed>{NUMBER})\)\n"
    rf"\s{{0,8}}Actual: (?P<actual>{NUMBER})"
)
_EQUALITY = re.compile(r"Expected equality of these values:((?:\n  .{1,400}){2,4})")

_EXPANSION = re.compile(r"\n  (?P<source>.{1,400})\nwith expansion:(?P<expansion>(?:\n  .{1,200}){1,4})")
_WITHIN_ABS = re.compile(rf"({NUMBER}) is within ({NUMBER}) of ({NUMBER})")
_WITHIN_REL = re.compile(rf"({NUMBER}) and ({NUMBER}) are within ({NUMBER})% of each other")
_APPROX = re.compile(rf"({NUMBER}) == Approx\( ({NUMBER}) \)")

_APPROX_MACRO = re.compile(
    r"assert_(?P<macro>abs_diff|relative|ulps)_eq!\((?P<arguments>.{1,600})\)\s{1,20}"
    r"left {1,2}= (?P<left>.{1,400})\s{1,20}right = (?P<right>.{1,400})"
)
_APPROX_EQ = re.compile(rf"expect diff: `({NUMBER})`, real diff: `({NUMBER})`")
_ASSERT_EQ = re.compile(rf"left: `?\[?({NUMBER}).{{0,2000}}\n {{0,2}}right: `?\[?({NUMBER})")
_ASSERTION = re.compile(r"assertion failed: (.{0,400}[<>].{0,200})")


def read_googletest(raised: Raised) -> Measurement | None:
    return worst(_googletest(raised.text))


def _googletest(text: str) -> Iterator[Measurement]:
    for near in _NEAR.finditer(text):
        if not is_about_resources(near["naming"]):
            yield difference(float(near["error"]), float(near["allowed"]))
    for ordered in _ORDERED.finditer(text):
        # A double that happens to be whole is printed like an integer.
        is_count = is_whole(ordered["value"]) and is_whole(ordered["bound"])
        if not is_count and not is_about_resources(ordered["naming"]):
            is_floor = ordered["relation"] == ">"
            yield threshold(float(ordered["value"]), float(ordered["bound"]), is_floor, ordered["naming"])
    for matcher in _MATCHER.finditer(text):
        error = abs(float(matcher["actual"]) - float(matcher["expected"]))
        yield difference(error, float(matcher["allowed"]))
    for equality in _EQUALITY.finditer(text):
        values = re.findall(rf"Which is: ({NUMBER})$", equality[1], re.M)
        if not all(map(is_whole, values)) and not is_about_resources(equality[1]):
            yield Measurement()


def read_catch2(raised: Raised) -> Measurement | None:
    return worst(
        _catch2(re.sub(r"(?<=\d)f\b", "", " ".join(match["expansion"].split())), match["source"])
        for match in _EXPANSION.finditer(raised.text)
        if not is_about_resources(match["source"])
    )


def _catch2(expansion: str, source: str) -> Measurement | None:
    if within := _WITHIN_ABS.search(expansion):
        return difference(abs(float(within[1]) - float(within[3])), float(within[2]))
    if within := _WITHIN_REL.search(expansion):
        return _symmetric(float(within[1]), float(within[2]), None, float(within[3]) / 100)
    if approx := _APPROX.search(expansion):
        return Measurement(max_abs=abs(float(approx[1]) - float(approx[2])))
    if " ULPs of " in expansion or "is approx: " in expansion:
        return Measurement()
    return read_comparison(expansion, "", source)


def read_rust(raised: Raised) -> Measurement | None:
    if macro := _APPROX_MACRO.search(raised.text):
        return _approx_crate(macro)
    if "panicked at" not in raised.text:
        return None
    if approx_eq := _APPROX_EQ.search(raised.text):
        return difference(float(approx_eq[2]), float(approx_eq[1]))
    if (equality := _ASSERT_EQ.search(raised.text)) and not is_whole(equality[1]):
        return Measurement()
    assertion = _ASSERTION.search(raised.text)
    return Measurement() if assertion and is_about_accuracy(assertion[1]) else None


def _approx_crate(macro: re.Match[str]) -> Measurement:
    atol = number_after("epsilon = ", macro["arguments"])
    rtol = number_after("max_relative = ", macro["arguments"])
    sides = macro["left"].strip(), macro["right"].strip()
    if not all(re.fullmatch(NUMBER, side) for side in sides):
        return Measurement(atol=atol, rtol=rtol, rule="max")
    return _symmetric(float(sides[0]), float(sides[1]), atol, rtol)


def _symmetric(left: float, right: float, atol: float | None, rtol: float | None) -> Measurement:
    """Measure a comparison in which `rtol` applies to the larger of the two values."""
    error, larger = abs(left - right), max(abs(left), abs(right))
    figures = Measurement(error, error / larger if larger else None, atol, rtol, rule="max")
    return replace(with_ratio_limit(figures, from_one_element=True), max_rel=None)
