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
    """What became of a run's artifacts."""

    folders: list[str] = field(default_factory=list)
    """The name of each that was fetched. One that held no results has left nothing under it."""
    lost: dict[str, str] = field(default_factory=dict)
    """Why, for each that could not be had."""
    passed_over: list[str] = field(default_factory=list)
    """Too large to fetch, and by their names no results."""


def unpack(archive: Path, folder: Path, room: int) -> int:
    """Writes only results, of at most `room` bytes in all, and returns their size."""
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
