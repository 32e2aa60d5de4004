"""Reads and writes one repository through GitHub's API, and repeats a request only where that is safe."""

import json
import re
import time
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from http.client import HTTPResponse
from typing import IO, Any, TypeVar
from urllib.parse import urlencode

import msgspec

from flaky_numeric.errors import NO_ROOM
from flaky_numeric.github.errors import GitHubError, Sleep, TransientError, error_for, retrying
from flaky_numeric.github.transport import CONNECTION_ERRORS, MisdirectedError, Transport, cause_of, chunks_of

T = TypeVar("T")

ACTIONS_BOT = "github-actions[bot]"
PAGE_SIZE = 100
MAX_PAGES = 50
SECONDS_BETWEEN_WRITES = 1.0
DOWNLOAD_TIMEOUT_SECONDS = 30

_NEXT_PAGE = re.compile(r'<([^>]+)>;\s*rel="next"')


class User(msgspec.Struct, frozen=True):
    login: str
    type: str = "User"


class _Created(msgspec.Struct):
    user: User | None = None


class _Stored(msgspec.Struct):
    sha: str


class Api:
    """Sends requests to one repository. Paths are relative to the repository's URL."""

    def __init__(
        self,
        url: str,
        repository: str,
        token: str,
        dry_run: Callable[[str], None] | None = None,
        sleep: Sleep = time.sleep,
        timeout: float = 15,
    ) -> None:
        """Prepare the client. With `dry_run`, each write is described to that function and not sent."""
        self._url, self._transport, self._timeout = url, Transport(url, token), timeout
        self._root, self._dry_run, self._sleep = f"/repos/{repository}/", dry_run, sleep
        self._logins = {ACTIONS_BOT}
        self._is_installation = token.startswith("ghs_")
        self._has_just_written = False

    def get(self, path: str, shape: type[T], **query: str) -> T:
        """Read `path`, and return the reply as a `shape`."""
        return _convert(self._read(self._root + path, query)[1], shape)

    def pages(self, path: str, shape: type[T], key: str | None = None, **query: str) -> Iterator[T]:
        """Yield the items of a list, page after page. If the reply is an object, `key` names its list."""
        url, parameters = self._root + path, {**query, "per_page": str(PAGE_SIZE)}
        for _ in range(MAX_PAGES):
            headers, reply = self._read(url, parameters)
            items = _convert(reply, dict).get(key) if key else reply
            yield from (_convert(item, shape) for item in _convert(items, list))
            if not (next_page := _NEXT_PAGE.search(headers.get("link", ""))):
                return
            url, parameters = next_page[1], {}

    def download(self, path: str, file: IO[bytes], limit: int) -> str | None:
        """Save what `path` redirects to in `file`. Return its media type, or None if it is over `limit`."""
        return retrying(self._sleep)(self._download, self._url + self._root + path, file, limit)

    def change(self, verb: str, path: str, **body: object) -> None:
        """Send a write that does no harm if it arrives twice."""
        retrying(self._sleep)(self._write, verb, path, body or None)

    def store(self, path: str, **body: object) -> str:
        """Create a git object and return its hash. A duplicate that nothing refers to does no harm."""
        reply = retrying(self._sleep)(self._write, "POST", path, body)
        return "" if self._dry_run else _convert(reply, _Stored).sha

    def revise(self, prepare: Callable[[], tuple[str, str] | None]) -> bool:
        """Set the `body` of a comment or pull request, and return whether it may have changed.

        `prepare` returns the path and the new body, or None if no edit is needed. GitHub has no conditional
        write, so each try calls `prepare` again, after all waiting is over.
        """
        for attempt in retrying(self._sleep):
            self._pause()
            if (edit := prepare()) is None:
                return attempt.retry_state.attempt_number > 1
            with attempt:
                self._write("PATCH", edit[0], {"body": edit[1]})
        return not self._dry_run

    def create(self, path: str, exists: Callable[[], bool], **body: object) -> None:
        """Create something that must not exist twice.

        A reply can be lost after the write went through, so `exists` is asked before another try.
        """
        for attempt in retrying(self._sleep):
            if attempt.retry_state.attempt_number > 1 and exists():
                return
            with attempt:
                if author := _convert(self._write("POST", path, body) or {}, _Created).user:
                    self._logins.add(author.login)

    @property
    def login(self) -> str:
        """Return the account that the token writes as.

        An App is taken for the Actions bot, because asking would cost every run another request.
        """
        return (None if self._is_installation else self._personal_login) or ACTIONS_BOT

    def is_us(self, user: User | None) -> bool:
        """Return whether `user` is the token's account. A marker is no proof: anyone can copy one."""
        if user is None:
            return False
        return user.login in self._logins or user.login == (
            self._app_login if user.type == "Bot" else self._personal_login
        )

    @cached_property
    def _personal_login(self) -> str | None:
        try:
            return _convert(self._read("/user", {})[1], User).login
        except TransientError:
            raise
        except GitHubError:
            return None

    @cached_property
    def _app_login(self) -> str | None:
        """Ask GraphQL for the token's account, since `/user` is closed to an App's token."""
        # Enterprise Server has its REST API at /api/v3, and GraphQL at /api/graphql.
        url = self._url.removesuffix("/v3") + "/graphql"
        try:
            _, reply = retrying(self._sleep)(self._send, "POST", url, {"query": "{ viewer { login } }"})
            return _convert(reply["data"]["viewer"], User).login
        except TransientError:
            raise
        except (GitHubError, LookupError, TypeError):
            return None

    def _read(self, url: str, query: Mapping[str, str]) -> tuple[Mapping[str, str], Any]:
        return retrying(self._sleep)(self._send, "GET", f"{url}?{urlencode(query)}" if query else url)

    def _write(self, verb: str, path: str, body: object) -> Any:
        if self._dry_run:
            return self._dry_run(f"{verb} {path}")
        self._pause()
        self._has_just_written = True
        return self._send(verb, self._root + path, body)[1]

    def _pause(self) -> None:
        if self._has_just_written:
            self._sleep(SECONDS_BETWEEN_WRITES)
        self._has_just_written = False

    def _send(self, verb: str, url: str, body: object = None) -> tuple[Mapping[str, str], Any]:
        """Send one request, and return the reply's headers and JSON. `url` may be a path on the server."""
        request = f"{verb} {url.rpartition(self._root)[2].partition('?')[0]}"
        url = self._url + url if url.startswith("/") else url
        content = None if body is None else json.dumps(body).encode()
        try:
            with self._transport.send(verb, url, self._timeout, content) as response:
                headers = _headers_of(response)
                if response.status >= 300:
                    raise error_for(request, response.status, headers, _reason_in(response.read()))
                # JSON that was cut off raises a ValueError, which counts as no answer.
                return headers, json.loads(response.read() or "null")
        except CONNECTION_ERRORS as error:
            raise TransientError(f"GitHub gave no answer to {request} ({cause_of(error)})") from error
        except MisdirectedError as error:
            raise GitHubError(f"GitHub's answer to {request} points to another server") from error

    def _download(self, url: str, file: IO[bytes], limit: int) -> str | None:
        file.seek(0)
        file.truncate()
        try:
            with self._transport.send(
                "GET", url, DOWNLOAD_TIMEOUT_SECONDS, allow_other_hosts=True
            ) as response:
                if response.status >= 300:
                    raise error_for("its download", response.status, _headers_of(response))
                for chunk in chunks_of(response):
                    file.write(chunk)
                    if file.tell() > limit:
                        return None
                return response.headers.get("content-type", "")
        except (*CONNECTION_ERRORS, MisdirectedError) as error:
            if isinstance(error, OSError) and error.errno in NO_ROOM:
                raise
            raise TransientError(f"its download broke off ({cause_of(error)})") from None


def _headers_of(response: HTTPResponse) -> dict[str, str]:
    return {name.lower(): value for name, value in response.getheaders()}


def _reason_in(refusal: bytes) -> str:
    """Return GitHub's own message from the body of a refusal. A proxy's error page has none."""
    try:
        return str(json.loads(refusal)["message"])
    except (ValueError, LookupError, TypeError):
        return ""


def _convert(reply: object, shape: type[T]) -> T:
    try:
        return msgspec.convert(reply, shape)
    except msgspec.ValidationError as error:
        raise GitHubError(f"GitHub's answer is not as documented: {error}") from error
