"""Lists the files that a trial's processes loaded and opened, as the probe and the kernel saw them."""

import os
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import msgspec

from flaky_numeric.runners.process.guard import Stamp

Reader = Literal["library", "tests", "import", "unknown", "connection"]
"""The code for which a file was opened. Only the kernel sees what native code and other programs open.

A `connection` is to a server on this machine, whose address stands in place of the path.
"""


@dataclass(frozen=True, slots=True)
class Read:
    """Describes a file as it was when a trial read it."""

    path: str
    reader: Reader
    size: int
    modified: float


def reads_in(notes: Path, from_kernel: Mapping[str, Stamp]) -> Iterator[Read]:
    """Yield each file once. `notes` is the probe's file, which is absent if the probe never started."""
    reads = {path: Read(path, "unknown", *stamp) for path, stamp in from_kernel.items()}
    lines = notes.read_bytes().splitlines() if notes.exists() else []
    for line in lines:
        try:
            read = Read(*msgspec.json.decode(line, type=tuple[str, Reader, int, float]))
        except msgspec.DecodeError:
            continue  # A process was killed while it wrote the line.
        if read.path not in reads or reads[read.path].reader != "library":
            reads[read.path] = read
    yield from reads.values()


def is_within(path: str, folders: Iterable[str | Path]) -> bool:
    return any(path.startswith(f"{folder}{os.sep}") for folder in folders)
