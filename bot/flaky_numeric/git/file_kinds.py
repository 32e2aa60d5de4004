"""Tells from a file's name what it holds: code, prose, a build's output or a tool's own state."""

import fnmatch
import os
from pathlib import Path, PurePosixPath

from flaky_numeric.probe.protocol.journal import SUFFIX
from flaky_numeric.probe.shared.paths import is_test_code

_TOOL_STATE = (
    *(".git", "__pycache__", "*.pyc", ".tox", ".nox", "node_modules", ".flaky-numeric-*"),
    "flaky-numeric-results-*",
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", "CMakeFiles", "CMakeCache.txt"),
)
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
_BUILD_FOLDERS = ("build", "build[-_]*", "_build", "target", "dist")
_BINARIES = ("*.so", "*.so.[0-9]*", "*.pyd", "*.dylib", "*.cubin", "*.fatbin", "*.ptx", "*.hsaco")
_CODE = (*_BINARIES, "*.py", "*.o", "*.a")
_PACKAGE_METADATA = "*.egg-info"
# Hypothesis keeps inputs in the first, and an installer writes the rest. None carries the change's code.
_NEUTRAL = (".hypothesis", _PACKAGE_METADATA, "_version.py", "version.py")
_RESULTS = ("*.xml", f"*{SUFFIX}", "*.md", ".coverage*")
_PROSE = (".md", ".mdx", ".rst", ".adoc")
_PICTURES = (".png", ".jpg", ".gif", ".svg", ".pdf")
_PROSE_NAMES = (
    *("README", "LICENSE", "NOTICE", "AUTHORS", "CHANGELOG", "CODEOWNERS", "CITATION"),
    *(".gitignore", ".gitkeep"),
)


def is_code(name: str) -> bool:
    """Return whether a file is a Python module or compiled code."""
    return _matches(name, _CODE)


def is_binary(name: str) -> bool:
    """Return whether a file is a shared library or a compiled kernel."""
    return _matches(name, _BINARIES)


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def is_prose(name: str) -> bool:
    """Return whether a file is documentation or the like, whose edits cannot change a test's result."""
    path = PurePosixPath(name)
    if is_picture(name):
        # Among the tests, a picture may be an input or an expected result.
        return not is_test_code(name)
    return path.suffix.lower() in _PROSE or path.name.removesuffix(".txt") in _PROSE_NAMES


def may_be_test_data(name: str) -> bool:
    """Return whether a test may have left an untracked file for later tests.

    Results and reports do not count, since every job has some.
    """
    return not (is_code(name) or _matches(Path(name).name, (*_NEUTRAL, *_RESULTS)))


def is_build_output(name: str) -> bool:
    """Return whether a base with a build of its own has to make an untracked file itself."""
    return _matches(name, (_PACKAGE_METADATA,)) or (is_code(name) and Path(name).name not in _NEUTRAL)


def is_tool_state(name: str) -> bool:
    """Return whether a tool keeps the file for itself, and no code of the project's decides its contents."""
    return any(_matches(part, (*_TOOL_STATE, *_NEUTRAL)) for part in name.split("/"))


def is_in_build_folder(name: str) -> bool:
    return any(_matches(folder, _BUILD_FOLDERS) for folder in name.split("/")[:-1])


def is_build_folder(path: Path) -> bool:
    return _matches(path.name, _BUILD_FOLDERS) or _holds(path, "CMakeCache.txt")


def is_tool_folder(path: Path) -> bool:
    """Return whether a path is a tool's cache or a Python environment."""
    return _matches(path.name, _TOOL_STATE) or any(_holds(path, sign) for sign in _SIGNS_OF_AN_ENVIRONMENT)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _holds(folder: Path, name: str) -> bool:
    # Unlike `Path.exists`, this raises no error where the folder may not be read.
    return os.path.lexists(folder / name)
