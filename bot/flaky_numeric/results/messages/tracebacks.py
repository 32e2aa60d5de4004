"""Takes a traceback apart, in any of pytest's styles or Python's own, or a native runner's text."""

import re
import textwrap
from dataclasses import dataclass, replace
from itertools import dropwhile, groupby, takewhile

from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.results.colours import without_spelled_colours

# Figures stand near the ends of a text or a line; what lies between is a dump of tensors.
KEPT_TEXT = 200_000
KEPT_LINE = 2_000
STATEMENT_LINES = 12

_CHAIN = re.compile(r"^(?:During handling of the above exception|The above exception was the direct).*", re.M)
_PYTEST_FRAME = re.compile(r"(?P<path>[^\s:>][^:]{0,500}\.pyx?):(?P<line>\d{1,9}):(?P<short> in )?")
_PYTHON_FRAME = re.compile(r'[ |]*File "(?P<path>[^"]{1,500})", line (?P<line>\d{1,9})')
_NATIVE_FRAME = re.compile(
    r"(?:^|at )(?P<path>\S{1,300}\.(?:cc|cpp|cxx|cu|hip|c|h|hpp|rs)):(?P<line>\d{1,9})", re.M
)
_EXCEPTION = re.compile(r"(?:[\w<>]+\.)*(?P<name>_?[A-Z]\w*)(?::\s|:?$)")
_LIBRARY = re.compile(r"(?:site|dist)-packages|(?:^|/)lib/python3|flaky_numeric[_/]|^<|\.pyx$")
_RANK_PREFIX = re.compile(r"\[rank\d{1,6}\]: ?")
_TRACEBACK = "Traceback (most recent call last):"


@dataclass(frozen=True, slots=True)
class Raised:
    """Describes the last exception of a failure."""

    text: str
    """The exception's message, with no source code."""
    exception: str | None = None
    source: str = ""
    """The innermost statement of the project's own code."""
    frames: tuple[Location, ...] = ()
    entry_of_child: Location | None = None
    """The first frame of a child process's traceback, if the exception quotes one."""

    @property
    def naming(self) -> str:
        """Return the words that say what was compared: the statement, and the message's first line."""
        return self.source + "\n" + self.text.lstrip().partition("\n")[0]


def cleaned(text: str) -> str:
    """Remove colours, and cut the middle out of a very long text or line."""
    lines = _ends(without_spelled_colours(text), KEPT_TEXT, "\n").splitlines()
    return "\n".join(_ends(line, KEPT_LINE, " … ") for line in lines)


def _ends(text: str, kept: int, gap: str) -> str:
    return text if len(text) <= 2 * kept else text[:kept] + gap + text[-kept:]


def last_raised(text: str) -> Raised:
    """Find the last exception in a failure's text. For a spawned rank, that is the rank's own."""
    lines = _CHAIN.split(text)[-1].splitlines()
    if any(map(_is_pytest_error, lines)):
        raised = _from_pytest(lines)
    elif any(_PYTHON_FRAME.match(line) for line in lines):
        raised = _from_python(lines)
    else:
        locations = [_location(match) for match in _NATIVE_FRAME.finditer(text)]
        return _raised(text.strip(), [(location, "") for location in locations[:1]], is_python=False)
    if _TRACEBACK not in raised.text:
        return raised
    # A spawned rank's traceback, quoted in its parent's exception.
    inner = _from_python(_CHAIN.split(_RANK_PREFIX.sub("", raised.text))[-1].splitlines())
    if inner.exception is None:
        return raised
    source, entry = inner.source or raised.source, next(iter(inner.frames), None)
    return replace(inner, source=source, frames=raised.frames + inner.frames, entry_of_child=entry)


def _from_pytest(lines: list[str]) -> Raised:
    """Read pytest's traceback.

    A long entry marks its statement with `>` and ends with its location. A short one begins with its
    location.
    """
    frames = []
    marked = ""
    for index, line in enumerate(lines):
        if line.startswith(">"):
            marked = line[1:] + _indented_below(lines, index)
        elif frame := _PYTEST_FRAME.match(line):
            frames.append((_location(frame), _indented_below(lines, index) if frame["short"] else marked))
    blocks = [list(block) for is_error, block in groupby(lines, _is_pytest_error) if is_error]
    error = blocks[-1]
    if not frames and len(error) == 1:
        # Under `--tb=line` and `--tb=no`, only the first line of the message is marked.
        after = lines[len(lines) - lines[::-1].index(error[0]) :]
        error += takewhile(lambda line: line.startswith("    ") or not line, after)
    return _raised(textwrap.dedent("\n".join(line[1:] for line in error)).strip(), frames)


def _is_pytest_error(line: str) -> bool:
    return line == "E" or line.startswith("E  ")


def _from_python(lines: list[str]) -> Raised:
    frames = []
    end = 0
    for index, line in enumerate(lines):
        if frame := _PYTHON_FRAME.match(line):
            frames.append((_location(frame), _indented_below(lines, index)))
            end = index + 1
    message = dropwhile(lambda line: line.startswith("    "), lines[end:])
    return _raised("\n".join(message).strip(), frames)


def _indented_below(lines: list[str], index: int) -> str:
    below = lines[index + 1 : index + 1 + STATEMENT_LINES]
    return "".join(takewhile(lambda line: line.startswith("    "), below))


def _location(frame: re.Match[str]) -> Location:
    return Location(frame["path"].replace("\\", "/"), int(frame["line"]))


def _raised(text: str, frames: list[tuple[Location, str]], is_python: bool = True) -> Raised:
    own = [(location, statement) for location, statement in frames if not _LIBRARY.search(location.path)]
    named = _EXCEPTION.match(text.partition("\n")[0])
    exception = None
    if named and (is_python or named["name"].endswith(("Error", "Exception"))):
        exception, text = named["name"], text[named.end() :].strip()
    elif text.startswith("assert "):
        exception = "AssertionError"
    source = " ".join(own[-1][1].replace("^", " ").split()) if own else ""
    return Raised(text, exception, source, tuple(location for location, _ in own))
