"""Reads the contents and the diffs of many files with one git process."""

import codecs
import contextlib
import functools
import io
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.repo import git_bytes

# Their names have to fit on one command line.
MAX_FILES_IN_A_DIFF = 500

# The user's settings must not change the headers, by which the files are told apart.
_PLAIN_DIFF = (
    *("diff", "--unified=0", "--no-color", "--no-ext-diff"),
    *("--src-prefix=a/", "--dst-prefix=b/", "--submodule=short"),
)
_NEXT_FILE = re.compile(rb"^(?=diff --git )", re.M)
_NAMES = re.compile(rb"^--- (.*?)\t?\n\+\+\+ (.*?)\t?$", re.M)
_OBJECT = re.compile(rb"[0-9a-f]+ (\w+) (\d+)\n")


def blobs(folder: Path, commit: str, paths: Collection[str]) -> dict[str, bytes | None]:
    """Return each file's contents at a commit, or None where the commit has no such file."""
    found: dict[str, bytes | None] = {}
    # git reads one name from each line, and gives up at a file that a partial clone lacks.
    if names := [path for path in paths if not re.search(r"[\r\n]", path)]:
        with contextlib.suppress(UnusableInput):
            request = os.fsencode("".join(f"{commit}:{name}\n" for name in names))
            answer = io.BytesIO(git_bytes(folder, "cat-file", "--batch", given=request))
            found = {name: _next_blob(answer) for name in names}
    return {path: found[path] if path in found else _blob(folder, commit, path) for path in paths}


def _next_blob(answer: io.BytesIO) -> bytes | None:
    if not (header := _OBJECT.fullmatch(answer.readline())):
        return None
    content = answer.read(int(header[2]))
    answer.readline()
    return content if header[1] == b"blob" else None


def _blob(folder: Path, commit: str, path: str) -> bytes | None:
    with contextlib.suppress(UnusableInput):
        return git_bytes(folder, "cat-file", "blob", f"{commit}:{path}")
    return None


class Patches:
    """Gives each changed file's part of one diff, which has no lines of context."""

    def __init__(self, top: Path, arguments: Sequence[str], old_paths: Mapping[str, str]) -> None:
        """Take the arguments of `git diff`, and the old path of each file that may be asked for."""
        self._top, self._arguments, self._old_paths = top, arguments, old_paths
        paths = list(old_paths)
        starts = range(0, len(paths), MAX_FILES_IN_A_DIFF)
        self._batches = [paths[start : start + MAX_FILES_IN_A_DIFF] for start in starts]
        self._batch_of = {path: index // MAX_FILES_IN_A_DIFF for index, path in enumerate(paths)}
        self.of = functools.cache(self._of)
        self._batch = functools.cache(self._read_batch)

    def _of(self, path: str) -> str:
        """Return a file's patch, which is empty if no line differs. Raise `UnusableInput` if git fails."""
        if path not in self._batch_of:
            return ""
        batch = self._batch(self._batch_of[path])
        return (self._read([path]) if batch is None else batch).get((self._old_paths[path], path), "")

    def _read_batch(self, index: int) -> dict[tuple[str, str], str] | None:
        # One file that a partial clone lacks must not cost the others their patches.
        with contextlib.suppress(UnusableInput):
            return self._read(self._batches[index])
        return None

    def _read(self, paths: Sequence[str]) -> dict[tuple[str, str], str]:
        names = {f":(literal){name}": None for path in paths for name in (self._old_paths[path], path)}
        return by_file(git_bytes(self._top, *_PLAIN_DIFF, *self._arguments, "--", *names))


def by_file(diff: bytes) -> dict[tuple[str, str], str]:
    """Split a diff by each file's old and new path. A file that is added or removed has its path as both."""
    patches: dict[tuple[str, str], str] = {}
    for part in _NEXT_FILE.split(diff):
        if names := _NAMES.search(part):
            old, new = map(_path_in, names.groups())
            key = old or new, new or old
            # A file that becomes a link has two parts.
            patches[key] = patches.get(key, "") + part.decode(errors="replace").replace("\r\n", "\n")
    return patches


def _path_in(name: bytes) -> str:
    """Return the path in a header's name, or an empty string for a side that has no file."""
    if name.startswith(b'"'):
        name = codecs.decode(name[1:-1], "unicode_escape").encode("latin-1")
    return "" if name == b"/dev/null" else name[2:].decode(errors="replace")
