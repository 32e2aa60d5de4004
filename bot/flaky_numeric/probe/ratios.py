"""Measures a comparison from its operands. The results are the fields of `model.Measurement`."""

import functools
import math
import sys
from collections.abc import Callable, Iterator
from numbers import Integral, Real
from typing import Any, NamedTuple

from .grids import is_one_step
from .thresholds import ratio_of_inequality, threshold_ratio, threshold_rule

Figures = dict[str, Any]

# Elements at a time, so that measuring a large tensor needs no copy of it.
CHUNK = 2**18
# The fewest elements that share a scale in the common block formats.
BLOCK = 16

# Casting any other type, such as packed FP4, can assert on the device and kill its context.
_FLOATS = frozenset(
    f"torch.{name}"
    for name in (
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    )
)
_CASTABLE = _FLOATS | {f"torch.{name}" for name in ("bool", "uint8", "int8", "int16", "int32", "int64")}

# How many of torch's active dispatch modes are the probe's, and so do not mind being measured under.
own_dispatch_modes = 0


def of_tensors(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    torch = sys.modules["torch"]
    if not (_is_plain(actual) and _is_plain(expected)):
        return None
    names = {str(actual.dtype), str(expected.dtype)}
    # Integers that must be equal are indices or counts.
    if not names <= _CASTABLE or (names.isdisjoint(_FLOATS) and atol < 1):
        return None
    dtypes = (side.dtype for side in (actual, expected) if side.itemsize > 1)
    wide = functools.reduce(torch.promote_types, dtypes, torch.float32)
    chunks = list(_chunks(*torch.broadcast_tensors(actual.detach(), expected.detach())))
    return _Comparison(torch, lambda side: side.to(wide), rtol, atol, equal_nan).of(chunks)


def of_arrays(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    numpy = sys.modules["numpy"]
    if any(type(side).__name__ == "MaskedArray" for side in (actual, expected)):
        return None
    actual, expected = numpy.broadcast_arrays(numpy.asarray(actual), numpy.asarray(expected))
    wide = numpy.result_type(actual.dtype, expected.dtype, numpy.float64)
    if wide.kind not in "fc":
        return None
    with numpy.errstate(all="ignore"):
        comparison = _Comparison(numpy, lambda side: side.astype(wide), rtol, atol, equal_nan)
        return comparison.of(list(_chunks(actual, expected)))


def _is_plain(tensor: Any) -> bool:
    """Subclasses and dispatch modes would see our operations, and may count them."""
    torch = sys.modules["torch"]
    return (
        type(tensor) in (torch.Tensor, torch.nn.Parameter)
        and tensor.layout == torch.strided
        and not (tensor.is_meta or tensor.is_quantized or tensor.is_nested)
        and torch._C._len_torch_dispatch_stack() <= own_dispatch_modes
    )


def _chunks(actual: Any, expected: Any) -> Iterator[tuple[Any, Any]]:
    """Slices, because flattening a transposed tensor copies it."""
    size = math.prod(actual.shape)
    if size <= CHUNK:
        yield from [(actual, expected)] if size else []
    elif rows := CHUNK * len(actual) // size:
        for start in range(0, len(actual), rows):
            yield actual[start : start + rows], expected[start : start + rows]
    else:
        for row in range(len(actual)):
            yield from _chunks(actual[row], expected[row])


class _Chunk(NamedTuple):
    """The figures of one chunk. All but the first three are taken only where it misses."""

    max_abs: float
    scale: float
    ratio: float
    non_finite: float = 0
    mismatched: float = 0
    max_rel: float = 0
    position_of_worst: float = 0


class _Comparison(NamedTuple):
    """Reduces on the device. Each read by the host waits for a GPU, so a passing comparison takes one."""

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
            index for index, each in enumerate(chunks) if not (each.ratio <= 1 and each.max_abs < math.inf)
        ]
        details = self._read(self._details, [pairs[index] for index in misses]) if misses else []
        for index, detailed in zip(misses, details, strict=True):
            chunks[index] = detailed
        worst, its_pair = max(zip(chunks, pairs, strict=True), key=lambda each: each[0].ratio)
        max_abs, max_rel = max(each.max_abs for each in chunks), max(each.max_rel for each in chunks)
        non_finite = sum(int(each.non_finite) for each in details)
        ratio = worst.ratio if self.atol or self.rtol else _without_tolerance(max_abs, max_rel)
        return {
            "max_abs": math.nan if non_finite else max_abs,
            "max_rel": max_rel or None,
            "atol": float(self.atol),
            "rtol": float(self.rtol),
            "mismatched": sum(int(each.mismatched) for each in details) + non_finite,
            "total": sum(math.prod(actual.shape) for actual, _ in pairs),
            "non_finite": non_finite,
            "ratio": math.nan if non_finite else ratio,
            "exact": True,
            "scale": max(each.scale for each in chunks),
            "off_grid": _is_off_grid(
                self.widen(its_pair[0]), self.widen(its_pair[1]), int(worst.position_of_worst)
            )
            if worst.ratio > 1
            else None,
        }

    def _read(self, reduce: Callable[[Any, Any], list[Any]], pairs: list[tuple[Any, Any]]) -> list[_Chunk]:
        scalars = [
            each for actual, expected in pairs for each in reduce(self.widen(actual), self.widen(expected))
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
        missing = shares > 1
        return [
            *(error.max(), size.max(), shares.max(), (~finite & ~agree).sum(), missing.sum()),
            *(where(missing, error / size, 0.0).max(), where(missing, error, 0.0).argmax()),
        ]

    def _shares(self, error: Any, size: Any) -> Any:
        """Each element's error, as a multiple of what it is allowed."""
        shares = error / (self.atol + self.rtol * size)
        return shares if self.atol else self.library.where(error > 0, shares, 0.0)


def _is_off_grid(actual: Any, expected: Any, position: int) -> bool | None:
    """Scales may be by row, column or block, so the element's block must show it along every axis."""
    shape = tuple(expected.shape)
    index = tuple(position // math.prod(shape[axis + 1 :]) % size for axis, size in enumerate(shape))
    blocks = [
        (*index[:axis], slice(at - at % BLOCK, at - at % BLOCK + BLOCK), *index[axis + 1 :])
        for axis, at in enumerate(index)
        if shape[axis] >= BLOCK
    ]
    if not blocks or "complex" in str(expected.dtype):
        return None
    ours, its = float(actual[index]), float(expected[index])
    return not any(
        is_one_step(ours, its, actual[block].tolist(), expected[block].tolist()) for block in blocks
    )


def _without_tolerance(max_abs: float, max_rel: float) -> float | None:
    return ratio_of_inequality(max_abs, max_rel) if max_abs else 0.0


def of_scalars(actual: Any, expected: Any, rtol: float, atol: float, rule: str = "sum") -> Figures | None:
    if isinstance(actual, Integral) and isinstance(expected, Integral):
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
    """None unless floats are held against one number: a count has no tolerance."""
    value, bound = _extreme(measured, is_floor), _number(limit)
    if value is None or bound is None:
        return None
    rule = threshold_rule(source, bound, is_floor)
    return {
        "value": value,
        "bound": bound,
        "ratio": threshold_ratio(rule, value, bound),
        "exact": True,
        "rule": rule,
    }


def _extreme(measured: Any, is_floor: bool) -> float | None:
    if isinstance(measured, Real):
        return None if isinstance(measured, Integral) else float(measured)
    if not _is_array(measured) or "float" not in str(measured.dtype):
        return None
    measured = measured.detach() if hasattr(measured, "detach") else measured
    return float(measured.min() if is_floor else measured.max())


def _number(limit: Any) -> float | None:
    if isinstance(limit, Real):
        return float(limit)
    return float(limit.item()) if _is_array(limit) and math.prod(limit.shape) == 1 else None


def _is_array(operand: object) -> bool:
    library = type(operand).__module__.partition(".")[0]
    if library == "torch":
        return _is_plain(operand)
    return library in ("numpy", "jax", "jaxlib", "mlx") and hasattr(operand, "dtype")
