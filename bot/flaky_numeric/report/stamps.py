"""Stores records in HTML comments, where readers of a comment or an issue do not see them."""

import re
from typing import TypeVar

import msgspec

T = TypeVar("T")


def stamp(kind: str, record: object) -> str:
    """Return an HTML comment that holds `record` as JSON."""
    text = msgspec.json.encode(record).decode()
    # These characters occur only inside strings, where users' text could end the HTML comment.
    text = text.replace("--", r"-\u002d").replace("<", r"\u003c").replace(">", r"\u003e")
    return f"<!-- flaky-numeric:{kind} {text} -->"


def find_stamp(kind: str, body: str) -> re.Match[str] | None:
    """Find the first stamp of this kind that begins a line."""
    return re.search(rf"^<!-- flaky-numeric:{kind} ([^<>\n]*) -->", body, re.M)


def read_stamp(found: re.Match[str] | None, shape: type[T]) -> T | None:
    """Decode a stamp as a `shape`, or return None if it is absent or malformed."""
    try:
        return msgspec.json.decode(found[1], type=shape) if found else None
    except (msgspec.DecodeError, RecursionError, UnicodeError):
        return None
