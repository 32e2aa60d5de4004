"""Reads the project's own text for what happened before the tests, where no trial could watch."""

import contextlib
import re
from functools import cache
from pathlib import Path, PurePosixPath

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import git
from flaky_numeric.trials.untracked import is_prose

_WRITES = re.compile(r"save|dump|write|export|tofile|\.to_[a-z]+\(|['\"][wax]b?\+?['\"]")
_DOWNLOADS = re.compile(
    r"download|urlretrieve|requests\.get|\b(?:curl|wget|s3|gsutil|dvc|rclone|tar|unzip)\b"
)


class Mentions:
    """Searches the tracked files of a checkout, once for each question."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._files_with = cache(self._search)
        self._writes = cache(self._is_written_where_named)

    def may_write(self, path: str, among_many: bool) -> bool:
        """Return whether the project names the file in code that writes files, or in a command.

        A file of a data set, or one whose name is put together, is known only by its folder.
        """
        file = PurePosixPath(path)
        is_named = not among_many and bool(self._files_with(file.name))
        return self._writes(file.name if is_named or not file.parent.name else file.parent.name)

    def is_read_by(self, pattern: str, name: str) -> bool:
        """Return whether one of the files that match has the name of a variable or an option as a string."""
        files = (*self._files_with(f'"{name}"'), *self._files_with(f"'{name}'"))
        return any(PurePosixPath(file).match(pattern) for file in files)

    def is_run(self, script: str) -> bool:
        """Return whether a workflow, a shell script or the like runs that Python file."""
        name = PurePosixPath(script).name
        texts = (self._checkout / file for file in self._files_with(name) if not file.endswith(".py"))
        return any(
            re.search(rf"python.*\b{re.escape(name)}", text.read_text(errors="replace")) for text in texts
        )

    def _is_written_where_named(self, name: str) -> bool:
        for file in self._files_with(name):
            text = (self._checkout / file).read_text(errors="replace")
            if file.endswith(".py"):
                if _WRITES.search(text) and not _DOWNLOADS.search(text):
                    return True
            elif any(name in line and not _DOWNLOADS.search(line) for line in text.splitlines()):
                return True
        return False

    def _search(self, text: str) -> list[str]:
        # git also fails where it finds nothing.
        with contextlib.suppress(UnusableInput):
            listed = git(self._checkout, "grep", "-lIzFw", "--no-color", "-e", text).split("\0")[:-1]
            return [file for file in listed if not is_prose(file)]
        return []
