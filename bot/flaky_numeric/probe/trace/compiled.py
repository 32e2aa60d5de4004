"""Shows the probe as much of `torch.compile`'s code as can be seen: when it runs, and what it allocates."""

import functools
import sys
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ..import_hooks import when_imported
from ..measure import operands
from ..shared.paths import is_inductors


def expose_allocations() -> None:
    """Send Inductor's buffers through the dispatcher while the probe listens, as a custom kernel's go.

    Call it before anything is compiled, since generated code looks its allocators up only once.
    """
    when_imported("torch", _replace_allocators)


def _replace_allocators(torch: Any) -> None:
    guards = getattr(getattr(torch._C, "_dynamo", None), "guards", None)
    for device in ("cpu", "cuda", "xpu"):
        if allocate := getattr(guards, name := f"_empty_strided_{device}", None):
            setattr(guards, name, functools.partial(_allocate, allocate, device))


def _allocate(unseen: Callable[..., Any], device: str, size: Any, stride: Any, dtype: Any) -> Any:
    if not operands.own_dispatch_modes:
        return unseen(size, stride, dtype)
    return sys.modules["torch"].empty_strided(size, stride, dtype=dtype, device=device)


def exists() -> bool:
    """Return whether this process has compiled a function."""
    return bool(_rewritten_code())


def running_frame() -> FrameType | None:
    """Return the innermost frame of compiled code on the stack. A backward pass has only Inductor's."""
    if not (codes := _rewritten_code()):
        return None
    frames = (frame for frame, _ in traceback.walk_stack(sys._getframe()))
    return next(
        (frame for frame in frames if id(frame.f_code) in codes or is_inductors(frame.f_code.co_filename)),
        None,
    )


def _rewritten_code() -> Any:
    """Return a mapping whose keys are the ids of the code objects that Dynamo has made."""
    return getattr(getattr(sys.modules.get("torch._dynamo.utils"), "orig_code_map", None), "values", {})
