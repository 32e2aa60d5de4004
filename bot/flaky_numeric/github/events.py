"""What started the workflow, and how far its results can be trusted."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec

from flaky_numeric.errors import UnusableInput

_PULL_EVENTS = ("pull_request", "pull_request_target", "merge_group")
_QUEUED_PULL = re.compile(r"gh-readonly-queue/.*/pr-(\d+)-")


@dataclass(frozen=True, slots=True)
class Event:
    """Under `workflow_run`, all but `name` describe the run that was tested."""

    name: str = ""
    repository: str = ""
    api_url: str = "https://api.github.com"
    server_url: str = "https://github.com"
    run: int = 0
    attempt: int = 1
    commit: str | None = None
    """The author's commit, not the merge commit that GitHub tests."""
    base: str | None = None
    pull: int | None = None
    is_queued: bool = False
    """In a merge queue, `commit` is the queue's and not the pull request's head."""
    head: str | None = None
    """`owner:branch`, by which a pull request is found where the event has no number."""
    head_repository: int | None = None
    is_fork: bool = False
    is_mainline: bool = True
    """Whether the tested code is the default branch's."""
    issue: Mapping[str, Any] | None = None
    """One that was just opened."""

    @property
    def run_url(self) -> str:
        return f"{self.server_url}/{self.repository}/actions/runs/{self.run}" if self.run else ""


def read_event(environment: Mapping[str, str]) -> Event:
    path = environment.get("GITHUB_EVENT_PATH")
    try:
        return event_of(environment, msgspec.json.decode(Path(path).read_bytes(), type=dict) if path else {})
    except (OSError, ValueError, LookupError, TypeError, msgspec.DecodeError) as error:
        raise UnusableInput(f"the event in {path} cannot be read: {error!r}") from error


def event_of(environment: Mapping[str, str], payload: Mapping[str, Any]) -> Event:
    repository = payload.get("repository") or {}
    default_branch, ref = repository.get("default_branch"), environment.get("GITHUB_REF")
    event = Event(
        name=environment.get("GITHUB_EVENT_NAME", ""),
        repository=environment.get("GITHUB_REPOSITORY", ""),
        api_url=(environment.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
        server_url=(environment.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/"),
        run=int(environment.get("GITHUB_RUN_ID") or 0),
        attempt=int(environment.get("GITHUB_RUN_ATTEMPT") or 1),
        commit=environment.get("GITHUB_SHA"),
        is_mainline=not (default_branch and ref) or ref == f"refs/heads/{default_branch}",
    )
    if pull := payload.get("pull_request"):
        head = pull.get("head") or {}
        return replace(
            event,
            pull=int(pull.get("number") or payload["number"]),
            commit=head.get("sha") or event.commit,
            base=(pull.get("base") or {}).get("sha"),
            is_fork="repo" in head and _is_fork(head["repo"], event.repository),
            is_mainline=False,
        )
    if group := payload.get("merge_group"):
        return _queued(event, group["head_ref"])
    if run := payload.get("workflow_run"):
        return _of_finished_run(event, run, default_branch)
    return replace(event, issue=payload.get("issue") if payload.get("action") == "opened" else None)


def _of_finished_run(event: Event, run: Mapping[str, Any], default_branch: str | None) -> Event:
    origin, branch = run.get("head_repository") or {}, run.get("head_branch") or ""
    is_fork, is_pull = _is_fork(origin, event.repository), run.get("event", "pull_request") in _PULL_EVENTS
    event = replace(
        event,
        run=int(run["id"]),
        attempt=int(run.get("run_attempt") or 1),
        commit=run["head_sha"],
        is_fork=is_fork,
        is_mainline=not is_fork and not is_pull and default_branch in (None, branch),
    )
    # Only GitHub's own word counts: a fork can give its branch a queue's name.
    if run.get("event") == "merge_group":
        return _queued(event, branch)
    owner = (origin.get("full_name") or "").partition("/")[0]
    return replace(event, head=f"{owner}:{branch}", head_repository=origin.get("id")) if is_pull else event


def _queued(event: Event, ref: str) -> Event:
    number = _QUEUED_PULL.search(ref)
    return replace(event, pull=int(number[1]) if number else None, is_queued=True, is_mainline=False)


def _is_fork(origin: Mapping[str, Any] | None, repository: str) -> bool:
    """A fork that was deleted has no repository."""
    return not origin or (origin.get("full_name") or "").lower() != repository.lower()
