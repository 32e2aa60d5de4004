"""Keeps each of the user's files just before a trial changes it, so that it can be put back.

Only what a trial's own processes touch is kept. So whatever else changes meanwhile, such as a file that its
owner is editing, is left alone. The log is on disk, so it outlasts a kill, and any process can add to it.
The runner puts the files back, in `runners/process/restore.py`.
"""

import errno
import hashlib
import json
import math
import os
import re
import shutil
import stat
from collections.abc import Iterator
from dataclasses import asdict, dataclass, replace
from enum import Enum, auto
from pathlib import Path

FOLDER = "undo"

# The log's subfolders. All but the last hold entries, one for each path.
CHANGED = "changed"  # to be put back after each trial
CREATED = "created"  # added to the project by a trial, and removed at the end
SHARED = "shared"  # written by another job too, and so left alone
UNDONE = "undone"  # put back already
_OWN = "own"  # made by a trial outside the project
_ADDED_TO = "added-to"  # appended to by a trial, and not kept
_INODES = "inodes"  # the first name under which a file with several hard links was kept
CONTENTS = "contents"  # the kept copies of the files
_KINDS = (CHANGED, CREATED, SHARED, UNDONE, _OWN, _ADDED_TO, _INODES, CONTENTS)
# These name the open files of the process that follows them.
_NOT_FILES = ("/dev/fd/", "/dev/std", "/proc/", "/sys/")
# Other jobs update these in place meanwhile: drivers' and compilers' databases, and shared memory.
SHARED_BY_TOOLS = re.compile(
    r"/\.(?:nv|ccache|(?:cache|config)/(?:miopen|ccache|uv))/"
    r"|^/run/(?!media/)|^/var/log/|^/dev/shm/(?:[^/.]*$|sem\.|cuda\.)"
)
# The suffixes of SQLite's and DuckDB's journals, which go with their database. A journal that stayed would
# replay a trial's writes.
JOURNALS = ("-journal", "-wal", "-shm", ".wal")


class Act(Enum):
    """Says what is about to be done to a path. Each of the first four creates the path if it is absent."""

    APPEND = auto()
    """Adding to a file, or changing only its times."""
    UPDATE = auto()
    OVERWRITE = auto()
    CREATE = auto()
    REMOVE = auto()


def act_of(flags: int) -> Act | None:
    """Return what opening a file with these flags may do to it, or None if it is only read."""
    if flags & os.O_TRUNC:
        return Act.OVERWRITE
    if not flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
        return None
    return Act.APPEND if flags & os.O_APPEND and not flags & os.O_RDWR else Act.UPDATE


@dataclass(frozen=True)
class Entry:
    """Describes how a path was before a trial changed it. `mode` is 0 where there was nothing."""

    path: str
    mode: int = 0
    modified_ns: int = 0
    touched_ns: int = 0
    """When the file's inode last changed, which no program can set back."""
    owner: int = -1
    group: int = -1
    contents: str = ""
    """A link's target, or the name under which a file's contents are kept."""
    is_updated: bool = False
    """Whether the file was opened to be added to or updated, as is a log or a database that others write."""


@dataclass(frozen=True)
class UndoLog:
    """Adds to the log in the scratch folder. Any process of a trial can make one from the same fields."""

    scratch: str
    projects: tuple[str, ...]
    """The folders in which every change is undone: the checkout, and the base's trees."""
    older_than: float = math.inf
    """Outside `projects`, files are kept only from being lost, and only if no trial was seen to make them.

    Where not all that a trial makes is seen, they must also be older than this time.
    """

    def before(self, act: Act, path: str) -> None:
        """Keep what `act` would lose. Raise OSError if that is impossible, and the act must not happen."""
        if path.startswith(_NOT_FILES):
            return
        is_followed = act not in (Act.CREATE, Act.REMOVE)
        real = os.path.realpath(path) if is_followed else _resolved(path)
        status = status_of(real)
        if status and is_followed:
            self._unshare(real, status)
        is_in_project = self._is_in_project(real) or (
            self._is_in_project(path) and not self._is_in_scratch(real)
        )
        if _is_made_again(real) or self._file_of(CREATED, real).exists():
            return
        if status is None:
            is_removed = self._file_of(CHANGED, real).exists()
            # A commit that the user makes meanwhile may come to need a new object of git's.
            is_in_project = is_in_project and "/.git/objects/" not in real
            if act is not Act.REMOVE and not is_removed and (is_in_project or not self._is_in_scratch(real)):
                is_undone_at_once = self._file_of(CHANGED, database_of(real)).exists()
                self._add(CHANGED if is_undone_at_once else CREATED if is_in_project else _OWN, Entry(real))
        elif act is not Act.CREATE and self._would_lose(act, real, status, is_in_project):
            self._keep(act, real, status)
        elif act is Act.APPEND and not self._is_in_scratch(real) and not self._is_written_since_start(status):
            # Its time is about to move, and that will be no sign of another job.
            self._add(_ADDED_TO, Entry(real))

    def before_removing_tree(self, path: str) -> None:
        """Keep a folder with all that it holds."""
        for name in _names_in(path):
            self.before(Act.REMOVE, path + name)

    def before_moving(self, source: str, target: str) -> None:
        """Keep both ends of a renaming."""
        for name in _names_in(source):
            self.before(Act.REMOVE, source + name)
            self.before(Act.REMOVE, target + name)
            is_users = self._file_of(CHANGED, _resolved(source + name)).exists()
            new_name = _resolved(target + name)
            is_a_trials = any(self._file_of(kind, new_name).exists() for kind in (_OWN, CREATED))
            if is_users and (is_a_trials or not os.path.lexists(new_name)):
                # It would stay as a hard link to the file that is put back.
                self._add(CHANGED, Entry(new_name))
            self.before(Act.CREATE, target + name)

    def before_linking(self, source: str, target: str) -> None:
        """Keep a file that gets a second name, under which it can be written too."""
        # The probe also hears of the links that this log makes.
        if Path(target).parent.parent != self._folder(CONTENTS):
            self.before(Act.REMOVE, source)
            self.before(Act.CREATE, target)

    def _is_in_project(self, path: str) -> bool:
        """Return whether a path lies in one of `projects`.

        The scratch folder may lie in one project, and hold others.
        """
        path = os.path.normpath(path)
        return any(
            f"{path}/".startswith(project + "/") and self._is_in_scratch(path) == self._is_in_scratch(project)
            for project in self.projects
        )

    def _is_in_scratch(self, path: str) -> bool:
        return f"{path}/".startswith(self.scratch + "/")

    def _would_lose(self, act: Act, path: str, status: os.stat_result, is_in_project: bool) -> bool:
        if is_in_project:
            return not self._file_of(_OWN, path).exists()
        is_harmless = act is Act.APPEND or (act is Act.UPDATE and SHARED_BY_TOOLS.search(path))
        # Putting a file back renews its time, and so does adding to it.
        is_renewed = any(self._file_of(kind, path).exists() for kind in (UNDONE, _ADDED_TO))
        is_older = status.st_ctime < self.older_than or is_renewed
        is_a_trials = self._is_in_scratch(path) or self._file_of(_OWN, path).exists()
        return is_older and not (is_harmless or is_a_trials or path.startswith(_NOT_FILES))

    def _keep(self, act: Act, path: str, status: os.stat_result) -> None:
        is_updated = act in (Act.APPEND, Act.UPDATE) and stat.S_ISREG(status.st_mode)
        if self._file_of(CHANGED, path).exists():
            return
        if linked := self._kept_under_another_name(status):
            # The trial may already have written to it under that name.
            self._add(CHANGED, replace(linked, path=path, is_updated=is_updated))
            return
        if is_updated and self._is_shared(path, status):
            return
        mode, contents = status.st_mode, ""
        if stat.S_ISLNK(mode):
            contents = str(Path(path).readlink())
        elif stat.S_ISREG(mode):
            # Inodes are used again, and the files of one archive may share their size and time.
            contents = f"{name_of(status)}/{self._file_of(CHANGED, path).name}"
            if not (kept := self._folder(CONTENTS) / contents).exists():
                kept.parent.mkdir(exist_ok=True)
                # A file that is only removed needs no copy.
                _link_or_copy(path, kept) if act is Act.REMOVE else _copy(path, kept)
        elif not stat.S_ISDIR(mode):
            return
        times, owner = (status.st_mtime_ns, status.st_ctime_ns), (status.st_uid, status.st_gid)
        self._add(CHANGED, Entry(path, mode, *times, *owner, contents, is_updated))
        if stat.S_ISREG(mode) and status.st_nlink > 1:
            self._file_of(_INODES, inode_of(status)).write_text(json.dumps(asdict(Entry(path))))

    def _kept_under_another_name(self, status: os.stat_result) -> Entry | None:
        """Return the entry of a hard link to this file, if that has yet to be put back."""
        first = _read(self._file_of(_INODES, inode_of(status)))
        entry = _read(self._file_of(CHANGED, first.path)) if first else None
        return entry if entry and entry.contents.startswith(inode_of(status)) else None

    def _is_shared(self, path: str, status: os.stat_result) -> bool:
        """Return whether someone else has written a file since the run began.

        Putting such a file back would lose more than it saves.
        """
        is_by_a_trial = self._is_in_scratch(path) or self._file_of(_ADDED_TO, path).exists()
        if is_by_a_trial or not self._is_written_since_start(status):
            return False
        share(Path(self.scratch), path)
        return True

    def _is_written_since_start(self, status: os.stat_result) -> bool:
        # A write sets both times. One in the future was set by a program, such as `tar`.
        return self._folder("").stat().st_mtime < status.st_mtime <= status.st_ctime

    def _unshare(self, path: str, status: os.stat_result) -> None:
        """Copy a file that is kept as a hard link, since writing to it would change what is kept."""
        if status.st_nlink <= 1:
            return
        for kept in list(self._folder(CONTENTS).glob(f"{name_of(status)}/*")):
            if kept.samefile(path):
                _copy(path, kept)

    def _add(self, kind: str, entry: Entry) -> None:
        """Write an entry unless the path has one. Half of one, on a full disk, must not pass for a whole."""
        if not (file := self._file_of(kind, entry.path)).exists():
            draft = self._folder(CONTENTS) / os.urandom(8).hex()
            draft.write_text(json.dumps(asdict(entry)))
            draft.replace(file)

    def _file_of(self, kind: str, path: str) -> Path:
        return file_of(Path(self.scratch), kind, path)

    def _folder(self, kind: str) -> Path:
        return Path(self.scratch, FOLDER, kind)


def begin(scratch: Path) -> float:
    """Make an empty log, and return the time by the file system's clock."""
    for kind in _KINDS:
        (scratch / FOLDER / kind).mkdir(parents=True, exist_ok=True)
    return (scratch / FOLDER).stat().st_mtime


def is_kept(scratch: Path, path: str) -> bool:
    """Return whether a trial has changed the file since it was last put back."""
    return file_of(scratch, CHANGED, path).exists()


def updated_in_place(scratch: Path) -> list[str]:
    """List the files that trials have added to or updated since they were last put back."""
    return [entry.path for entry in entries_of(scratch, CHANGED).values() if entry.is_updated]


def share(scratch: Path, path: str) -> None:
    """Leave a file as it is from now on, unless it is removed or overwritten, since another job writes it."""
    file_of(scratch, SHARED, path).write_text(json.dumps(asdict(Entry(path))))


def shared(scratch: Path) -> list[str]:
    """List the files that are left alone because another job writes them."""
    return sorted(entry.path for entry in entries_of(scratch, SHARED).values())


def last_used(scratch: Path) -> float:
    """Return when an entry was last added or removed."""
    statuses = (status_of(str(scratch / FOLDER / kind)) for kind in (CHANGED, CREATED))
    return max((status.st_mtime for status in statuses if status), default=0)


def database_of(path: str) -> str:
    """Return the database whose journal this is, and any other path as it is."""
    return next((path.removesuffix(suffix) for suffix in JOURNALS if path.endswith(suffix)), path)


def _link_or_copy(source: str, target: Path) -> None:
    try:
        os.link(source, target)
    except OSError:
        _copy(source, target)


def _copy(source: str, target: Path) -> None:
    # Leave room for the trial itself, and for putting the file back.
    if shutil.disk_usage(target.parent).free < 2 * Path(source).stat().st_size:
        raise OSError(errno.ENOSPC, "flaky-numeric has no room to keep the file", source)
    draft = target.with_name(os.urandom(8).hex())
    shutil.copyfile(source, draft)
    draft.replace(target)


def _resolved(path: str) -> str:
    """Follow the links on the way to a path, but not the path itself."""
    folder, name = os.path.split(path.rstrip("/"))
    return os.path.normpath(os.path.join(os.path.realpath(folder), name))  # noqa: PTH118


def _is_made_again(path: str) -> bool:
    return "/__pycache__" in path


def _names_in(path: str) -> Iterator[str]:
    """Yield what to add to a path to name it and all that it holds."""
    yield ""
    if Path(path).is_symlink():
        return
    for folder, folders, files in os.walk(path):
        yield from (f"{folder.removeprefix(path)}/{name}" for name in (*folders, *files))


def name_of(status: os.stat_result) -> str:
    """Name one version of one file, so that it is copied once however many trials write to it."""
    return f"{inode_of(status)}{status.st_size}-{status.st_mtime_ns}"


def inode_of(status: os.stat_result) -> str:
    return f"{status.st_dev}-{status.st_ino}-"


def status_of(path: str) -> os.stat_result | None:
    try:
        return os.lstat(path)
    except OSError:
        return None


def file_of(scratch: Path, kind: str, path: str) -> Path:
    return scratch / FOLDER / kind / hashlib.sha256(os.fsencode(path)).hexdigest()


def entries_of(scratch: Path, kind: str) -> dict[Path, Entry]:
    return {file: entry for file in (scratch / FOLDER).glob(f"{kind}/*") if (entry := _read(file))}


def _read(file: Path) -> Entry | None:
    """Return None for an entry that has just been undone."""
    try:
        return Entry(**json.loads(file.read_bytes()))
    except (OSError, ValueError):
        return None
