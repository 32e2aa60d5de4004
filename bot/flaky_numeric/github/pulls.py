"""Finds the pull request that a run tested."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice

import msgspec

from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.events import Event

MAX_SCANNED = 300


class _Repository(msgspec.Struct, frozen=True):
    id: int | None = None
    full_name: str = ""


class Tip(msgspec.Struct, frozen=True):
    """Names a commit, with the branch and repository that it is the tip of where GitHub gives those."""

    sha: str
    repo: _Repository | None = None
    ref: str = ""

    def is_in(self, repository: str) -> bool:
        return self.repo is not None and self.repo.full_name.lower() == repository.lower()


class Pull(msgspec.Struct, frozen=True):
    number: int
    head: Tip
    base: Tip
    state: str = "open"


class _Commit(msgspec.Struct, frozen=True):
    parents: tuple[Tip, ...] = ()


@dataclass(frozen=True, slots=True)
class PullLookup:
    """Holds the result of looking for a run's pull request."""

    pull: Pull | None = None
    """The pull request. None also if it has moved on, so that this run's results are stale."""
    is_fork: bool = False
    """Whether the code is a fork's, or its origin could not be established."""


def pull_from_event(event: Event) -> PullLookup:
    """Return what the event alone shows: the pull request as it stood when the run began."""
    is_named = event.pull and event.commit and not event.is_queued
    pull = Pull(event.pull or 0, Tip(event.commit or ""), Tip(event.base or "")) if is_named else None
    if event.is_of_pull:
        return PullLookup(pull, event.is_fork)
    is_untrusted = event.trigger == "issue_comment" or (
        event.checks_out_other_code and event.trigger != "schedule"
    )
    return PullLookup(None, event.is_fork or is_untrusted or bool(event.pull))


def find_pull(api: Api, event: Event) -> PullLookup:
    """Look up the run's pull request: by its number, else by its head branch, else by the tested commit."""
    if event.pull:
        pull = api.get(f"pulls/{event.pull}", Pull)
        is_fork = event.is_fork or not (event.is_of_pull or pull.head.is_in(event.repository))
        return PullLookup(pull if _was_tested(api, event, pull) else None, is_fork)
    if event.head:
        listed = api.pages("pulls", Pull, state="open", head=event.head)
        own = (pull for pull in listed if pull.head.repo and pull.head.repo.id == event.head_repository)
        return PullLookup(next((pull for pull in own if pull.head.sha == event.commit), None), event.is_fork)
    if by_commit := _by_commit(api, event):
        return PullLookup(by_commit, not by_commit.head.is_in(event.repository))
    return pull_from_event(event)


def _was_tested(api: Api, event: Event, pull: Pull) -> bool:
    if event.is_queued or event.commit in (None, pull.head.sha):
        return True
    return not event.is_of_pull and _merged_head(api, event) == pull.head.sha


def _by_commit(api: Api, event: Event) -> Pull | None:
    if event.is_mainline or event.is_of_pull or event.trigger == "schedule" or not event.commit:
        return None
    if not event.checks_out_other_code:
        return _with_head(api.pages(f"commits/{event.commit}/pulls", Pull), {event.commit}, event)
    # The route for a commit's pull requests knows neither a fork's commits nor merge commits.
    listed = api.pages("pulls", Pull, state="open", sort="updated", direction="desc")
    return _with_head(islice(listed, MAX_SCANNED), {event.commit, _merged_head(api, event)}, event)


def _with_head(pulls: Iterable[Pull], heads: set[str | None], event: Event) -> Pull | None:
    # In a fork, the list has the pull requests of the original repository too.
    matching = (
        pull
        for pull in pulls
        if pull.state == "open"
        and pull.head.sha in heads
        and (pull.base.repo is None or pull.base.is_in(event.repository))
    )
    return min(matching, key=lambda pull: (pull.head.ref != event.branch, pull.number), default=None)


def _merged_head(api: Api, event: Event) -> str | None:
    """Return the second parent of the tested commit, or None if that commit is no merge."""
    try:
        parents = api.get(f"git/commits/{event.commit}", _Commit).parents
    except TransientError:
        raise
    except GitHubError:
        return None
    return parents[1].sha if len(parents) == 2 else None
