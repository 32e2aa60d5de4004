"""The vendors' tools that list a machine's GPUs, and how to read the first one's name from each."""

import re
from collections.abc import Callable

from flaky_numeric.probe.shared.devices import UNNAMED_AMD, described


def _from_nvidia_smi(listing: str) -> str | None:
    return listing.strip().partition("\n")[0].strip() or None


def _from_rocm_smi(listing: str) -> str | None:
    """Its versions differ in case and in fields, and any field may be empty."""
    rows = re.findall(r"^GPU\[(\d+)\]\s*:[ \t]*([^:\n]+):(.*)", listing, re.M)
    if not rows:
        return None
    first = {key.strip().lower(): value.strip() for gpu, key, value in rows if gpu == rows[0][0]}
    known = {key: value for key, value in first.items() if value != "N/A"}
    return described(known.get("card series") or UNNAMED_AMD, known.get("gfx version"))


LISTINGS: tuple[tuple[tuple[str, ...], Callable[[str], str | None]], ...] = (
    (("nvidia-smi", "--query-gpu=name", "--format=csv,noheader"), _from_nvidia_smi),
    (("rocm-smi", "--showproductname"), _from_rocm_smi),
)
