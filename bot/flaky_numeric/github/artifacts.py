"""Downloads and unpacks the results that a workflow's run has uploaded, which may be a fork's."""

import re
import shutil
import stat
import tempfile
import zipfile
import zlib
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError

RESULT_SUFFIXES = (".xml", ".json", ".jsonl")
MAX_MEMBERS = 10_000

MAX_ARCHIVE_SIZE = 256 * 2**20
MAX_UNPACKED = 512 * 2**20

_TOO_LARGE = f"it is over the limit of {MAX_ARCHIVE_SIZE >> 20} MiB"
_SUGGESTS_RESULTS = re.compile(r"result|report|junit|(?<!la)test|flaky-numeric", re.I)


@dataclass(frozen=True, slots=True)
class Downloads:
    """Records what became of a run's artifacts."""

    folders: list[str] = field(default_factory=list)
    """The folder of each artifact that was fetched. The folder is absent if the artifact held no results."""
    lost: dict[str, str] = field(default_factory=dict)
    """The reason for each artifact that could not be fetched, by the artifact's name."""
    passed_over: list[str] = field(default_factory=list)
    """The artifacts that are too large to fetch, and whose names do not suggest results."""


class _Artifact(msgspec.Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False


def download(api: Api, run: int, pattern: str, folder: Path) -> Downloads:
    """Unpack each artifact of `run` whose name matches `pattern` into a folder of its own."""
    listed = api.pages(f"actions/runs/{run}/artifacts", _Artifact, key="artifacts")
    # A name can be there twice after a re-run.
    newest = {artifact.name: artifact for artifact in sorted(listed, key=lambda artifact: artifact.id)}
    downloads, room = Downloads(), MAX_UNPACKED
    for artifact in newest.values():
        if not fnmatchcase(artifact.name, pattern):
            continue
        if pattern == "*" and _is_bulk(artifact):
            downloads.passed_over.append(artifact.name)
            continue
        name = re.sub(r"[^\w.-]|^\.", "_", artifact.name)[-100:]
        # Two names can be alike once they are made safe.
        target = folder / (name if name == artifact.name else f"{artifact.id}-{name}")
        try:
            room -= _fetch(api, artifact, target, room)
            downloads.folders.append(target.name)
        except (UnusableInput, GitHubError) as error:
            downloads.lost[artifact.name] = str(error)
    return downloads


def _fetch(api: Api, artifact: _Artifact, target: Path, room: int) -> int:
    """Write the artifact's results to `target`, and return their size, which is at most `room` bytes."""
    if artifact.expired:
        raise UnusableInput("it has expired")
    if artifact.size_in_bytes > MAX_ARCHIVE_SIZE:
        raise UnusableInput(_TOO_LARGE)
    with tempfile.TemporaryDirectory() as scratch:
        archive = Path(scratch, "archive")
        with archive.open("wb") as file:
            media_type = api.download(f"actions/artifacts/{artifact.id}/zip", file, MAX_ARCHIVE_SIZE)
        if media_type is None:
            raise UnusableInput(_TOO_LARGE)
        if "zip" in media_type or zipfile.is_zipfile(archive):
            return _unpack(archive, target, room)
        return _keep_unzipped(archive, target, room) if target.name.endswith(RESULT_SUFFIXES) else 0


def _unpack(archive: Path, folder: Path, room: int) -> int:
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


def _is_bulk(artifact: _Artifact) -> bool:
    """Return whether the artifact is too large and is likely to be a wheel or an image.

    If its name suggests results, an artifact that is too large counts as missing results instead.
    """
    return artifact.size_in_bytes > MAX_ARCHIVE_SIZE and not _SUGGESTS_RESULTS.search(artifact.name)


def _keep_unzipped(file: Path, target: Path, room: int) -> int:
    """Copy a single file that upload-artifact stored without zipping it, and return its size."""
    if file.stat().st_size > room:
        raise UnusableInput(f"the artifacts hold over {MAX_UNPACKED >> 20} MiB of results")
    return target.write_bytes(file.read_bytes())
