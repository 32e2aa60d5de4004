"""Names the GPUs of the machine, and shares them among the trials that run side by side."""

import re
import shutil
import subprocess
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.shared.devices import UNNAMED_AMD, described

# HIP obeys CUDA's variable where its own is unset. Both count within the list that ROCR's leaves.
_CUDA, _HIP, _ROCR = _VISIBLE = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")
_COUNT_QUERIES = (
    (("nvidia-smi", "-L"), r"^GPU (\d+)"),
    (("rocm-smi", "--showproductname"), r"^GPU\[(\d+)\]"),
)
_JOB = ("SLURM_JOB_ID", "SLURM_STEP_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_JOB_ID", "JOB_ID")

# Which GPUs a launched trial may use is known only on the other side, and only once it has started there.
_CHOOSE_OVER_THERE = rf"""
job=$1 place=$2 count=$3 wanted=$4 otherwise=$5
shift 5
share() (
  IFS=', '
  set -- $1
  if [ $# -ge "$count" ]; then
    while [ $((place -= 1)) -ge 0 ]; do set -- "$@" "$1"; shift; done
    [ "$wanted" = all ] || set -- "$1"
  fi
  echo "$*"
)
there="{"".join(f"${name}" for name in _JOB)}"
if [ -z "$there" ] || [ "$there" = "$job" ]; then
  case "${{{_CUDA}+c}}${{{_HIP}+h}}${{{_ROCR}+r}}" in
    '') export {_CUDA}="$otherwise" ;;
    r) export {_ROCR}="$(share "${_ROCR}")" ;;
    cr) export {_HIP}="${_CUDA}" ;;
  esac
  [ -z "${_CUDA}" ] || export {_CUDA}="$(share "${_CUDA}")"
  [ -z "${_HIP}" ] || export {_HIP}="$(share "${_HIP}")"
fi
exec "$@"
"""


@dataclass(frozen=True, slots=True)
class GpuShare:
    """Selects one runner's GPUs: by variables or, under a launcher, by a prefix to the command."""

    own: Mapping[str, str] = field(default_factory=dict)
    all_with_own_first: Mapping[str, str] = field(default_factory=dict)
    prefix_for_own: tuple[str, ...] = ()
    prefix_for_all: tuple[str, ...] = ()

    @property
    def hides_some(self) -> bool:
        return bool(self.own or self.prefix_for_own)

    def prefix(self, all_gpus: bool) -> tuple[str, ...]:
        return self.prefix_for_all if all_gpus else self.prefix_for_own


def share_gpus(count: int, environment: Mapping[str, str], is_remote: bool) -> list[GpuShare]:
    """Return a share of the GPUs for each of `count` runners. `is_remote` says that there is a launcher."""
    if count == 1:
        return [GpuShare()]
    lists = {name: environment[name].replace(",", " ").split() for name in _VISIBLE if name in environment}
    if is_remote:
        here = next((devices for devices in lists.values() if len(devices) >= count), _numbered(count))
        job = "".join(environment.get(name, "") for name in _JOB)
        return [_launched_share(job, index, count, here) for index in range(count)]
    for name, devices in lists.items():
        if len(devices) < count:
            raise UnusableInput(f"--devices is {count}, but {name} lists only {len(devices)}")
    divided = _to_divide(lists) or {_CUDA: _numbered(_gpus_present(count))}
    return [
        GpuShare(
            {name: devices[index] for name, devices in divided.items()},
            {name: ",".join(devices[index:] + devices[:index]) for name, devices in divided.items()},
        )
        for index in range(count)
    ]


def _launched_share(job: str, index: int, count: int, otherwise: Sequence[str]) -> GpuShare:
    own, every = (
        ("sh", "-c", _CHOOSE_OVER_THERE, "sh", job, str(index), str(count), wanted, ",".join(otherwise))
        for wanted in ("own", "all")
    )
    return GpuShare(prefix_for_own=own, prefix_for_all=every)


def _to_divide(lists: Mapping[str, list[str]]) -> Mapping[str, list[str]]:
    """Return the topmost layer of variables only, since its numbers index the list of the layer below."""
    if _ROCR not in lists or len(lists) == 1:
        return lists
    upper = {name: devices for name, devices in lists.items() if name != _ROCR}
    # Beside ROCR's variable, torch counts by HIP's alone.
    return upper if _HIP in upper else {**upper, _HIP: upper[_CUDA]}


def _numbered(count: int) -> list[str]:
    return [str(index) for index in range(count)]


def _gpus_present(wanted: int) -> int:
    """Return how many GPUs there are, or `wanted` if no tool can say. Raise if there are too few."""
    for command, pattern in _COUNT_QUERIES:
        if shutil.which(command[0]):
            listed = subprocess.run(command, capture_output=True, text=True, check=False).stdout
            if 0 < (present := len(set(re.findall(pattern, listed, re.M)))) < wanted:
                raise UnusableInput(f"--devices is {wanted}, but {command[0]} lists only {present}")
            if present:
                return present
    return wanted


def _from_nvidia_smi(listing: str) -> str | None:
    return listing.strip().partition("\n")[0].strip() or None


def _from_rocm_smi(listing: str) -> str | None:
    """Return the first GPU's name. The tool's versions differ in case and fields, and any may be empty."""
    rows = re.findall(r"^GPU\[(\d+)\]\s*:[ \t]*([^:\n]+):(.*)", listing, re.M)
    if not rows:
        return None
    first = {key.strip().lower(): value.strip() for gpu, key, value in rows if gpu == rows[0][0]}
    known = {key: value for key, value in first.items() if value != "N/A"}
    return described(known.get("card series") or UNNAMED_AMD, known.get("gfx version"))


NAME_QUERIES: tuple[tuple[tuple[str, ...], Callable[[str], str | None]], ...] = (
    (("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"), _from_nvidia_smi),
    (("rocm-smi", "--showproductname"), _from_rocm_smi),
)
"""For each vendor: the command that lists its GPUs, and the function that reads the first one's name."""
