"""Keeps users' text as text. In Markdown only a code span stops mentions, references and markup."""

import re

from markupsafe import Markup

MAX_SPAN_LENGTH = 300
MAX_PROSE_LENGTH = 2_000
MAX_BLOCK_LENGTH = 4_000

# Control characters, and those that reorder what is shown.
_INVISIBLE = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_OUR_OWN_WORDS = re.compile(r"[A-Za-z0-9 ,.:;'%()/=+×–≤∞-]*")
_LINKED = re.compile(r"://|www\.|GH-\d|^\s*[-+=]+\s*$", re.I)


def plain(text: str) -> str:
    """Blank out invisible characters, and defuse HTML comments."""
    # Our own markers are comments, and nothing else may look like one.
    return _INVISIBLE.sub(" ", text).replace("<!--", "<! --")


def shortened(text: str, longest: int) -> str:
    """Cut the middle out of a text that has over `longest` characters."""
    return text if len(text) <= longest else f"{text[: longest // 2]}…{text[-longest // 2 + 1 :]}"


def code(text: object) -> Markup:
    """Return the text as a Markdown code span, on one line."""
    content = " ".join(plain(shortened(str(text), MAX_SPAN_LENGTH)).split())
    ticks, space = _ticks(content, 1), " " if "`" in content else ""
    return Markup(f"{ticks}{space}{content}{space}{ticks}" if content else "")


def prose(text: object) -> Markup:
    """Return `Prose` as Markdown, with everything that is not plainly our own words in code spans.

    What lies outside backticks should be our own words, but in a fork's report it need not be.
    """
    rendered = ""
    for index, part in enumerate(shortened(str(text), MAX_PROSE_LENGTH).split("`")):
        is_ours = index % 2 == 0 and _OUR_OWN_WORDS.fullmatch(part) and not _LINKED.search(part)
        piece = part if is_ours else str(code(part))
        # Two spans that touch would be read as one, or as none.
        rendered += " " + piece if rendered.endswith("`") and piece.startswith("`") else piece
    return Markup(rendered)


def cell(text: object) -> Markup:
    """Escape text for a table's cell, which a pipe would end even inside a code span."""
    return Markup(str(text if isinstance(text, Markup) else prose(text)).replace("|", "\\|"))


def block(text: str, language: str = "text") -> Markup:
    """Return the text as a fenced code block."""
    content = plain(shortened(text, MAX_BLOCK_LENGTH))
    fence = _ticks(content, 3)
    return Markup(f"{fence}{language}\n{content}\n{fence}")


def _ticks(content: str, fewest: int) -> str:
    return "`" * max([fewest, *(len(run) + 1 for run in re.findall("`+", content))])


def for_log(line: str) -> str:
    """Defuse workflow commands. A runner obeys `::` at the start of a line, and `##[` anywhere in it."""
    text = _INVISIBLE.sub(" ", line).replace("\n", " ").replace("##[", "## [")
    return text.replace("::", ": :", 1) if text.lstrip().startswith("::") else text
