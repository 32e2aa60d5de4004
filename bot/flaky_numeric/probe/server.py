"""Waits with the imports done, and forks a process for each trial.

It reads one request to a line, and answers with the child's id, then its exit code. A plain server imports
only installed libraries, and never a pytest plugin. A project's server goes on into pytest, and forks from
there. Neither may touch a device, which would break the children.
"""

import contextlib
import gc
import importlib
import json
import os
import resource
import sys
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any, TextIO

import pytest

from . import generators

Request = dict[str, Any]

_requests: TextIO
_replies: TextIO


def main() -> None:
    global _requests, _replies
    # pytest takes over the standard streams, and libraries may print while they are imported.
    _requests, _replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    first = json.loads(Path(sys.argv[1]).read_bytes())
    for name in first["unset"]:
        del os.environ[name]
    preload([f"{__package__}.trial", *first["preload"]])
    if first["libraries"]:
        before = open_files()
        preload(first["libraries"])
        if not is_safe_to_fork(before):
            return
    os._exit(_pytest(first["arguments"] or fork_for_each_trial()["arguments"]))


def preload(names: Iterable[str]) -> None:
    gc.disable()
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def fork_for_each_trial(seeded: Collection[str] = ()) -> Request:
    """Returns only in the children. The generators in `seeded` keep their state; the others get entropy."""
    kept = {name: state for name, state in generators.encode(generators.capture()).items() if name in seeded}
    for line in _requests:
        request: Request = json.loads(line)
        preload(request["preload"])
        # Or each child's collector would touch, and so copy, every object of those libraries.
        gc.freeze()
        sys.stdout.flush()
        if not (child := os.fork()):
            _become_trial(request)
            generators.restore(kept)
            return request
        print(child, file=_replies)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=_replies)
    os._exit(0)


def open_files() -> set[str]:
    return {str(path.resolve()) for path in Path("/proc/self/fd").iterdir() if path.exists()}


def is_safe_to_fork(open_before: set[str]) -> bool:
    """A child lacks its parent's other threads, and shares its open files, a GPU's driver among them."""
    # OpenBLAS ends its threads at a fork and starts them again when needed, so those do not count.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").iterdir())) == 1 and open_files() <= open_before


def _become_trial(request: Request) -> None:
    _requests.close()
    _replies.close()
    os.setsid()
    os.environ.update(request["environment"])
    if request["limit"]:
        # It marks this trial's processes. Others see a fork's environment only as the server had it.
        number, value = request["limit"]
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(number, (value, resource.getrlimit(number)[1]))
    # Or every child would draw the same "unseeded" numbers. Python's own generator sees to that itself.
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].mtrand.seed()


def _pytest(arguments: list[str]) -> int:
    # As under `python -m pytest`.
    sys.path.insert(0, os.getcwd())  # noqa: PTH109
    sys.argv = ["pytest", *arguments]
    try:
        return int(pytest.main(arguments))
    except BaseException as error:
        print(repr(error))
        return int(pytest.ExitCode.INTERNAL_ERROR)
    finally:
        sys.stdout.flush()
