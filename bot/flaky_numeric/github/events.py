"""What started the workflow, and how far its results can be trusted."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from flaky_numeric.errors import UnusableInput

COMMIT = re.compile(r"[0-9a-f]{40}(?:[0-9a-f]{24})?")

_PULL_EVENTS = ("pull_request", "pull_request_target", "merge_group")
_DISPATCHES = ("workflow_dispatch", "repository_dispatch")
_MAINLINE_EVENTS = ("push", "schedule", *_DISPATCHES)
_QUEUED_PULL = re.compile(r"gh-readonly-queue/.*/pr-(\d+)-")
# Where a bot copies a pull request, to keep `pull_request` events off a project's own runners.
_COPIED_PULL = re.compile(r"pull-request/(\d{1,9})")


@dataclass(frozen=True, slots=True)
class Event:
    """Under `workflow_run`, all but `name` and `own_run` describe the run that was tested."""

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
    """The author's commit, not the merge commit that GitHub tests. None where nothing names it."""
    merge_commit: str | None = None
    expected_commits: frozenset[str] = frozenset()
    """One of these was checked out. Empty where that cannot be told."""
    base: str | None = None
    branch: str = ""
    pull: int | None = None
    is_queued: bool = False
    """In a merge queue, `commit` is the queue's and not the pull request's head."""
    head: str | None = None
    """`owner:branch`, by which a pull request is found where the event has no number."""
    head_repository: int | None = None
    is_fork: bool = False
    is_chosen: bool = False
    """Whether the workflow chose other code than its event's, which may be anyone's."""
    is_mainline: bool = False
    """Whether the tested code is the default branch's."""
    issue: Mapping[str, Any] | None = None
    """One that was just opened."""

    @property
    def repository_url(self) -> str:
        return f"{self.server_url}/{self.repository}"

    @property
    def run_url(self) -> str:
        return f"{self.repository_url}/actions/runs/{self.run}" if self.run else ""

    @property
    def is_of_pull(self) -> bool:
        """Whether GitHub itself ties the run to a pull request."""
        return self.trigger in _PULL_EVENTS

    @property
    def may_choose(self) -> bool:
        """Whether such an event leaves it to the workflow what is checked out."""
        return not self.is_of_pull and self.trigger != "push"

    def is_unexpected(self, commit: str | None) -> bool:
        return bool(commit and self.expected_commits) and commit not in self.expected_commits


def read_event(environment: Mapping[str, str]) -> Event:
    path = environment.get("GITHUB_EVENT_PATH")
    try:
        return event_of(environment, msgspec.json.decode(Path(path).read_bytes(), type=dict) if path else {})
    except (OSError, ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise UnusableInput(f"the event in {path} cannot be read: {error!r}") from error


def event_of(environment: Mapping[str, str], payload: Mapping[str, Any]) -> Event:
    repository, name = payload.get("repository") or {}, environment.get("GITHUB_EVENT_NAME", "")
    default_branch, run_id = repository.get("default_branch"), int(environment.get("GITHUB_RUN_ID") or 0)
    event = Event(
        name=name,
        trigger=name,
        workflow=environment.get("GITHUB_WORKFLOW", ""),
        repository=environment.get("GITHUB_REPOSITORY", ""),
        has_issues=repository.get("has_issues") is not False,
        api_url=(environment.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
        server_url=(environment.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/"),
        run=run_id,
        own_run=run_id,
        attempt=int(environment.get("GITHUB_RUN_ATTEMPT") or 1),
        commit=environment.get("GITHUB_SHA"),
    )
    if pull := payload.get("pull_request"):
        return _of_pull(event, pull, int(pull.get("number") or payload["number"]))
    if group := payload.get("merge_group"):
        return _queued(event, group["head_ref"])
    if run := payload.get("workflow_run"):
        return _of_finished_run(event, run, default_branch)
    issue = payload.get("issue") or {}
    if issue.get("pull_request"):
        # A comment's run has the default branch's commit, whatever it checks out.
        return replace(event, pull=int(issue["number"]), commit=None)
    event = _on_branch(event, environment.get("GITHUB_REF", "").removeprefix("refs/heads/"), default_branch)
    return replace(event, issue=issue if payload.get("action") == "opened" else None)


def as_told(event: Event, pull: int | None, commit: str) -> Event:
    """With the action's inputs `pull_request` and `commit`."""
    if pull:
        is_the_workflows_commit = event.may_choose and event.is_mainline
        event = replace(
            event, pull=pull, is_mainline=False, commit=None if is_the_workflows_commit else event.commit
        )
    if not commit:
        return event
    # Of a pull request, the tests may have had a merge commit that nothing here names.
    is_open = not event.expected_commits and bool(event.pull or event.is_of_pull)
    event = replace(event, expected_commits=frozenset() if is_open else event.expected_commits | {commit})
    return event if commit == event.commit else _with_other_code(event, commit)


def as_reported(event: Event, commits: Collection[str | None], told: str) -> Event:
    """With the `commits` that the reports name, and the input `commit`, which goes before them."""
    if any(map(event.is_unexpected, commits)):
        return replace(event, is_mainline=False)
    if told or not event.may_choose:
        return event
    if others := {commit for commit in commits if commit} - {event.commit}:
        only = others.pop() if len(others) == 1 else ""
        return _with_other_code(event, only if COMMIT.fullmatch(only) else event.commit)
    # People dispatch a workflow on the default branch in order to test another.
    is_unproven = event.trigger in _DISPATCHES and set(commits) != {event.commit}
    return replace(event, is_mainline=False) if is_unproven else event


def _with_other_code(event: Event, commit: str | None) -> Event:
    return replace(event, commit=commit, is_mainline=False, is_chosen=not event.is_of_pull)


def _of_pull(event: Event, pull: Mapping[str, Any], number: int) -> Event:
    head = pull.get("head") or {}
    # Under `pull_request_target`, the event's commit is the base's.
    merge_commit = event.commit if event.name == "pull_request" else None
    return replace(
        event,
        trigger=event.name if event.is_of_pull else "pull_request",
        pull=number,
        commit=head.get("sha") or event.commit,
        merge_commit=merge_commit,
        expected_commits=_known(merge_commit, head.get("sha")) if merge_commit else frozenset(),
        base=(pull.get("base") or {}).get("sha"),
        is_fork="repo" in head and _is_fork(head["repo"], event.repository),
    )


def _on_branch(event: Event, branch: str, default_branch: str | None) -> Event:
    copied = _COPIED_PULL.fullmatch(branch)
    is_default = not (default_branch and branch) or branch == default_branch
    return replace(
        event,
        branch=branch,
        pull=int(copied[1]) if copied else None,
        expected_commits=frozenset() if event.may_choose else _known(event.commit),
        is_mainline=is_default and not copied and event.trigger in _MAINLINE_EVENTS,
    )


def _of_finished_run(event: Event, run: Mapping[str, Any], default_branch: str | None) -> Event:
    origin, branch = run.get("head_repository") or {}, run.get("head_branch") or ""
    event = replace(
        event,
        trigger=run.get("event", "pull_request"),
        workflow=run.get("name") or "",
        run=int(run["id"]),
        attempt=int(run.get("run_attempt") or 1),
        commit=run["head_sha"],
        is_fork=_is_fork(origin, event.repository),
    )
    # Only GitHub's own word counts: a fork can give its branch the name of a queue's, or of a copy.
    if event.trigger == "merge_group":
        return _queued(event, branch)
    if not (event.is_of_pull or event.is_fork):
        return _on_branch(event, branch, default_branch)
    owner = (origin.get("full_name") or "").partition("/")[0]
    return replace(event, head=f"{owner}:{branch}", head_repository=origin.get("id"))


def _queued(event: Event, ref: str) -> Event:
    number = _QUEUED_PULL.search(ref)
    return replace(
        event, pull=int(number[1]) if number else None, is_queued=True, expected_commits=_known(event.commit)
    )


def _known(*commits: str | None) -> frozenset[str]:
    return frozenset(filter(None, commits))


def _is_fork(origin: Mapping[str, Any] | None, repository: str) -> bool:
    """A fork that was deleted has no repository."""
    return not origin or (origin.get("full_name") or "").lower() != repository.lower()
