"""Measures a comparison from its operands: the errors, their ratio to the bound, and rounding ties."""

import contextlib
import functools
import math
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from ..shared.thresholds import figures_of_threshold, ratio_of_inequality, statistic_of
from . import operands

Figures = dict[str, Any]
"""Some of the fields of a `Measurement`, by name. The collector makes the record from the worst."""

# How many elements are measured at a time, so that a large tensor needs no copy.
CHUNK = 2**18
# On a GPU the time goes into launching kernels, so the chunks are few.
# An eighth of a tensor still takes less memory than the assertion itself did.
CHUNKS_ON_GPU = 8
# The fewest elements that share a scale in the common block formats.
BLOCK = 16
# An element that misses by this many times its tolerance has its full weight.
FAR = 10
# The significant bits of bfloat16, float16 and float32. A float64 has often been computed in float32.
_PRECISIONS = (8, 11, 24)


def of_tensors(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    """Measure two tensors under `allclose`'s rule. Return None if they cannot or need not be measured."""
    torch = sys.modules["torch"]
    actual, expected = operands.as_tensor(actual), operands.as_tensor(expected)
    if actual is None or expected is None:
        return None
    # Integers that must be equal are indices or counts.
    if operands.FLOATS.isdisjoint((str(actual.dtype), str(expected.dtype))) and atol < 1:
        return None
    dtypes = (side.dtype for side in (actual, expected) if side.itemsize > 1)
    wide = functools.reduce(torch.promote_types, dtypes, torch.float32)
    chunks = list(_chunks(*torch.broadcast_tensors(actual, expected)))
    return _Comparison(torch, lambda side: side.to(wide), rtol, atol, equal_nan).of(chunks)


def of_arrays(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    """Measure two numpy arrays under `allclose`'s rule. Return None if they cannot be measured."""
    numpy = sys.modules["numpy"]
    actual, expected = operands.as_array(actual), operands.as_array(expected)
    if actual is None or expected is None:
        return None
    actual, expected = numpy.broadcast_arrays(actual, expected)
    wide = numpy.result_type(actual.dtype, expected.dtype, numpy.float64)
    if wide.kind not in "fc":
        return None
    with numpy.errstate(all="ignore"):
        comparison = _Comparison(numpy, lambda side: side.astype(wide), rtol, atol, equal_nan)
        return comparison.of(list(_chunks(actual, expected)))


def of_errors(errors: Any, allowed: Any) -> Figures | None:
    """Measure `errors <= allowed`, element by element.

    Errors that are not finite are counted, and left out.
    """
    errors, atol = operands.as_values(errors), operands.as_number(allowed)
    allowed = operands.as_values(allowed) if atol is None else atol
    if errors is None or allowed is None or not operands.has_floats(errors):
        return None
    library = sys.modules[operands.library_of(errors)]
    is_torch = library.__name__ == "torch"
    wide = library.promote_types(errors.dtype, library.float32)
    place = {"dtype": wide, "device": errors.device} if is_torch else {"dtype": wide}
    rows = []
    with contextlib.nullcontext() if is_torch else library.errstate(all="ignore"):
        for chunk in _chunks(errors, library.broadcast_to(library.asarray(allowed, **place), errors.shape)):
            error, limit = (library.asarray(side, **place) for side in chunk)
            finite = library.isfinite(error)
            error = library.where(finite, error, 0.0)
            shares = library.where(error > 0, error / limit, 0.0)
            counts, logs = ((shares > 1).sum(), (~finite).sum()), _logs_of(library, error, shares > 1)
            weights = _weights_of(library, shares, ~finite)
            rows.append(library.stack([error.max(), shares.max(), *counts, logs, *weights]))
    columns = zip(*library.stack(rows).tolist(), strict=True)
    largest, ratio, mismatched, non_finite, logs, plain, placed = columns
    return {
        "max_abs": max(largest),
        "atol": atol,
        "mismatched": int(sum(mismatched)),
        "total": math.prod(errors.shape),
        "non_finite": int(sum(non_finite)),
        "ratio": max(ratio),
        "exact": True,
        "rule": "max",
        "typical_miss": _geometric_mean(sum(logs), sum(mismatched)),
        "miss_weight": _miss_weight(list(zip(plain, placed, strict=True))),
    }


def _logs_of(library: Any, error: Any, missing: Any) -> Any:
    return library.log(library.where(missing, error, 1.0)).sum()


def _weights_of(library: Any, shares: Any, not_finite: Any) -> list[Any]:
    """Sum a chunk's misses, plainly and by their places from 0 to 1. One right at the bound adds nothing."""
    weights = library.where(not_finite, 1.0, ((shares - 1) / (FAR - 1)).clip(0, 1)).reshape(-1)
    device = {"device": weights.device} if library.__name__ == "torch" else {}
    return [weights.sum(), (weights * library.linspace(0, 1, len(weights), **device)).sum()]


def _miss_weight(chunks: list[tuple[float, float]]) -> float | None:
    """Add up the chunks' weights, so that a far miss counts from 1 at the start to 2 at the end."""
    parts = (plain + (index * plain + placed) / len(chunks) for index, (plain, placed) in enumerate(chunks))
    return sum(parts) or None


def _geometric_mean(logs: float, count: float) -> float | None:
    return math.exp(logs / count) if count else None


def failing_if_not_finite(figures: Figures) -> Figures:
    """Return the figures with an error and a ratio of NaN, if any element was not finite."""
    return {**figures, "max_abs": math.nan, "ratio": math.nan} if figures.get("non_finite") else figures


def _chunks(actual: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    is_on_gpu = getattr(getattr(actual, "device", None), "type", "cpu") != "cpu"
    return _slices(actual, expected, max(CHUNK, math.prod(actual.shape) // CHUNKS_ON_GPU if is_on_gpu else 0))


def _slices(actual: Any, expected: Any, most: int) -> Iterator[tuple[Any, Any]]:
    """Yield matching slices of at most `most` elements. Flattening a transposed tensor would copy it."""
    size = math.prod(actual.shape)
    if size <= most:
        yield from [(actual, expected)] if size else []
    elif rows := most * len(actual) // size:
        for start in range(0, len(actual), rows):
            yield actual[start : start + rows], expected[start : start + rows]
    else:
        for row in range(len(actual)):
            yield from _slices(actual[row], expected[row], most)


class _Chunk(NamedTuple):
    """Holds the figures of one chunk. All but the first three are taken only where the chunk misses."""

    max_abs: float
    scale: float
    ratio: float
    non_finite: float = 0
    mismatched: float = 0
    max_rel: float = 0
    position_of_worst: float = 0
    logs_of_misses: float = 0
    weight: float = 0
    weight_by_place: float = 0


class _Comparison(NamedTuple):
    """Reduces two arrays on their device. Each read by the host waits for a GPU, so a pass takes only one."""

    library: Any
    widen: Callable[[Any], Any]
    rtol: float
    atol: float
    equal_nan: bool

    def of(self, pairs: list[tuple[Any, Any]]) -> Figures | None:
        if not pairs:
            return None
        chunks = self._read(self._maxima, pairs)
        misses = [
            index for index, chunk in enumerate(chunks) if not (chunk.ratio <= 1 and chunk.max_abs < math.inf)
        ]
        details = self._read(self._details, [pairs[index] for index in misses]) if misses else []
        for index, detailed in zip(misses, details, strict=True):
            chunks[index] = detailed
        worst, worst_pair = max(zip(chunks, pairs, strict=True), key=lambda entry: entry[0].ratio)
        max_abs, max_rel = max(chunk.max_abs for chunk in chunks), max(chunk.max_rel for chunk in chunks)
        non_finite = sum(int(chunk.non_finite) for chunk in details)
        ratio = worst.ratio if self.atol or self.rtol else _without_tolerance(max_abs, max_rel)
        return {
            "max_abs": math.nan if non_finite else max_abs,
            "max_rel": max_rel or None,
            "atol": float(self.atol),
            "rtol": float(self.rtol),
            "mismatched": sum(int(chunk.mismatched) for chunk in details) + non_finite,
            "total": sum(math.prod(actual.shape) for actual, _ in pairs),
            "non_finite": non_finite,
            "ratio": math.nan if non_finite else ratio,
            "exact": True,
            "typical_miss": _geometric_mean(
                sum(chunk.logs_of_misses for chunk in details), sum(chunk.mismatched for chunk in details)
            ),
            "miss_weight": _miss_weight([(chunk.weight, chunk.weight_by_place) for chunk in chunks]),
            "scale": max(chunk.scale for chunk in chunks),
            "off_grid": _is_off_grid(
                self.widen(worst_pair[0]), self.widen(worst_pair[1]), int(worst.position_of_worst)
            )
            if worst.ratio > 1
            else None,
        }

    def _read(self, reduce: Callable[[Any, Any], list[Any]], pairs: list[tuple[Any, Any]]) -> list[_Chunk]:
        scalars = [
            scalar
            for actual, expected in pairs
            for scalar in reduce(self.widen(actual), self.widen(expected))
        ]
        values, width = self.library.stack(scalars).tolist(), len(scalars) // len(pairs)
        return [_Chunk(*values[start : start + width]) for start in range(0, len(values), width)]

    def _maxima(self, actual: Any, expected: Any) -> list[Any]:
        error, size = abs(actual - expected), abs(expected)
        return [error.max(), size.max(), self._shares(error, size).max()]

    def _details(self, actual: Any, expected: Any) -> list[Any]:
        where, error = self.library.where, abs(actual - expected)
        finite = self.library.isfinite(error)
        agree = (actual == expected) | ((actual != actual) & (expected != expected) & self.equal_nan)
        error, size = where(finite, error, 0.0), where(finite, abs(expected), 0.0)
        shares = self._shares(error, size)
        missing, not_finite = shares > 1, ~finite & ~agree
        return [
            *(error.max(), size.max(), shares.max(), not_finite.sum(), missing.sum()),
            *(where(missing, error / size, 0.0).max(), where(missing, error, 0.0).argmax()),
            _logs_of(self.library, error, missing),
            *_weights_of(self.library, shares, not_finite),
        ]

    def _shares(self, error: Any, size: Any) -> Any:
        """Return each element's error, as a multiple of what it is allowed."""
        shares = error / (self.atol + self.rtol * size)
        return shares if self.atol else self.library.where(error > 0, shares, 0.0)


def _is_off_grid(actual: Any, expected: Any, position: int) -> bool | None:
    """Return whether the miss at `position` is no step of a quantiser, or None where that cannot be told.

    Scales may be by row, column or block, so the element's block must show it along every axis.
    """
    shape = tuple(expected.shape)
    index = tuple(position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
    blocks = [
        (*index[:axis], slice(at - at % BLOCK, at - at % BLOCK + BLOCK), *index[axis + 1 :])
        for axis, at in enumerate(index)
        if shape[axis] >= BLOCK
    ]
    if not blocks or "complex" in str(expected.dtype):
        return None
    got, wanted = float(actual[index]), float(expected[index])
    return not any(
        is_one_step(got, wanted, actual[block].tolist(), expected[block].tolist()) for block in blocks
    )


def is_one_step(actual: float, expected: float, actuals: Sequence[float], expecteds: Sequence[float]) -> bool:
    """Return whether the expected neighbours lie on a grid that has the two values as adjacent points.

    That tells one step of a quantiser from an element that is simply wrong.
    """
    neighbours = list(filter(math.isfinite, expecteds))
    step, middle = abs(actual - expected), (actual + expected) / 2
    if not math.isfinite(step) or any(abs(value - middle) < 0.4 * step for value in neighbours):
        return False
    # Two computations of one point differ in their last bits, and that error grows with each step.
    bits = min(_precision(actuals), _precision(expecteds))
    slack = 2.0 ** (2 - bits) * max(map(abs, [actual, *neighbours]))
    # Floating-point formats have finer steps towards zero.
    least = min(abs(actual), abs(expected))
    distances = (abs(value - expected) for value in neighbours if abs(value) >= least)
    return all(abs(math.remainder(distance, step)) <= slack * (distance / step + 2) for distance in distances)


def _precision(values: Sequence[float]) -> int:
    """Return the significant bits that the values need. Tests often widen the type before they compare."""
    mantissas = [math.frexp(value)[0] for value in values if math.isfinite(value)]
    fitting = (
        bits for bits in _PRECISIONS if all((mantissa * 2**bits).is_integer() for mantissa in mantissas)
    )
    return next(fitting, _PRECISIONS[-1])


def _without_tolerance(max_abs: float, max_rel: float) -> float | None:
    return ratio_of_inequality(max_abs, max_rel) if max_abs else 0.0


def of_scalars(actual: Any, expected: Any, rtol: float, atol: float, rule: str = "sum") -> Figures | None:
    """Measure two numbers. Return None unless both are numbers, and at least one is no integer."""
    actual, expected = operands.as_number(actual), operands.as_number(expected)
    if actual is None or expected is None or (isinstance(actual, int) and isinstance(expected, int)):
        return None
    error, size = 0.0 if actual == expected else float(abs(actual - expected)), float(abs(expected))
    allowed = atol + rtol * size if rule == "sum" else max(atol, rtol * size)
    return {
        "max_abs": error,
        "atol": float(atol),
        "rtol": float(rtol) or None,
        "ratio": error / allowed
        if allowed
        else _without_tolerance(error, error / size if size else math.inf),
        "exact": True,
        "rule": rule,
        "scale": size,
    }


def of_threshold(measured: Any, limit: Any, is_floor: bool, source: str) -> Figures | None:
    """Measure floats, or a count of hits, against one number. Return None for any other comparison."""
    value, bound = _extreme(measured, is_floor), operands.as_number(limit)
    if not isinstance(value, int | float) or not isinstance(bound, int | float):
        return None
    if isinstance(value, int) and statistic_of(source, is_floor) != "count":
        return None
    return figures_of_threshold(float(value), float(bound), is_floor, source)


def _extreme(measured: Any, is_floor: bool) -> operands.Number | None:
    if (values := operands.as_values(measured)) is not None:
        measured = values.min() if is_floor else values.max()
    return operands.as_number(measured)
