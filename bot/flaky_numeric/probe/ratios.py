"""Measures a comparison from its operands. The results are the fields of `model.Measurement`."""

import math
import sys
from collections.abc import Iterator
from numbers import Integral, Real
from typing import Any

from .grids import is_one_step
from .thresholds import ratio_of_inequality, threshold_ratio, threshold_rule

Figures = dict[str, Any]

# Elements at a time, so that measuring a large tensor needs no copy of it.
CHUNK = 2**18
# The fewest elements that share a scale in the common block formats.
BLOCK = 16

# How many of torch's active dispatch modes are the probe's, and so do not mind being measured under.
own_dispatch_modes = 0


def of_tensors(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    torch = sys.modules["torch"]
    if not (_is_plain(actual) and _is_plain(expected)):
        return None
    dtype = torch.promote_types(actual.dtype, expected.dtype) if actual.itemsize > 1 else torch.float32
    # Integers that must be equal are indices or counts.
    if not (dtype.is_floating_point or dtype.is_complex or atol >= 1):
        return None
    wide = torch.promote_types(dtype, torch.float32)
    pairs = _chunks(*torch.broadcast_tensors(actual.detach(), expected.detach()))
    return _of_chunks(torch, ((a.to(wide), e.to(wide)) for a, e in pairs), rtol, atol, equal_nan)


def of_arrays(actual: Any, expected: Any, rtol: float, atol: float, equal_nan: bool) -> Figures | None:
    numpy = sys.modules["numpy"]
    if any(type(side).__name__ == "MaskedArray" for side in (actual, expected)):
        return None
    actual, expected = numpy.broadcast_arrays(numpy.asarray(actual), numpy.asarray(expected))
    wide = numpy.result_type(actual.dtype, expected.dtype, numpy.float64)
    if wide.kind not in "fc":
        return None
    with numpy.errstate(all="ignore"):
        pairs = ((a.astype(wide), e.astype(wide)) for a, e in _chunks(actual, expected))
        return _of_chunks(numpy, pairs, rtol, atol, equal_nan)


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


def _of_chunks(
    library: Any, pairs: Iterator[tuple[Any, Any]], rtol: float, atol: float, equal_nan: bool
) -> Figures | None:
    max_abs = max_rel = ratio = scale = 0.0
    mismatched = non_finite = total = 0
    off_grid = None
    for actual, expected in pairs:
        total += math.prod(actual.shape)
        error, size = abs(actual - expected), abs(expected)
        if not math.isfinite(largest := float(error.max())):
            finite = library.isfinite(error)
            agree = (actual == expected) | ((actual != actual) & (expected != expected) & equal_nan)
            non_finite += int((~finite & ~agree).sum())
            error, size = library.where(finite, error, 0.0), library.where(finite, size, 0.0)
            largest = float(error.max())
        max_abs, scale = max(max_abs, largest), max(scale, float(size.max()))
        if largest:
            allowed = atol + rtol * size
            shares = error / allowed if atol else library.where(error > 0, error / allowed, 0.0)
            if (worst := float(shares.max())) > max(1, ratio):
                off_grid = _is_off_grid(actual, expected, int(library.where(shares > 1, error, 0.0).argmax()))
            ratio = max(ratio, worst)
            if worst > 1:
                mismatched += int((shares > 1).sum())
                max_rel = max(max_rel, float(library.where(shares > 1, error / size, 0.0).max()))
    if not total:
        return None
    return {
        "max_abs": math.nan if non_finite else max_abs,
        "max_rel": max_rel or None,
        "atol": float(atol),
        "rtol": float(rtol),
        "mismatched": mismatched + non_finite,
        "total": total,
        "non_finite": non_finite,
        "ratio": math.nan if non_finite else ratio if atol or rtol else _without_tolerance(max_abs, max_rel),
        "exact": True,
        "scale": scale,
        "off_grid": off_grid,
    }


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
