"""Clears away what belongs to a scratch folder: processes, changes to files, worktrees, and itself."""

import contextlib
import math
import os
import shutil
import stat
import sys
from collections.abc import Iterable
from pathlib import Path

from flaky_numeric.probe.files import undo
from flaky_numeric.runners.process import claims, guard, restore
from flaky_numeric.runners.process.kill import ProcessTag, ProcessTree

PREFIX = ".flaky-numeric-"
# The name of the folder's claim, which lists git's folders: the checkout's first, then those of its
# submodules.
OWNER = "owner"
# A folder that is there until the user's command has ended by itself.
RUNNING_COMMAND = "command"
SECONDS_TO_UNWIND = 0.5
# A file that was written this long after a dead run last touched one is taken for its owner's work.
SECONDS_TO_WRITE = 60


def claim_in(git_folder: Path, scratch: Path) -> Path:
    """Return the path of a run's claim in a repository, which outlasts a wiped temporary folder.

    That claim lists the scratch folder, and then git's folders.
    """
    return git_folder / scratch.name


def clear(scratch: Path, is_abandoned: bool = False) -> None:
    """End a scratch folder's processes, undo their changes to files, and remove its worktrees and itself.

    `is_abandoned` says that the folder's run has died, so that later changes to files may be the user's.
    """
    if (command := scratch / RUNNING_COMMAND).exists():
        ProcessTree(ProcessTag(command)).end(SECONDS_TO_UNWIND)
    ProcessTree(ProcessTag(scratch)).end(SECONDS_TO_UNWIND)
    changed_until = undo.last_used(scratch) + SECONDS_TO_WRITE if is_abandoned else math.inf
    guard.put_back(scratch, changed_until)
    restore.remove_created(scratch, changed_until)
    for path in undo.shared(scratch):
        print(f"flaky-numeric: another job writes {path!r} too, so the reruns' writes stay", file=sys.stderr)
    forget_worktrees(scratch, claims.listed(scratch / OWNER))
    _remove_folder(scratch)


def clear_abandoned_folders(parent: Path) -> None:
    """Clear away the scratch folders that dead runs left in `parent`."""
    for folder in _entries_with_prefix(parent):
        if _is_abandoned(folder):
            clear(folder.resolve(), is_abandoned=True)


def clear_abandoned_in_repository(git_folder: Path) -> None:
    """Clear away what the dead runs that have a claim in this repository left behind."""
    for claim in filter(claims.is_abandoned, _entries_with_prefix(git_folder)):
        if not (listed := claims.listed(claim)):
            forget_worktrees(claim, [git_folder])
        elif _is_abandoned(scratch := listed[0]) or not os.path.lexists(scratch):
            clear(scratch, is_abandoned=True)
            forget_worktrees(scratch, [git_folder, *listed[1:]])


def forget_worktrees(scratch: Path, git_folders: list[Path]) -> None:
    """Remove a scratch folder's worktrees, and its claims, from git's folders.

    `git worktree remove` refuses a half-made worktree, and `git worktree prune` takes the user's too.
    """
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
    is_own_folder = stat.S_ISDIR(status.st_mode) and status.st_uid == os.geteuid()
    return is_own_folder and folder.name.startswith(PREFIX) and claims.is_abandoned(folder / OWNER)


def _remove_folder(scratch: Path) -> None:
    """Remove the folder. Its claim goes last, so that the next run finishes what this one could not."""
    still_kept = restore.not_put_back(scratch)
    for path, kept in still_kept.items():
        print(f"flaky-numeric: {path!r} could not be put back, and is kept as {kept}", file=sys.stderr)
    for entry in _entries(scratch):
        if entry.name not in (OWNER, ".gitignore") and not (still_kept and entry.name == undo.FOLDER):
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


def _entries_with_prefix(folder: Path) -> Iterable[Path]:
    return (entry for entry in _entries(folder) if entry.name.startswith(PREFIX))


def _entries(folder: Path) -> list[Path]:
    try:
        return list(folder.iterdir())
    except OSError:
        return []
