"""Reads and writes an issue's text: the evidence and the history, amid whatever people have written."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass

from markupsafe import Markup
from msgspec.structs import replace

from flaky_numeric.model.results import name_of
from flaky_numeric.report.render.escaping import code, shortened
from flaky_numeric.report.render.links import source_url
from flaky_numeric.report.render.markdown import block_of, environment
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp
from flaky_numeric.tracker.flakes import TrackedFlake
from flaky_numeric.tracker.history import FlakeHistory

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
