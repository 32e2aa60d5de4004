"""Searches the project's own text."""

import contextlib
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.file_kinds import is_prose
from flaky_numeric.git.repo import git, tracked


class ProjectText:
    """Searches the tracked files of a checkout, once for each word."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self.files_with = cache(self._search)

    def is_read_by(self, pattern: str, name: str) -> bool:
        """Return whether a file that matches `pattern` has a variable's or an option's name as a string."""
        files = (*self.files_with(f'"{name}"'), *self.files_with(f"'{name}'"))
        return any(PurePosixPath(file).match(pattern) for file in files)

    @cached_property
    def files(self) -> list[str]:
        return tracked(self._checkout)

    @cached_property
    def modules(self) -> frozenset[str]:
        return frozenset(file for file in self.files if file.endswith(".py"))

    def text_of(self, file: str) -> str:
        """Return a file's text, or an empty string if it cannot be read."""
        with contextlib.suppress(OSError):
            return (self._checkout / file).read_text("utf-8-sig", "replace")
        return ""

    def _search(self, text: str) -> list[str]:
        """Return the tracked files, other than prose, that have the text as a whole word."""
        # git also fails where it finds nothing.
        with contextlib.suppress(UnusableInput):
            listed = git(self._checkout, "grep", "-lIzFw", "--no-color", "-e", text).split("\0")[:-1]
            return [file for file in listed if not is_prose(file)]
        return []
