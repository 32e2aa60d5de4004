"""Waits with the heavy libraries imported, and forks a process for each trial.

It never imports the project or a pytest plugin, and never touches a device: each of those would change
or hang the children. It reads one request to a line, and answers with the child's id, then its exit code.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
from typing import Any

import pytest


def main() -> None:
    # Libraries may print while they are imported.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    _preload(sys.argv[1:])
    for line in sys.stdin:
        request = json.loads(line)
        _preload(request["preload"])
        child = os.fork()
        if not child:
            replies.close()
            os._exit(_run(request))
        print(child, file=replies)
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), file=replies)


def _preload(names: list[str]) -> None:
    for name in names:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    # Or each child's collector would touch, and so copy, every object of those libraries.
    gc.freeze()


def _run(request: dict[str, Any]) -> int:
    os.setsid()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    log = os.open(request["log"], os.O_WRONLY | os.O_CREAT, 0o600)
    os.dup2(log, 1)
    os.dup2(log, 2)
    os.environ.update(request["environment"])
    for name in request["unset"]:
        del os.environ[name]
    # As under `python -m pytest`.
    sys.path.insert(0, os.getcwd())  # noqa: PTH109
    sys.argv = ["pytest", *request["arguments"]]
    try:
        _reseed()
        return int(pytest.main(request["arguments"]))
    except BaseException as error:
        print(repr(error))
        return int(pytest.ExitCode.INTERNAL_ERROR)
    finally:
        sys.stdout.flush()


def _reseed() -> None:
    """Or every child would draw the same "unseeded" numbers."""
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.seed()
    if "numpy.random" in sys.modules:
        sys.modules["numpy.random"].seed()
