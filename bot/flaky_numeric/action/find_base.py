"""Finds the commit that a workflow's event is to be compared with, and fetches it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from urllib.parse import quote

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.fetch import Remote, parents_of_head, resolve_commit
from flaky_numeric.git.repo import checkout_top
from flaky_numeric.github.api import PAGE_SIZE, Api
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.pulls import Pull
from flaky_numeric.github.trigger import DISPATCHES, Trigger, copied_pull, read_trigger

T = TypeVar("T")

_RECURRING = ("schedule", *DISPATCHES)

# A fork's pull request can come from a branch of any name, and the other events may check out anything.
_EVENTS_THAT_TEST_THE_BRANCH = ("push", "schedule")

_NO_HISTORY = (
    "the workspace has no git history. Where git is not installed, actions/checkout downloads an archive"
)


@dataclass(frozen=True, slots=True)
class _Choice:
    revision: str
    """The revision from which HEAD branched off. The base is that branch point."""
    is_required: bool = True
    """Whether the job must have this base.

    Unmerged code must not be judged by the laxer rules for a run with no base.
    """


class _Run(msgspec.Struct, frozen=True):
    event: str
    head_sha: str


class _Runs(msgspec.Struct, frozen=True):
    workflow_runs: list[_Run]


class _Lookups:
    """Asks GitHub's API about the base. Each answer is None without a token, or after a warning."""

    def __init__(self, trigger: Trigger, token: str, warn: Callable[[str], None]) -> None:
        self._trigger, self._warn = trigger, warn
        self._api = Api(trigger.api_url, trigger.repository, token) if token else None

    def target_of_pull(self, number: int) -> str | None:
        pull = self._get(f"pulls/{number}", Pull, "The pull request's target", "pull-requests")
        return pull.base.ref if pull else None

    def target_of_commit(self, commit: str) -> str | None:
        pulls = self._get(f"commits/{commit}/pulls", list[Pull], "The commit's pull request", "pull-requests")
        return next((pull.base.ref for pull in pulls or () if pull.state == "open"), None)

    def last_green_commit(self, branch: str) -> str | None:
        path = f"actions/workflows/{quote(self._trigger.workflow_file)}/runs"
        query = {"status": "success", "branch": branch, "per_page": str(PAGE_SIZE)}
        if not (listed := self._get(path, _Runs, "The last green run", "actions", **query)):
            return None
        events = (*_EVENTS_THAT_TEST_THE_BRANCH, self._trigger.name)
        return next((run.head_sha for run in listed.workflow_runs if run.event in events), None)

    def _get(self, path: str, shape: type[T], question: str, permission: str, **query: str) -> T | None:
        if self._api is None:
            return None
        try:
            return self._api.get(path, shape, **query)
        except GitHubError as error:
            is_refused = error.status == 403 and not isinstance(error, TransientError)
            advice = f" The job needs `{permission}: read`." if is_refused else ""
            self._warn(f"{question} was not looked up. {error.summary}.{advice}")
            return None


def find_base(folder: Path, environment: Mapping[str, str], warn: Callable[[str], None]) -> str | None:
    """Choose and fetch the base, and return its commit.

    Raise `UnusableInput` if there has to be a base and it cannot be had.
    """
    given, token = (environment.get(name, "").strip() for name in ("INPUT_BASE", "INPUT_GITHUB_TOKEN"))
    if given in ("none", ""):
        return None
    trigger = read_trigger(environment)
    remote = Remote(folder, environment.get("GITHUB_SERVER_URL", ""), token)
    has_history = checkout_top(folder) is not None
    head = resolve_commit(folder, "HEAD") if has_history else trigger.commit or ""
    parents = parents_of_head(folder) if has_history else []
    lookups = _Lookups(trigger, token, warn)
    if not (choice := _choose(trigger, head, parents, lookups) if given == "auto" else _Choice(given)):
        return None
    try:
        if not has_history:
            raise UnusableInput(_NO_HISTORY)
        # The checkout's own idea of a branch may be as old as the runner.
        is_branch = given == "auto" and choice.revision.startswith(("refs/heads/", "HEAD"))
        base = remote.branch_point((remote.fetched if is_branch else remote.commit_of)(choice.revision))
        remote.fetch_files(base)
    except UnusableInput as error:
        if choice.is_required:
            raise UnusableInput(f"the base cannot be had: {error}. To do without, set base: none") from error
        warn(f"No base is compared: {error}.")
        return None
    if base == head and given != "auto":
        # As for `base: main` on a push to main. Comparing a commit with itself would clear it of anything.
        return find_base(folder, {**environment, "INPUT_BASE": "auto"}, warn)
    # The branch has this commit already, as it has a tag's, so there is no change to judge.
    return None if is_branch and base == head else base


def _choose(trigger: Trigger, head: str, parents: Sequence[str], lookups: _Lookups) -> _Choice | None:
    """Return the revision to compare with, or None if the event has none.

    `head` is the commit that was checked out, which need not be the event's, and `parents` are its parents.
    """
    payload = trigger.payload
    if pull := payload.pull_request:
        # GitHub tests a merge commit. Its first parent can be newer than the event's base.
        return _Choice(parents[0] if parents[1:] == [pull.head.sha] else pull.base.sha or "")
    if payload.merge_group:
        return _Choice(payload.merge_group.base_sha)
    # A schedule runs on the default branch, and its payload may not name it.
    default_branch = trigger.default_branch or (trigger.branch if trigger.name == "schedule" else "")
    if head == trigger.commit and trigger.branch == default_branch:
        return _on_default_branch(trigger, lookups)
    number = copied_pull(trigger.branch) or trigger.commented_pull
    target = lookups.target_of_pull(number) if number else lookups.target_of_commit(head)
    return _Choice(f"refs/heads/{branch}" if (branch := target or default_branch) else "HEAD")


def _on_default_branch(trigger: Trigger, lookups: _Lookups) -> _Choice | None:
    if trigger.name in _RECURRING:
        earlier = lookups.last_green_commit(trigger.branch)
    else:
        before = trigger.payload.before or ""
        # For a new branch, `before` is all zeros.
        earlier = before if before.strip("0") else None
    return _Choice(earlier, is_required=False) if earlier else None
