"""Shares the machine's GPUs among the trials that run side by side."""

import shutil
import subprocess
from collections.abc import Mapping
from dataclasses import dataclass, field

from flaky_numeric.errors import UnusableInput

_VISIBLE_DEVICES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES")


@dataclass(frozen=True, slots=True)
class GpuShare:
    """The variables that select one trial's GPUs."""

    own: Mapping[str, str] = field(default_factory=dict)
    all_with_own_first: Mapping[str, str] = field(default_factory=dict)


def share_gpus(count: int, environment: Mapping[str, str], is_remote: bool) -> list[GpuShare]:
    if count == 1:
        return [GpuShare()]
    visible = {
        name: environment[name].replace(",", " ").split() for name in _VISIBLE_DEVICES if name in environment
    }
    for name, devices in visible.items():
        if len(devices) < count:
            raise UnusableInput(f"--devices is {count}, but {name} lists only {len(devices)}")
    if not visible:
        present = (None if is_remote else _gpus_present()) or count
        if present < count:
            raise UnusableInput(f"--devices is {count}, but nvidia-smi lists only {present}")
        # HIP obeys CUDA's variable too.
        visible = {_VISIBLE_DEVICES[0]: [str(index) for index in range(present)]}
    return [
        GpuShare(
            {name: devices[index] for name, devices in visible.items()},
            {name: ",".join(devices[index:] + devices[:index]) for name, devices in visible.items()},
        )
        for index in range(count)
    ]


def _gpus_present() -> int | None:
    if not shutil.which("nvidia-smi"):
        return None
    listed = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, check=False).stdout
    return sum(line.startswith("GPU ") for line in listed.splitlines())
