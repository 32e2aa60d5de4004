"""Puts three questions about a base to GitHub's API. A question without an answer costs a warning."""

from collections.abc import Callable
from typing import TypeVar
from urllib.parse import quote

import msgspec

from flaky_numeric.github.api import PAGE_SIZE, Api
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.pulls import Pull
from flaky_numeric.github.trigger import Trigger

T = TypeVar("T")

# A fork's pull request can come from a branch of any name, and the other events may check out anything.
_EVENTS_THAT_TEST_THE_BRANCH = ("push", "schedule")


class _Run(msgspec.Struct, frozen=True):
    event: str
    head_sha: str


class _Runs(msgspec.Struct, frozen=True):
    workflow_runs: list[_Run]


class ApiLookups:
    """Answers the questions of `choice.Lookups`. Without a token, every answer is None."""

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

    def _get(self, path: str, shape: type[T], subject: str, permission: str, **query: str) -> T | None:
        if self._api is None:
            return None
        try:
            return self._api.get(path, shape, **query)
        except GitHubError as error:
            is_refused = error.status == 403 and not isinstance(error, TransientError)
            advice = f" The job needs `{permission}: read`." if is_refused else ""
            self._warn(f"{subject} was not looked up. {error.summary}.{advice}")
            return None
