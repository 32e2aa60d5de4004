"""Lists the process-global settings that can change a numeric result. Each is one entry in `SETTINGS`.

A reader must not import a library, start a device or warn. For `--fix` to restore a setting that is changed
by a call, it also needs an entry in `fix/rewrite/setters.py`.
"""

import contextlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from . import gpu

IMPLIED = "implied"


@dataclass(frozen=True)
class Setting:
    """Says how to read and write one setting."""

    name: str
    module: str
    """The module that `read` and `write` are handed. The setting is read only once that is imported."""
    read: Callable[[Any], object]
    write: Callable[[Any, Any], object]
    """Is given the module and a value that `read` gave. Values travel as text, so it arrives as a string,
    unless it is a boolean or a non-negative integer.
    """
    default: object
    """The default value. None where it depends on the build or the machine: the first value seen stands in.
    """
    written_by: str
    """A regular expression for source code that may change the setting. Without a record, the tests that
    match it are tried first as polluters.
    """
    peek: Callable[[Any], object] | None = None
    """A quicker reader than `read`, whose value changes whenever this setting alone does."""


def _attribute(name: str, module: str, path: str, default: object) -> Setting:
    """Describe a setting that is an attribute, at a dotted `path` from `module`."""
    owner, _, leaf = path.rpartition(".")

    def write(library: Any, value: object) -> None:
        # PyTorch's own TestCase freezes the back ends' flags outside this context.
        unfrozen = getattr(sys.modules.get("torch.backends"), "__allow_nonbracketed_mutation", None)
        with unfrozen() if unfrozen else contextlib.nullcontext():
            setattr(attrgetter(owner)(library) if owner else library, leaf, value)

    return Setting(name, module, attrgetter(path), write, default, rf"\.{leaf}\s*=[^=]")


def _backend(path: str, default: object) -> Setting:
    return _attribute(f"torch.backends.{path}", "torch", f"backends.{path}", default)


def _compiler(part: str, key: str, default: object) -> Setting:
    return _attribute(f"torch.{part}.{key}", f"torch._{part}.config", key, default)


def _functions(name: str, getter: str, setter: str, default: object) -> Setting:
    """Describe a setting of torch's that has a getter and a setter function."""
    get, put = attrgetter(getter), attrgetter(setter)
    leaf = setter.rpartition(".")[2]
    return Setting(f"torch.{name}", "torch", lambda t: get(t)(), lambda t, v: put(t)(v), default, leaf)


def _last_written(function: str) -> Setting:
    """Describe a setting whose getter has side effects, so that `gpu.py` follows its setter."""
    watched = gpu.WATCHED_SETTERS[function]

    def read(torch: Any) -> str:
        return watched.read(torch) or IMPLIED

    def write(torch: Any, value: Any) -> None:
        wanted = watched.before if value == IMPLIED else value
        attrgetter(function)(torch)(float(wanted) if function.endswith("fraction") else wanted)

    name = "torch." + function.replace("set_per_process_", "")
    pattern = function.removeprefix("backends.").removeprefix("cuda.") + r"\("
    return Setting(name, "torch", read, write, IMPLIED, pattern, peek=watched.read)


def _sdpa(kernel: str) -> Setting:
    getter, setter = f"backends.cuda.{kernel}_sdp_enabled", f"backends.cuda.enable_{kernel}_sdp"
    return _functions(f"sdpa.{kernel}", getter, setter, True)


def _autocast(device: str) -> Setting:
    def read(torch: Any) -> str:
        return _short(torch.get_autocast_dtype(device)) if torch.is_autocast_enabled(device) else "off"

    def write(torch: Any, dtype: str) -> None:
        torch.set_autocast_enabled(device, dtype != "off")
        if dtype != "off":
            torch.set_autocast_dtype(device, getattr(torch, dtype))
        torch.clear_autocast_cache()

    return Setting(
        f"torch.autocast.{device}", "torch", read, write, "off", r"set_autocast|autocast.*__enter__"
    )


def _numpy_errors(kind: str, default: str) -> Setting:
    def write(numpy: Any, value: str) -> None:
        numpy.seterr(**{kind: value})

    return Setting(f"numpy.seterr.{kind}", "numpy", lambda np: np.geterr()[kind], write, default, r"seterr\(")


def _jax(key: str, default: object) -> Setting:
    def write(jax: Any, value: object) -> None:
        jax.config.update(f"jax_{key}", None if value == "None" else value)

    return Setting(f"jax.{key}", "jax", attrgetter(f"config.jax_{key}"), write, default, f"jax_{key}")


def _short(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def _default_device(torch: Any) -> str:
    """Read torch's default device.

    `torch.get_default_device()` allocates a tensor, which would start CUDA.
    """
    modes = torch.overrides._get_current_function_mode_stack()
    devices = [str(mode.device) for mode in modes if type(mode).__name__ == "DeviceContext"]
    return devices[-1] if devices else "cpu"


def _matmul_precision(torch: Any) -> str:
    """Read the old switch.

    Its getters raise where a newer `fp32_precision` disagrees, which gives it away.
    """
    with contextlib.suppress(RuntimeError):
        return str(torch.get_float32_matmul_precision())
    matmul = torch.backends.cuda.matmul
    try:
        return "high" if matmul.allow_tf32 else "highest"
    except RuntimeError:
        return "highest" if matmul.fp32_precision == "tf32" else "high"


def _cudnn_tf32(torch: Any) -> bool:
    """Read cuDNN's old switch, in the same way as `_matmul_precision`."""
    cudnn = torch.backends.cudnn
    try:
        return bool(cudnn.allow_tf32)
    except RuntimeError:
        return not cudnn.conv.fp32_precision == cudnn.rnn.fp32_precision == "tf32"


def _fp32_precision(operation: str, implied: Callable[[Any], str]) -> Setting:
    """Describe a newer switch, which is off its default only where it overrides what the old one implies."""
    raw = _backend(f"{operation}.fp32_precision", None)

    def read(torch: Any) -> str:
        precision = str(raw.read(torch)).replace("none", "ieee")
        return IMPLIED if precision == implied(torch) else precision

    def write(torch: Any, precision: str) -> None:
        raw.write(torch, implied(torch) if precision == IMPLIED else precision)

    return Setting(raw.name, raw.module, read, write, IMPLIED, raw.written_by, peek=raw.read)


def _implied_for_cpu_matmul(torch: Any) -> str:
    return {"highest": "ieee", "high": "tf32", "medium": "bf16"}[_matmul_precision(torch)]


def _implied_for_cudnn(torch: Any) -> str:
    return "tf32" if _cudnn_tf32(torch) else "ieee"


def _flushes_denormals(_torch: object, smallest_normal: float = sys.float_info.min) -> bool:
    return smallest_normal / 2 == 0.0


_entered: list[object] = []


def _set_inference_mode(torch: Any, enabled: bool) -> None:
    # There is only a context, and it ends when it is collected.
    _entered.append(context := torch.inference_mode(enabled))
    context.__enter__()


SETTINGS = (
    Setting(
        "torch.default_dtype",
        "torch",
        lambda torch: _short(torch.get_default_dtype()),
        lambda torch, dtype: torch.set_default_dtype(getattr(torch, dtype)),
        "float32",
        r"set_default_(?:dtype|tensor_type)",
    ),
    Setting(
        "torch.default_device",
        "torch",
        _default_device,
        lambda torch, device: torch.set_default_device(None if device == "cpu" else device),
        "cpu",
        "set_default_device",
    ),
    Setting(
        "torch.default_tensor_type",
        "torch",
        lambda torch: torch._C._get_default_device(),
        gpu.set_tensor_device,
        "cpu",
        "set_default_tensor_type",
    ),
    Setting(
        "torch.tf32_matmul_precision",
        "torch",
        _matmul_precision,
        lambda torch, precision: torch.set_float32_matmul_precision(precision),
        "highest",
        r"set_float32_matmul_precision|\.allow_tf32\s*=[^=]",
    ),
    Setting(
        "torch.backends.cudnn.allow_tf32",
        "torch",
        _cudnn_tf32,
        _backend("cudnn.allow_tf32", True).write,
        True,
        r"cudnn\.allow_tf32\s*=[^=]",
    ),
    # Writing an old switch overwrites these, so they come after them.
    _fp32_precision("cuda.matmul", lambda torch: "ieee" if _matmul_precision(torch) == "highest" else "tf32"),
    _fp32_precision("mkldnn.matmul", _implied_for_cpu_matmul),
    _fp32_precision("cudnn.conv", _implied_for_cudnn),
    _fp32_precision("cudnn.rnn", _implied_for_cudnn),
    _fp32_precision("mkldnn.conv", lambda _: "ieee"),
    _fp32_precision("mkldnn.rnn", lambda _: "ieee"),
    _backend("cuda.matmul.allow_fp16_reduced_precision_reduction", True),
    _backend("cuda.matmul.allow_bf16_reduced_precision_reduction", True),
    _backend("cuda.matmul.allow_fp16_accumulation", False),
    _backend("cudnn.enabled", True),
    _backend("cudnn.benchmark", False),
    _backend("cudnn.deterministic", False),
    _backend("miopen.immediate", False),
    _backend("mkldnn.enabled", True),
    _backend("mkldnn.deterministic", False),
    _backend("quantized.engine", None),
    *map(_sdpa, ("flash", "mem_efficient", "math", "cudnn")),
    _functions(
        "sdpa.half_math",
        "backends.cuda.fp16_bf16_reduction_math_sdp_allowed",
        "backends.cuda.allow_fp16_bf16_reduction_math_sdp",
        False,
    ),
    Setting(
        "torch.sdpa.priority",
        "torch",
        gpu.sdpa_priority,
        gpu.set_sdpa_priority,
        gpu.DEFAULT,
        "set_priority|_set_sdp_priority_order",
    ),
    *map(_last_written, gpu.WATCHED_SETTERS),
    _functions(
        "mha.fastpath", "backends.mha.get_fastpath_enabled", "backends.mha.set_fastpath_enabled", True
    ),
    Setting(
        "torch.deterministic_algorithms",
        "torch",
        lambda torch: ("off", "warn", "on")[torch.get_deterministic_debug_mode()],
        lambda torch, mode: torch.use_deterministic_algorithms(mode != "off", warn_only=mode == "warn"),
        "off",
        "use_deterministic_algorithms|set_deterministic_debug_mode",
    ),
    _attribute(
        "torch.fill_uninitialized_memory", "torch", "utils.deterministic.fill_uninitialized_memory", True
    ),
    Setting(
        "torch.flush_denormal",
        "torch",
        _flushes_denormals,
        lambda torch, flush: torch.set_flush_denormal(flush),
        False,
        "set_flush_denormal",
    ),
    _functions("num_threads", "get_num_threads", "set_num_threads", None),
    Setting(
        "torch.inference_mode",
        "torch",
        lambda torch: torch.is_inference_mode_enabled(),
        _set_inference_mode,
        False,
        r"inference_mode.*__enter__",
    ),
    _functions("grad_enabled", "is_grad_enabled", "set_grad_enabled", True),
    _functions("anomaly_detection", "is_anomaly_enabled", "autograd.set_detect_anomaly", False),
    *map(_autocast, ("cpu", "cuda", "xpu", "mps")),
    Setting(
        "torch.cuda.current_device",
        "torch",
        lambda torch: torch.cuda.current_device() if torch.cuda.is_initialized() else 0,
        lambda torch, index: torch.cuda.set_device(index),
        0,
        r"cuda\.set_device",
    ),
    Setting(
        "torch.cuda.current_stream",
        "torch",
        gpu.stream,
        gpu.set_stream,
        gpu.DEFAULT,
        r"set_stream|stream\(.*__enter__",
    ),
    _compiler("dynamo", "disable", False),
    _compiler("dynamo", "suppress_errors", False),
    _compiler("dynamo", "recompile_limit", 8),
    _compiler("dynamo", "capture_scalar_outputs", False),
    _compiler("dynamo", "assume_static_by_default", True),
    _compiler("inductor", "fallback_random", False),
    _compiler("inductor", "emulate_precision_casts", False),
    _compiler("inductor", "max_autotune", False),
    _compiler("inductor", "freezing", False),
    _numpy_errors("divide", "warn"),
    _numpy_errors("over", "warn"),
    _numpy_errors("under", "ignore"),
    _numpy_errors("invalid", "warn"),
    _jax("enable_x64", False),
    _jax("default_matmul_precision", "None"),
    _jax("default_prng_impl", "threefry2x32"),
    _jax("threefry_partitionable", True),
    _jax("numpy_rank_promotion", "allow"),
    _jax("debug_nans", False),
    _jax("disable_jit", False),
    Setting(
        "mlx.default_device",
        "mlx.core",
        lambda mx: mx.default_device().type.name,
        lambda mx, device: mx.set_default_device(getattr(mx, device)),
        None,
        r"mx\.set_default_device",
    ),
)
