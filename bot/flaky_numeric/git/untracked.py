"""Finds what the checkout has beyond its commit: data, builds, links, and files that tests overwrote."""

import contextlib
import math
import os
from collections import deque
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from flaky_numeric.git import file_kinds
from flaky_numeric.git.repo import changed_files, unadded_modules, untracked

# A data set may have millions of entries. No one folder gets more than a tenth of this limit.
MAX_ENTRIES_READ = 5000


def overwritten_during(checkout: Path, period: tuple[float, float]) -> frozenset[str]:
    """Return the tracked files, other than code, that were written or removed while the tests ran."""
    began, ended = period

    def is_overwritten(path: Path) -> bool:
        # A removal shows only in the time of a folder, which later writes move on.
        nearest = next(place for place in (path, *path.parents) if os.path.lexists(place))
        return not path.is_dir() and began <= nearest.lstat().st_mtime <= (
            ended if path.exists() else math.inf
        )

    edited = (name for name, old in changed_files(checkout, "HEAD").items() if old == name)
    return frozenset(
        name for name in edited if not file_kinds.is_code(name) and is_overwritten(checkout / name)
    )


def gathered_files(checkout: Path) -> list[str]:
    """Return the untracked files and folders that are no part of the change."""
    # At someone's desk, a module that is not yet added is part of the change.
    new = {str(path) for name in unadded_modules(checkout) for path in (name, *Path(name).parents)}
    return [name for name in untracked(checkout) if name not in new]


def gathered_data(checkout: Path) -> list[str]:
    """Return the untracked files and folders that a test may have left for later tests."""
    return [
        name
        for name in gathered_files(checkout)
        if file_kinds.may_be_test_data(name) and parts_for_tests(checkout / name) == [checkout / name]
    ]


def parts_for_tests(path: Path) -> list[Path]:
    """Return what tests may use of an untracked file or folder: all of it, only its binaries, or nothing."""
    if file_kinds.is_tool_folder(path):
        return []
    if file_kinds.is_build_folder(path):
        # The rest of a build folder names the checkout's sources, and would build the change again.
        return [file for file in path.rglob("*") if file_kinds.is_binary(file.name)]
    return [path]


def untracked_links(checkout: Path) -> Iterator[Path]:
    """Yield the untracked symbolic links. In folders, the nearest entries are read, up to a limit."""
    paths, entries_left = deque(checkout / name for name in untracked(checkout)), MAX_ENTRIES_READ
    while paths:
        if (path := paths.popleft()).is_symlink():
            yield path
        elif entries_left and not file_kinds.is_tool_folder(path):
            with contextlib.suppress(OSError), os.scandir(path) as listing:
                entries = list(islice(listing, min(entries_left, MAX_ENTRIES_READ // 10)))
                entries_left -= len(entries)
                paths.extend(Path(entry) for entry in entries if not entry.is_file(follow_symlinks=False))
