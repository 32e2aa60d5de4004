"""Clears away what belongs to a scratch folder: processes, build locks, worktrees, and the folder itself."""

import contextlib
import os
import shutil
import stat
from collections.abc import Iterable
from pathlib import Path

from flaky_numeric.trials import claims
from flaky_numeric.trials.family import Family
from flaky_numeric.trials.mark import Mark

PREFIX = ".flaky-numeric-"
# The folder's claim. It lists git's folders, the checkout's first, and then those of its submodules.
OWNER = "owner"
SECONDS_TO_UNWIND = 0.5


def claim_in(git_folder: Path, scratch: Path) -> Path:
    """It lists the scratch folder, and then git's folders. It outlasts a wiped temporary folder."""
    return git_folder / scratch.name


def clear(scratch: Path) -> None:
    Family(Mark(scratch)).end(SECONDS_TO_UNWIND)
    forget_worktrees(scratch, claims.listed(scratch / OWNER))
    _remove_folder(scratch)


def clear_abandoned_folders(parent: Path) -> None:
    for folder in _named_like_ours(parent):
        if _is_abandoned(folder):
            clear(folder.resolve())


def clear_abandoned_in_repository(git_folder: Path) -> None:
    for claim in filter(claims.is_abandoned, _named_like_ours(git_folder)):
        if not (listed := claims.listed(claim)):
            forget_worktrees(claim, [git_folder])
        elif _is_abandoned(scratch := listed[0]) or not os.path.lexists(scratch):
            clear(scratch)
            forget_worktrees(scratch, [git_folder, *listed[1:]])


def forget_worktrees(scratch: Path, git_folders: list[Path]) -> None:
    """Not by `git worktree remove`, which refuses a half-made one, or `prune`, which takes the user's too."""
    for git_folder in reversed(git_folders):
        for entry in _entries(git_folder / "worktrees"):
            with contextlib.suppress(OSError):
                if scratch.name in Path(os.fsdecode((entry / "gitdir").read_bytes())).parts:
                    shutil.rmtree(entry)
                    entry.parent.rmdir()
        with contextlib.suppress(OSError):
            claim_in(git_folder, scratch).unlink()


def _is_abandoned(folder: Path) -> bool:
    try:
        status = folder.lstat()
    except OSError:
        return False
    is_ours = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_ours and folder.name.startswith(PREFIX) and claims.is_abandoned(folder / OWNER)


def _remove_folder(scratch: Path) -> None:
    """Its claim goes last, so that the next run finishes what this one could not."""
    for entry in _entries(scratch):
        if entry.name not in (OWNER, ".gitignore"):
            _remove(entry)
    if {entry.name for entry in _entries(scratch)} <= {OWNER, ".gitignore"}:
        shutil.rmtree(scratch, ignore_errors=True)


def _remove(path: Path) -> None:
    with contextlib.suppress(OSError):
        if not stat.S_ISDIR(path.lstat().st_mode):
            path.unlink()
            return
        shutil.rmtree(path, ignore_errors=True)
        if path.exists():
            # A build may have left folders that cannot be written to.
            path.chmod(0o700)
            for entry in _entries(path):
                _remove(entry)
            path.rmdir()


def _named_like_ours(folder: Path) -> Iterable[Path]:
    return (entry for entry in _entries(folder) if entry.name.startswith(PREFIX))


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
