"""Writes a patch as git does, reads it again, and applies several at once.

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
from flaky_numeric.probe.layout import is_test_code

_NO_NEWLINE = "\n\\ No newline at end of file\n"
_FILE = re.compile(r"^(?:diff --git .*\nindex (\w+)\.\.(\w+)\n)?--- a/(.+?)\t?\n\+\+\+ b/\3\t?\n(?=@@)", re.M)
_HUNK = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+\d+(?:,(\d{1,9}))? @@.*\n", re.M)


@dataclass(frozen=True, slots=True, order=True)
class _Replacement:
    """Of the lines from `start` to before `stop`, which count from 0."""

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
    # git ends a name that has a space with a tab.
    end = "\t" if " " in path else ""
    header = f"diff --git a/{path} b/{path}\nindex {_hash(old)}..{_hash(new)}\n"
    return f"{header}--- a/{path}{end}\n+++ b/{path}{end}\n{_hunks(old, new)}"


def patched(patches: Iterable[str], read: Callable[[str], str]) -> dict[str, str]:
    """The new text of each file. An edit that several patches share is made once."""
    by_path: dict[str, list[_FilePatch]] = defaultdict(list)
    for file_patch in (file_patch for patch in dict.fromkeys(patches) for file_patch in _files_in(patch)):
        by_path[file_patch.path].append(file_patch)
    return {path: _with_all(read(path), own) for path, own in by_path.items()}


def merged(edits: Sequence[tuple[str, str, str]]) -> dict[str, str]:
    """As `patched` would give it. Each edit is a path, that file's text, and a new text for it."""
    by_path: dict[str, list[_FilePatch]] = defaultdict(list)
    for path, old, new in edits:
        by_path[path].append(_FilePatch(path, None, None, _hunks(old, new)))
    return {path: _with_all(old, by_path[path]) for path, old, _ in edits}


def go_together(patches: Iterable[str], read: Callable[[str], str]) -> bool:
    try:
        patched(patches, read)
    except UnusableInput:
        return False
    return True


def may_be_patched(path: str) -> bool:
    """A report can come from anywhere, and must reach nothing but the repository's tests."""
    is_plain = posixpath.normpath(path) == path and path.isprintable() and "\\" not in path
    # A first dot rules out `..`, `.git` and `.github`.
    is_inside = all(part and not part.startswith(".") for part in path.split("/"))
    return is_plain and is_inside and path.endswith(".py") and is_test_code(path)


def moved(line: int, old: str, new: str) -> int:
    """Where a line of `old` is in `new`. Both count from 1."""
    if old == new:
        return line
    blocks = difflib.SequenceMatcher(None, _lines(old), _lines(new), autojunk=False).get_opcodes()
    _, _, stop, _, new_stop = next((block for block in blocks if block[1] < line <= block[2]), blocks[-1])
    return line + new_stop - stop


def _hunks(old: str, new: str) -> str:
    lines = list(difflib.unified_diff(_lines(old), _lines(new)))[2:]
    return "".join(line if line.endswith("\n") else line + _NO_NEWLINE for line in lines)


def _files_in(patch: str) -> Iterator[_FilePatch]:
    before, *fields = _FILE.split(patch)
    if before or not fields:
        raise UnusableInput("a patch is not a unified diff of existing files")
    for old_hash, new_hash, path, hunks in _in_fours(fields):
        if not may_be_patched(path):
            raise UnusableInput(f"a patch would edit {path}, which is not test code")
        yield _FilePatch(path, old_hash, new_hash, hunks)


def _with_all(text: str, patches: Sequence[_FilePatch]) -> str:
    lines, path, current_hash = _lines(text), patches[0].path, _hash(text)
    if any(file_patch.new_hash == current_hash for file_patch in patches):
        raise UnusableInput(f"{path} has changed since its patch was verified: it has that patch already")
    if any(file_patch.old_hash not in (None, current_hash) for file_patch in patches):
        raise _changed(path)
    by_patch = [list(_replacements(patch, lines)) for patch in patches]
    ordered = sorted({replacement for replacements in by_patch for replacement in replacements})
    # The second of two functions with one name would hide the first.
    added = [
        {name for replacement in replacements for name in _defined_by(replacement)}
        for replacements in by_patch
    ]
    defined = Counter(name for replacement in ordered for name in _defined_by(replacement))
    is_hidden = any(defined[name] > 1 and sum(name in own for own in added) > 1 for name in defined)
    if is_hidden or any(later.start < earlier.stop for earlier, later in pairwise(ordered)):
        raise UnusableInput(f"two patches edit the same lines of {path}. Apply one job's report at a time")
    for replacement in reversed(ordered):
        lines[replacement.start : replacement.stop] = replacement.lines
    return "".join(lines)


def _replacements(patch: _FilePatch, old: Sequence[str]) -> Iterator[_Replacement]:
    before, *fields = _HUNK.split(patch.hunks)
    if before:
        raise UnusableInput(f"the patch of {patch.path} is damaged")
    for first, count, new_count, hunk in _in_fours(fields):
        # A hunk that replaces no lines is numbered by the line before it.
        at = int(first) - (count != "0")
        marked = re.findall(r"(?m)^(.)(.*)(?:\n\\.*\n|(\n))", hunk)
        marks = Counter(mark for mark, _, _ in marked)
        if (marks[" "] + marks["-"], marks[" "] + marks["+"]) != (int(count or 1), int(new_count or 1)):
            raise UnusableInput(f"the patch of {patch.path} is damaged")
        for is_context, run in groupby(marked, lambda line: line[0] == " "):
            lines = [(mark, text + end) for mark, text, end in run]
            expected = [line for mark, line in lines if mark != "+"]
            if at > len(old) or list(old[at : at + len(expected)]) != expected:
                raise _changed(patch.path)
            if not is_context:
                yield _Replacement(at, at + len(expected), tuple(line for mark, line in lines if mark == "+"))
            at += len(expected)


def _defined_by(replacement: _Replacement) -> list[str]:
    """The functions that it adds."""
    return re.findall(r"^\s*def (?!test)(\w+)\(", "".join(replacement.lines), re.M)


def _in_fours(fields: Sequence[str]) -> Iterator[tuple[str, ...]]:
    return zip(*(fields[start::4] for start in range(4)), strict=True)


def _changed(path: str) -> UnusableInput:
    return UnusableInput(f"{path} has changed since its patch was verified")


def _lines(text: str) -> list[str]:
    """As git counts them: only a line feed ends one."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def _hash(text: str) -> str:
    content = text.encode(errors="replace")
    return hashlib.sha1(b"blob %d\0%b" % (len(content), content), usedforsecurity=False).hexdigest()[:12]
