"""Ends the command on time, whatever it is doing.

Trials and copies stop when they are told to. Other work cannot be told, such as a parser, git or the removal
of a large folder. So a thread watches the clock, and exits for a command that is late. The keeper of each
scratch folder then clears it away, as after a kill.
"""

import contextlib
import math
import os
import sys
import threading
import time
from collections.abc import Callable, Collection, Iterator, Sequence
from typing import NoReturn

import psutil

from flaky_numeric.model.report import Report

# The command promises to end within 10 s of its budget, and within 5 s of a signal. Until these times it may
# end by itself. The rest is for saving and for the exit, which a call into C can hold up for a second.
SECONDS_AFTER_BUDGET = 7.0
SECONDS_AFTER_SIGNAL = 3.5
SECONDS_TO_SAVE = 0.4
SECONDS_TO_TIDY = 0.1
POLL_SECONDS = 0.05

# The name under which the report's `unread` lists what the deadline has cut off.
OUT_OF_TIME = "the time limit"


class Deadline:
    """Holds the time by which a command must have ended, and what to do for it if it has not."""

    def __init__(self) -> None:
        self.budget_began = time.monotonic()
        self._by_budget = self._by_signal = math.inf
        self.save: Callable[[], object] = lambda: None
        """Writes what is known so far. It may be cut off."""
        self.report: Callable[[], Report] = lambda: Report(unread=(OUT_OF_TIME,))
        """Gives the report as it stands if the command ends now. It must not wait for anything."""
        self.tidy: list[Callable[[], object]] = []
        """Each removes something that no keeper knows of."""

    def start_budget(self, seconds: float) -> None:
        self.budget_began = time.monotonic()
        self._by_budget = self.budget_began + seconds + SECONDS_AFTER_BUDGET

    def note_signal(self) -> None:
        self._by_signal = min(self._by_signal, time.monotonic() + SECONDS_AFTER_SIGNAL)

    @contextlib.contextmanager
    def enforced(self, is_red: Callable[[Report], bool]) -> Iterator[None]:
        """End the process if the deadline passes inside this context. `is_red` gives the exit code."""
        done, earlier = threading.Event(), set(psutil.pids())

        def watch() -> None:
            while not done.wait(POLL_SECONDS):
                if time.monotonic() >= min(self._by_budget, self._by_signal):
                    self._exit(is_red, earlier)

        (watcher := threading.Thread(target=watch, daemon=True)).start()
        try:
            yield
        finally:
            done.set()
            # Once it has begun to end the command, the exit code must be the one that fits its report.
            watcher.join()

    def _exit(self, is_red: Callable[[Report], bool], earlier: Collection[int]) -> NoReturn:
        code = 1
        try:
            code = int(is_red(self.report()))
            _run_for(SECONDS_TO_SAVE, [_say_so, self.save])
            _run_for(SECONDS_TO_TIDY, self.tidy)
            _end_own_programs(earlier)
        finally:
            os._exit(code)


def _say_so() -> None:
    print("flaky-numeric: The time is up, so the command ends here.", file=sys.stderr, flush=True)


def _run_for(seconds: float, steps: Sequence[Callable[[], object]]) -> None:
    """Take the steps in a thread, since a disk or a pipe may be what the command is stuck on."""

    def run() -> None:
        for step in steps:
            with contextlib.suppress(Exception):
                step()

    (thread := threading.Thread(target=run, daemon=True)).start()
    thread.join(seconds)


def _end_own_programs(earlier: Collection[int]) -> None:
    """End the programs that this process waits for, such as git.

    Trials and keepers have sessions of their own. An `earlier` child is that of a shell which became this
    process, such as the `tee` that takes its output.
    """
    for child in psutil.Process().children():
        with contextlib.suppress(psutil.Error, OSError):
            if child.pid not in earlier and os.getsid(child.pid) == os.getsid(0):
                for process in (child, *child.children(recursive=True)):
                    process.terminate()
