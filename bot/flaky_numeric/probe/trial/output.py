"""Keeps the output of a trial that crashes, and makes its tracebacks quick to format."""

import ast
import bisect
import functools
import itertools
import os
import warnings
from pathlib import Path
from typing import IO, Any

import pytest
from _pytest import capture
from _pytest._code import code


def keep_in(folder: Path, config: pytest.Config) -> None:
    """Make pytest capture output into files in `folder`, whose names give the order in which to read them.

    The files outlive the process, so a crash leaves its last words. pytest empties them after each phase of a
    test, so they hold only what the running phase has printed. Call this while capturing is suspended.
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


def speed_up_tracebacks() -> None:
    """Have pytest parse each file once, and walk only the statements near a frame, for the same text.

    Otherwise pytest parses and walks the whole file for each frame of each failure. In a long test module,
    that takes most of the time of a series of quick, failing attempts.
    """
    statement_range: Any = getattr(code, "getstatementrange_ast", None)

    def nearby(lineno: int, source: object, **_: object) -> Any:
        body = _parsed(str(source))
        index = bisect.bisect(body, lineno, key=lambda statement: statement.end_lineno or 0)
        # The next statement tells where the last line of this one ends.
        return statement_range(lineno, source, astnode=ast.Module(body[max(0, index - 1) : index + 2], []))

    if statement_range:
        vars(code).update(getstatementrange_ast=nearby)


@functools.lru_cache(maxsize=32)
def _parsed(source: str) -> list[ast.stmt]:
    # The import has shown the file's warnings already.
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        return ast.parse(source).body
