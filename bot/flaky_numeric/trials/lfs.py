"""Gives the base its Git LFS files from what the checkout has. Nothing is downloaded: there is no token."""

import re
from collections.abc import Collection
from pathlib import Path

from flaky_numeric.git import git
from flaky_numeric.trials.copying import Allowance

WITHOUT_FILTER = ("-c", "filter.lfs.process=", "-c", "filter.lfs.smudge=", "-c", "filter.lfs.required=false")

_MAX_POINTER_BYTES = 1024
_POINTER = re.compile(rb"version https://\S+\n(?:.*\n)*?oid sha256:([0-9a-f]{64})\r?\n")


def is_pointer(content: bytes) -> bool:
    return bool(_POINTER.match(content))


def pointers(tree: Path) -> dict[str, str]:
    """The id of the object that each stands for, by its path."""
    names = git(tree, "ls-files", "-z", ":(attr:filter=lfs)").split("\0")[:-1]
    return {name: oid for name in names if (oid := _object_of(tree / name))}


def store_of(checkout: Path, git_folder: Path) -> Path:
    storage = git(checkout, "config", "--default=lfs", "--get", "lfs.storage").rstrip("\n")
    return git_folder / storage / "objects"


def fill_in(
    name: str,
    oid: str,
    tree: Path,
    checkout: Path,
    store: Path,
    changed: Collection[str],
    allowance: Allowance,
) -> None:
    """Replace the pointer, unless the change's tests see a pointer too."""
    own, stored, target = checkout / name, store / oid[:2] / oid[2:4] / oid, tree / name
    if _object_of(own):
        return
    source = own if name not in changed and own.is_file() else stored
    # Also without a source: a test could take the pointer for its data, and so seem to fail as on the change.
    target.unlink()
    if source.is_file():
        allowance.give({source: target})


def _object_of(path: Path) -> str | None:
    if path.is_symlink() or not path.is_file() or path.stat().st_size > _MAX_POINTER_BYTES:
        return None
    found = _POINTER.match(path.read_bytes())
    return found[1].decode() if found else None
