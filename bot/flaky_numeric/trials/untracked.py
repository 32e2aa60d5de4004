"""Gives the base the checkout's untracked files, so that the two sides differ only by the change."""

import contextlib
import fnmatch
import math
import os
from collections import deque
from collections.abc import Collection, Iterator
from itertools import islice
from pathlib import Path, PurePosixPath

from flaky_numeric.git import changed_files, unadded_modules, untracked, untracked_folders
from flaky_numeric.probe.journal import SUFFIX
from flaky_numeric.probe.layout import is_test_code
from flaky_numeric.trials.copying import Allowance, own_path, redirect_links

# A data set may have millions, and no one folder gets more than a tenth.
MAX_ENTRIES_READ = 5000

_TOOLS_STATE = (
    *(".git", "__pycache__", "*.pyc", ".tox", ".nox", "node_modules", ".flaky-numeric-*"),
    "flaky-numeric-results-*",
    *(".pytest_cache", ".mypy_cache", ".ruff_cache", "CMakeFiles", "CMakeCache.txt"),
)
_SIGNS_OF_AN_ENVIRONMENT = ("pyvenv.cfg", "conda-meta")
# Only their binaries are copied. The rest names the checkout's sources, and would build the change again.
_BUILD_FOLDERS = ("build", "build[-_]*", "_build", "target", "dist")
_BINARIES = ("*.so", "*.so.[0-9]*", "*.pyd", "*.dylib", "*.cubin", "*.fatbin", "*.ptx", "*.hsaco")
_CODE = (*_BINARIES, "*.py", "*.o", "*.a")
# Hypothesis keeps inputs there, and an installer writes the rest. None carries the change's code.
_METADATA = "*.egg-info"
_NEUTRAL = (".hypothesis", _METADATA, "_version.py", "version.py")
_RESULTS = ("*.xml", f"*{SUFFIX}", "*.md", ".coverage*")
_PROSE = (".md", ".mdx", ".rst", ".adoc")
_PICTURES = (".png", ".jpg", ".gif", ".svg", ".pdf")
_PROSE_NAMES = (
    "README",
    "LICENSE",
    "NOTICE",
    "AUTHORS",
    "CHANGELOG",
    "CODEOWNERS",
    "CITATION",
    ".gitignore",
    ".gitkeep",
)


def is_code(path: str) -> bool:
    return _matches(path, _CODE)


def is_picture(name: str) -> bool:
    return name.lower().endswith(_PICTURES)


def is_prose(name: str) -> bool:
    path = PurePosixPath(name)
    if is_picture(name):
        # Among the tests, it may be an input or an expected result.
        return not is_test_code(name)
    return path.suffix.lower() in _PROSE or path.name.removesuffix(".txt") in _PROSE_NAMES


def is_tools_own(name: str) -> bool:
    """Return whether a tool keeps the file for itself, and no code of the project's decides its contents."""
    return any(_matches(part, (*_TOOLS_STATE, *_NEUTRAL)) for part in name.split("/"))


def is_in_build_folder(name: str) -> bool:
    return any(_matches(folder, _BUILD_FOLDERS) for folder in name.split("/")[:-1])


def overwritten_during(checkout: Path, period: tuple[float, float]) -> frozenset[str]:
    """Return the tracked files, other than code, that were written or removed while the tests ran."""

    def modified(path: Path) -> float:
        return next(each for each in (path, *path.parents) if os.path.lexists(each)).lstat().st_mtime

    edited = (name for name, old in changed_files(checkout, "HEAD").items() if old == name)
    return frozenset(
        name
        for name in edited
        if not (is_code(name) or (checkout / name).is_dir())
        and period[0] <= modified(checkout / name) <= (period[1] if (checkout / name).exists() else math.inf)
    )


def gathered_data(checkout: Path) -> list[str]:
    """What a test may have left for later ones. Results and reports are left out, as every job has some."""
    names = (
        name for name in _gathered(checkout) if _what_tests_may_use(checkout / name) == [checkout / name]
    )
    return [
        name for name in names if not (is_code(name) or _matches(Path(name).name, (*_NEUTRAL, *_RESULTS)))
    ]


def links_among(checkout: Path) -> Iterator[Path]:
    """Yield the untracked symbolic links. In folders, the nearest entries are read, up to a limit."""
    paths, unread = deque(checkout / name for name in untracked(checkout)), MAX_ENTRIES_READ
    while paths:
        if (path := paths.popleft()).is_symlink():
            yield path
        elif unread and not _is_a_tools_folder(path):
            with contextlib.suppress(OSError), os.scandir(path) as listing:
                entries = list(islice(listing, min(unread, MAX_ENTRIES_READ // 10)))
                unread -= len(entries)
                paths.extend(Path(entry) for entry in entries if not entry.is_file(follow_symlinks=False))


def _gathered(checkout: Path) -> list[str]:
    # At someone's desk, these are part of the change.
    new = {str(path) for name in unadded_modules(checkout) for path in (name, *Path(name).parents)}
    return [name for name in untracked(checkout) if name not in new]


def copy_untracked(
    checkout: Path, tree: Path, allowance: Allowance, with_code: bool, without: Collection[str] = ()
) -> list[str]:
    """Give the tree those that it lacks, and return their names."""
    gathered = (name for name in _gathered(checkout) if name not in without and (tree / name).parent.is_dir())
    sources = (source for name in gathered for source in _what_tests_may_use(checkout / name))
    names = [
        name
        for name in (str(source.relative_to(checkout)) for source in sources)
        if (with_code or not _is_built(name)) and not os.path.lexists(tree / name)
    ]
    allowance.give({checkout / name: own_path(tree, name) for name in names})
    for name in untracked_folders(checkout):
        if os.access(checkout / name, os.R_OK) and not any((checkout / name).iterdir()):
            own_path(tree, name).mkdir(parents=True, exist_ok=True)
    copies = [tree / name for name in names]
    inside = (path for copy in copies if copy.is_dir() and not copy.is_symlink() for path in copy.rglob("*"))
    redirect_links(checkout, tree, [path for path in (*copies, *inside) if path.is_symlink()])
    return names


def _is_built(name: str) -> bool:
    """Return whether a base with a build of its own has to make the file itself."""
    return _matches(name, (_METADATA,)) or (is_code(name) and Path(name).name not in _NEUTRAL)


def copy_overwritten(checkout: Path, tree: Path, names: Collection[str], allowance: Allowance) -> None:
    """Give the tree the tracked files as the tests have left them."""
    for name in names:
        own_path(tree, name).unlink(missing_ok=True)
    allowance.give({checkout / name: tree / name for name in names if os.path.lexists(checkout / name)})


def _what_tests_may_use(path: Path) -> list[Path]:
    if _is_a_tools_folder(path):
        return []
    if _matches(path.name, _BUILD_FOLDERS) or _has(path, "CMakeCache.txt"):
        return [each for each in path.rglob("*") if _matches(each.name, _BINARIES)]
    return [path]


def _is_a_tools_folder(path: Path) -> bool:
    return _matches(path.name, _TOOLS_STATE) or any(_has(path, sign) for sign in _SIGNS_OF_AN_ENVIRONMENT)


def _matches(name: str, patterns: tuple[str, ...]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _has(folder: Path, name: str) -> bool:
    """False, and no error, where the folder may not be read."""
    return os.path.lexists(folder / name)
