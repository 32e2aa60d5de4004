"""Turns the action's input `base` into a commit whose files the checkout has."""

from collections.abc import Callable, Mapping
from pathlib import Path

from flaky_numeric.base_of_event.choice import Choice, choose
from flaky_numeric.base_of_event.lookups import ApiLookups
from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.fetch import Remote, parents_of_head, resolve_commit
from flaky_numeric.git.repo import checkout_top
from flaky_numeric.github.trigger import read_trigger

_NO_HISTORY = (
    "the workspace has no git history. Where git is not installed, actions/checkout downloads an archive"
)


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
    lookups = ApiLookups(trigger, token, warn)
    if not (choice := choose(trigger, head, parents, lookups) if given == "auto" else Choice(given)):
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
