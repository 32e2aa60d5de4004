"""Reads and writes an issue's text: the evidence and the history, amid whatever people have written."""

import datetime
import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import accumulate

import msgspec
from markupsafe import Markup
from msgspec.structs import replace

from flaky_numeric.model.results import name_of
from flaky_numeric.report.render.escaping import code, shortened
from flaky_numeric.report.render.links import source_url
from flaky_numeric.report.render.markdown import block_of, environment
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp
from flaky_numeric.tracker.flakes import TrackedFlake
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


MAX_BODY_LENGTH = 65_000
MAX_EVIDENCE_LENGTH = 20_000
MAX_HEADLINES = 30

_BEGIN, _END = "<!-- flaky-numeric:evidence -->", "<!-- flaky-numeric:end -->"


@dataclass(frozen=True, slots=True)
class Body:
    """Holds an issue's text in parts. `before` and `after` are people's, around our evidence and history."""

    before: str = ""
    evidence: str = ""
    history: FlakeHistory | None = None
    after: str = ""

    @property
    def is_evidence_ours(self) -> bool:
        """Return whether nobody has edited the evidence since we wrote it."""
        return self.history is None or self.history.evidence == _digest(self.evidence)


def parse(text: str) -> Body:
    # The web editor saves CRLF.
    text = text.replace("\r\n", "\n")
    found = find_stamp("history", text)
    if not found or not (history := read_stamp(found, FlakeHistory)):
        return Body(before=text[: found.start()] + text[found.end() :] if found else text)
    before, begins, evidence = text[: found.start()].rpartition(_BEGIN)
    table, ends, after = text[found.end() :].partition(_END)
    return Body(
        before if begins else evidence, evidence.strip() if begins else "", history, after if ends else table
    )


def render(body: Body, history: FlakeHistory, flakes: Sequence[TrackedFlake], runs_url: str) -> str | None:
    """Return the issue's new text, or None if people's text leaves no room.

    With no `flakes`, the evidence stays as it is.
    """
    evidence = body.evidence
    if flakes and body.is_evidence_ours:
        evidence = _evidence(flakes, history, runs_url.removesuffix("/actions/runs"))
        history = replace(history, evidence=_digest(evidence))
    table = environment().get_template("history.md.j2").render(history=history, runs_url=Markup(runs_url))
    generated = f"{_BEGIN}\n{evidence}\n\n{stamp('history', history)}\n{table.strip()}\n\n{_END}"
    text = "\n\n".join(filter(None, [body.before.rstrip(), generated, body.after.strip("\n")]))
    return text if len(text) <= MAX_BODY_LENGTH else None


def title_of(flakes: Sequence[TrackedFlake], shared: bool) -> str:
    if shared:
        return "Several flaky numeric tests"
    tests, polluters = flakes[0].tests, flakes[0].polluters
    others = f" and {len(tests) - 1} more" if len(tests) > 1 else ""
    after = f" after {code(shortened(name_of(polluters[0]), 40))}" if polluters else ""
    return f"Flaky: {code(shortened(tests[0], 120))}{others}{after}"[:256]


def _evidence(flakes: Sequence[TrackedFlake], history: FlakeHistory, repository_url: str) -> str:
    """Render the flakes' evidence, with less detail until it fits."""
    template, shared = environment().get_template("issue.md.j2"), history.shared
    source = source_url(repository_url, history.occurrences[-1].commit if history.occurrences else None)
    for explained, most in ((not shared, MAX_HEADLINES), (False, MAX_HEADLINES), (False, 3)):
        blocks = [block_of(flake.cause, None, explained, True, source) for flake in flakes[:most]]
        text = template.render(causes=blocks, omitted=len(flakes) - len(blocks), shared=shared).strip()
        if len(text) <= MAX_EVIDENCE_LENGTH:
            break
    return text.removeprefix("---").strip()


def _digest(evidence: str) -> str:
    return hashlib.sha256("".join(evidence.split()).encode(errors="replace")).hexdigest()[:12]
