"""Keeps what pytest has captured in files that outlive the process, so that a crash leaves its last words.

pytest empties them after each phase of a test. They hold only what the running phase has printed.
"""

import itertools
import os
from pathlib import Path
from typing import IO, Any

import pytest
from _pytest import capture


def keep_in(folder: Path, config: pytest.Config) -> None:
    """Make pytest capture output into files in `folder`, whose names give the order in which to read them.

    Call it while capturing is suspended.
    """
    numbers = itertools.count()

    def named_file(**_: object) -> IO[bytes]:
        return (folder / f"{next(numbers):08}").open("w+b", buffering=0)

    manager: Any = config.pluginmanager.getplugin("capturemanager")
    if config.option.capture == "fd":
        for stream in (manager._global_capturing.out, manager._global_capturing.err):
            with named_file() as file:
                os.dup2(file.fileno(), stream.tmpfile.fileno(), inheritable=False)
    # For the `capfd` fixture, which makes files of its own.
    vars(capture)["TemporaryFile"] = named_file
