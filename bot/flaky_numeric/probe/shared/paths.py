"""Tells the project's files from libraries, and its tests from its own library."""

import fnmatch
import functools
import os
import re
import sys
import traceback
from pathlib import Path, PurePosixPath
from types import FrameType

# In a user's environment the probe is a copy, under a package name of its own.
PROBE_FOLDER = Path(__file__).parents[1]
_NOT_THE_PROJECT = ("<", str(PROBE_FOLDER), str(Path(os.__file__).parent))
# Inductor names a generated module by its hash, in a folder that the user may choose.
_INDUCTORS = re.compile(r"/([a-z2-7]{2})/c\1[a-z2-7]{49}\.py$")
_SIGNS_OF_TESTING = re.compile(r"^\s*(?:def test|(?:import|from) (?:pytest|unittest)\b)", re.M)
_BYTECODE = re.compile(r"/__pycache__/([^/.]+)\.[^/]*pyc$")
_TEST_FOLDERS = frozenset(("test", "tests"))


@functools.cache
def is_project_code(filename: str) -> bool:
    """Return whether a file is not installed, not generated, and not of the standard library or the probe."""
    is_installed = "site-packages" in filename or "dist-packages" in filename
    return not (is_installed or filename.startswith(_NOT_THE_PROJECT) or is_inductors(filename))


def is_inductors(filename: str) -> bool:
    """Return whether the file is a module that Inductor has generated."""
    return bool(_INDUCTORS.search(filename))


def is_test_module(path: str) -> bool:
    name = path.rpartition("/")[2]
    return fnmatch.fnmatch(name, "test*.py") or name.endswith("_test.py")


def is_test_code(path: str) -> bool:
    """Return whether a path in the project is a test module, a conftest, or lies in a folder of tests."""
    *folders, name = PurePosixPath(path).parts
    is_named_so = name == "conftest.py" or (is_test_module(name) and not name.startswith("testing"))
    return is_named_so or not _TEST_FOLDERS.isdisjoint(folders)


def is_only_named_like_a_test(root: str, path: str) -> bool:
    """Return whether a file such as `test_time_augmentation.py` is a package's module and holds no tests."""
    file = Path(root, path)
    if not (_TEST_FOLDERS.isdisjoint(path.split("/")) and is_test_module(path) and file.is_file()):
        return False
    is_in_package = file.with_name("__init__.py").exists()
    return is_in_package and not _SIGNS_OF_TESTING.search(file.read_text(errors="replace"))


def source_of(path: str) -> str:
    """Return the source file for cached bytecode, and any other path as it is."""
    return _BYTECODE.sub(r"/\1.py", path) if path.endswith(".pyc") else path


def package_of(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def innermost_project_frame() -> FrameType | None:
    frame: FrameType | None = sys._getframe()
    while frame and not is_project_code(frame.f_code.co_filename):
        frame = frame.f_back
    return frame


def path_in_repository(path: Path) -> str:
    """Return a path relative to the top of its git repository, so that it is the same on every runner."""
    top = next((folder for folder in (path, *path.parents) if os.path.exists(folder / ".git")), None)  # noqa: PTH110
    return (path.relative_to(top) if top else path).as_posix()


def is_importing_a_library() -> bool:
    """Return whether an import is under way, with none of the project's code between it and the caller.

    torch imports sympy on the first `assert_close`, and sympy's generators give the test no input.
    """
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_code.co_filename.startswith("<frozen importlib"):
            return True
        if is_project_code(frame.f_code.co_filename):
            return False
    return False
