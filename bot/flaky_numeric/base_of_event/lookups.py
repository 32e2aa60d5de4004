"""The three questions that are put to GitHub's API about a base. One without an answer costs a warning."""

import time
import urllib.error
import urllib.parse
import urllib.request
from collections.abc import Callable, Mapping
from http.client import HTTPException
from typing import TypeVar

import msgspec

from flaky_numeric.github.errors import GitHubError, Transient
from flaky_numeric.github.retries import Sleep, error_for, retrying

T = TypeVar("T")

TIMEOUT_SECONDS = 15
# A fork's pull request can come from a branch of any name, and the other events may check out anything.
_TEST_THE_BRANCH = ("push", "schedule")


class _Branch(msgspec.Struct, frozen=True):
    ref: str


class _Pull(msgspec.Struct, frozen=True):
    base: _Branch
    state: str = "open"


class _Run(msgspec.Struct, frozen=True):
    event: str
    head_sha: str


class _Runs(msgspec.Struct, frozen=True):
    workflow_runs: list[_Run]


class ApiLookups:
    def __init__(
        self,
        environment: Mapping[str, str],
        token: str,
        warn: Callable[[str], None],
        sleep: Sleep = time.sleep,
    ) -> None:
        self._environment, self._token, self._warn, self._sleep = environment, token, warn, sleep

    def target_of_pull(self, number: int) -> str | None:
        pull = self._get(f"pulls/{number}", _Pull, "The pull request's target", "pull-requests")
        return pull.base.ref if pull else None

    def target_of_commit(self, commit: str) -> str | None:
        pulls = self._get(
            f"commits/{commit}/pulls", list[_Pull], "The commit's pull request", "pull-requests"
        )
        return next((pull.base.ref for pull in pulls or () if pull.state == "open"), None)

    def last_green_commit(self, branch: str) -> str | None:
        workflow = self._environment.get("GITHUB_WORKFLOW_REF", "").partition("@")[0].rpartition("/")[2]
        query = urllib.parse.urlencode({"status": "success", "branch": branch, "per_page": 100})
        path = f"actions/workflows/{urllib.parse.quote(workflow)}/runs?{query}"
        listed = self._get(path, _Runs, "The last green run", "actions")
        events = (*_TEST_THE_BRANCH, self._environment.get("GITHUB_EVENT_NAME"))
        return (
            next((run.head_sha for run in listed.workflow_runs if run.event in events), None)
            if listed
            else None
        )

    def _get(self, path: str, shape: type[T], subject: str, permission: str) -> T | None:
        if not self._token:
            return None
        try:
            return msgspec.json.decode(retrying(self._sleep)(self._send, path), type=shape)
        except (GitHubError, msgspec.DecodeError) as error:
            is_refused = type(error) is GitHubError and error.status == 403
            advice = f" The job needs `{permission}: read`." if is_refused else ""
            self._warn(f"{subject} was not looked up. {error}.{advice}")
            return None

    def _send(self, path: str) -> bytes:
        environment, asked = self._environment, f"GET {path.partition('?')[0]}"
        url = f"{environment['GITHUB_API_URL'].rstrip('/')}/repos/{environment['GITHUB_REPOSITORY']}/{path}"
        request = urllib.request.Request(url, headers={"Accept": "application/vnd.github+json"})
        request.add_unredirected_header("Authorization", f"Bearer {self._token}")
        try:
            with urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS) as reply:
                return bytes(reply.read())
        except urllib.error.HTTPError as error:
            headers = {name.lower(): value for name, value in error.headers.items()}
            raise error_for(asked, error.code, headers, "") from error
        except (OSError, HTTPException) as error:
            raise Transient(f"GitHub gave no answer to {asked} ({type(error).__name__})") from error
