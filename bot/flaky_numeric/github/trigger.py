"""Reads what the runner says about the event that started the job: its variables and its payload."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from flaky_numeric.errors import UnusableInput

DISPATCHES = ("workflow_dispatch", "repository_dispatch")

# Where a bot copies a pull request, to keep `pull_request` events off a project's own runners.
_COPIED_PULL = re.compile(r"pull-request/(\d{1,9})")


class Repository(msgspec.Struct, frozen=True):
    id: int | None = None
    full_name: str | None = None
    default_branch: str | None = None
    has_issues: bool | None = None


class _Branch(msgspec.Struct, frozen=True):
    sha: str | None = None
    repo: Repository | msgspec.UnsetType | None = msgspec.UNSET
    """The branch's repository, or None for a fork that was deleted."""


class PullRequest(msgspec.Struct, frozen=True):
    number: int | None = None
    head: _Branch = _Branch()
    base: _Branch = _Branch()


class _MergeGroup(msgspec.Struct, frozen=True):
    head_ref: str = ""
    base_sha: str = ""


class FinishedRun(msgspec.Struct, frozen=True):
    """Describes the run that a `workflow_run` event is about."""

    id: int
    head_sha: str
    event: str = "pull_request"
    name: str | None = None
    run_attempt: int | None = None
    head_branch: str | None = None
    head_repository: Repository | None = None


class Payload(msgspec.Struct, frozen=True):
    """Holds the fields of a webhook's payload that the actions use."""

    action: str | None = None
    repository: Repository | None = None
    number: int | None = None
    pull_request: PullRequest | None = None
    merge_group: _MergeGroup | None = None
    workflow_run: FinishedRun | None = None
    issue: dict[str, Any] | None = None
    before: str | None = None
    """The branch's commit before a push."""


@dataclass(frozen=True, slots=True)
class Trigger:
    """Describes this job's own event as GitHub states it, whatever the job has checked out."""

    name: str
    payload: Payload
    branch: str
    """The branch's name, or the whole ref if that is no branch."""
    commit: str | None
    workflow: str
    workflow_file: str
    run: int
    attempt: int
    repository: str
    api_url: str
    server_url: str

    @property
    def default_branch(self) -> str | None:
        return (self.payload.repository or Repository()).default_branch

    @property
    def commented_pull(self) -> int | None:
        """Return the number of the pull request that the event is a comment on, if it is one."""
        issue = self.payload.issue or {}
        return issue.get("number") if issue.get("pull_request") else None


def read_trigger(environment: Mapping[str, str]) -> Trigger:
    """Read the runner's variables and the payload's file. Raise `UnusableInput` if they are malformed."""
    path = environment.get("GITHUB_EVENT_PATH")
    try:
        return Trigger(
            name=environment.get("GITHUB_EVENT_NAME", ""),
            payload=msgspec.json.decode(Path(path).read_bytes(), type=Payload) if path else Payload(),
            branch=environment.get("GITHUB_REF", "").removeprefix("refs/heads/"),
            commit=environment.get("GITHUB_SHA"),
            workflow=environment.get("GITHUB_WORKFLOW", ""),
            workflow_file=environment.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].rpartition("/")[2],
            run=int(environment.get("GITHUB_RUN_ID") or 0),
            attempt=int(environment.get("GITHUB_RUN_ATTEMPT") or 1),
            repository=environment.get("GITHUB_REPOSITORY", ""),
            api_url=(environment.get("GITHUB_API_URL") or "https://api.github.com").rstrip("/"),
            server_url=(environment.get("GITHUB_SERVER_URL") or "https://github.com").rstrip("/"),
        )
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise UnusableInput(f"the event in {path} cannot be read: {error}") from error


def copied_pull(branch: str) -> int | None:
    """Return the number of the pull request that a bot has copied to `branch`, if it is such a copy."""
    match = _COPIED_PULL.fullmatch(branch)
    return int(match[1]) if match else None
