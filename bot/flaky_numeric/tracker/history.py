"""Holds a flake's history, as it is stored in its issue."""

import datetime
from collections.abc import Iterable, Sequence
from itertools import accumulate

import msgspec
from msgspec.structs import replace

from flaky_numeric.tracker.names import TestSet

VERSION = 1
MAX_OCCURRENCES = 20
MAX_CASES = 10
# In characters. An issue's body has room for 65,536.
ROOM_FOR_TESTS = 12_000


class Occurrence(msgspec.Struct, frozen=True):
    """Records that a flake failed in one run on one device."""

    date: datetime.date
    commit: str = ""
    device: str = ""
    ratio: str = ""
    run: int = 0
    attempt: int = 1


class FlakeHistory(msgspec.Struct, frozen=True, omit_defaults=True):
    version: int
    tests: tuple[str, ...]
    """The test functions, without their parameters."""
    polluters: tuple[str, ...] = ()
    cases: tuple[str, ...] = ()
    """The tests that failed last, with their parameters. The issue closes only once they pass."""
    occurrences: tuple[Occurrence, ...] = ()
    """The latest occurrences, oldest first."""
    count: int = 0
    shared: bool = False
    """Whether the issue gathers the flakes that got no issue of their own."""
    adopted: int | None = None
    """The issue's number, if a person opened it. This gives away a history copied to another issue."""
    evidence: str = ""
    """A digest of the evidence as we wrote it, which shows whether someone has edited it."""
    closed: datetime.date | None = None
    """The day on which we closed the quiet issue. If it is open all the same, a person wants it so."""

    def is_quiet(self, today: datetime.date, days: int) -> bool:
        """Return whether the last occurrence was at least `days` days ago."""
        return all((today - occurrence.date).days >= days for occurrence in self.occurrences)


def with_occurrences(
    history: FlakeHistory, tests: Iterable[str], polluters: Sequence[str], seen: Iterable[Occurrence]
) -> FlakeHistory:
    """Add tests and occurrences to a history. A run that is reported twice counts once."""
    known = TestSet(history.tests)
    names = list(dict.fromkeys([*history.tests, *(test for test in tests if test not in known)]))
    sizes = accumulate(len(ascii(name)) for name in names)
    reported = set(map(_identity, history.occurrences))
    new = {_identity(occurrence): occurrence for occurrence in seen if _identity(occurrence) not in reported}
    return replace(
        history,
        tests=tuple(name for name, size in zip(names, sizes, strict=True) if size <= ROOM_FOR_TESTS),
        polluters=() if history.shared else history.polluters or tuple(polluters),
        occurrences=(*history.occurrences, *new.values())[-MAX_OCCURRENCES:],
        count=history.count + len(new),
        closed=None if new else history.closed,
    )


def _identity(occurrence: Occurrence) -> tuple[object, ...]:
    return occurrence.run or occurrence.date, occurrence.attempt, occurrence.commit, occurrence.device
