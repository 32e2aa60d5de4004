"""Reads and writes those of torch's GPU settings for which a plain getter will not do."""

import contextlib
import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..shared.devices import has_context
from ..suppressed import reported

DEFAULT = "default"

# By the numbers of torch's `SDPBackend`.
_SDPA_KERNELS = ("math", "flash", "mem_efficient", "cudnn", "overrideable")
_SDPA_ORDER = [1, 2, 0, 3, 4]
# torch itself chooses this at its first attention on some GPUs.
_SDPA_ORDER_ON_GPU = [3, 1, 2, 0]


@dataclass
class LastWritten:
    """Follows a setting through its setter in `torch._C`, because its getter has side effects.

    On ROCm, asking for the BLAS library starts the driver, which spoils later forks. Asking for TunableOp's
    switch fixes its variable's value for good.
    """

    setter: str
    initial: Callable[[Any], object]
    """Reads the first value. It is called only when the project is about to change the setting."""
    before: Any = None
    _watching: object = None
    _value: str | None = None

    def read(self, torch: Any) -> str | None:
        """Return the value that was last written, or None while the setting is as it was at first."""
        if (setter := getattr(torch._C, self.setter)) is not self._watching:
            self._watching = functools.wraps(setter)(functools.partial(self._set, torch, setter))
            setattr(torch._C, self.setter, self._watching)
        return self._value

    def _set(self, torch: Any, setter: Callable[..., object], value: object, *more: object) -> object:
        if self.before is None:
            with reported(f"reading the value before {self.setter}"):
                self.before = self.initial(torch)
        result = setter(value, *more)
        self._value = None if value == self.before or _text(value) == DEFAULT else _text(value)
        return result


def _text(value: Any) -> str:
    return value.name.lower() if hasattr(value, "name") else str(value)


def _library(kind: str) -> LastWritten:
    return LastWritten(
        f"_set_{kind}_preferred_backend", lambda torch: getattr(torch._C, f"_get_{kind}_preferred_backend")()
    )


WATCHED_SETTERS = {
    "backends.cuda.preferred_blas_library": _library("blas"),
    "backends.cuda.preferred_linalg_library": _library("linalg"),
    "backends.cuda.preferred_rocm_fa_library": _library("rocm_fa"),
    "cuda.tunable.enable": LastWritten("_cuda_tunableop_enable", lambda _: False),
    "cuda.tunable.tuning_enable": LastWritten("_cuda_tunableop_tuning_enable", lambda _: True),
    "cuda.set_per_process_memory_fraction": LastWritten("_cuda_setMemoryFraction", lambda _: 1.0),
}
"""The settings that are followed through their setters, by the public function that sets each."""


def watch_setters(torch: Any) -> None:
    """Begin to follow all of `WATCHED_SETTERS`, before the project can call them."""
    for setting in WATCHED_SETTERS.values():
        with contextlib.suppress(AttributeError):  # This build lacks it.
            setting.read(torch)


def sdpa_priority(torch: Any) -> str:
    """Return the order in which torch tries its attention kernels, or `default`."""
    order = torch._C._get_sdp_priority_order()
    if order[:4] == _SDPA_ORDER[:4] or (order[:4] == _SDPA_ORDER_ON_GPU and torch.cuda.is_initialized()):
        return DEFAULT
    return "/".join(_SDPA_KERNELS[number] for number in order)


def set_sdpa_priority(torch: Any, kernels: str) -> None:
    order = _SDPA_ORDER if kernels == DEFAULT else [_SDPA_KERNELS.index(name) for name in kernels.split("/")]
    torch._C._set_sdp_priority_order(order[: len(torch._C._get_sdp_priority_order())])


def stream(torch: Any) -> str:
    """Return `side` or `default` for the current CUDA stream.

    Asking for the stream may make a context. Making a stream always does, so no context means `default`.
    """
    is_side = has_context() and torch._C._cuda_getCurrentStream(torch._C._cuda_getDevice())[0] != 0
    return "side" if is_side else DEFAULT


def set_stream(torch: Any, which: str) -> None:
    torch.cuda.set_stream(torch.cuda.default_stream() if which == DEFAULT else torch.cuda.Stream())


def set_tensor_device(torch: Any, device: str) -> None:
    """Set the device of the default tensor type, and keep the default dtype."""
    dtype = torch.get_default_dtype()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.set_default_tensor_type((torch if device == "cpu" else getattr(torch, device)).FloatTensor)
    torch.set_default_dtype(dtype)
