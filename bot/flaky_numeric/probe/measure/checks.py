"""Measures the comparisons and calls that rewritten code reports, once it has made them itself."""

import functools
import math
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from ..shared.thresholds import (
    is_a_score,
    is_about_accuracy,
    is_about_resources,
    looks_like_a_tolerance,
    statistic_of,
)
from . import collector, operands, ratios
from .answers import settle
from .collector import ComparisonCollector, Mask, ratio_for_ranking
from .ratios import Figures

# A mean in float32 is no more exact than this.
_SAME_SHARE = 1e-5
_CLOSENESS = ("allclose", "isclose", "equal", "array_equal")
_EQUALITIES = (("torch", "equal"), ("numpy", "array_equal"))
_LIBRARIES = ("torch", "numpy", "jax", "mlx")
_FUNCTION_TYPES = ("builtins", "numpy", "jax", "jaxlib", "mlx", "nanobind")
# An unnamed bound this small is taken for a tolerance; `assert x.max() < 1` is a range check.
_SMALL_BOUND = 0.1
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_NEGATED = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt"}


class Site(NamedTuple):
    """Holds what the source code says of one comparison."""

    relation: str
    is_bound_first: bool
    must_be: bool | None
    """The result with which the check passes. None if the comparison is only a step towards an assertion."""
    source: str


def compared(*, left: Any, right: Any, result: Any, site: tuple[Any, ...]) -> None:
    """Measure an ordering such as `error < bound`, which rewritten code has just evaluated."""
    if not collector.is_compiling():
        collector.quietly(_measure_comparison, left, right, result, site)


def _measure_comparison(active: ComparisonCollector, value: Any, bound: Any, result: Any, facts: Any) -> None:
    relation, is_bound_first, must_be, source = Site(*facts)
    if is_bound_first:
        value, bound, relation = bound, value, _MIRRORED[relation]
    if must_be is not None:
        if figures := threshold(value, bound, relation if must_be else _NEGATED[relation], source):
            active.add(figures, ratio_for_ranking(figures) <= 1)
    elif active.is_attentive and (noticed := _measure_intermediate(active, value, bound, relation, source)):
        is_mask = noticed["rule"] == "max"
        active.notice(source, noticed, _count_of_wrong(result, relation in ("gt", "ge")) if is_mask else None)


def _measure_intermediate(
    active: ComparisonCollector, value: Any, bound: Any, relation: str, source: str
) -> Figures | None:
    """Measure a comparison that is only a step towards an assertion.

    The source does not say which result passes, so that is inferred from what is compared.
    """
    if active.mask:
        is_floor = not _counts_the_wrong(active.mask, value)
        passing = relation if (relation in ("gt", "ge")) == is_floor else _NEGATED[relation]
        if share := _of_share(active.mask, value, bound, passing):
            return share
    if not looks_like_a_tolerance(source):
        return None
    if is_a_score(source) or operands.as_number(value) is not None:
        return ratios.of_threshold(value, bound, is_a_score(source), source)
    return ratios.of_errors(value, bound)


def _count_of_wrong(mask: Any, marks_wrong: bool) -> int | None:
    """Count the elements that a comparison's own result marks as wrong. Return None for a scalar.

    A narrow type may decide borderline elements differently from our measurement.
    """
    if (values := operands.as_values(mask)) is None or not values.shape:
        return None
    return int((values if marks_wrong else ~values).sum())


def threshold(value: Any, bound: Any, relation: str, source: str) -> Figures | None:
    """Measure a `value` that must stand in `relation` to `bound`, if that is a check of accuracy."""
    active, is_floor = collector.active, relation in ("gt", "ge")
    if active is None or is_about_resources(source):
        return None
    if active.mask and (share := _of_share(active.mask, value, bound, relation)):
        return share
    is_small = type(bound) is float and bound <= _SMALL_BOUND and not is_floor
    if not (is_small or is_about_accuracy(source) or active.is_attentive):
        return None
    if statistic_of(source, is_floor) and not active.thorough:
        return None
    if operands.as_number(bound) is None and not is_floor and looks_like_a_tolerance(source):
        figures = ratios.of_errors(value, bound)
        return figures and ratios.failing_if_not_finite(figures)
    return ratios.of_threshold(value, bound, is_floor, source)


def _counts_the_wrong(mask: Mask, measured: Any) -> bool:
    """Return whether `measured` counts the mask's wrong elements, and not those that agree."""
    value = operands.as_number(measured)
    return isinstance(value, int | float) and _whole_of(value, mask.wrong, mask.figures["total"]) is not None


def _whole_of(value: float, count: int, total: int) -> int | None:
    """Return what `value` would be for all elements, if it is `count`, or that as a share or percentage."""
    wholes = (total,) if isinstance(value, int) else (1, 100, total)
    return next(
        (whole for whole in wholes if math.isclose(value, count / total * whole, rel_tol=_SAME_SHARE)), None
    )


def _of_share(mask: Mask, measured: Any, limit: Any, relation: str) -> Figures | None:
    """Measure a bound on how many of a mask's elements may be wrong, together with how wrong they are.

    Return None unless `measured` is a count, a share or a percentage of those elements.
    """
    value, bound, elements = operands.as_number(measured), operands.as_number(limit), mask.figures
    if not isinstance(value, int | float) or not isinstance(bound, int | float):
        return None
    total, is_floor = elements["total"], relation in ("gt", "ge")
    whole = _whole_of(value, total - mask.wrong if is_floor else mask.wrong, total)
    if whole is None:
        return None
    allowed = total * (whole - bound if is_floor else bound) / whole
    # Where no element may be wrong, the mask's own tolerance is the bound.
    if allowed < 1 or (math.isclose(allowed, 1) and relation in ("lt", "gt")):
        return None
    unit = whole if is_floor else 1
    return {
        **{name: elements.get(name) for name in ("max_abs", "total", "scale", "off_grid")},
        "mismatched": mask.wrong,
        "worst_element": math.nan if elements["non_finite"] else elements["ratio"],
        "value": value / unit,
        "bound": bound / unit,
        "ratio": mask.wrong / allowed,
        "exact": True,
        "rule": "similarity" if is_floor else "ceiling",
    }


def observed(function: Callable[..., Any], decides: bool = True) -> Callable[..., Any]:
    """Wrap a function so that its calls are measured. `decides` says whether its result decides a check."""
    if collector.is_compiling():
        return function
    return functools.partial(_call_and_report, function, decides)


def _call_and_report(function: Callable[..., Any], decides: bool, /, *args: Any, **kwargs: Any) -> Any:
    __tracebackhide__ = True
    result = function(*args, **kwargs)
    called(function=function, result=result, decides=decides, args=args, kwargs=kwargs)
    return result


def called(*, function: Any, result: Any, decides: bool, args: Any, kwargs: Any) -> None:
    """Measure a call such as `allclose(a, b)`, which rewritten code has just made."""
    if not collector.is_compiling():
        collector.quietly(_measure_call, function, result, decides, args, kwargs)


def _measure_call(
    active: ComparisonCollector, function: Any, result: Any, decides: bool, args: Any, kwargs: Any
) -> None:
    if operands.library_of(function) not in _FUNCTION_TYPES or not (decides or active.is_attentive):
        return
    # `torch.equal(x, x)` only looks for NaNs, as when a helper words its message for a miss.
    if result is True and len(args) > 1 and args[0] is args[1] and function.__name__.endswith("equal"):
        return
    returned, active.returned = active.returned, None
    if returned and returned.name == function.__name__:
        if decides and type(answer := operands.as_number(result)) is bool:
            settle(active, returned.inside, returned.usual, passed=answer, start=sys._getframe())
            if not answer:
                active.refusing_helpers.append(returned.first_line)
    elif figures := _closeness(function, args, kwargs, active.thorough):
        if decides:
            active.add(figures, result if type(result) is bool else ratio_for_ranking(figures) <= 1)
        else:
            active.notice(function.__name__, figures, _count_of_wrong(result, marks_wrong=False))


def _closeness(
    function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], thorough: bool
) -> Figures | None:
    """Measure a call of a library's `allclose` or a relative. A project's own may have another rule."""
    if function.__name__ not in _CLOSENESS:
        return None
    owner = getattr(function, "__self__", None)
    if operands.library_of(owner) == "torch":
        library, args = "torch", (owner, *args)
    else:
        library = function.__module__.partition(".")[0]
    if library == "math":
        numbers: list[Any] = list(map(operands.as_number, args))
        actual, expected = sorted(numbers, key=abs)
        return ratios.of_scalars(
            actual, expected, kwargs.get("rel_tol", 1e-9), kwargs.get("abs_tol", 0), "max"
        )
    if library == "numpy" and collector.on_arrays:
        collector.on_arrays(*args[:2])
    measure = ratios.of_tensors if library == "torch" else ratios.of_arrays
    if function.__name__.endswith("equal"):
        # Worth its cost only in a trial, where the size of a difference matters.
        is_wanted = (library, function.__name__) in _EQUALITIES and thorough
        return measure(args[0], args[1], 0, 0, False) if is_wanted else None
    return measure(*_with_defaults(*args, **kwargs)) if library in _LIBRARIES else None


def _with_defaults(
    actual: Any, expected: Any, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> tuple[Any, Any, float, float, bool]:
    return actual, expected, rtol, atol, equal_nan
