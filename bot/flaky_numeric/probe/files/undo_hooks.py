"""Tells the undo log what Python is about to do to a file, where the kernel cannot tell the runner."""

import functools
import os
import sys
from pathlib import Path
from typing import Any

from ..import_hooks import when_imported
from .undo import JOURNALS, Act, UndoLog, act_of

# For each audit event: the act, and the positions of the path and of the folder that it is relative to.
_EVENTS = {
    "os.remove": (Act.REMOVE, 0, 1),
    "os.rmdir": (Act.REMOVE, 0, 1),
    "os.mkdir": (Act.CREATE, 0, 2),
    "os.symlink": (Act.CREATE, 1, 2),
    "os.chmod": (Act.UPDATE, 0, 2),
    "os.utime": (Act.APPEND, 0, 3),
    "os.truncate": (Act.OVERWRITE, 0, None),
}
# These write in native code, which raises no audit event. Each takes the path second.
_NATIVE_WRITERS = (("torch", "save"), ("safetensors.torch", "save_file"), ("safetensors.numpy", "save_file"))


def install(log: UndoLog) -> None:
    """Hook this process. An error of the log's becomes that of the call which would have lost the file."""
    sys.addaudithook(functools.partial(_audit, log))
    for module, name in _NATIVE_WRITERS:
        when_imported(module, functools.partial(_watch_writer, log, name))


def _audit(log: UndoLog, event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        if (act := act_of(arguments[2])) and (path := _absolute(arguments[0])):
            log.before(act, path)
    elif event in _EVENTS:
        act, position, folder = _EVENTS[event]
        if path := _absolute(arguments[position], arguments[folder] if folder else None):
            log.before(act, path)
    elif event == "sqlite3.connect":
        _before_connecting(log, arguments[0])
    elif event == "shutil.rmtree":
        if path := _absolute(*arguments):
            log.before_removing_tree(path)
    elif event in ("os.rename", "os.link"):
        source, target = _absolute(arguments[0], arguments[2]), _absolute(arguments[1], arguments[3])
        if source and target:
            (log.before_moving if event == "os.rename" else log.before_linking)(source, target)


def _before_connecting(log: UndoLog, database: object) -> None:
    if path := _absolute(database):
        for suffix in ("", *JOURNALS):
            log.before(Act.UPDATE, path + suffix)


def _watch_writer(log: UndoLog, name: str, module: Any) -> None:
    write = getattr(module, name)

    @functools.wraps(write)
    def watched(*args: Any, **kwargs: Any) -> Any:
        if path := _absolute(args[1] if len(args) > 1 else kwargs.get("f", kwargs.get("filename"))):
            log.before(Act.OVERWRITE, path)
        return write(*args, **kwargs)

    setattr(module, name, watched)


def _absolute(path: object, folder: int | None = None) -> str | None:
    """Return None for a file that is open already, and for a path from an open folder, as in `rmtree`."""
    if not isinstance(path, str | bytes | os.PathLike) or (folder is not None and folder >= 0):
        return None
    return str(Path(os.fsdecode(path)).absolute())
