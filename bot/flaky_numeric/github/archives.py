"""Unpacks results from an artifact, which may be a fork's."""

import shutil
import stat
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from flaky_numeric.errors import UnusableInput

RESULT_SUFFIXES = (".xml", ".json", ".jsonl")
MAX_MEMBERS = 10_000


@dataclass(frozen=True, slots=True)
class Downloads:
    """Records what became of a run's artifacts."""

    folders: list[str] = field(default_factory=list)
    """The folder of each artifact that was fetched. The folder is absent if the artifact held no results."""
    lost: dict[str, str] = field(default_factory=dict)
    """The reason for each artifact that could not be fetched, by the artifact's name."""
    passed_over: list[str] = field(default_factory=list)
    """The artifacts that are too large to fetch, and whose names do not suggest results."""


def unpack(archive: Path, folder: Path, room: int) -> int:
    """Extract only the result files, of at most `room` bytes in all, and return their size."""
    try:
        with zipfile.ZipFile(archive) as opened:
            members = [member for member in opened.infolist() if member.filename.endswith(RESULT_SUFFIXES)]
            # `zipfile` stops at the size that a member declares, so a bomb cannot lie about it.
            size = sum(member.file_size for member in members)
            if size > room or len(members) > MAX_MEMBERS:
                raise UnusableInput(f"it holds over {room >> 20} MiB or {MAX_MEMBERS:,} files of results")
            if any(map(_is_unsafe, members)):
                raise UnusableInput(
                    "it holds a link, a path that leaves its folder, or an unusual compression"
                )
            opened.extractall(folder, members)
    except (zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        shutil.rmtree(folder, ignore_errors=True)
        raise UnusableInput(f"it cannot be unpacked ({type(error).__name__})") from error
    return size


def _is_unsafe(member: zipfile.ZipInfo) -> bool:
    path = PurePosixPath(member.filename.replace("\\", "/"))
    # bzip2 and LZMA are inflated in memory without a bound.
    is_plain = member.compress_type in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED)
    return (
        path.is_absolute() or ".." in path.parts or stat.S_ISLNK(member.external_attr >> 16) or not is_plain
    )
