"""Keeps one comment on a pull request, which several jobs may write at the same moment."""

import html
import random
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import msgspec

from flaky_numeric.github.api import Api, User
from flaky_numeric.github.errors import GitHubError, Sleep
from flaky_numeric.github.sections import Section, SectionOrigin, merge_sections
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp

MAX_LENGTH = 65_400
# With this many sections, each still has room for its stamp and a few headlines.
MAX_SECTIONS = 40

_END = "<!-- flaky-numeric:end -->"
_SHORTENED = "Shortened for length. The job's summary has it all."
_TOO_MANY = "Further jobs may be left out for length. Their summaries have it all."
_FENCED = re.compile(r"^(`{3,})\w*\n.*?(?:\n\1$|\Z)", re.M | re.S)
_BUG_IN_TEXT = re.compile(r"^🔴 \*\*(?:Regression|Intermittent bug)", re.M)

MAX_EDITS = 6
# Longer than another job takes from reading the comment to writing it. The random spread separates jobs that
# collide.
SECONDS_UNTIL_CHECK = (2.0, 4.0)


class _Comment(msgspec.Struct, frozen=True):
    id: int
    body: str | None = None
    user: User | None = None


@dataclass
class _Thread:
    """Holds our comments on one pull request, as last read."""

    api: Api
    path: str
    tag: str
    sections: list[Section]
    """Every section that this job has seen, so that it can put back what a racing job overwrites."""
    comments: dict[int, list[Section]] = field(default_factory=dict)

    def read(self) -> bool:
        """Read the pull request's comments again, and return whether ours exists."""
        listed = ((comment, parse(comment.body or "")) for comment in self.api.pages(self.path, _Comment))
        self.comments = {
            comment.id: sections
            for comment, sections in listed
            if sections and sections[0].origin.tag == self.tag and self.api.is_us(comment.user)
        }
        self.sections = merge_sections([*self.sections, *chain(*self.comments.values())])
        return bool(self.comments)

    def edit(self) -> tuple[str, str] | None:
        """Return the path and new body of our comment, or None if it is absent or up to date.

        If racing jobs posted several comments, every job keeps the one with the lowest id.
        """
        if not self.read():
            return None
        kept, body = min(self.comments), render(self.sections)
        if [section.origin for section in parse(body)] == [section.origin for section in self.comments[kept]]:
            return None
        return f"issues/comments/{kept}", body


def publish(api: Api, pull: int, section: Section, is_news: bool, sleep: Sleep) -> None:
    """Merge `section` into the pull request's comment.

    `is_news` says whether the section is worth a notification. If not, it only goes into an existing comment.
    """
    thread = _Thread(api, f"issues/{pull}/comments", section.origin.tag, [section])
    was_edited = api.revise(thread.edit)
    if not thread.comments and is_news:
        api.create(thread.path, thread.read, body=render(thread.sections))
        was_edited = api.revise(thread.edit)
    for _ in range(MAX_EDITS):
        if not was_edited or all(shown.is_clean for shown in thread.sections):
            break
        sleep(random.uniform(*SECONDS_UNTIL_CHECK))
        was_edited = api.revise(thread.edit)
    for extra in sorted(thread.comments)[1:]:
        try:
            api.change("DELETE", f"issues/comments/{extra}")
        except GitHubError as error:
            if error.status != 404:
                raise


def parse(body: str) -> list[Section]:
    """Return the sections of a comment, or an empty list unless it begins with our stamp."""
    sections: list[Section] = []
    # The web editor saves CRLF.
    for number, part in enumerate(body.replace("\r\n", "\n").split(_END)):
        found = find_stamp("section" if number else "comment", part)
        if found and (number or found.start() == 0) and (origin := read_stamp(found, SectionOrigin)):
            origin = msgspec.structs.replace(origin, tag=sections[0].origin.tag) if sections else origin
            sections.append(_upgraded(Section(origin, part[found.end() :].strip())))
        elif not number:
            break
    return sections


def render(sections: Sequence[Section]) -> str:
    """Return the comment's text, with sections shortened or dropped until it fits."""
    # A folded bug is shown last, but other sections are dropped before it.
    fitting = sorted(sections[1:], key=lambda section: section.origin.gravest != "bug")[: MAX_SECTIONS - 1]
    shown = [sections[0], *(section for section in sections[1:] if section in fitting)]
    room = MAX_LENGTH - len(_joined([replace(section, text="") for section in shown]))
    texts = [section.text for section in shown]
    if sum(map(len, texts)) > room:
        texts = [
            _headlines(section.text, room) if section.origin.is_folded else section.text for section in shown
        ]
    # Take the shortest text first, so that the room it does not need goes to the others.
    for done, position in enumerate(sorted(range(len(texts)), key=lambda index: len(texts[index]))):
        if len(texts[position]) > (share := room // (len(texts) - done)):
            texts[position] = _headlines(texts[position], share)
        room -= len(texts[position])
    return _joined([replace(section, text=text) for section, text in zip(shown, texts, strict=True)])


def _joined(sections: Sequence[Section]) -> str:
    first, *rest = sections
    body = f"{stamp('comment', first.origin)}\n{first.text}\n"
    body += f"\n{_END}\n" if rest else ""
    for section in rest:
        # Only the first stamp needs the tag, which can be long.
        origin = msgspec.structs.replace(section.origin, tag="")
        before, after = (
            (_details_opening(origin, first.origin), "</details>\n") if origin.is_folded else ("---", "")
        )
        body += f"\n{before}\n\n{stamp('section', origin)}\n{section.text}\n\n{_END}\n{after}"
    return body + (f"\n{_TOO_MANY}\n" if len(sections) == MAX_SECTIONS else "")


def _details_opening(origin: SectionOrigin, current: SectionOrigin) -> str:
    if origin.run == current.run:
        source = f"Attempt {origin.attempt}"
    else:
        source = f"An earlier {'run of this commit' if origin.commit == current.commit else 'commit'}"
    summary = html.escape(f"{source}: {origin.tally}" if origin.tally else source)
    alert = f"🔴 **{source} had a proven bug, and nothing since has cleared it.**\n\n"
    return f"{alert if origin.gravest == 'bug' else ''}<details><summary>{summary}</summary>"


def _headlines(text: str, room: int) -> str:
    """Shorten a section to its tally and each cause's first line.

    Text in a code fence is not escaped, so none of it is kept.
    """
    lines = [line for line in _FENCED.sub("", text).splitlines() if line and line != _SHORTENED]
    causes = [line for line in lines[1:] if line.startswith(("🔴", "🟡", "⚠️"))]
    kept, room = [], room - len(_SHORTENED)
    for line in (*(line for line in lines[:1] if not line.startswith("<")), *causes):
        if len(line) + 2 <= room:
            kept.append(line)
            room -= len(line) + 2
    return "\n\n".join([*kept, _SHORTENED])


def _upgraded(section: Section) -> Section:
    """Fill in `gravest` from the text of a section by the first release, whose stamp lacks it."""
    if section.origin.gravest != "unknown":
        return section
    is_green = section.text.startswith("**No failures")
    gravest = "none" if is_green else "bug" if _BUG_IN_TEXT.search(section.text) else "unknown"
    return replace(section, origin=msgspec.structs.replace(section.origin, gravest=gravest))
