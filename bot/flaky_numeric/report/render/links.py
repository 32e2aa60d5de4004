"""Links a finding's origin to its line in the repository."""

import re
from urllib.parse import quote

from markupsafe import Markup

from flaky_numeric.model.report import Origin, Prose
from flaky_numeric.report.render import escaping

_COMMIT = re.compile(r"[0-9a-f]{7,64}")


def source_url(repository_url: str, commit: str | None) -> str:
    """Return the URL under which the commit's files are shown, or nothing if the commit is unknown."""
    return f"{repository_url}/blob/{commit}" if repository_url and _COMMIT.fullmatch(commit or "") else ""


def url_of(origin: Origin | None, source_url: str) -> str:
    """Return the URL of the origin's line. A fork's report must not lead out of the repository."""
    if not (origin and source_url) or {"", ".", ".."}.intersection(origin.path.split("/")):
        return ""
    return f"{source_url}/{quote(origin.path, errors='replace')}#L{origin.line}"


def linked(text: Prose, origin: Origin | None, url: str) -> Markup:
    """Return the text as Markdown, in which the first mention of the origin is a link."""
    if not (origin and url):
        return escaping.prose(text)
    parts = escaping.shortened(text, escaping.MAX_PROSE_LENGTH).split("`")
    mention = re.compile(rf"{re.escape(origin.path)}:{origin.line}(-\d+)?")
    for index in range(1, len(parts), 2):
        if mention.fullmatch(parts[index]):
            before, after = (escaping.prose("`".join(side)) for side in (parts[:index], parts[index + 1 :]))
            return Markup(f"{before}[{escaping.code(parts[index])}]({url}){after}")
    return escaping.prose(text)
