"""Runs a fork server, which waits with its imports done and forks a process for each trial.

The server reads one request to a line, and answers with the child's id, then its exit code. A plain server
imports only installed libraries, and never a pytest plugin. A project's server goes on into pytest, and forks
from there. Neither may touch a device: the child of a process that has started
CUDA or OpenMP hangs or fails.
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

from ..rng import generators
from ..suppressed import reported

ForkRequest = dict[str, Any]

_requests: TextIO
_replies: TextIO


def main() -> None:
    """Do the imports that the file in the first argument names, and serve. Never return."""
    global _requests, _replies
    # pytest takes over the standard streams, and libraries may print while they are imported.
    _requests, _replies = os.fdopen(os.dup(0)), os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    startup = json.loads(Path(sys.argv[1]).read_bytes())
    for name in startup["unset"]:
        del os.environ[name]
    preload([f"{__package__}.plugin", *startup["preload"]])
    if startup["libraries"]:
        before = open_files()
        preload(startup["libraries"])
        if not is_safe_to_fork(before):
            return
    os._exit(_run_pytest(startup["arguments"] or fork_for_each_trial()["arguments"]))


def preload(names: Iterable[str]) -> None:
    """Import modules with the garbage collector off, since their objects all stay."""
    gc.disable()
    for name in names:
        with reported(f"preloading {name}"):
            importlib.import_module(name)
    gc.freeze()
    gc.enable()


def fork_for_each_trial(seeded: Collection[str] = ()) -> ForkRequest:
    """Fork a child for each request, and return that request in the child. The server never returns.

    The generators in `seeded` keep their state in the children, and the others get new entropy.
    """
    kept = {name: state for name, state in generators.encode(generators.capture()).items() if name in seeded}
    for line in _requests:
        request: ForkRequest = json.loads(line)
        preload(request["preload"])
        # Otherwise each child's collector would touch, and so copy, every object of the preloaded libraries.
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
    """Return the paths that this process has open."""
    return {str(path.resolve()) for path in Path("/proc/self/fd").iterdir() if path.exists()}


def is_safe_to_fork(open_before: set[str]) -> bool:
    """Return whether this process has one thread, and no open file beyond `open_before`.

    A child lacks its parent's other threads, and shares its open files, a GPU's driver among them.
    """
    # OpenBLAS ends its threads at a fork and starts them again when needed, so those do not count.
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    return len(list(Path("/proc/self/task").iterdir())) == 1 and open_files() <= open_before


def _become_trial(request: ForkRequest) -> None:
    """Detach a new child from the server, tag it as its trial's, and give it new entropy."""
    _requests.close()
    _replies.close()
    os.setsid()
    os.environ.update(request["environment"])
    if request["limit"]:
        # The limit tags this trial's processes. A variable cannot, since other processes see a fork's
        # environment only as the server had it.
        number, value = request["limit"]
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(number, (value, resource.getrlimit(number)[1]))
    # Without new entropy, every child would draw the same "unseeded" numbers. Python's own generator reseeds
    # itself after a fork.
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].mtrand.seed()


def _run_pytest(arguments: list[str]) -> int:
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
