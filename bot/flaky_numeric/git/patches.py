"""Writes a patch as git does, and applies several patches at once without a checkout.

A patch names the exact contents that it was verified on, by git's hash of each file.
"""

import difflib
import hashlib
import posixpath
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby, pairwise

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.diff import HUNK_HEADER, parse_hunks, split_lines
from flaky_numeric.probe.shared.paths import is_test_code

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_FILE_HEADER = re.compile(
    r"^(?:diff --git .*\nindex (\w+)\.\.(\w+)\n)?--- a/(.+?)\t?\n\+\+\+ b/\3\t?\n(?=@@)", re.M
)


@dataclass(frozen=True, slots=True, order=True)
class _Replacement:
    """Puts `lines` in place of the old lines from `start` to before `stop`, which count from 0."""

    start: int
    stop: int
    lines: tuple[str, ...]


@dataclass(frozen=True, slots=True)
class _FilePatch:
    path: str
    old_hash: str | None
    new_hash: str | None
    hunks: str


def diff_of(path: str, old: str, new: str) -> str:
    """Return the patch, in git's format, that turns a file's old text into its new text."""
    # git ends a name that has a space with a tab.
    end = "\t" if " " in path else ""
    header = f"diff --git a/{path} b/{path}\nindex {_blob_hash(old)}..{_blob_hash(new)}\n"
    return f"{header}--- a/{path}{end}\n+++ b/{path}{end}\n{_write_hunks(old, new)}"


def apply_patches(patches: Iterable[str], read: Callable[[str], str]) -> dict[str, str]:
    """Return the new text of each patched file. An edit that several patches share is made once.

    Raise `UnusableInput` if a patch is damaged, is out of date, edits more than tests, or collides with
    another.
    """
    by_path: dict[str, list[_FilePatch]] = defaultdict(list)
    for patch in dict.fromkeys(patches):
        for file_patch in _split_by_file(patch):
            by_path[file_patch.path].append(file_patch)
    return {path: _apply_to_file(read(path), file_patches) for path, file_patches in by_path.items()}


def merge_edits(edits: Sequence[tuple[str, str, str]]) -> dict[str, str]:
    """Combine edits as `apply_patches` would. Each edit is a path, that file's text, and its new text."""
    by_path: dict[str, list[_FilePatch]] = defaultdict(list)
    for path, old, new in edits:
        by_path[path].append(_FilePatch(path, None, None, _write_hunks(old, new)))
    return {path: _apply_to_file(old, by_path[path]) for path, old, _ in edits}


def are_compatible(patches: Iterable[str], read: Callable[[str], str]) -> bool:
    """Return whether all the patches can be applied together."""
    try:
        apply_patches(patches, read)
    except UnusableInput:
        return False
    return True


def may_be_patched(path: str) -> bool:
    """Return whether a path names test code inside the repository.

    A report can come from anywhere, and its patches must reach nothing else.
    """
    is_plain = posixpath.normpath(path) == path and path.isprintable() and "\\" not in path
    # A first dot rules out `..`, `.git` and `.github`.
    is_inside = all(part and not part.startswith(".") for part in path.split("/"))
    return is_plain and is_inside and path.endswith(".py") and is_test_code(path)


def _write_hunks(old: str, new: str) -> str:
    lines = list(difflib.unified_diff(split_lines(old), split_lines(new)))[2:]
    return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def _split_by_file(patch: str) -> Iterator[_FilePatch]:
    preamble, *fields = _FILE_HEADER.split(patch)
    if preamble or not fields:
        raise UnusableInput("a patch is not a unified diff of existing files")
    for start in range(0, len(fields), 4):
        old_hash, new_hash, path, hunks = fields[start : start + 4]
        if not may_be_patched(path):
            raise UnusableInput(f"a patch would edit {path}, which is not test code")
        yield _FilePatch(path, old_hash, new_hash, hunks)


def _apply_to_file(text: str, patches: Sequence[_FilePatch]) -> str:
    lines, path, current_hash = split_lines(text), patches[0].path, _blob_hash(text)
    if any(patch.new_hash == current_hash for patch in patches):
        raise UnusableInput(f"{path} has changed since its patch was verified: it has that patch already")
    if any(patch.old_hash not in (None, current_hash) for patch in patches):
        raise _out_of_date(path)
    by_patch = [list(_replacements(patch, lines)) for patch in patches]
    ordered = sorted({replacement for replacements in by_patch for replacement in replacements})
    # The second of two functions with one name would hide the first.
    added_by_patch = [set(_added_functions(replacements)) for replacements in by_patch]
    repeated = (name for name, count in Counter(_added_functions(ordered)).items() if count > 1)
    hides_a_function = any(sum(name in added for added in added_by_patch) > 1 for name in repeated)
    if hides_a_function or any(later.start < earlier.stop for earlier, later in pairwise(ordered)):
        raise UnusableInput(f"two patches edit the same lines of {path}. Apply one job's report at a time")
    for replacement in reversed(ordered):
        lines[replacement.start : replacement.stop] = replacement.lines
    return "".join(lines)


def _replacements(patch: _FilePatch, old: Sequence[str]) -> Iterator[_Replacement]:
    """Yield the patch's edits without their context, and check each line that it expects of `old`."""
    if patch.hunks and not HUNK_HEADER.match(patch.hunks):
        raise _damaged(patch.path)
    for hunk in parse_hunks(patch.hunks):
        if not hunk.is_intact:
            raise _damaged(patch.path)
        start = hunk.old.start
        for is_context, group in groupby(hunk.lines, lambda line: line[0] == " "):
            lines = list(group)
            expected = [text for mark, text in lines if mark != "+"]
            stop = start + len(expected)
            if start > len(old) or list(old[start:stop]) != expected:
                raise _out_of_date(patch.path)
            if not is_context:
                yield _Replacement(start, stop, tuple(text for mark, text in lines if mark == "+"))
            start = stop


def _added_functions(replacements: Iterable[_Replacement]) -> Iterator[str]:
    """Yield the name of each function, other than a test, that the new lines define."""
    for replacement in replacements:
        yield from re.findall(r"^\s*def (?!test)(\w+)\(", "".join(replacement.lines), re.M)


def _damaged(path: str) -> UnusableInput:
    return UnusableInput(f"the patch of {path} is damaged")


def _out_of_date(path: str) -> UnusableInput:
    return UnusableInput(f"{path} has changed since its patch was verified")


def _blob_hash(text: str) -> str:
    content = text.encode(errors="replace")
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()[:12]
