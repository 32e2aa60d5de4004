"""Keeps one comment on a pull request."""

from dataclasses import dataclass

import msgspec

from flaky_numeric.github.api import Api, User
from flaky_numeric.github.errors import GitHubError
from flaky_numeric.report.stamps import find_stamp, read_stamp, stamp


class Origin(msgspec.Struct, frozen=True):
    """Which job wrote a comment. It is the comment's first line."""

    version: int = 1
    tag: str = ""
    commit: str | None = None
    run: int = 0
    attempt: int = 1
    job: str = ""


class _Comment(msgspec.Struct, frozen=True):
    id: int
    body: str | None = None
    user: User | None = None

    @property
    def origin(self) -> Origin | None:
        found = find_stamp("comment", self.body or "")
        return read_stamp(found, Origin) if found and found.start() == 0 else None


@dataclass(frozen=True, slots=True)
class Draft:
    text: str
    origin: Origin
    is_news: bool
    """Whether it is worth a notification. If not, it only replaces an earlier comment."""

    @property
    def body(self) -> str:
        return f"{stamp('comment', self.origin)}\n{self.text}"

    def may_replace(self, earlier: Origin) -> bool:
        ours = self.origin
        if (earlier.run, earlier.attempt) == (ours.run, ours.attempt):
            # A green job of a matrix must not wipe out what a red one said.
            return self.is_news or earlier.job == ours.job
        if earlier.run == ours.run:
            return earlier.attempt < ours.attempt
        return earlier.run < ours.run or earlier.commit == ours.commit


def publish(api: Api, pull: int, draft: Draft) -> None:
    path = f"issues/{pull}/comments"

    def ours() -> list[_Comment]:
        tagged = (each for each in api.pages(path, _Comment) if _tag_of(each) == draft.origin.tag)
        return sorted((each for each in tagged if api.is_us(each.user)), key=lambda each: each.id)

    comments = ours()
    if not comments and draft.is_news:
        api.create(path, lambda: bool(ours()), body=draft.body)
        # Another job may have posted at the same moment. Each keeps the lowest id.
        comments = ours()
    if not comments:
        return
    kept, *extra = comments
    if draft.may_replace(kept.origin or Origin()) and (kept.body or "").strip() != draft.body.strip():
        api.change("PATCH", f"issues/comments/{kept.id}", body=draft.body)
    for comment in extra:
        try:
            api.change("DELETE", f"issues/comments/{comment.id}")
        except GitHubError as error:
            if error.status != 404:
                raise


def _tag_of(comment: _Comment) -> str | None:
    return origin.tag if (origin := comment.origin) else None
