"""Reads and writes a repository's files, commits and branches through the API, with no checkout."""

import base64
import functools
from collections.abc import Mapping, Sequence
from urllib.parse import quote

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError

_FILE_MODES = ("100644", "100755")


class _Object(msgspec.Struct, frozen=True):
    sha: str


class _Reference(msgspec.Struct, frozen=True):
    object: _Object


class Commit(msgspec.Struct, frozen=True):
    sha: str
    tree: _Object
    message: str = ""


class _Entry(msgspec.Struct, frozen=True):
    path: str
    mode: str
    sha: str


class _Tree(msgspec.Struct, frozen=True):
    tree: tuple[_Entry, ...]


class _Blob(msgspec.Struct, frozen=True):
    content: str


def tip_of(api: Api, branch: str) -> Commit | None:
    """Return the branch's latest commit, or None if there is no such branch."""
    try:
        reference = api.get(f"git/ref/heads/{quote(branch)}", _Reference)
    except GitHubError as error:
        if error.status == 404:
            return None
        raise
    return api.get(f"git/commits/{reference.object.sha}", Commit)


def advance(api: Api, branch: str, commit: str, old: Commit | None) -> bool:
    """Move the branch from `old` to `commit`, or create it. Return False if someone else pushed meanwhile.

    The push is never forced, so their work stays.
    """
    try:
        if old:
            api.change("PATCH", f"git/refs/heads/{quote(branch)}", sha=commit, force=False)
        else:
            api.change("POST", "git/refs", ref=f"refs/heads/{branch}", sha=commit)
    except GitHubError as error:
        if error.status not in (409, 422) or not (tip := tip_of(api, branch)) or tip == old:
            raise
        # The first try may have gone through, and only its reply been lost.
        return tip.sha == commit
    return True


class CommitFiles:
    """Reads the files of one commit, and creates trees and commits on top of them."""

    def __init__(self, api: Api, commit: Commit) -> None:
        self._api, self.commit = api, commit
        self._listed = functools.cache(lambda tree: api.get(f"git/trees/{tree}", _Tree).tree)
        self.read = functools.cache(self._read)

    def _read(self, path: str) -> str:
        blob = self._api.get(f"git/blobs/{self._entry(path).sha}", _Blob)
        return base64.b64decode(blob.content).decode(errors="replace")

    def _entry(self, path: str) -> _Entry:
        """Find a file's entry, folder by folder. The route for contents follows links and gives no mode."""
        entry: _Entry | None = _Entry("", "040000", self.commit.tree.sha)
        for name in path.split("/"):
            listed = self._listed(entry.sha) if entry and entry.mode == "040000" else ()
            entry = next((entry for entry in listed if entry.path == name), None)
        if not (entry and entry.mode in _FILE_MODES):
            raise UnusableInput(f"{path} is no ordinary file of the default branch")
        return entry

    def tree_with(self, texts: Mapping[str, str]) -> str:
        """Create a tree in which the given paths have the given texts, and return its hash."""
        entries = [
            {"path": path, "mode": self._entry(path).mode, "type": "blob", "content": text}
            for path, text in texts.items()
        ]
        return self._api.store("git/trees", base_tree=self.commit.tree.sha, tree=entries)

    def commit_of(self, tree: str, message: str, parents: Sequence[str]) -> str:
        """Create a commit of `tree`, and return its hash."""
        return self._api.store("git/commits", message=message, tree=tree, parents=list(parents))
