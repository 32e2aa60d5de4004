"""Describes the parts of a change, and the trees that are put together from some of them."""

from dataclasses import dataclass

CHECKOUT = ""
"""Stands in place of a commit for the checkout's files as they are, committed or not."""


@dataclass(frozen=True, slots=True)
class Hunk:
    """Describes one edit between two commits. Paths are from the repository's top, and lines count from 0."""

    path: str
    old_path: str | None
    """The file's path before the edit, or None for a new file."""
    old: tuple[int, int] = (0, 0)
    """The start and the end of the lines that are replaced."""
    new: tuple[int, int] = (0, 0)
    """The start and the end of the lines that replace them."""
    is_whole_file: bool = False
    only_rewires: bool = False
    """Whether the hunk only changes imports or removes whole definitions, as when code has moved."""

    @property
    def single_lines(self) -> tuple["Hunk", ...]:
        """Return a hunk for each line if this one replaces several lines one for one, and otherwise none."""
        old, new = range(*self.old), range(*self.new)
        if len(old) != len(new) or len(old) < 2:
            return ()
        return tuple(
            Hunk(self.path, self.old_path, (old_line, old_line + 1), (new_line, new_line + 1))
            for old_line, new_line in zip(old, new, strict=True)
        )


@dataclass(frozen=True, slots=True)
class Diff:
    """Holds the edits that lead from the commit `start` to the commit `end`."""

    start: str
    end: str
    hunks: tuple[Hunk, ...]
    additions: tuple[Hunk, ...] = ()
    """New modules, imports and definitions, and renamed files. Hunks need them, and they seldom act alone."""

    @property
    def all(self) -> tuple[Hunk, ...]:
        return self.hunks + self.additions


@dataclass(frozen=True, slots=True)
class Variant:
    """Describes a tree: the commit `start`, with some of the hunks that lead from there to `end`."""

    start: str = CHECKOUT
    end: str = CHECKOUT
    hunks: tuple[Hunk, ...] = ()
    with_changes_tests: bool = False
    """Whether the test code is taken from the checkout."""
    without: tuple[str, ...] = ()
    """The untracked files and folders that the tree lacks."""
    patch: tuple[tuple[str, str], ...] | None = None
    """Test files, each with the text that is put in its place. The tuple is empty for a patch's control."""
