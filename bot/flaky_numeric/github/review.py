"""Reviews a pull request's bounds through the API, with no checkout."""

import base64
import re
from dataclasses import dataclass
from functools import cache
from urllib.parse import quote

import msgspec

from flaky_numeric.audit.loosened import loosened
from flaky_numeric.git.diff import unpatched
from flaky_numeric.github.api import Api
from flaky_numeric.github.errors import GitHubError, TransientError
from flaky_numeric.github.pulls import Pull, Tip
from flaky_numeric.model.report import ToleranceChange

# Each file costs a request, of the 1,000 an hour that all of a repository's workflows share.
MAX_FILES = 100

_MAY_TOUCH_A_BOUND = re.compile(
    r"^[+-].*?(?:(?<![\w])\d|tol|eps|thresh|bound|limit|close|approx|assert|delta|mismatch)", re.M | re.I
)


class _File(msgspec.Struct, frozen=True):
    filename: str
    status: str = "modified"
    changes: int = 1
    patch: str | None = None
    """The file's diff. GitHub leaves it out if it is large."""
    previous_filename: str | None = None


class _Content(msgspec.Struct, frozen=True):
    content: str
    encoding: str = "base64"


class _Comparison(msgspec.Struct, frozen=True):
    merge_base_commit: Tip


@dataclass(frozen=True, slots=True)
class Review:
    """Holds the bounds that a pull request loosens, and the files that could not be reviewed."""

    paths: frozenset[str]
    """Every path that the pull request touches."""
    loosened: tuple[ToleranceChange, ...]
    unreviewed: tuple[str, ...]


def review(api: Api, pull: Pull) -> Review:
    """Compare the old and new text of each changed Python file that may loosen a bound."""
    files = list(api.pages(f"pulls/{pull.number}/files", _File))
    candidates = sorted(filter(_may_loosen, files), key=lambda file: "test" not in file.filename)

    @cache
    def merge_base() -> str:
        # The base's tip would blame the pull request for bounds that were tightened since it branched.
        span = f"compare/{pull.base.sha}...{pull.head.sha}"
        return api.get(span, _Comparison, per_page="1").merge_base_commit.sha

    changes: list[ToleranceChange] = []
    unreviewed = [file.filename for file in candidates[MAX_FILES:]]
    for file in candidates[:MAX_FILES]:
        try:
            new = _text(api, file.filename, pull.head.sha)
            old = unpatched(new, file.patch or "")
            if old is None:
                old = _text(api, file.previous_filename or file.filename, merge_base())
            found = loosened(file.filename, old, new)
        except TransientError:
            raise
        except GitHubError:
            found = None
        if found is None:
            unreviewed.append(file.filename)
        else:
            changes += found
    return Review(frozenset(file.filename for file in files), tuple(changes), tuple(unreviewed))


def _may_loosen(file: _File) -> bool:
    is_pure_move = file.status == "renamed" and not file.changes
    if not file.filename.endswith(".py") or file.status in ("added", "removed") or is_pure_move:
        return False
    return file.patch is None or bool(_MAY_TOUCH_A_BOUND.search(file.patch))


def _text(api: Api, path: str, commit: str) -> str:
    file = api.get(f"contents/{quote(path)}", _Content, ref=commit)
    if file.encoding != "base64":
        raise GitHubError(f"{path} is too large for the API")
    return base64.b64decode(file.content).decode("utf-8", "replace")
