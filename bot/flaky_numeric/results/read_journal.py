"""Reads the events of a journal, from a record and from a trial alike."""

from collections.abc import Iterator
from pathlib import Path
from typing import get_args

import msgspec

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.protocol.events import Event, Session
from flaky_numeric.probe.protocol.journal import FORMAT, name_of


class _Header(msgspec.Struct):
    """Holds the fields that the journal adds to every event."""

    event: str
    process: str


_HEADER_DECODER = msgspec.json.Decoder(_Header)
# Not strict, so that "nan" and "inf" are read as floats.
_DECODERS: dict[str, msgspec.json.Decoder[Event]] = {
    name_of(kind): msgspec.json.Decoder(kind, strict=False) for kind in get_args(Event)
}


def read_events(path: Path) -> Iterator[tuple[str, Event]]:
    """Yield each event, after the name of the process that wrote it."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        for number, line in enumerate(file, start=1):
            # A last line without its end was being written when the process was killed.
            if not line.strip() or not line.rstrip().endswith("}"):
                continue
            try:
                process, event = _decode(line)
            except (msgspec.DecodeError, RecursionError) as error:
                if not line.endswith("\n"):
                    return
                raise UnusableInput(f"line {number} is not an event: {error}") from error
            if isinstance(event, Session) and event.format > FORMAT:
                raise UnusableInput(f"it has format {event.format}, which needs a newer flaky-numeric")
            yield process, event


def _decode(line: str) -> tuple[str, Event]:
    # msgspec cannot choose among plain dataclasses by a tag, so the line is read twice.
    header = _HEADER_DECODER.decode(line)
    if header.event not in _DECODERS:
        raise msgspec.ValidationError(f"Invalid value {header.event!r} - at `$.event`")
    return header.process, _DECODERS[header.event].decode(line)
