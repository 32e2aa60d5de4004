"""Expands the patterns by which a user names result files and reports."""

import glob
import os
from pathlib import Path


def expand(pattern: str, root: Path, suffix: str) -> list[str]:
    """Return the files that a pattern matches, in order, as the pattern spells them.

    A folder stands for all the files under it that end with `suffix`. The name of an existing file stands for
    that file, even if it has a character such as `[`.
    """
    if os.path.isfile(root / pattern):  # noqa: PTH113
        return [pattern]
    if os.path.isdir(root / pattern):  # noqa: PTH112
        pattern = f"{glob.escape(pattern)}/**/*{suffix}"
    names = glob.glob(pattern, root_dir=root, recursive=True)  # noqa: PTH207
    return sorted(name for name in names if (root / name).is_file())
