"""Works out which code a workflow tested, and how far its results can be trusted."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from typing import Any

from msgspec import UNSET

from flaky_numeric.github.trigger import (
    DISPATCHES,
    FinishedRun,
    PullRequest,
    Repository,
    Trigger,
    copied_pull,
)

COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")

_PULL_EVENTS = ("pull_request", "pull_request_target", "merge_group")
_MAINLINE_EVENTS = ("push", "schedule", *DISPATCHES)
_QUEUED_PULL = re.compile(r"gh-readonly-queue/.*/pr-(\d+)-")


@dataclass(frozen=True, slots=True)
class Event:
    """Describes the run whose tests are reported.

    Under `workflow_run`, all fields but `name` and `own_run` describe the finished run, not this job's.
    """

    name: str = ""
    trigger: str = ""
    """The name of the event that started the tests."""
    workflow: str = ""
    repository: str = ""
    has_issues: bool = True
    api_url: str = "https://api.github.com"
    server_url: str = "https://github.com"
    run: int = 0
    own_run: int = 0
    attempt: int = 1
    commit: str | None = None
    """The author's commit, not the merge commit that GitHub tests. None if nothing names it."""
    merge_commit: str | None = None
    expected_commits: frozenset[str] = frozenset()
    """The commits of which the tests should have checked out one. Empty if that cannot be told."""
    base: str | None = None
    branch: str = ""
    pull: int | None = None
    is_queued: bool = False
    """Whether the run is a merge queue's. Then `commit` is the queue's, and not the pull request's head."""
    head: str | None = None
    """The `owner:branch` by which to find the pull request, if the event has no number."""
    head_repository: int | None = None
    is_fork: bool = False
    checks_out_other_code: bool = False
    """Whether the workflow checked out other code than its event's. That code may be anyone's."""
    is_mainline: bool = False
    """Whether the tested code is the default branch's."""
    issue: Mapping[str, Any] | None = None
    """The payload of an issue that was just opened."""

    @property
    def repository_url(self) -> str:
        return f"{self.server_url}/{self.repository}"

    @property
    def run_url(self) -> str:
        return f"{self.repository_url}/actions/runs/{self.run}" if self.run else ""

    @property
    def is_of_pull(self) -> bool:
        """Return whether GitHub itself ties the run to a pull request."""
        return self.trigger in _PULL_EVENTS

    @property
    def may_check_out_other_code(self) -> bool:
        """Return whether this kind of event leaves it to the workflow which code is checked out."""
        return not self.is_of_pull and self.trigger != "push"

    def is_unexpected(self, commit: str | None) -> bool:
        """Return whether `commit` is known not to be one that this event would test."""
        return bool(commit and self.expected_commits) and commit not in self.expected_commits


def event_of(trigger: Trigger) -> Event:
    """Work out which code the trigger's tests ran on, and whose code that is."""
    payload = trigger.payload
    event = Event(
        name=trigger.name,
        trigger=trigger.name,
        workflow=trigger.workflow,
        repository=trigger.repository,
        has_issues=(payload.repository or Repository()).has_issues is not False,
        api_url=trigger.api_url,
        server_url=trigger.server_url,
        run=trigger.run,
        own_run=trigger.run,
        attempt=trigger.attempt,
        commit=trigger.commit,
    )
    if pull := payload.pull_request:
        return _of_pull(event, pull, pull.number or payload.number)
    if payload.merge_group:
        return _queued(event, payload.merge_group.head_ref)
    if payload.workflow_run:
        return _of_finished_run(event, payload.workflow_run, trigger.default_branch)
    if trigger.commented_pull:
        # A comment's run has the default branch's commit, whatever it checks out.
        return replace(event, pull=trigger.commented_pull, commit=None)
    event = _on_branch(event, trigger.branch, trigger.default_branch)
    return replace(event, issue=payload.issue if payload.action == "opened" else None)


def with_inputs(event: Event, pull: int | None, commit: str) -> Event:
    """Apply the action's inputs `pull_request` and `commit` to the event."""
    if pull:
        is_the_workflows_commit = event.may_check_out_other_code and event.is_mainline
        event = replace(
            event, pull=pull, is_mainline=False, commit=None if is_the_workflows_commit else event.commit
        )
    if not commit:
        return event
    # Of a pull request, the tests may have had a merge commit that nothing here names.
    is_any_commit_possible = not event.expected_commits and bool(event.pull or event.is_of_pull)
    event = replace(
        event, expected_commits=frozenset() if is_any_commit_possible else event.expected_commits | {commit}
    )
    return event if commit == event.commit else _with_other_code(event, commit)


def with_reported_commits(event: Event, commits: Collection[str | None], given_commit: str) -> Event:
    """Correct the event by the `commits` that the reports name. The input `commit` takes precedence."""
    if any(map(event.is_unexpected, commits)):
        return replace(event, is_mainline=False)
    if given_commit or not event.may_check_out_other_code:
        return event
    if others := {commit for commit in commits if commit} - {event.commit}:
        only = others.pop() if len(others) == 1 else ""
        return _with_other_code(event, only if COMMIT.fullmatch(only) else event.commit)
    # People dispatch a workflow on the default branch in order to test another.
    is_unproven = event.trigger in DISPATCHES and set(commits) != {event.commit}
    return replace(event, is_mainline=False) if is_unproven else event


def _with_other_code(event: Event, commit: str | None) -> Event:
    return replace(event, commit=commit, is_mainline=False, checks_out_other_code=not event.is_of_pull)


def _of_pull(event: Event, pull: PullRequest, number: int | None) -> Event:
    # Under `pull_request_target`, the event's commit is the base's.
    merge_commit = event.commit if event.name == "pull_request" else None
    return replace(
        event,
        trigger=event.name if event.is_of_pull else "pull_request",
        pull=number,
        commit=pull.head.sha or event.commit,
        merge_commit=merge_commit,
        expected_commits=_known(merge_commit, pull.head.sha) if merge_commit else frozenset(),
        base=pull.base.sha,
        is_fork=pull.head.repo is not UNSET and _is_fork(pull.head.repo, event.repository),
    )


def _on_branch(event: Event, branch: str, default_branch: str | None) -> Event:
    copied = copied_pull(branch)
    is_default = not (default_branch and branch) or branch == default_branch
    return replace(
        event,
        branch=branch,
        pull=copied,
        expected_commits=frozenset() if event.may_check_out_other_code else _known(event.commit),
        is_mainline=is_default and copied is None and event.trigger in _MAINLINE_EVENTS,
    )


def _of_finished_run(event: Event, run: FinishedRun, default_branch: str | None) -> Event:
    origin, branch = run.head_repository or Repository(), run.head_branch or ""
    event = replace(
        event,
        trigger=run.event,
        workflow=run.name or "",
        run=run.id,
        attempt=run.run_attempt or 1,
        commit=run.head_sha,
        is_fork=_is_fork(run.head_repository, event.repository),
    )
    # Only GitHub's own word counts: a fork can give its branch the name of a queue's, or of a copy.
    if event.trigger == "merge_group":
        return _queued(event, branch)
    if not (event.is_of_pull or event.is_fork):
        return _on_branch(event, branch, default_branch)
    owner = (origin.full_name or "").partition("/")[0]
    return replace(event, head=f"{owner}:{branch}", head_repository=origin.id)


def _queued(event: Event, ref: str) -> Event:
    number = _QUEUED_PULL.search(ref)
    return replace(
        event, pull=int(number[1]) if number else None, is_queued=True, expected_commits=_known(event.commit)
    )


def _known(*commits: str | None) -> frozenset[str]:
    return frozenset(filter(None, commits))


def _is_fork(origin: Repository | None, repository: str) -> bool:
    """Return whether `origin` is another repository. A fork that was deleted has no `origin`."""
    return origin is None or (origin.full_name or "").lower() != repository.lower()
