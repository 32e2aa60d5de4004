"""Parses the hunks of a unified diff, and follows a line from one version of a file into another."""

import difflib
import re
from collections.abc import Sequence
from dataclasses import dataclass

HUNK_HEADER = re.compile(r"^@@ -(\d{1,9})(?:,(\d{1,9}))? \+(\d{1,9})(?:,(\d{1,9}))? @@.*\n", re.M)

# A line that is followed by "\ No newline at end of file" loses its line feed.
_MARKED_LINE = re.compile(r"^(.)(.*)(?:\n\\.*\n|(\n))", re.M)


@dataclass(frozen=True, slots=True)
class DiffHunk:
    """Holds one hunk as a unified diff gives it. `old` and `new` are its lines on each side, from 0."""

    old: range
    new: range
    body: str

    @property
    def lines(self) -> list[tuple[str, str]]:
        """Return each line's mark (a space, `-` or `+`) and its text."""
        return [(mark, text + end) for mark, text, end in _MARKED_LINE.findall(self.body)]

    @property
    def is_intact(self) -> bool:
        """Return whether the body has as many lines as the header says."""
        return (len(self.old_lines), len(self.new_lines)) == (len(self.old), len(self.new))

    @property
    def old_lines(self) -> list[str]:
        return [text for mark, text in self.lines if mark in " -"]

    @property
    def new_lines(self) -> list[str]:
        return [text for mark, text in self.lines if mark in " +"]


def parse_hunks(patch: str) -> list[DiffHunk]:
    """Return the hunks of one file's diff. The file's header is skipped, and may be absent, as on GitHub."""
    _, *fields = HUNK_HEADER.split(patch)
    hunks = (fields[start : start + 5] for start in range(0, len(fields), 5))
    return [
        DiffHunk(_span(old_first, old_count), _span(new_first, new_count), body)
        for old_first, old_count, new_first, new_count, body in hunks
    ]


def _span(first: str, count: str | None) -> range:
    length = 1 if count is None else int(count)
    # A side with no lines is numbered by the line before it.
    start = int(first) - 1 if length else int(first)
    return range(start, start + length)


def split_lines(text: str) -> list[str]:
    """Split a text into lines as git does: only a line feed ends a line, and each line keeps its ending."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def unpatched(new_text: str, patch: str) -> str | None:
    """Recover a file's old text, with a line feed after each line. Return None if the patch does not fit."""
    # GitHub leaves out the patch's last line feed.
    hunks = parse_hunks(patch.removesuffix("\n") + "\n")
    new, old, position = _without_endings(split_lines(new_text)), [], 0
    for hunk in hunks:
        if not hunk.is_intact or new[hunk.new.start : hunk.new.stop] != _without_endings(hunk.new_lines):
            return None
        old += new[position : hunk.new.start] + _without_endings(hunk.old_lines)
        position = hunk.new.stop
    return "\n".join([*old, *new[position:], ""]) if hunks else None


def _without_endings(lines: Sequence[str]) -> list[str]:
    return [line.removesuffix("\n").removesuffix("\r") for line in lines]


@dataclass(frozen=True, slots=True)
class LineMap:
    """Follows the lines of an old text into a new one. Its methods count lines from 1.

    The methods agree on a line that only moved. They differ where an edit changes the number of lines.
    """

    edits: Sequence[tuple[range, range]]
    """For each edit, in order: the old lines and the new lines that replace them, counted from 0."""

    @classmethod
    def between(cls, old: Sequence[str], new: Sequence[str]) -> "LineMap":
        if old == new:
            return cls([])
        blocks = difflib.SequenceMatcher(None, old, new, autojunk=False).get_opcodes()
        return cls([(range(*block[1:3]), range(*block[3:])) for block in blocks if block[0] != "equal"])

    def inverted(self) -> "LineMap":
        """Return the map from the new text to the old one."""
        return LineMap([(new, old) for old, new in self.edits])

    def counterparts(self, line: int) -> range:
        """Return the lines that stand in a line's place: one, or all the new lines of an uneven edit."""
        old, new = self._block_of(line)
        if len(old) != len(new):
            return new
        counterpart = new[old.index(line)]
        return range(counterpart, counterpart + 1)

    def from_start(self, line: int) -> int:
        """Return the new line that is as far from the start of its edit, or else the edit's last line."""
        old, new = self._block_of(line)
        return new.start + min(line - old.start, max(0, len(new) - 1))

    def from_end(self, line: int) -> int:
        """Return the new line that is as far from the end of its edit, which suits insertions above it."""
        old, new = self._block_of(line)
        return new.stop - (old.stop - line)

    def _block_of(self, line: int) -> tuple[range, range]:
        """Return both sides of the edit that holds a line, from 1. An unedited line is a block of its own."""
        shift = 0
        for old, new in self.edits:
            if line - 1 in old:
                return range(old.start + 1, old.stop + 1), range(new.start + 1, new.stop + 1)
            if old.stop < line:
                shift = new.stop - old.stop
        return range(line, line + 1), range(line + shift, line + shift + 1)


def moved_line(line: int, old: str, new: str) -> int:
    """Return where a line of the text `old` is in the text `new`. Both numbers count from 1."""
    return LineMap.between(split_lines(old), split_lines(new)).from_end(line)
