"""Which revision a workflow's event is to be compared with."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import msgspec

# The branch to which NVIDIA's bot copies a pull request.
_COPIED_PULL = re.compile(r"refs/heads/pull-request/(\d+)")
_RECURRING = ("schedule", "workflow_dispatch", "repository_dispatch")


class _Commit(msgspec.Struct, frozen=True):
    sha: str = ""


class _Pull(msgspec.Struct, frozen=True):
    head: _Commit = _Commit()
    base: _Commit = _Commit()


class _Issue(msgspec.Struct, frozen=True):
    number: int = 0
    pull_request: object = None


class _Queue(msgspec.Struct, frozen=True):
    base_sha: str = ""


class _Repository(msgspec.Struct, frozen=True):
    default_branch: str = ""


class Payload(msgspec.Struct, frozen=True):
    repository: _Repository = _Repository()
    pull_request: _Pull | None = None
    merge_group: _Queue | None = None
    issue: _Issue | None = None
    before: str = ""


@dataclass(frozen=True, slots=True)
class Trigger:
    event: str
    payload: Payload
    ref: str
    commit: str


@dataclass(frozen=True, slots=True)
class Choice:
    revision: str
    """The base is where HEAD branched off this."""
    is_required: bool = True
    """True for unmerged code, which must not be judged by the laxer rules for a run with no base."""


class Lookups(Protocol):
    def target_of_pull(self, number: int) -> str | None: ...

    def target_of_commit(self, commit: str) -> str | None: ...

    def last_green_commit(self, branch: str) -> str | None: ...


def choose(trigger: Trigger, head: str, parents: Sequence[str], lookups: Lookups) -> Choice | None:
    """`head` is what was checked out, which need not be the event's commit."""
    payload = trigger.payload
    if pull := payload.pull_request:
        # GitHub tests a merge commit. Its first parent can be newer than the event's base.
        return Choice(parents[0] if parents[1:] == [pull.head.sha] else pull.base.sha)
    if payload.merge_group:
        return Choice(payload.merge_group.base_sha)
    own_branch = trigger.ref.removeprefix("refs/heads/")
    # A schedule runs on the default branch, and its payload may not name it.
    default_branch = payload.repository.default_branch or (own_branch if trigger.event == "schedule" else "")
    if head == trigger.commit and own_branch == default_branch:
        return _on_default_branch(trigger, own_branch, lookups)
    number = _pull_number(trigger)
    target = lookups.target_of_pull(number) if number else lookups.target_of_commit(head)
    return Choice(f"refs/heads/{branch}" if (branch := target or default_branch) else "HEAD")


def _on_default_branch(trigger: Trigger, branch: str, lookups: Lookups) -> Choice | None:
    if trigger.event in _RECURRING:
        earlier = lookups.last_green_commit(branch)
    else:
        # A new branch's is all zeros.
        earlier = trigger.payload.before if trigger.payload.before.strip("0") else None
    return Choice(earlier, is_required=False) if earlier else None


def _pull_number(trigger: Trigger) -> int | None:
    if copied := _COPIED_PULL.fullmatch(trigger.ref):
        return int(copied[1])
    issue = trigger.payload.issue
    return issue.number if issue and issue.pull_request else None
