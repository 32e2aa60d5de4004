"""Reads the commits and the hunks that lie between the base and the checkout."""

import ast
import contextlib
import functools
import posixpath
import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.bulk import Patches, blobs
from flaky_numeric.git.diff import LineMap, parse_hunks
from flaky_numeric.git.file_kinds import is_prose
from flaky_numeric.git.lfs import is_pointer
from flaky_numeric.git.repo import changed_files, changed_since, git, unadded_modules
from flaky_numeric.git.untracked import gathered_data
from flaky_numeric.model.edits import CHECKOUT, Diff, Hunk
from flaky_numeric.model.report import Lines
from flaky_numeric.probe.shared.paths import is_test_code

# If a change has more files than this, each file is one hunk.
MAX_FILES_DIVIDED = 500

# A line such as `#define` is no comment: a kernel's source in a string may have it.
_BLANK_OR_COMMENT = re.compile(rb"\s*(#( (?!define|if|el|endif|include|pragma).*)?)?\s*")
_IMPORTS = (ast.Import, ast.ImportFrom)
_DECLARATIONS = (*_IMPORTS, ast.FunctionDef, ast.ClassDef)
_SMALLEST_HUNKS = ("--inter-hunk-context=0", "--no-textconv", "--ignore-cr-at-eol", "--find-renames")
# A search compares two commits at a time, beside the two ends of the change.
_COMMITS_KEPT = 4


class GitHistory:
    """Reads the change from git. Paths are from the top of the checkout, and a commit may be `CHECKOUT`.

    `overwritten` are the tracked files that the tests have written. Those writes are no part of the change.
    Each answer is worked out once, since every failure asks the same.
    """

    def __init__(self, root: Path, base: str, overwritten: frozenset[str] = frozenset()) -> None:
        self.overwritten = overwritten
        self.base, self.checkout = base, Path(git(root, "rev-parse", "--show-toplevel").rstrip("\n"))
        self.prefix = git(root, "rev-parse", "--show-prefix").rstrip("\n") or "."
        self._lines = functools.lru_cache(maxsize=2 * MAX_FILES_DIVIDED)(self._read_lines)
        self.changed, self.edited_since = functools.cache(self._changed), functools.cache(self._edited_since)
        self.diff, self.lines_of = functools.cache(self._diff), functools.cache(self._lines_of)
        self.commit_of, self._patches = (
            functools.cache(self._commit_of),
            functools.cache(self._patches_between),
        )
        self._blobs_at: Callable[[str], dict[str, bytes | None]] = functools.lru_cache(_COMMITS_KEPT)(
            lambda _: {}
        )

    @functools.cached_property
    def unadded_modules(self) -> Sequence[str]:
        return unadded_modules(self.checkout)

    @functools.cached_property
    def commits(self) -> Sequence[str]:
        """Return the commits from the base to what was tested, along first parents.

        A shallow clone gives only the two ends.
        """
        head = git(self.checkout, "rev-parse", "HEAD").strip()
        listed = git(self.checkout, "rev-list", "--first-parent", "--parents", f"{self.base}..{head}", "--")
        with_parents = [line.split() for line in reversed(listed.splitlines())]
        is_whole = not with_parents or with_parents[0][1:2] == [self.base]
        is_edited = bool(self.changed(head, CHECKOUT))
        if not is_whole:
            return self.base, CHECKOUT
        return self.base, *(commit for commit, *_ in with_parents), *([CHECKOUT] if is_edited else [])

    def gathered(self) -> Sequence[str]:
        """Return the untracked files and folders that hold no code, and the files that tests overwrote."""
        return [*gathered_data(self.checkout), *sorted(self.overwritten)]

    def _diff(self, start: str, end: str) -> Diff:
        """Return the hunks between two commits. An edit that cannot change a result is left out."""
        changed, hunks, additions = self.changed(start, end), [], []
        code = {path: old_path for path, old_path in changed.items() if not is_prose(path)}
        self._blobs(start, list(filter(None, code.values())))
        self._blobs(end, [path for path in code if not self._is_on_disk(end, path)])
        for path, old_path in code.items():
            is_module = path.endswith(".py") and posixpath.basename(path) != "conftest.py"
            if old_path not in (path, None):
                additions.append(Hunk(path, old_path))
            parts = list(self._hunks(start, end, path, old_path)) if len(changed) <= MAX_FILES_DIVIDED else []
            for hunk in parts or [self._whole_file_hunk(start, end, path, old_path)]:
                old, new = self._code(start, old_path, hunk.old), self._code(end, path, hunk.new)
                if is_module and not old and (old_path is None or (new and _has_only(new, _DECLARATIONS))):
                    additions.append(hunk)
                elif old != new or (hunk.is_whole_file and old_path == path):
                    rewires = _has_only(new, _IMPORTS) if new else _has_only(old, _DECLARATIONS)
                    hunks.append(replace(hunk, only_rewires=is_module and rewires and not hunk.is_whole_file))
        # A file can go only once the other hunks have stopped using it.
        hunks.sort(key=lambda hunk: self._lines(end, hunk.path) is None)
        return Diff(start, end, tuple(hunks), tuple(additions))

    def from_root(self, path: str) -> str:
        """Turn a path from the top of the checkout into one from the project's root."""
        return posixpath.relpath(path, self.prefix)

    def from_top(self, path: str) -> str:
        """Turn a path from the project's root into one from the top of the checkout."""
        return posixpath.normpath(posixpath.join(self.prefix, path))

    def is_test_code(self, path: str) -> bool:
        return not self.from_root(path).startswith("../") and is_test_code(self.from_root(path))

    def _lines_of(self, hunk: Hunk, commit: str) -> Lines:
        """Return the checkout's lines for a hunk of a diff that ends at `commit`."""
        text, whole = self._lines(commit, hunk.path) or [], range(*hunk.new)
        numbered = list(enumerate(text))[whole.start : whole.stop]
        code = [index for index, line in numbered if not _BLANK_OR_COMMENT.fullmatch(line)] or [whole.start]
        renamed = {old: new for new, old in self.changed(commit, CHECKOUT).items()}
        path = renamed.get(hunk.path, hunk.path)
        later = self._hunks(commit, CHECKOUT, path, hunk.path)
        to_checkout = LineMap([(range(*edit.old), range(*edit.new)) for edit in later])
        length = max(1, len(self._lines(CHECKOUT, path) or []))
        first, last = (min(to_checkout.from_start(index + 1), length) for index in (code[0], code[-1]))
        return Lines(self.from_root(path), first, last)

    def _commit_of(self, hunk: Hunk, start: str, end: str) -> str | None:
        """Return the commit after `start` that wrote a hunk, or None if no single commit did."""
        between = self.commits[self.commits.index(start) + 1 : self.commits.index(end) + 1]
        if len(between) > 1 and range(*hunk.new):
            lines, until = f"-L{hunk.new[0] + 1},{hunk.new[1]}", [end] if end else []
            with contextlib.suppress(UnusableInput):  # The file is not yet added.
                options = ("--first-parent", "--porcelain", lines, *until)
                blamed = re.findall(
                    r"^[0-9a-f]{40,}", git(self.checkout, "blame", *options, "--", hunk.path), re.M
                )
                between = [commit for commit in between if commit in blamed]
        return between[0] if len(between) == 1 and between[0] != CHECKOUT else None

    def content(self, commit: str, path: str) -> bytes | None:
        """Return a file's contents at a commit, or None if there is no such file."""
        return self.contents(commit, [path])[path]

    def contents(self, commit: str, paths: Collection[str]) -> dict[str, bytes | None]:
        """Return the `content` of each file."""
        on_disk = {path: self.checkout / path for path in paths if self._is_on_disk(commit, path)}
        return self._blobs(commit, [path for path in paths if path not in on_disk]) | {
            path: file.read_bytes() if file.is_file() else None for path, file in on_disk.items()
        }

    def patched(self, start: str, end: str, hunks: Sequence[Hunk]) -> bytes | None:
        """Return a file as it is at `start`, with some of its hunks towards `end`. None means no file."""
        path, old_path = hunks[0].path, hunks[0].old_path
        if old_path is None or any(hunk.is_whole_file for hunk in hunks):
            return self.content(end, path)
        lines, new = list(self._lines(start, old_path) or []), self._lines(end, path) or []
        for hunk in sorted(hunks, key=lambda hunk: hunk.old, reverse=True):
            lines[slice(*hunk.old)] = new[slice(*hunk.new)]
        return b"".join(lines)

    def _changed(self, start: str, end: str) -> dict[str, str | None]:
        """Return each file that differs between two commits, with its path at `start` if it had one."""
        if start and not end:
            return self.edited_since(start) | dict.fromkeys(self.unadded_modules)
        return changed_files(self.checkout, start, until=end) if start != end else {}

    def _edited_since(self, commit: str) -> dict[str, str | None]:
        """Return the tracked files among those that have `changed` between a commit and the checkout."""
        return changed_since(self.checkout, commit, self.overwritten)

    def _is_on_disk(self, commit: str, path: str) -> bool:
        """Return whether to read the checkout's file, in which Git LFS has filled in the contents."""
        return commit in (CHECKOUT, self.commits[-1]) and path not in self.overwritten

    def _blobs(self, commit: str, paths: Collection[str]) -> dict[str, bytes | None]:
        """Return the files as git has them. Those that are not yet known are read together, and kept."""
        known = self._blobs_at(commit := commit or "HEAD")
        known |= blobs(self.checkout, commit, [path for path in paths if path not in known])
        return {path: known[path] for path in paths}

    def _patches_between(self, start: str, end: str, is_overwritten: bool) -> Patches:
        """Return the patches of the files that the tests overwrote, or else of the others."""
        old_paths = {
            path: old_path
            for path, old_path in self.changed(start, end).items()
            if old_path and not is_prose(path) and (path in self.overwritten) == is_overwritten
        }
        commits = filter(None, (start, end or ("HEAD" if is_overwritten else CHECKOUT)))
        return Patches(self.checkout, (*_SMALLEST_HUNKS, *commits), old_paths)

    def _hunks(self, start: str, end: str, path: str, old_path: str | None) -> Iterator[Hunk]:
        if old_path is None or self.changed(start, end).get(path) != old_path:
            return
        # The hunks of a file under Git LFS would be those of its pointer. A submodule's hunk is its commit.
        if is_pointer(self._blobs(start, [old_path])[old_path] or b"") or self._lines(end, path) is None:
            return
        with contextlib.suppress(UnusableInput):  # As for a file that a partial clone lacks.
            for hunk in parse_hunks(self._patches(start, end, path in self.overwritten).of(path)):
                yield Hunk(path, old_path, (hunk.old.start, hunk.old.stop), (hunk.new.start, hunk.new.stop))

    def _whole_file_hunk(self, start: str, end: str, path: str, old_path: str | None) -> Hunk:
        old, new = old_path and self._lines(start, old_path), self._lines(end, path)
        return Hunk(path, old_path, (0, len(old or ())), (0, len(new or ())), is_whole_file=True)

    def _read_lines(self, commit: str, path: str) -> list[bytes] | None:
        content = self.content(commit, path)
        return None if content is None else re.findall(rb"[^\n]*\n|[^\n]+", content)

    def _code(self, commit: str, path: str | None, span: tuple[int, int]) -> list[bytes]:
        """Return those lines of a span that are neither blank nor comments."""
        lines = (path and self._lines(commit, path)) or []
        return [line.rstrip() for line in lines[slice(*span)] if not _BLANK_OR_COMMENT.fullmatch(line)]


def _has_only(code: list[bytes], statements: tuple[type, ...]) -> bool:
    """Return whether the code parses, and has only these kinds of statements."""
    try:
        return all(isinstance(statement, statements) for statement in ast.parse(b"\n".join(code)).body)
    except (SyntaxError, ValueError):
        return False
