"""Gives the base the checkout's untracked files, so that the two sides differ only by the change."""

import fnmatch
import os
import shutil
from pathlib import Path

from flaky_numeric.git import unadded_modules, untracked

# Past either, as for a data set, the base gets a link and not a copy.
MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000

# Tools' own state, and build folders, whose timestamps would keep a build of the base from starting.
_LEFT_OUT = (
    *(".git", "__pycache__", "*.pyc", ".tox", ".nox", "node_modules", ".flaky-numeric-*"),
    *(".pytest_cache", ".mypy_cache", ".ruff_cache"),
    *("build", "build[-_]*", "_build", "target", "dist", "*.egg-info", "CMakeFiles", "CMakeCache.txt"),
)
_SIGNS_OF_A_TOOLS_FOLDER = ("pyvenv.cfg", "conda-meta", "CMakeCache.txt")
_CODE = (".py", ".so", ".pyd", ".dylib", ".o", ".a")
# Hypothesis keeps inputs there, and an installer writes the version. Neither carries the change's code.
_NEUTRAL = (".hypothesis", "_version.py", "version.py")


def is_code(path: str) -> bool:
    return path.endswith(_CODE)


def copy_untracked(checkout: Path, tree: Path, with_code: bool) -> list[str]:
    """Returns what was copied and may be a product of the change's code, such as a cache."""
    copied = []
    # At someone's desk, these are part of the change.
    new = {str(path) for name in unadded_modules(checkout) for path in (name, *Path(name).parents)}
    for name in (name for name in untracked(checkout) if name not in new):
        source, target = checkout / name, tree / name
        is_neutral = source.name in _NEUTRAL
        is_wanted = is_neutral or with_code or not is_code(name)
        if is_wanted and target.parent.is_dir() and not os.path.lexists(target) and _belongs_to_tests(source):
            _copy(source, target)
            copied += [] if is_neutral else [name]
    return copied


def _belongs_to_tests(path: Path) -> bool:
    is_left_out = any(fnmatch.fnmatch(path.name, pattern) for pattern in _LEFT_OUT)
    return not is_left_out and not any(os.path.exists(path / sign) for sign in _SIGNS_OF_A_TOOLS_FOLDER)  # noqa: PTH110


def _copy(source: Path, target: Path) -> None:
    if source.is_symlink():
        shutil.copy(source, target, follow_symlinks=False)
    elif _is_large(source):
        target.symlink_to(source)
    elif source.is_dir():
        shutil.copytree(source, target, symlinks=True, ignore=shutil.ignore_patterns("__pycache__", ".git"))
    else:
        shutil.copy2(source, target)


def _is_large(source: Path) -> bool:
    size = 0
    for count, path in enumerate(source.rglob("*") if source.is_dir() else [source]):
        size += path.lstat().st_size
        if size > MAX_COPIED_BYTES or count > MAX_COPIED_FILES:
            return True
    return False
