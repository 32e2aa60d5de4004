"""Runs git, and reads what it says of a checkout's files."""

import io
import os
import subprocess
from collections.abc import Collection, Mapping
from pathlib import Path

from flaky_numeric.errors import UnusableInput

MAX_ERROR_LENGTH = 500

# git sets these variables for a hook. They would lead a command in any other tree to the user's own index.
REPOSITORY_VARIABLES = ("GIT_INDEX_FILE", "GIT_DIR", "GIT_WORK_TREE", "GIT_COMMON_DIR", "GIT_PREFIX")

_SUBMODULE_MODE, _LINK_MODE = "160000", "120000"


def git_command(folder: Path) -> list[str]:
    """Return the words that begin a git command in `folder`.

    git refuses to discover a repository of another user, as a container job's workspace is. Naming the
    repository is the one way round that in every version. A repository that lies above the workspace is not
    trusted in this way.
    """
    command, top = ["git", "-c", "core.hooksPath=/dev/null"], checkout_top(folder)
    workspaces = (Path.cwd(), Path(os.environ.get("GITHUB_WORKSPACE") or ".").resolve())
    if top and any(map(top.is_relative_to, workspaces)):
        command += [f"--git-dir={top / '.git'}", f"--work-tree={top}"]
    return command


def checkout_top(folder: Path) -> Path | None:
    """Return the top of the checkout that holds `folder`, or None if there is none."""
    folder = folder.resolve()
    return next((path for path in (folder, *folder.parents) if os.path.lexists(path / ".git")), None)


def git_folder_of(checkout: Path) -> Path:
    """Return the `.git` folder that all of a checkout's worktrees share."""
    return (checkout / git(checkout, "rev-parse", "--git-common-dir").rstrip("\n")).resolve()


def git(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, errors: str = "replace"
) -> str:
    """Run git in `folder` and return its output. Raise `UnusableInput` if git fails.

    `variables` are added to the environment, and `errors` says how to decode bytes that are not UTF-8.
    """
    output = git_bytes(folder, *arguments, variables=variables)
    return io.TextIOWrapper(io.BytesIO(output), errors=errors).read()


def git_bytes(
    folder: Path, *arguments: str, variables: Mapping[str, str] | None = None, given: bytes = b""
) -> bytes:
    """Run git with `given` as its input, and return its output as it is. It raises as `git` does."""
    inherited = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    try:
        done = subprocess.run(
            [*git_command(folder), *arguments],
            cwd=folder,
            # A partial clone fetches in any command, and nobody is there to answer a prompt.
            env={**inherited, "GIT_TERMINAL_PROMPT": "0", **(variables or {})},
            input=given,
            capture_output=True,
            check=False,
        )
    except OSError as error:
        raise UnusableInput(f"git cannot be run: {error.strerror}") from error
    if done.returncode:
        raise git_error(done.stderr.decode(errors="replace"), arguments[0])
    return done.stdout


def git_error(output: str, subcommand: str) -> UnusableInput:
    """Return the error to raise for a failed git command that printed `output`."""
    # The cause may be on any line: a filter or a helper speaks before git does.
    return UnusableInput(" ".join(output.split())[-MAX_ERROR_LENGTH:] or f"git {subcommand} failed")


def head_commit(folder: Path) -> str | None:
    """Return the id of HEAD, or None outside a checkout or before its first commit."""
    try:
        return git(folder, "rev-parse", "HEAD").strip()
    except UnusableInput:
        return None


def changed_files(
    folder: Path, base: str, variables: Mapping[str, str] | None = None, until: str = ""
) -> dict[str, str | None]:
    """Return the files under `folder` that differ from `base`, each with its old path, or None if it is new.

    The files are compared as they are on disk, or as the commit `until` has them.
    """
    options = ("--name-status", "--find-renames", "--relative", "-z")
    listed = git(folder, "diff", *options, *filter(None, (base, until)), variables=variables)
    fields = iter(listed.split("\0")[:-1])
    changed: dict[str, str | None] = {}
    for status in fields:
        old = next(fields)
        changed[next(fields) if status[0] in "RC" else old] = None if status == "A" else old
    return changed


def old_and_new_paths(changed: Mapping[str, str | None]) -> list[str]:
    """Return every path that a result of `changed_files` names, on either side."""
    return list(dict.fromkeys([*changed, *filter(None, changed.values())]))


def untracked(folder: Path) -> list[str]:
    """Return the files that git does not track, ignored or not.

    A folder with no tracked file is listed in place of its files.
    """
    return [name.rstrip("/") for name in _list_untracked(folder, "--directory", "--no-empty-directory")]


def untracked_folders(folder: Path) -> list[str]:
    """List the folders that hold nothing tracked, the empty ones too."""
    return [name.rstrip("/") for name in _list_untracked(folder, "--directory") if name.endswith("/")]


def unadded_modules(folder: Path) -> list[str]:
    """Return the Python files that are neither tracked nor ignored."""
    return _list_untracked(folder, "--exclude-standard", "*.py")


def _list_untracked(folder: Path, *options: str) -> list[str]:
    # These names are opened, so one that is not UTF-8 must keep its bytes.
    return git(folder, "ls-files", "-z", "--others", *options, errors="surrogateescape").split("\0")[:-1]


def tracked(folder: Path) -> list[str]:
    """List the files that git tracks, in submodules too."""
    return git(folder, "ls-files", "-z", "--recurse-submodules").split("\0")[:-1]


def submodules(folder: Path) -> dict[str, str]:
    """Return the commit of each submodule, by its path."""
    return _entries_with_mode(_SUBMODULE_MODE, folder)


def tracked_links(folder: Path) -> list[str]:
    return list(_entries_with_mode(_LINK_MODE, folder))


def _entries_with_mode(mode: str, folder: Path) -> dict[str, str]:
    entries = (entry.partition("\t") for entry in git(folder, "ls-files", "-z", "--stage").split("\0"))
    return {path: fields.split()[1] for fields, _, path in entries if fields.startswith(mode)}


def changed_since(folder: Path, base: str, overwritten: Collection[str]) -> dict[str, str | None]:
    """Return the files that differ from `base`. Those that the tests overwrote count as committed."""
    changed = changed_files(folder, base)
    committed = changed_files(folder, base, until="HEAD") if overwritten else {}
    return {path: old for path, old in changed.items() if path not in overwritten} | {
        path: old for path, old in committed.items() if path in overwritten
    }
