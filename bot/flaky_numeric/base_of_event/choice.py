"""Chooses the revision that a workflow's event is compared with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from flaky_numeric.github.trigger import DISPATCHES, Trigger, copied_pull

_RECURRING = ("schedule", *DISPATCHES)


@dataclass(frozen=True, slots=True)
class Choice:
    revision: str
    """The revision from which HEAD branched off. The base is that branch point."""
    is_required: bool = True
    """Whether the job must have this base.

    Unmerged code must not be judged by the laxer rules for a run with no base.
    """


class Lookups(Protocol):
    """Answers the questions that need GitHub's API, or gives None where it cannot."""

    def target_of_pull(self, number: int) -> str | None: ...

    def target_of_commit(self, commit: str) -> str | None: ...

    def last_green_commit(self, branch: str) -> str | None: ...


def choose(trigger: Trigger, head: str, parents: Sequence[str], lookups: Lookups) -> Choice | None:
    """Return the revision to compare with, or None if the event has none.

    `head` is the commit that was checked out, which need not be the event's, and `parents` are its parents.
    """
    payload = trigger.payload
    if pull := payload.pull_request:
        # GitHub tests a merge commit. Its first parent can be newer than the event's base.
        return Choice(parents[0] if parents[1:] == [pull.head.sha] else pull.base.sha or "")
    if payload.merge_group:
        return Choice(payload.merge_group.base_sha)
    # A schedule runs on the default branch, and its payload may not name it.
    default_branch = trigger.default_branch or (trigger.branch if trigger.name == "schedule" else "")
    if head == trigger.commit and trigger.branch == default_branch:
        return _on_default_branch(trigger, lookups)
    number = copied_pull(trigger.branch) or trigger.commented_pull
    target = lookups.target_of_pull(number) if number else lookups.target_of_commit(head)
    return Choice(f"refs/heads/{branch}" if (branch := target or default_branch) else "HEAD")


def _on_default_branch(trigger: Trigger, lookups: Lookups) -> Choice | None:
    if trigger.name in _RECURRING:
        earlier = lookups.last_green_commit(trigger.branch)
    else:
        before = trigger.payload.before or ""
        # For a new branch, `before` is all zeros.
        earlier = before if before.strip("0") else None
    return Choice(earlier, is_required=False) if earlier else None
