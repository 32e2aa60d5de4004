"""Requests to one repository. PyGithub's own retry repeats a POST blindly, so it is switched off."""

import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from typing import Any, TypeVar

import github
import msgspec

from flaky_numeric.github.errors import GitHubError, Transient
from flaky_numeric.github.retries import Sleep, error_for, retrying

T = TypeVar("T")

ACTIONS_BOT = "github-actions[bot]"
PAGE_SIZE = 100
MAX_PAGES = 50
SECONDS_BETWEEN_WRITES = 1.0

_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class User(msgspec.Struct, frozen=True):
    login: str
    type: str = "User"


class _Created(msgspec.Struct):
    user: User | None = None


class _Stored(msgspec.Struct):
    sha: str


class Api:
    """Paths are relative to the repository's URL."""

    def __init__(
        self,
        url: str,
        repository: str,
        token: str,
        dry_run: Callable[[str], None] | None = None,
        sleep: Sleep = time.sleep,
        timeout: int = 15,
    ) -> None:
        """With `dry_run`, each write is told to it and not sent."""
        self._requester = github.Github(
            auth=github.Auth.Token(token),
            base_url=url,
            timeout=timeout,
            retry=None,
            lazy=True,
            seconds_between_requests=None,
            seconds_between_writes=None,
        ).requester
        self._root, self._dry_run, self._sleep = f"/repos/{repository}/", dry_run, sleep
        self._logins = {ACTIONS_BOT}
        self._is_installation = token.startswith("ghs_")
        self._has_just_written = False

    def get(self, path: str, shape: type[T], **query: str) -> T:
        return _shaped(self._read(self._root + path, query)[1], shape)

    def pages(self, path: str, shape: type[T], key: str | None = None, **query: str) -> Iterator[T]:
        """`key` names the list, where the reply is an object."""
        url, parameters = self._root + path, {**query, "per_page": str(PAGE_SIZE)}
        for _ in range(MAX_PAGES):
            headers, reply = self._read(url, parameters)
            items = _shaped(reply, dict).get(key) if key else reply
            yield from (_shaped(item, shape) for item in _shaped(items, list))
            if not (following := _NEXT_PAGE.search(headers.get("link", ""))):
                return
            url, parameters = following[1], {}

    def change(self, verb: str, path: str, **body: object) -> None:
        """A write that does no harm if it arrives twice."""
        retrying(self._sleep)(self._write, verb, path, body or None)

    def store(self, path: str, **body: object) -> str:
        """Makes a git object and returns its hash. A second one that nothing refers to does no harm."""
        reply = retrying(self._sleep)(self._write, "POST", path, body)
        return "" if self._dry_run else _shaped(reply, _Stored).sha

    def revise(self, prepare: Callable[[], tuple[str, str] | None]) -> bool:
        """Sets the `body` at a path, both of which `prepare` gives. Returns whether it was set.

        GitHub has no conditional write. So each try asks `prepare` anew, after all waiting is over.
        """
        for attempt in retrying(self._sleep):
            self._pause()
            if (edit := prepare()) is None:
                return attempt.retry_state.attempt_number > 1
            with attempt:
                self._write("PATCH", edit[0], {"body": edit[1]})
        return not self._dry_run

    def create(self, path: str, is_there: Callable[[], bool], **body: object) -> None:
        """A reply can be lost after the write went through, so `is_there` is asked before another try."""
        for attempt in retrying(self._sleep):
            if attempt.retry_state.attempt_number > 1 and is_there():
                return
            with attempt:
                if author := _shaped(self._write("POST", path, body) or {}, _Created).user:
                    self._logins.add(author.login)

    @property
    def login(self) -> str:
        """An App is taken for the Actions bot: asking would cost every run another request."""
        return (None if self._is_installation else self._personal_login) or ACTIONS_BOT

    def is_us(self, user: User | None) -> bool:
        """Anyone can copy a marker, so authors are checked too."""
        if user is None:
            return False
        return user.login in self._logins or user.login == (
            self._app_login if user.type == "Bot" else self._personal_login
        )

    @cached_property
    def _personal_login(self) -> str | None:
        try:
            return _shaped(self._read("/user", {})[1], User).login
        except Transient:
            raise
        except GitHubError:
            return None

    @cached_property
    def _app_login(self) -> str | None:
        """`/user` is closed to an App's token, and GraphQL is not."""
        try:
            _, reply = retrying(self._sleep)(
                self._send, "POST", self._requester.graphql_url, {}, {"query": "{ viewer { login } }"}
            )
            return _shaped(reply["data"]["viewer"], User).login
        except Transient:
            raise
        except (GitHubError, LookupError, TypeError):
            return None

    def _read(self, url: str, query: Mapping[str, str]) -> tuple[Mapping[str, str], Any]:
        return retrying(self._sleep)(self._send, "GET", url, query, None)

    def _write(self, verb: str, path: str, body: object) -> Any:
        if self._dry_run:
            return self._dry_run(f"{verb} {path}")
        self._pause()
        self._has_just_written = True
        return self._send(verb, self._root + path, {}, body)[1]

    def _pause(self) -> None:
        if self._has_just_written:
            self._sleep(SECONDS_BETWEEN_WRITES)
        self._has_just_written = False

    def _send(
        self, verb: str, url: str, query: Mapping[str, str], body: object
    ) -> tuple[Mapping[str, str], Any]:
        request = f"{verb} {url.rpartition(self._root)[2].partition('?')[0]}"
        try:
            return self._requester.requestJsonAndCheck(verb, url, dict(query) or None, input=body)
        except github.GithubException as error:
            said = error.data.get("message", "") if isinstance(error.data, dict) else ""
            raise error_for(request, error.status, error.headers or {}, str(said)) from error
        except (OSError, ValueError) as error:
            # All of `requests`' errors are OSErrors. A reply that was cut off is a ValueError.
            raise Transient(f"GitHub gave no answer to {request} ({type(error).__name__})") from error
        except (AssertionError, RuntimeError) as error:
            raise GitHubError(f"GitHub's answer to {request} points to another server") from error


def _shaped(reply: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(reply, shape)
    except msgspec.ValidationError as error:
        raise GitHubError(f"GitHub's answer is not as documented: {error}") from error
