"""Checks whether the tested code has the fix for which an issue was closed."""

import msgspec

from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.events import Event
from flaky_numeric.github.pulls import Tip


class _Comparison(msgspec.Struct, frozen=True):
    status: str = ""


def contains(api: Api, commit: str, ancestor: str) -> bool:
    """Return whether `commit` is `ancestor` or descends from it."""
    comparison = api.get(f"compare/{ancestor}...{commit}", _Comparison, per_page="1")
    return comparison.status in ("ahead", "identical")


def has_fix(api: Api, event: Event, closed_at: str | None) -> bool:
    """Return whether the tested commit contains what the default branch held at `closed_at`.

    If that cannot be looked up, only the default branch is taken to have the fix.
    """
    tested = event.merge_commit or event.commit
    try:
        if closed_at and tested and (tips := api.get("commits", list[Tip], until=closed_at, per_page="1")):
            return contains(api, tested, tips[0].sha)
    except TransientError:
        raise
    except GitHubError:
        pass
    return event.is_mainline
