"""Hears from Linux what a process and all its descendants are about to do to a file, whatever their language.

A seccomp filter holds each such system call until a thread of ours has seen it. That needs no privileges.
"""

import contextlib
import ctypes
import errno
import fcntl
import functools
import os
import platform
import select
import struct
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple, Protocol

from flaky_numeric.probe.files.undo import Act, act_of


class Observer(Protocol):
    """Hears of each call before it happens, with absolute paths. An OSError from a method fails the call."""

    def read(self, path: str) -> None: ...

    def before(self, act: Act, path: str) -> None: ...

    def before_moving(self, source: str, target: str) -> None: ...

    def before_linking(self, source: str, target: str) -> None: ...


class _Call(NamedTuple):
    """Describes a system call by its numbers and by where its arguments are."""

    on_x86: int
    on_arm: int | None
    paths: tuple[tuple[int | None, int | None], ...]
    """For each path, the positions of a folder's descriptor and of a text that is relative to that folder."""
    act: Act | None = None
    flags: int | None = None
    """The position of the flags of `open`, which then decide the act."""


_PLAIN, _AT = ((None, 0),), ((0, 1),)
_CALLS = {
    "open": _Call(2, None, _PLAIN, flags=1),
    "openat": _Call(257, 56, _AT, flags=2),
    "openat2": _Call(437, 437, _AT, flags=2),
    "execve": _Call(59, 221, _PLAIN),
    "creat": _Call(85, None, _PLAIN, Act.OVERWRITE),
    "truncate": _Call(76, 45, _PLAIN, Act.OVERWRITE),
    "ftruncate": _Call(77, 46, ((0, None),), Act.UPDATE),
    "chmod": _Call(90, None, _PLAIN, Act.UPDATE),
    "fchmodat": _Call(268, 53, _AT, Act.UPDATE),
    "utimensat": _Call(280, 88, _AT, Act.APPEND),
    "unlink": _Call(87, None, _PLAIN, Act.REMOVE),
    "rmdir": _Call(84, None, _PLAIN, Act.REMOVE),
    "unlinkat": _Call(263, 35, _AT, Act.REMOVE),
    "mkdir": _Call(83, None, _PLAIN, Act.CREATE),
    "mkdirat": _Call(258, 34, _AT, Act.CREATE),
    "symlink": _Call(88, None, ((None, 1),), Act.CREATE),
    "symlinkat": _Call(266, 36, ((1, 2),), Act.CREATE),
    "link": _Call(86, None, ((None, 0), (None, 1)), Act.CREATE),
    "linkat": _Call(265, 37, ((0, 1), (2, 3)), Act.CREATE),
    "rename": _Call(82, None, ((None, 0), (None, 1))),
    "renameat": _Call(264, 38, ((0, 1), (2, 3))),
    "renameat2": _Call(316, 276, ((0, 1), (2, 3))),
}
_IS_X86 = platform.machine() == "x86_64"
_BY_NUMBER = {call.on_x86 if _IS_X86 else call.on_arm: call for call in _CALLS.values()}
_BY_NUMBER.pop(None, None)
_SECCOMP, _ARCHITECTURE = (317, 0xC000003E) if _IS_X86 else (277, 0xC00000B7)

# From linux/seccomp.h, linux/filter.h and linux/prctl.h.
_SET_FILTER, _KEEP_SPECULATION, _WITH_LISTENER, _NO_NEW_PRIVILEGES = 1, 4, 8, 38
_LOAD, _JUMP_IF_EQUAL, _RETURN, _ALLOW, _NOTIFY = 0x20, 0x15, 0x06, 0x7FFF0000, 0x7FC00000
_RECEIVE, _SEND, _SET_FLAGS, _CONTINUE, _WAKE_ON_THIS_CPU = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_REQUEST, _REPLY = struct.Struct("QIIiIQ6Q"), struct.Struct("QqiI")
_CURRENT_FOLDER, _MAX_PATH = -100, 4096


@functools.cache
def can_be_observed() -> bool:
    """Return whether system calls can be observed here, by trying it on a shell.

    It takes Linux 5.5, and some sandboxes, such as gVisor, refuse it.
    """
    if sys.platform != "linux" or platform.machine() not in ("x86_64", "aarch64"):
        return False
    heard: list[str] = []
    observer: Any = SimpleNamespace(read=heard.append)
    try:
        return not start(["/bin/sh", "-c", f": <{os.devnull}"], observer).wait() and os.devnull in heard
    except OSError:
        return False


def start(argv: Sequence[str], observer: Observer, **options: Any) -> "subprocess.Popen[bytes]":
    """Start a process as `Popen` does, and tell `observer` of it until it and its descendants have ended."""
    # A filter binds one thread and what that starts, so this thread serves for nothing else.
    with ThreadPoolExecutor(1) as filtered:
        listener = filtered.submit(_install_filter).result()
        threading.Thread(target=_serve, args=(listener, observer), daemon=True).start()
        # Naming a group rules out `vfork`, under which Python 3.10 keeps the serving thread from running.
        popen: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen
        return filtered.submit(popen, argv, group=os.getegid(), **options).result()


def _install_filter() -> int:
    """Install the filter on this thread, and return the descriptor on which the calls arrive."""
    count = len(_BY_NUMBER)
    instructions = [
        (_LOAD, 0, 0, 4),
        (_JUMP_IF_EQUAL, 0, count + 1, _ARCHITECTURE),
        (_LOAD, 0, 0, 0),
        *((_JUMP_IF_EQUAL, count - index, 0, number) for index, number in enumerate(_BY_NUMBER)),
        (_RETURN, 0, 0, _ALLOW),
        (_RETURN, 0, 0, _NOTIFY),
    ]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *fields) for fields in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    arguments = (*map(ctypes.c_long, (_SECCOMP, _SET_FILTER, _WITH_LISTENER | _KEEP_SPECULATION)), program)
    if (listener := int(libc.syscall(*arguments))) < 0:
        # All but an administrator must first give up `sudo` and the like.
        libc.prctl(_NO_NEW_PRIVILEGES, *map(ctypes.c_ulong, (1, 0, 0, 0)))
        listener = libc.syscall(*arguments)
    if listener < 0:
        raise OSError(ctypes.get_errno(), "seccomp is not available")
    with contextlib.suppress(OSError):  # Since Linux 6.6. It saves most of each call's delay.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CPU)
    return listener


def _serve(listener: int, observer: Observer) -> None:
    """Answer the calls. If this ends early, as when we are killed, all later ones fail and change nothing."""
    waiting = select.poll()
    waiting.register(listener, select.POLLIN)
    try:
        while waiting.poll()[0][1] & select.POLLIN:
            try:
                _answer(listener, observer)
            except (FileNotFoundError, InterruptedError):
                continue  # The caller was killed or interrupted while it waited.
    except OSError:
        pass  # An older kernel cannot let a call go on, which `can_be_observed` finds out.
    finally:
        os.close(listener)


def _answer(listener: int, observer: Observer) -> None:
    """Receive one call, tell the observer of it, and let it go on or fail."""
    request = fcntl.ioctl(listener, _RECEIVE, bytes(_REQUEST.size))
    serial, process, _, number, _, _, *arguments = _REQUEST.unpack(request)
    reply = _REPLY.pack(serial, 0, 0, _CONTINUE)
    if intent := _intent(process, _BY_NUMBER[number], arguments):
        act, paths = intent
        try:
            if len(paths) > 1:
                (observer.before_linking if act else observer.before_moving)(*paths)
            elif act:
                observer.before(act, *paths)
            else:
                observer.read(*paths)
        except OSError as error:
            reply = _REPLY.pack(serial, 0, -(error.errno or errno.EROFS), 0)
    fcntl.ioctl(listener, _SEND, reply)


def _intent(process: int, call: _Call, arguments: Sequence[int]) -> tuple[Act | None, list[str]] | None:
    """Read the call's act and paths from its process. Return None if it has gone, or names no file."""
    try:
        memory = os.open(f"/proc/{process}/mem", os.O_RDONLY)
        try:
            flags = arguments[call.flags] if call.flags else 0
            if call is _CALLS["openat2"]:
                flags = int.from_bytes(os.pread(memory, 8, flags), sys.byteorder)
            if flags & os.O_DIRECTORY:
                return None
            paths = []
            for folder, text in call.paths:
                raw = b"" if text is None else os.pread(memory, _MAX_PATH, arguments[text])
                path = os.fsdecode(raw.partition(b"\0")[0])
                paths.append(_absolute(process, path, None if folder is None else arguments[folder]))
        finally:
            os.close(memory)
    except (OSError, OverflowError):
        return None
    # A pipe or a socket has no path.
    return (call.act or act_of(flags), paths) if paths[0].startswith("/") else None


def _absolute(process: int, path: str, folder: int | None) -> str:
    if path.startswith("/"):
        return path
    descriptor = _CURRENT_FOLDER if folder is None else ctypes.c_int(folder).value
    link = "cwd" if descriptor == _CURRENT_FOLDER else f"fd/{descriptor}"
    return str(Path(f"/proc/{process}/{link}").readlink() / path)
