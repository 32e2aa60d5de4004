"""Walks a JUnit file one test case at a time, within stated limits."""

import codecs
import contextlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from flaky_numeric.errors import UnusableInput
from flaky_numeric.results.colours import without_colours

MAX_FILE_SIZE = 2**30
MAX_NESTING = 100

_LONGEST_CODE = 64
_FORBIDDEN = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")
_REFERENCE = re.compile(r"&#(?:[xX](?P<hex>[0-9a-fA-F]{1,16})|(?P<decimal>[0-9]{1,16}));")
_DECLARED = re.compile(rb"""<\?xml[^>]*encoding\s*=\s*["']([\w.-]+)""")


def cases_and_properties(path: Path) -> Iterator[tuple[Element, list[Element]]]:
    """Yield each test case, and each property outside one, with its ancestors.

    Raise `ParseError` where the XML breaks.
    """
    size = path.stat().st_size
    if not size or size > MAX_FILE_SIZE:
        raise UnusableInput(
            f"it is larger than the limit of {MAX_FILE_SIZE >> 30} GiB" if size else "it is empty"
        )
    ancestors: list[Element] = []
    with path.open("rb") as raw:
        encoding = _encoding(raw.read(200))
    # A test's output may hold bytes of any kind.
    with path.open(encoding=encoding, errors="replace", newline="") as file:
        parser = ElementTree.XMLParser(encoding="utf-8")
        for event, element in ElementTree.iterparse(_SanitisedFile(file), ("start", "end"), parser):
            if event == "start":
                if not ancestors and element.tag not in ("testsuites", "testsuite"):
                    raise UnusableInput(f"it is not JUnit: its root is <{element.tag[:40]}>")
                if len(ancestors) == MAX_NESTING:
                    raise UnusableInput(f"it is nested deeper than the limit of {MAX_NESTING}")
                ancestors.append(element)
                continue
            ancestors.pop()
            if element.tag == "testcase":
                yield element, ancestors
                # The parser reads ahead, and keeps its own hold on what is still open.
                del ancestors[-1][:]
            elif element.tag == "property" and len(ancestors) > 1 and ancestors[-2].tag != "testcase":
                yield element, ancestors


def _refuse_entities(beginning: bytes) -> None:
    """Refuse a file that declares entities. expat limits their growth too, but only after megabytes."""

    def refuse(*_: object) -> None:
        raise UnusableInput("it declares XML entities, which no test runner does and which can be a bomb")

    parser = expat.ParserCreate("utf-8")
    parser.EntityDeclHandler = refuse
    with contextlib.suppress(expat.ExpatError):
        parser.Parse(beginning)


class _SanitisedFile:
    """Reads a file as UTF-8, without the colour codes and other control characters that XML forbids."""

    def __init__(self, file: TextIO) -> None:
        self._chunks = filter(None, map(_sanitise, _chunks(file)))
        self._next = next(self._chunks, b"")
        _refuse_entities(self._next)

    def read(self, _size: int = -1, /) -> bytes:
        chunk, self._next = self._next, next(self._chunks, b"")
        return chunk


def _chunks(file: TextIO) -> Iterator[str]:
    """Yield the file in chunks, none of which ends inside a character reference or a colour code."""
    size, rest = 2**16, ""
    while read := file.read(size):
        # expat scans an unfinished attribute again with each chunk, so a huge one needs growing chunks.
        size = 2**16 if "<" in read else min(2 * size, 2**26)
        chunk = rest + read
        last = max(chunk.rfind(start, -_LONGEST_CODE) for start in "&\x1b")
        chunk, rest = (chunk, "") if last < 0 else (chunk[:last], chunk[last:])
        yield chunk
    yield rest


def _sanitise(chunk: str) -> bytes:
    return _FORBIDDEN.sub("", without_colours(_REFERENCE.sub(_decode_if_forbidden, chunk))).encode()


def _decode_if_forbidden(reference: re.Match[str]) -> str:
    """Replace a reference to a forbidden character with that character, so that it is removed."""
    number = int(reference["hex"], 16) if reference["hex"] else int(reference["decimal"])
    character = chr(number) if number <= sys.maxunicode else "\0"
    return character if _FORBIDDEN.match(character) else reference[0]


def _encoding(beginning: bytes) -> str:
    """Detect the encoding. The first bytes outrank the declaration, which a file keeps when re-saved."""
    if beginning.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return "utf-16"
    if beginning.startswith((b"<\0", b"\0<")):
        return "utf-16-le" if beginning[0] else "utf-16-be"
    declared = _DECLARED.match(beginning)
    return declared[1].decode() if declared and not declared[1].lower().startswith(b"utf") else "utf-8-sig"
