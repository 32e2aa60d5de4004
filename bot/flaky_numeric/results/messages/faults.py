"""Recognises faults of the device, memory, process or clock by their text, since exception types vary."""

import re

from flaky_numeric.model.results import Kind

# The errors after which a CUDA or HIP context is unusable, and what libraries say when they meet one.
# torch ends errors of every kind with advice about "device-side assertions", which is none of these.
_DEVICE_FAULT = r"""
    illegal\ (?:memory\ access|instruction\ was|address) | misaligned\ address
    | device-side\ assert(?:\b|ion\ failures\ were\ found)
    | unspecified\ launch\ failure | launch\ timed\ out\ and\ was\ terminated | hardware\ stack\ error
    | invalid\ program\ counter | global/shared\ address\ space | tensor\ memory\ not\ completely\ freed
    | peer\ GPU\ memory\ over\ nvlink | MPS\ client\ has\ been\ terminated | async\ error\ has\ occur
    | uncorrectable\ (?:ECC|NVLink)\ error | Memory\ access\ fault\ by\ GPU | GPU\ Hang
    | HSA_STATUS_ERROR_(?:MEMORY|EXCEPTION|ILLEGAL) | (?:cuda|hip)Error(?:IllegalAddress|LaunchFailure|Assert)
    | CUDA_ERROR_(?:ILLEGAL|LAUNCH_FAILED|ASSERT|MISALIGNED) | _STATUS_EXECUTION_FAILED
    | (?:UR_RESULT|ZE_RESULT|VK)_ERROR_DEVICE_LOST | GPU\ Address\ Fault
"""
_OUT_OF_MEMORY = r"""
    out\ of\ memory | OutOfMemory | OUT_OF_(?:DEVICE_)?MEMORY | \bMemoryError\b | ArrayMemoryError
    | _STATUS_ALLOC_FAILED | std::bad_alloc | can(?:'t|not)\ allocate\ memory | OOM\ when\ allocating
    | memory\ allocation\ of\ \d+\ bytes\ failed | (?:cuda|hip)ErrorMemoryAllocation
    | resource[_\ ]exhausted:\ failed\ to\ allocate | Failed\ to\ allocate\ request\ for\ \d
    | _(?:DEVICE|HOST)_ALLOCATION_FAILED | miopenStatusAllocFailed | HSA_STATUS_ERROR_OUT_OF_RESOURCES
    | less\ than\ desired\ GPU\ memory\ utilization | No\ available\ memory\ for\ the\ cache\ blocks
"""
_TIMEOUT = r"""
    Timeout\ \(?>\d | collective\ operation\ timeout | \btimed\ out\ (?:after|waiting) | ^test\ timeout$
    | ^Timeout$ | \bTimeout(?:Error|Expired)\b | DEADLINE_EXCEEDED | Socket\ Timeout
"""
_CRASH = r"""
    worker\ '?\w+'?\ crashed | Segmentation\ fault | \bSIG(?:SEGV|ABRT|BUS|ILL|FPE|KILL)\b | ^SEGFAULT$
    | Subprocess\ (?:aborted|killed) | Child\ (?:aborted|killed) | ^test\ abort$ | Fatal\ Python\ error
    | (?:terminated|aborted|CRASHED|died)\ with\ signal | ProcessExitedException | BrokenProcessPool
    | core\ dumped | ^(?:ILLEGAL|NUMERICAL)$
"""
_KINDS: tuple[tuple[Kind, re.Pattern[str]], ...] = (
    ("device-fault", re.compile(_DEVICE_FAULT, re.I | re.X)),
    ("out-of-memory", re.compile(_OUT_OF_MEMORY, re.I | re.X)),
    ("timeout", re.compile(_TIMEOUT, re.I | re.X | re.M)),
    ("crash", re.compile(_CRASH, re.X | re.M)),
)


def fault_kind(text: str) -> Kind | None:
    return next((kind for kind, pattern in _KINDS if pattern.search(text)), None)
