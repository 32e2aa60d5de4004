"""Finds the contents of Git LFS files in what the checkout has. Nothing is downloaded: there is no token."""

import re
from collections.abc import Iterator
from pathlib import Path

from flaky_numeric.git.repo import changed_files, git, git_folder_of

WITHOUT_FILTER = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\r?\n")


def is_pointer(content: bytes) -> bool:
    return bool(_POINTER.match(content))


def pointers_to_replace(worktree: Path, checkout: Path, commit: str) -> Iterator[tuple[Path, Path]]:
    """Yield each pointer in a worktree of `commit`, with the file that holds its contents, if that exists.

    A pointer is left out where the change's tests see a pointer too.
    """
    names = git(worktree, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    object_ids = {name: oid for name in names if (oid := _object_id(worktree / name))}
    if not object_ids:
        return
    storage = git(checkout, "config", "--default=lfs", "--get", "lfs.storage").rstrip("\n")
    store, changed = git_folder_of(checkout) / storage / "objects", changed_files(checkout, commit)
    for name, oid in object_ids.items():
        if _object_id(in_checkout := checkout / name):
            continue
        is_same_in_checkout = name not in changed and in_checkout.is_file()
        yield worktree / name, in_checkout if is_same_in_checkout else store / oid[:2] / oid[2:4] / oid


def _object_id(path: Path) -> str | None:
    """Return the id of the object that a pointer stands for, or None if the file is no pointer."""
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    found = _POINTER.match(path.read_bytes())
    return found[1].decode() if found else None
