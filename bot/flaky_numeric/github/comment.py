"""Keeps one comment on a pull request, which several jobs may write at the same moment."""

import random
from dataclasses import dataclass, field
from itertools import chain

import msgspec

from flaky_numeric.github.api import Api, User
from flaky_numeric.github.comment_body import parse, render
from flaky_numeric.github.errors import GitHubError
from flaky_numeric.github.retries import Sleep
from flaky_numeric.github.sections import Section, merge_sections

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
