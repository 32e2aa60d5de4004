"""Reads the project's own text for what happened before the tests, where no trial could watch."""

import contextlib
import re
from enum import Enum, auto
from functools import cache, cached_property
from pathlib import Path, PurePosixPath

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import git, tracked
from flaky_numeric.probe.layout import is_test_module
from flaky_numeric.trials.untracked import is_prose

# The file itself, and the nearest of its folders.
NAMED_PARTS = 3

_WRITES = re.compile(r"save|dump|write|export|tofile|\.to_[a-z]+\(|['\"][wax]b?\+?['\"]")
_DOWNLOADS = re.compile(
    r"download|urlretrieve|requests\.get|\b(?:curl|wget|s3|gsutil|dvc|rclone|tar|unzip)\b"
)
_IMPORTS = re.compile(r"^\s*(?:from|import) +\.*(\w+)", re.M)
_RUNS_PYTHON = re.compile(r"\bpython[\d.]* +(?!-m +(?:pytest|pip|venv)\b)(?:-|\S+\.py\b)")


class _Use(Enum):
    WRITE = auto()
    DOWNLOAD = auto()


class Mentions:
    """Searches the tracked files of a checkout, once for each question."""

    def __init__(self, checkout: Path) -> None:
        self._checkout = checkout
        self._files_with = cache(self._search)
        self._uses = cache(self._uses_of)

    def may_write(self, path: str, among_many: bool) -> bool:
        """Return whether the project's code may have made the file, as in an earlier step of the job.

        Its name may be put together, so finding no writer shows nothing unless the project has none at all.
        A file of a data set is known only by its folders.
        """
        names = PurePosixPath(path).parts[-NAMED_PARTS:]
        for name in reversed(names[:-1] if among_many else names):
            if uses := self._uses(name):
                return _Use.WRITE in uses
        return self._has_a_writer

    def is_read_by(self, pattern: str, name: str) -> bool:
        """Return whether one of the files that match has the name of a variable or an option as a string."""
        files = (*self._files_with(f'"{name}"'), *self._files_with(f"'{name}'"))
        return any(PurePosixPath(file).match(pattern) for file in files)

    def is_run(self, script: str) -> bool:
        """Return whether a workflow, a shell script or the like runs that Python file."""
        name = PurePosixPath(script).name
        texts = (self._text(file) for file in self._files_with(name) if not file.endswith(".py"))
        return any(re.search(rf"python.*\b{re.escape(name)}", text) for text in texts)

    def _uses_of(self, name: str) -> set[_Use]:
        uses = set()
        for file in self._files_with(name):
            text = self._text(file)
            if not file.endswith(".py"):
                lines = (line for line in text.splitlines() if name in line)
                uses |= {_Use.DOWNLOAD if _DOWNLOADS.search(line) else _Use.WRITE for line in lines}
            # A script may download a model, convert it with the project's code, and save the result.
            elif _DOWNLOADS.search(text) and self._module_names.isdisjoint(_IMPORTS.findall(text)):
                uses.add(_Use.DOWNLOAD)
            elif _WRITES.search(text):
                uses.add(_Use.WRITE)
        return uses

    @cached_property
    def _has_a_writer(self) -> bool:
        """Tell whether the project runs Python outside its tests, or has a script that writes files."""
        commands = (file for word in ("python", "python3") for file in self._files_with(word))
        if any(_RUNS_PYTHON.search(self._text(file)) for file in commands):
            return True
        imported = {name for file in self._modules for name in _IMPORTS.findall(self._text(file))}

        def is_script(file: str) -> bool:
            path = self._checkout / file
            is_module = path.stem in imported or path.with_name("__init__.py").exists()
            is_pytests = is_test_module(file) or path.name == "conftest.py"
            return "__main__" in file + self._text(file) or not (is_module or is_pytests)

        return any(_WRITES.search(self._text(file)) and is_script(file) for file in self._modules)

    @cached_property
    def _modules(self) -> list[str]:
        return [file for file in tracked(self._checkout) if file.endswith(".py")]

    @cached_property
    def _module_names(self) -> set[str]:
        return {name for file in self._modules for name in file.removesuffix(".py").split("/")}

    def _text(self, file: str) -> str:
        with contextlib.suppress(OSError):
            return (self._checkout / file).read_text(errors="replace")
        return ""

    def _search(self, text: str) -> list[str]:
        # git also fails where it finds nothing.
        with contextlib.suppress(UnusableInput):
            listed = git(self._checkout, "grep", "-lIzFw", "--no-color", "-e", text).split("\0")[:-1]
            return [file for file in listed if not is_prose(file)]
        return []
