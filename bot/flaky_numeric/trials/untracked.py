"""Gives the base the checkout's untracked files, so that the two sides differ only by the change."""

import fnmatch
import os
import shutil
from collections.abc import Collection
from pathlib import Path

from flaky_numeric.git import unadded_modules, untracked
from flaky_numeric.probe.journal import SUFFIX

# Past either, as for a data set, the base gets a link and not a copy.
MAX_COPIED_BYTES = 256 * 2**20
MAX_COPIED_FILES = 5_000

_TOOLS_STATE = (
    *(".git", "__pycache__", "*.pyc", ".tox", ".nox", "node_modules", ".flaky-numeric-*"),
    "flaky-numeric-results-*",
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", "*.egg-info", "CMakeFiles", "CMakeCache.txt"),
)
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# Only their binaries are copied. The rest names the checkout's sources, and would build the change again.
_BUILD_FOLDERS = ("build", "build[-_]*", "_build", "target", "dist")
_BINARIES = ("*.so", "*.so.[0-9]*", "*.pyd", "*.dylib", "*.cubin", "*.fatbin", "*.ptx", "*.hsaco")
_CODE = (*_BINARIES, "*.py", "*.o", "*.a")
# Hypothesis keeps inputs there, and an installer writes the version. Neither carries the change's code.
_NEUTRAL = (".hypothesis", "_version.py", "version.py")
_RESULTS = ("*.xml", f"*{SUFFIX}", "*.md", ".coverage*")


def is_code(path: str) -> bool:
    return _matches(path, _CODE)


def gathered_data(checkout: Path) -> list[str]:
    """What a test may have left for later ones. Results and reports are left out, as every job has some."""
    names = (
        name for name in _gathered(checkout) if _what_tests_may_use(checkout / name) == [checkout / name]
    )
    return [
        name for name in names if not (is_code(name) or _matches(Path(name).name, (*_NEUTRAL, *_RESULTS)))
    ]


def _gathered(checkout: Path) -> list[str]:
    # At someone's desk, these are part of the change.
    new = {str(path) for name in unadded_modules(checkout) for path in (name, *Path(name).parents)}
    return [name for name in untracked(checkout) if name not in new]


def copy_untracked(checkout: Path, tree: Path, with_code: bool, without: Collection[str] = ()) -> list[str]:
    """Returns what was copied and may be a product of the change's code, such as a cache."""
    copied = []
    names = [name for name in _gathered(checkout) if name not in without and (tree / name).parent.is_dir()]
    for source in (source for name in names for source in _what_tests_may_use(checkout / name)):
        name, is_neutral = str(source.relative_to(checkout)), source.name in _NEUTRAL
        if (is_neutral or with_code or not is_code(name)) and not os.path.lexists(tree / name):
            _copy(source, tree / name)
            copied += [] if is_neutral else [name]
    return copied


def _what_tests_may_use(path: Path) -> list[Path]:
    if _matches(path.name, _TOOLS_STATE) or any(_has(path, sign) for sign in _SIGNS_OF_AN_ENVIRONMENT):
        return []
    if _matches(path.name, _BUILD_FOLDERS) or _has(path, "CMakeCache.txt"):
        return [each for each in path.rglob("*") if _matches(each.name, _BINARIES)]
    return [path]


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _has(folder: Path, name: str) -> bool:
    """False, and no error, where the folder may not be read."""
    return os.path.lexists(folder / name)


def _copy(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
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
