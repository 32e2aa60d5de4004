"""Names the device that a process used, and the versions of what ran on it."""

import contextlib
import platform
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

from ..suppressed import reported

CPU = "CPU"
UNNAMED = "Unnamed GPU"
UNNAMED_AMD = "Unnamed AMD GPU"

_LIBRARIES = ("torch", "triton", "numpy", "jax", "mlx.core", "pytest")
_UNWATCHED_LIBRARIES = ("cupy", "tensorflow", "numba.cuda", "pycuda", "warp", "paddle")
_DRIVERS = ("/proc/driver/nvidia/version", "/sys/module/amdgpu/version")


class Gpu(NamedTuple):
    """Holds a GPU's name, and the number of GPUs that the process sees."""

    name: str
    visible: int


def started_device() -> str | None:
    """Return the name of the GPU that torch or jax has started, if any. This starts no device."""
    with reported("naming torch's GPU"):
        if torch := sys.modules.get("torch"):
            for backend in (torch.cuda, torch.xpu):
                if backend.is_initialized():
                    return _name(backend)
    with reported("naming jax's device"):
        bridge = sys.modules.get("jax._src.xla_bridge")
        if bridge and bridge._backends and (device := bridge.devices()[0]).platform != "cpu":
            return str(device.device_kind)
    return None


def holds_gpu_memory() -> bool:
    """Return whether the process has, or may have, a context on a GPU. Asking for a GPU's name makes none."""
    torch = sys.modules.get("torch")
    with reported("looking for a context on any GPU"):
        if torch and torch.cuda.is_initialized():
            return any(map(torch._C._cuda_hasPrimaryContext, range(torch.cuda.device_count())))
    return bool(started_device()) or any(name in sys.modules for name in _UNWATCHED_LIBRARIES)


def has_context() -> bool:
    """Return whether torch has a context on its current GPU.

    Without one, most calls to the driver would make a context, which takes memory.
    """
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized() and not lacks_context(torch))


def lacks_context(torch: Any) -> bool:
    """Return whether the current GPU is known to have no context. CUDA must have started, or be starting."""
    with reported("looking for a context on the current GPU"):
        return not torch._C._cuda_hasPrimaryContext(torch._C._cuda_getDevice())
    return False


def has_dead_context(torch: Any) -> bool:
    """Return whether a kernel has faulted, after which every call to the driver raises."""
    try:
        torch.cuda.synchronize()
    except RuntimeError:
        return True
    return False


def is_spoilt_fork() -> bool:
    """Return whether torch knows that this process's parent had touched the GPU's driver."""
    with reported("asking torch whether the fork is spoilt"):
        if torch := sys.modules.get("torch"):
            return bool(torch.cuda._is_in_bad_fork() or torch.xpu._is_in_bad_fork())
    return False


def final_device(may_start: bool) -> str:
    """Name the device at the end of a process. With `may_start`, a GPU that was not used counts too."""
    if started := started_device():
        return started
    if may_start and (gpu := available_gpu()):
        return gpu.name
    with reported("naming the MPS device"):
        if "torch" in sys.modules and sys.modules["torch"].backends.mps.is_available():
            return str(sys.modules["torch"].backends.mps.get_name())
    return CPU


def available_gpu() -> Gpu | None:
    """Return the GPU that torch can use, if there is one. This imports torch and starts the device."""
    with reported("looking for an unused GPU", ModuleNotFoundError):
        import torch

        for backend in (torch.cuda, torch.xpu):
            if backend.is_available():
                return Gpu(_name(backend), int(backend.device_count()))
    return None


def _name(backend: Any) -> str:
    # With no index, torch would ask a context that may be dead for the current one.
    name = str(backend.get_device_name(0)).strip()
    if not getattr(sys.modules["torch"].version, "hip", None):
        return name or UNNAMED
    # Many ROCm installs give all cards one name, or none. The units tell a partition from a whole card.
    properties = backend.get_device_properties(0)
    architecture = getattr(properties, "gcnArchName", "").partition(":")[0]
    units = getattr(properties, "multi_processor_count", None)
    return described(name or UNNAMED_AMD, architecture, f"{units} CUs" if architecture and units else None)


def described(model: str, *details: str | None) -> str:
    """Return a device's name, with any details in parentheses after its model."""
    return f"{model} ({', '.join(filter(None, details))})" if any(details) else model


def model_of(device: str) -> str:
    """Return a device's name without the details that `described` added."""
    return device.partition(" (gfx")[0]


def gpu_count() -> int | None:
    """Return how many GPUs the process sees, or None if it has started none."""
    with reported("counting the GPUs"):
        if torch := sys.modules.get("torch"):
            for backend in (torch.cuda, torch.xpu):
                if backend.is_initialized():
                    return int(backend.device_count())
    return None


def versions() -> dict[str, str]:
    """Return the versions of Python, the loaded libraries, torch's GPU toolkit and the driver."""
    found = {"python": platform.python_version()}
    for name in _LIBRARIES:
        if version := getattr(sys.modules.get(name), "__version__", None):
            found[name.partition(".")[0]] = str(version)
    for toolkit in ("cuda", "hip", "xpu"):
        if version := getattr(sys.modules.get("torch.version"), toolkit, None):
            found[toolkit] = str(version)
    for path in _DRIVERS:
        with contextlib.suppress(OSError):
            if driver := re.search(r"\d+\.\d+[.\d]*", Path(path).read_text()):
                found["driver"] = driver[0]
    return found
