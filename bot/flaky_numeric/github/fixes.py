"""Whether the tested code has whatever a closed issue was closed for."""

import msgspec

from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError, Transient
from flaky_numeric.github.events import Event
from flaky_numeric.github.pulls import Tip


class _Comparison(msgspec.Struct, frozen=True):
    status: str = ""


def contains(api: Api, commit: str, ancestor: str) -> bool:
    return api.get(f"compare/{ancestor}...{commit}", _Comparison, per_page="1").status in (
        "ahead",
        "identical",
    )


def has_fix(api: Api, event: Event, closed_at: str | None) -> bool:
    """The fix is taken to lie in what the default branch held when the issue was closed."""
    tested = event.merge_commit or event.commit
    try:
        if closed_at and tested and (tips := api.get("commits", list[Tip], until=closed_at, per_page="1")):
            return contains(api, tested, tips[0].sha)
    except Transient:
        raise
    except GitHubError:
        pass
    return event.is_mainline
