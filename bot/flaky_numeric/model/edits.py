"""The parts of a change, and the trees that are put together from some of them."""

from dataclasses import dataclass

CHECKOUT = ""
"""In place of a commit: the files as they are, committed or not."""


@dataclass(frozen=True, slots=True)
class Hunk:
    """One edit between two commits. Paths are from the top of the repository, and lines count from 0."""

    path: str
    old_path: str | None
    """None for a new file."""
    old: tuple[int, int] = (0, 0)
    new: tuple[int, int] = (0, 0)
    """With `old`, the start and the end of the lines that are replaced, and of those that replace them."""
    is_whole_file: bool = False
    only_rewires: bool = False
    """Whether it only changes imports or removes whole definitions, as when code has moved."""

    @property
    def single_lines(self) -> tuple["Hunk", ...]:
        """If it replaces line for line: a hunk for each."""
        old, new = range(*self.old), range(*self.new)
        pairs = zip(old, new, strict=True) if len(old) == len(new) > 1 else ()
        return tuple(Hunk(self.path, self.old_path, (at, at + 1), (to, to + 1)) for at, to in pairs)


@dataclass(frozen=True, slots=True)
class Diff:
    start: str
    end: str
    hunks: tuple[Hunk, ...]
    additions: tuple[Hunk, ...] = ()
    """New modules, imports and definitions, and renamings. Hunks need them, and they seldom act alone."""

    @property
    def all(self) -> tuple[Hunk, ...]:
        return self.hunks + self.additions


@dataclass(frozen=True, slots=True)
class Variant:
    """The commit `start`, with some of the hunks that lead from it to `end`."""

    start: str = CHECKOUT
    end: str = CHECKOUT
    hunks: tuple[Hunk, ...] = ()
    with_changes_tests: bool = False
    """Take the test code from the checkout."""
    without: tuple[str, ...] = ()
    """The untracked files and folders that it lacks."""
    patch: tuple[tuple[str, str], ...] | None = None
    """Test files, each with the text that is put in its place. It is empty for a patch's control."""
