"""Decides which sections the comment keeps. Each use of the action owns one section."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import msgspec

from flaky_numeric.github.events import Event
from flaky_numeric.model.report import Finding, Report
from flaky_numeric.report.gate import is_real
from flaky_numeric.report.merge import is_proven_bug
from flaky_numeric.report.text import headlines

# The ranks of a section's gravest finding. "unknown" marks a release that did not record the rank.
GRAVEST_FIRST = ("bug", "real", "unknown", "not-rerun", "flaky", "none")
MAX_CLAIMS = 12
MAX_FOLDED = 3


class SectionOrigin(msgspec.Struct, frozen=True):
    """Records which job wrote a section, and what it says in brief. It stands hidden above the text."""

    version: int = 1
    tag: str = ""
    commit: str | None = None
    run: int = 0
    attempt: int = 1
    job: str = ""
    """The same in every attempt. Legs of a matrix can share it, so it does not tell them apart."""
    digest: str = ""
    gravest: str = "unknown"
    is_incomplete: bool = False
    claims: tuple[str, ...] = ()
    """A digest of each thing that it reports or, if there are many, one of them all."""
    tally: str = ""
    is_folded: bool = False


@dataclass(frozen=True, slots=True)
class Section:
    """Holds one job's part of the comment."""

    origin: SectionOrigin
    text: str
    settles: frozenset[str] = frozenset()
    """The claims of other sections that this one makes needless. Only the job that writes it knows them."""

    @property
    def has_findings(self) -> bool:
        return self.origin.gravest != "none"

    @property
    def is_clean(self) -> bool:
        return not (self.has_findings or self.origin.claims)


def writer_of(event: Event, job: str, reports: Sequence[Report]) -> str:
    """Return a digest that identifies this use of the action in every attempt.

    An action is not told its leg of a matrix, but a report that the same job wrote does name the leg.
    """
    legs = {report.job for report in reports if report.job and job and report.job.partition(" ")[0] == job}
    return _digest(event.workflow, event.trigger, job, sorted(legs))


def section_of(report: Report, text: str, writer: SectionOrigin) -> Section:
    """Return the section that shows `report` as `text`, with a stamp that sums up its findings."""
    claims = {
        *map(_claim, report.findings),
        *(_digest(change.name, change.scope, change.old, change.new) for change in report.tolerance_changes),
        *(_digest("risk", finding.test, finding.device, finding.verdict) for finding in report.risks),
        *(_digest("drift", drift.test, drift.device) for drift in report.drift),
        *(_digest(writer.job, source) for source in report.unread),
    }
    origin = msgspec.structs.replace(
        writer,
        digest=_digest(writer.job, writer.run, writer.attempt, text),
        gravest=min(map(_gravity, report.findings), key=GRAVEST_FIRST.index, default="none"),
        is_incomplete=bool(report.unread),
        claims=tuple(sorted(claims)) if len(claims) <= MAX_CLAIMS else (_digest(sorted(claims)),),
        tally=headlines.tally(report),
    )
    # An earlier step may have shown these very failures before they were rerun.
    as_in_files = [replace(finding, verdict="not-rerun") for finding in report.findings]
    unexamined = (
        {*map(_claim, as_in_files)},
        {_claim(replace(finding, device=None)) for finding in as_in_files},
    )
    settles = claims.union(*unexamined, (_digest(sorted(digests)) for digests in unexamined))
    return Section(origin, text.strip(), frozenset(settles))


def merge_sections(sections: Iterable[Section]) -> list[Section]:
    """Return the sections that stay, in the order shown.

    The result does not depend on the order of `sections`, so racing jobs agree on it.
    """
    distinct: dict[SectionOrigin, Section] = {}
    for section in sections:
        first = distinct.setdefault(key := msgspec.structs.replace(section.origin, is_folded=False), section)
        distinct[key] = _folded(first) if section.origin.is_folded else first
    newest_first = sorted(distinct.values(), key=_age, reverse=True)
    marked = [
        _folded(section) if _is_superseded(section, newest_first) else section for section in newest_first
    ]
    current = _without_repeats([section for section in marked if not section.origin.is_folded], [])
    folded = [
        section
        for section in marked
        if section.origin.is_folded and _is_worth_keeping(section, current, newest_first[0])
    ]
    folded = _without_repeats(folded, current)
    bugs = [section for section in folded if section.origin.gravest == "bug"]
    others = [section for section in folded if section.origin.gravest != "bug"]
    return [*sorted(current, key=_urgency), *bugs, *others[:MAX_FOLDED]]


def _is_superseded(section: Section, newest_first: Sequence[Section]) -> bool:
    """Return whether a later commit, or a later run or attempt of the same job, replaces the section."""
    stamp = section.origin
    if not _is_same_code(stamp, newest_first[0].origin):
        return True
    same_job = [other.origin for other in newest_first if other.origin.job == stamp.job or not stamp.digest]
    same_run = [origin for origin in same_job if origin.run == stamp.run]
    # Where several legs have one name, nothing tells whose re-run the later attempt is.
    if stamp.gravest == "bug" and sum(origin.attempt == stamp.attempt for origin in same_run) > 1:
        return False
    return any((origin.run, origin.attempt) > (stamp.run, stamp.attempt) for origin in same_job)


def _is_worth_keeping(section: Section, current: Sequence[Section], newest: Section) -> bool:
    """Return whether a superseded section stays in the comment, folded."""
    stamp, is_silent = section.origin, not any(other.has_findings for other in current)
    if not _is_same_code(stamp, newest.origin):
        # A run that lost its results has not shown that the new commit is any better.
        return section.has_findings and is_silent and any(other.origin.is_incomplete for other in current)
    if stamp.gravest == "not-rerun":
        return stamp.run == newest.origin.run or any(other.origin.is_incomplete for other in current)
    return section.has_findings and (is_silent or stamp.gravest != "flaky")


def _without_repeats(sections: Sequence[Section], others: Sequence[Section]) -> list[Section]:
    kept: list[Section] = []
    for section in sections:
        if not any(_covers(other, section) for other in (*others, *kept)):
            kept = [*(other for other in kept if not _covers(section, other)), section]
    return kept


def _covers(one: Section, other: Section) -> bool:
    """Return whether `other` adds nothing to `one`."""
    claims = set(other.origin.claims)
    return other.is_clean or (bool(claims) and claims <= one.settles.union(one.origin.claims))


def _is_same_code(one: SectionOrigin, other: SectionOrigin) -> bool:
    return one.commit == other.commit or one.run == other.run


def _folded(section: Section) -> Section:
    return replace(section, origin=msgspec.structs.replace(section.origin, is_folded=True))


def _age(section: Section) -> tuple[int, int, str]:
    return section.origin.run, section.origin.attempt, section.origin.digest


def _urgency(section: Section) -> tuple[int, bool]:
    gravest = section.origin.gravest
    if section.origin.is_incomplete and gravest in ("flaky", "none"):
        gravest = "not-rerun"
    return GRAVEST_FIRST.index(gravest if gravest in GRAVEST_FIRST else "unknown"), not section.has_findings


def _gravity(finding: Finding) -> str:
    if not is_real(finding):
        return "flaky"
    return "bug" if is_proven_bug(finding) else "not-rerun" if finding.verdict == "not-rerun" else "real"


def _claim(finding: Finding) -> str:
    verdict = () if finding.verdict == "not-rerun" else (finding.verdict, finding.flaky, finding.introduced)
    return _digest(finding.key or finding.test, finding.digest, finding.device, verdict)


def _digest(*values: object) -> str:
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:10]
