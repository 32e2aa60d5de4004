"""Fetches what a shallow or partial checkout lacks of the base."""

import base64
import contextlib
import os
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.repo import changed_files, git, git_folder_of

# The depths to fetch, in turn. The last is git's own way to ask for the whole history.
DEPTHS = (32, 256, 4096, 2**31 - 1)


@dataclass(frozen=True, slots=True)
class Remote:
    """Fetches from the `origin` of the checkout that holds `folder`."""

    folder: Path
    server_url: str = ""
    token: str = field(default="", repr=False)

    def commit_of(self, revision: str) -> str:
        """Return the commit that a revision names, and fetch it if the checkout lacks it."""
        with contextlib.suppress(UnusableInput):
            return resolve_commit(self.folder, revision)
        return self.fetched(revision.removeprefix("origin/"))

    def fetched(self, revision: str) -> str:
        """Fetch a revision, and return the commit that the remote has for it."""
        self._fetch(revision, depth=1 if _is_shallow(self.folder) else None)
        return resolve_commit(self.folder, "FETCH_HEAD")

    def branch_point(self, commit: str) -> str:
        """Return the merge base of `commit` and HEAD, or `commit` itself if they have none.

        A shallow clone is deepened until the merge base is certain.
        """
        # A shallow clone hides even HEAD's parents from `merge-base`.
        if commit in parents_of_head(self.folder):
            return commit
        for depth in DEPTHS:
            found = _merge_base(self.folder, commit)
            # A path that is cut off may lead to a later merge base than the one that is in sight.
            loose_ends = self._oldest_commits(commit, since=found)
            if found == commit or not (loose_ends and _is_shallow(self.folder)):
                break
            self._fetch(*loose_ends, depth=depth)
        return _merge_base(self.folder, commit) or commit

    def fetch_files(self, commit: str) -> None:
        """Fetch a commit's files now if this is a partial clone.

        git would fetch each file when it is first read, and the trials have no token for that.
        """
        if ".promisor=true" not in git(self.folder, "config", "--list"):
            return
        variables = {**self._variables, "GIT_LFS_SKIP_SMUDGE": "1"}
        changed_files(self.folder, commit, variables)
        with tempfile.TemporaryDirectory() as scratch:
            git(self.folder, "worktree", "add", "--detach", scratch, commit, variables=variables)
            git(self.folder, "worktree", "remove", "--force", scratch)
        self._restore_ownership()

    def _oldest_commits(self, commit: str, since: str | None) -> list[str]:
        """Return the commits where the clone was cut off. The remote has them, even if HEAD is local."""
        tips = ["HEAD", commit, *([f"^{since}"] if since else [])]
        return git(self.folder, "rev-list", "--max-parents=0", *tips, "--").split()

    def _fetch(self, *revisions: str, depth: int | None) -> None:
        options = [
            "--quiet",
            "--no-tags",
            "--no-recurse-submodules",
            *([f"--depth={depth}"] if depth else []),
        ]
        try:
            git(self.folder, "fetch", *options, "--", "origin", *revisions, variables=self._variables)
        finally:
            self._restore_ownership()

    def _restore_ownership(self) -> None:
        """Give the repository's owner what root has made there, which would break the next checkout."""
        folder = git_folder_of(self.folder)
        if os.geteuid() == 0 and (owner := folder.stat()).st_uid:
            for path in (path for path in folder.rglob("*") if path.lstat().st_uid == 0):
                os.lchown(path, owner.st_uid, owner.st_gid)

    @property
    def _variables(self) -> dict[str, str]:
        """Return the variables that give git the token, so that it is in no file and no command line."""
        variables = {}
        if self.token:
            key = f"http.{self.server_url}/.extraheader"
            credentials = base64.b64encode(f"x-access-token:{self.token}".encode()).decode()
            # The empty value drops the header that a checkout may have kept. GitHub refuses two.
            variables["GIT_CONFIG_PARAMETERS"] = f"'{key}=' '{key}=Authorization: Basic {credentials}'"
        return variables


def base_commit(folder: Path, reference: str) -> str:
    """Return the commit at which the change branched off `reference`."""
    try:
        commit = resolve_commit(folder, reference)
    except UnusableInput as error:
        raise UnusableInput(f"--base {reference} is no commit of this checkout ({error})") from error
    try:
        return Remote(folder).branch_point(commit)
    except UnusableInput as error:
        if commit.startswith(reference):
            return commit
        # The branch may have moved on since, and the change would be blamed for lacking that.
        raise UnusableInput(
            f"this shallow checkout does not show where the change left {reference}, and more of its history "
            f"cannot be fetched ({error}). Give that commit's id as --base"
        ) from error


def resolve_commit(folder: Path, revision: str) -> str:
    """Return the id of the commit that a revision names. Raise `UnusableInput` if there is none."""
    return git(folder, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}").strip()


def parents_of_head(folder: Path) -> list[str]:
    """Return the ids of HEAD's parents, even if a shallow clone lacks those commits."""
    header = git(folder, "cat-file", "commit", "HEAD").partition("\n\n")[0]
    return [line.removeprefix("parent ") for line in header.split("\n") if line.startswith("parent ")]


def _merge_base(folder: Path, commit: str) -> str | None:
    try:
        return git(folder, "merge-base", commit, "HEAD").strip()
    except UnusableInput:
        return None


def _is_shallow(folder: Path) -> bool:
    return git(folder, "rev-parse", "--is-shallow-repository").strip() == "true"
