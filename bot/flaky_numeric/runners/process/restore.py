"""Puts back the user's files that the undo log has kept, and removes those that trials have added."""

import contextlib
import filecmp
import math
import os
import shutil
import stat
from pathlib import Path

from flaky_numeric.probe.files import undo
from flaky_numeric.probe.files.undo import CHANGED, CONTENTS, CREATED, FOLDER, SHARED, UNDONE, Entry


def put_back(scratch: Path, changed_until: float = math.inf, again_later: bool = False) -> None:
    """Undo the changes and removals. A file that was written after `changed_until` stays as it is."""
    _undo(scratch, CHANGED, changed_until, again_later)


def remove_created(scratch: Path, changed_until: float = math.inf) -> None:
    """Remove what trials have added. It stays until this call, since it may save later trials a build."""
    _undo(scratch, CREATED, changed_until)


def not_put_back(scratch: Path) -> dict[str, Path]:
    """Return where the contents are kept of each file that could not be put back."""
    entries = undo.entries_of(scratch, CHANGED).values()
    kept = {
        entry.path: scratch / FOLDER / CONTENTS / entry.contents
        for entry in entries
        if stat.S_ISREG(entry.mode)
    }
    return {path: contents for path, contents in kept.items() if contents.exists()}


def _undo(scratch: Path, kind: str, changed_until: float, again_later: bool = False) -> None:
    entries = undo.entries_of(scratch, kind)
    in_order = sorted(entries, key=lambda file: entries[file].path)
    # What was added goes first, from the inside out. Then folders come back before what they held.
    added = [file for file in reversed(in_order) if not entries[file].mode]
    for file in (*added, *(file for file in in_order if entries[file].mode)):
        entry = entries[file]
        status = undo.status_of(entry.path)
        # On an error the entry stays, for the next attempt.
        with contextlib.suppress(OSError):
            # A link that has come back in place of a trial's folder leads to other files.
            is_same_place = entry.mode or os.path.realpath(Path(entry.path).parent) == str(
                Path(entry.path).parent
            )
            is_wanted = is_same_place and not _is_left_to_others(scratch, entry, status)
            if is_wanted and (status is None or status.st_mtime <= changed_until):
                _restore(entry, status, scratch / FOLDER / CONTENTS)
            if not again_later:
                file.replace(scratch / FOLDER / UNDONE / file.name)


def _is_left_to_others(scratch: Path, entry: Entry, status: os.stat_result | None) -> bool:
    database = undo.database_of(entry.path)
    is_in_place = entry.is_updated and status is not None and entry.contents.startswith(undo.inode_of(status))
    return (is_in_place or database != entry.path) and undo.file_of(scratch, SHARED, database).exists()


def _restore(entry: Entry, status: os.stat_result | None, contents: Path) -> None:
    path = Path(entry.path)
    is_same_kind = status is not None and stat.S_IFMT(status.st_mode) == stat.S_IFMT(entry.mode)
    if status and (not is_same_kind or stat.S_ISLNK(entry.mode)):
        _remove(path, status, with_contents=bool(entry.mode))
        status = None
    if not entry.mode:
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    if stat.S_ISLNK(entry.mode):
        path.symlink_to(entry.contents)
        return
    if stat.S_ISDIR(entry.mode):
        path.mkdir(exist_ok=True)
    elif status is None or not _is_as_kept(entry, status, contents / entry.contents):
        _restore_contents(entry, status, contents / entry.contents)
    status = path.stat()
    if status.st_mode != entry.mode:
        path.chmod(stat.S_IMODE(entry.mode))
    if (status.st_uid, status.st_gid) != (entry.owner, entry.group):
        with contextlib.suppress(PermissionError):
            os.chown(path, entry.owner, entry.group)


def _is_as_kept(entry: Entry, status: os.stat_result, kept: Path) -> bool:
    if (undo.name_of(status), status.st_ctime_ns) != (kept.parent.name, entry.touched_ns):
        return False
    # On tmpfs, a write through a memory map moves none of the file's times.
    filecmp.clear_cache()
    return not entry.is_updated or filecmp.cmp(entry.path, kept, shallow=False)


def _restore_contents(entry: Entry, status: os.stat_result | None, kept: Path) -> None:
    path = Path(entry.path)
    if not (status and kept.samefile(path)):
        if status and entry.contents.startswith(undo.inode_of(status)):
            # In place, for whoever has it open, and for its other hard links.
            if not status.st_mode & stat.S_IWUSR:
                path.chmod(stat.S_IMODE(status.st_mode) | stat.S_IWUSR)
            shutil.copyfile(kept, path)
        else:
            path.unlink(missing_ok=True)
            is_the_original = entry.contents.startswith(undo.inode_of(kept.stat()))
            os.link(kept, path) if is_the_original else shutil.copyfile(kept, path)
    os.utime(path, ns=(entry.modified_ns, entry.modified_ns))


def _remove(path: Path, status: os.stat_result, with_contents: bool) -> None:
    if not stat.S_ISDIR(status.st_mode):
        path.unlink()
    elif with_contents:
        shutil.rmtree(path)
    else:
        # It stays if someone else has put a file into it.
        shutil.rmtree(path / "__pycache__", ignore_errors=True)
        path.rmdir()
