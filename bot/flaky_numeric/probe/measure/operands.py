"""Decides which of a comparison's operands may be touched. A test must not be able to see it measured.

Only the libraries' own types qualify. Any other object can run the test's code at each look, as through
`__array__`, `__float__` or `__getattr__`, and so is told apart by its type alone.
"""

import contextlib
import math
import sys
from typing import Any

Number = int | float | complex

# Casting any other type, such as packed FP4, can assert on the device and kill its context.
FLOATS = frozenset(
    f"torch.{name}"
    for name in (
        *("float16", "bfloat16", "float32", "float64", "complex64", "complex128"),
        *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    )
)
_CASTABLE = FLOATS | {f"torch.{name}" for name in ("bool", "uint8", "int8", "int16", "int32", "int64")}
_NUMBERS = (bool, int, float, complex)
_OTHER_ARRAYS = (("jaxlib", "ArrayImpl"), ("jax", "ArrayImpl"), ("mlx", "array"))

# How many of torch's active dispatch modes are the probe's, and so do not mind being measured under.
own_dispatch_modes = 0


def unobserved() -> contextlib.AbstractContextManager[object]:
    """Return a context that hides operations from torch's function modes and the probe's dispatch modes."""
    native = getattr(sys.modules.get("torch"), "_C", None)
    guards = contextlib.ExitStack()
    for name in ("DisableTorchFunction", *(["_DisableTorchDispatch"] if own_dispatch_modes else [])):
        guards.enter_context(getattr(native, name, contextlib.nullcontext)())
    return guards


def library_of(thing: object) -> str:
    """Name the top-level package that defines the object's type."""
    return type(thing).__module__.partition(".")[0]


def as_tensor(operand: Any) -> Any:
    """Return an ordinary tensor without its gradient. Return None for all else, or while torch is watched."""
    is_usable = is_plain_tensor(operand) and not _is_watched(sys.modules["torch"], operand)
    return operand.detach() if is_usable else None


def is_plain_tensor(operand: Any) -> bool:
    """Return whether the operand is a dense tensor of torch's own class, with a type that is safe to cast."""
    if library_of(operand) != "torch":
        return False
    torch = sys.modules["torch"]
    return (
        type(operand) in (torch.Tensor, torch.nn.Parameter)
        and operand.layout == torch.strided
        and not (operand.is_meta or operand.is_quantized or operand.is_nested)
        and str(operand.dtype) in _CASTABLE
    )


def _is_watched(torch: Any, tensor: Any) -> bool:
    """Return whether a dispatch mode, a profiler, a tracer or a CUDA graph would see our operations."""
    return bool(
        torch._C._len_torch_dispatch_stack() > own_dispatch_modes
        or torch.autograd._profiler_enabled()
        or torch._C._get_tracing_state()
        or (tensor.is_cuda and torch.cuda.is_current_stream_capturing())
    )


def as_array(operand: Any) -> Any:
    """Return the operand's values as a numpy array, or None if the operand must not be touched."""
    if (tensor := as_tensor(operand)) is not None:
        return tensor.numpy()
    numpy = sys.modules.get("numpy")
    return numpy.asarray(operand) if numpy and _is_array_like(numpy, operand) else None


def _is_array_like(numpy: Any, operand: Any) -> bool:
    kind = type(operand)
    if kind in (list, tuple):
        return all(_is_array_like(numpy, item) for item in operand)
    if issubclass(kind, numpy.ndarray | numpy.generic):
        return kind.__name__ != "MaskedArray"
    return kind in _NUMBERS or (library_of(operand), kind.__name__) in _OTHER_ARRAYS


def as_values(operand: Any) -> Any:
    """Return a tensor, which stays on its device, or else a numpy array.

    Return None for a list or a number.
    """
    if type(operand) in (*_NUMBERS, list, tuple):
        return None
    return as_tensor(operand) if library_of(operand) == "torch" else as_array(operand)


def as_number(operand: Any) -> Number | None:
    """Return the operand as a Python number, also from a library's scalar or an array of one element."""
    if type(operand) not in _NUMBERS and (values := as_values(operand)) is not None:
        operand = values.item() if math.prod(values.shape) == 1 else None
    return operand if type(operand) in _NUMBERS else None


def has_floats(values: Any) -> bool:
    return "float" in str(values.dtype)
