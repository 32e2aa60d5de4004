"""Tells the project's files from libraries, and its tests from its own library."""

import fnmatch
import os
import sys
from pathlib import Path, PurePosixPath
from types import FrameType

_NOT_THE_PROJECT = ("<", os.path.dirname(__file__), os.path.dirname(os.__file__))  # noqa: PTH120
_TEST_FOLDERS = frozenset(("test", "tests"))


def is_project_code(filename: str) -> bool:
    return not (
        "site-packages" in filename or "dist-packages" in filename or filename.startswith(_NOT_THE_PROJECT)
    )


def is_test_module(path: str) -> bool:
    name = path.rpartition("/")[2]
    return fnmatch.fnmatch(name, "test*.py") or name.endswith("_test.py")


def is_test_code(path: str) -> bool:
    """Whether a path in the project is a test module, a conftest, or lies in a folder of tests."""
    *folders, name = PurePosixPath(path).parts
    is_named_so = name == "conftest.py" or (is_test_module(name) and not name.startswith("testing"))
    return is_named_so or not _TEST_FOLDERS.isdisjoint(folders)


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def innermost_project_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not is_project_code(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def path_in_repository(path: Path) -> str:
    """The path from the top of the git repository that holds it, so that it is the same on every runner."""
    top = next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)  # noqa: PTH110
    return (path.relative_to(top) if top else path).as_posix()
