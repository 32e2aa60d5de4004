"""Finds the pull request that a run tested."""

import msgspec

from flaky_numeric.github.api import Api
from flaky_numeric.github.events import Event


class _Repository(msgspec.Struct, frozen=True):
    id: int | None = None


class Tip(msgspec.Struct, frozen=True):
    sha: str
    repo: _Repository | None = None


class Pull(msgspec.Struct, frozen=True):
    number: int
    head: Tip
    base: Tip


def pull_in(event: Event) -> Pull | None:
    """As it stood when the run began."""
    if event.pull and event.commit and not event.is_queued:
        return Pull(event.pull, Tip(event.commit), Tip(event.base or ""))
    return None


def tested_pull(api: Api, event: Event) -> Pull | None:
    """None also where it has moved on to another commit, so that this run's results are stale."""
    if event.pull:
        pull = api.get(f"pulls/{event.pull}", Pull)
        return pull if event.is_queued or pull.head.sha == event.commit else None
    for pull in api.pages("pulls", Pull, state="open", head=event.head) if event.head else ():
        if pull.head.sha == event.commit and pull.head.repo == _Repository(event.head_repository):
            return pull
    return None
