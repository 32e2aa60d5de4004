"""Walks a JUnit file one test case at a time, within stated limits."""

import contextlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element
from xml.parsers import expat

from flaky_numeric.errors import UnusableInput

MAX_FILE_SIZE = 2**30
MAX_NESTING = 100


def _refuse_entities(beginning: bytes) -> None:
    """expat limits their growth too, but only after megabytes of it."""

    def refuse(*_: object) -> None:
        raise UnusableInput("it declares XML entities, which no test runner does and which can be a bomb")

    parser = expat.ParserCreate("iso-8859-1")
    parser.EntityDeclHandler = refuse
    with contextlib.suppress(expat.ExpatError):
        parser.Parse(beginning)


class _WithoutEscapes:
    """Some runners leave colour codes in, though XML forbids their first character."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._size = 2**16

    def read(self, _size: int = -1, /) -> bytes:
        chunk = self._file.read(self._size)
        chunk += self._file.read(2) if chunk.endswith(b"\x1b") else b""
        # expat scans an unfinished attribute again with each chunk, so a huge one needs growing chunks.
        self._size = 2**16 if b"<" in chunk else min(2 * self._size, 2**26)
        return chunk.replace(b"\x1b[", b"\x7f[")


def cases_and_properties(path: Path) -> Iterator[tuple[Element, list[Element]]]:
    """Each test case, or property outside one, with its ancestors. Raises ParseError where the XML breaks."""
    size = path.stat().st_size
    if not size or size > MAX_FILE_SIZE:
        raise UnusableInput(
            f"it is larger than the limit of {MAX_FILE_SIZE >> 30} GiB" if size else "it is empty"
        )
    ancestors: list[Element] = []
    with path.open("rb") as file:
        _refuse_entities(beginning := file.read(2**16))
        file.seek(0)
        # A file that was saved again as UTF-16 still declares its old encoding, which expat would refuse.
        parser = ElementTree.XMLParser(encoding="utf-16" if b"\0" in beginning[:4] else None)
        for event, element in ElementTree.iterparse(_WithoutEscapes(file), ("start", "end"), parser):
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
