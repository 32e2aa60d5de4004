"""Decides when to write the report so far, so that a kill loses nothing that was finished."""

import time
from collections.abc import Callable

# Within a round, writing may take this share of the time. A report of thousands of failures takes seconds.
SHARE_OF_TIME = 1 / 20


class Checkpoints:
    """Calls `write` after each round that ran a trial, and within a round as failures are settled."""

    def __init__(self, write: Callable[[], object]) -> None:
        self._write = write
        self._settled = self._settled_when_written = 0
        self._has_unwritten_trials = False
        self._not_before = 0.0

    def after_trial(self, settled: int) -> None:
        """Write if the count of settled failures has grown, unless the last write was too recent."""
        self._settled, self._has_unwritten_trials = settled, True
        if settled > self._settled_when_written and time.monotonic() >= self._not_before:
            self._write_now()

    def after_round(self) -> None:
        if self._has_unwritten_trials:
            self._write_now()

    def _write_now(self) -> None:
        started = time.monotonic()
        self._write()
        self._settled_when_written, self._has_unwritten_trials = self._settled, False
        self._not_before = started + (time.monotonic() - started) / SHARE_OF_TIME
