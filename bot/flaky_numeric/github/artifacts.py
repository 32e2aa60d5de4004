"""Downloads the results that a workflow's run has uploaded."""

import re
import tempfile
import zipfile
from fnmatch import fnmatchcase
from pathlib import Path

import httpx
import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.api import Api
from flaky_numeric.github.archives import RESULT_SUFFIXES, Downloads, unpack
from flaky_numeric.github.errors import GitHubError, Transient
from flaky_numeric.github.events import Event
from flaky_numeric.github.retries import Sleep, error_for, retrying

MAX_ARCHIVE_SIZE = 256 * 2**20
MAX_UNPACKED = 512 * 2**20

_TOO_LARGE = f"it is over the limit of {MAX_ARCHIVE_SIZE >> 20} MiB"
_SPEAKS_OF_RESULTS = re.compile(r"result|report|junit|(?<!la)test|flaky-numeric", re.I)


class _Artifact(msgspec.Struct, frozen=True):
    id: int
    name: str
    size_in_bytes: int = 0
    expired: bool = False


def download(api: Api, event: Event, token: str, pattern: str, folder: Path, sleep: Sleep) -> Downloads:
    """Gives each artifact its own folder."""
    listed = api.pages(f"actions/runs/{event.run}/artifacts", _Artifact, key="artifacts")
    # A name can be there twice after a re-run.
    newest = {artifact.name: artifact for artifact in sorted(listed, key=lambda each: each.id)}
    done, room = Downloads(), MAX_UNPACKED
    # httpx drops the token when it is redirected to the storage host.
    client = httpx.Client(headers={"Authorization": f"Bearer {token}"}, follow_redirects=True, timeout=30)
    with client, tempfile.TemporaryDirectory() as scratch:
        for artifact in (artifact for artifact in newest.values() if fnmatchcase(artifact.name, pattern)):
            if pattern == "*" and _is_bulk(artifact):
                done.passed_over.append(artifact.name)
                continue
            url = f"{event.api_url}/repos/{event.repository}/actions/artifacts/{artifact.id}/zip"
            archive, name = Path(scratch, "archive"), re.sub(r"[^\w.-]|^\.", "_", artifact.name)[-100:]
            # Two names can be alike once they are made safe.
            target = folder / (name if name == artifact.name else f"{artifact.id}-{name}")
            try:
                if artifact.expired or artifact.size_in_bytes > MAX_ARCHIVE_SIZE:
                    raise UnusableInput("it has expired" if artifact.expired else _TOO_LARGE)
                media_type = retrying(sleep)(_fetch, client, url, archive)
                if "zip" in media_type or zipfile.is_zipfile(archive):
                    room -= unpack(archive, target, room)
                elif name.endswith(RESULT_SUFFIXES):
                    room -= _keep_unzipped(archive, target, room)
                done.folders.append(target.name)
            except (UnusableInput, GitHubError) as error:
                done.lost[artifact.name] = str(error)
    return done


def _is_bulk(artifact: _Artifact) -> bool:
    """Such as a wheel or an image. One whose name speaks of results is missed if it is too large."""
    return artifact.size_in_bytes > MAX_ARCHIVE_SIZE and not _SPEAKS_OF_RESULTS.search(artifact.name)


def _keep_unzipped(file: Path, target: Path, room: int) -> int:
    """upload-artifact can store a single file as it is."""
    if file.stat().st_size > room:
        raise UnusableInput(f"the artifacts hold over {MAX_UNPACKED >> 20} MiB of results")
    return target.write_bytes(file.read_bytes())


def _fetch(client: httpx.Client, url: str, archive: Path) -> str:
    try:
        with client.stream("GET", url) as reply, archive.open("wb") as file:
            if not reply.is_success:
                raise error_for("its download", reply.status_code, reply.headers, "")
            for chunk in reply.iter_bytes():
                if file.write(chunk) and file.tell() > MAX_ARCHIVE_SIZE:
                    raise UnusableInput(_TOO_LARGE)
            return str(reply.headers.get("content-type", ""))
    except httpx.HTTPError as error:
        # Its text has the signed URL.
        raise Transient(f"its download broke off ({type(error).__name__})") from None
