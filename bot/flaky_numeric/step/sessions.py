"""Finds the results that the command left, and copies them with their secrets masked."""

from __future__ import annotations

import glob
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from flaky_numeric.masking import Masker
from flaky_numeric.probe import handover
from flaky_numeric.probe.handover import Handover
from flaky_numeric.probe.journal import SUFFIX

# The events that can hold users' text. Most do not, and a green run has many thousands.
_HAS_TEXT = re.compile(r'"(?:failures|skip|options)":|"text": "[^"]')
_XML_TEXT = re.compile(r">[^<]+<|message=\"[^\"]*")


@dataclass(frozen=True)
class Session:
    """One run of a test runner."""

    name: str
    """Of the copy of its JUnit file."""
    handover: Handover | None = None
    ran: int = 0
    failed: int = 0
    is_readable: bool = True
    running: tuple[str, ...] = ()
    """The tests that began and did not end."""


def name_of_copy(index: int) -> str:
    return f"results-{index + 1}.xml"


def collect(private: Path, patterns: Sequence[str], results: Path, masker: Masker) -> list[Session]:
    """The sessions that handed over come first, in their order."""
    handovers = handover.read_handovers(private)
    found: dict[Path, Handover | None] = {folder / handover.JUNIT: each for folder, each in handovers.items()}
    own = {Path(each.own_junit).resolve() for each in handovers.values() if each.own_junit}
    matches = {pattern: _written_since_start(pattern, private) for pattern in patterns}
    unrecorded = _written_since_start(glob.escape(str(private / handover.UNRECORDED_JUNIT)), private)
    found.update(
        (path, None) for paths in (unrecorded, *matches.values()) for path in paths if path not in own
    )
    copied = [
        _copied(junit, results / name_of_copy(index), each, masker)
        for index, (junit, each) in enumerate(found.items())
    ]
    return copied + [Session(pattern, is_readable=False) for pattern, paths in matches.items() if not paths]


def _written_since_start(pattern: str, private: Path) -> list[Path]:
    """An earlier job's file must not stand in for one that was never written."""
    loader = private / handover.INJECTED / f"{handover.LOADER}.py"
    started = loader.stat().st_mtime if loader.exists() else 0
    names = glob.glob(f"{pattern}/**/*.xml" if Path(pattern).is_dir() else pattern, recursive=True)  # noqa: PTH207
    paths = (Path(name).resolve() for name in sorted(names))
    return [path for path in paths if path.is_file() and path.stat().st_mtime >= started]


def _copied(junit: Path, copy: Path, handed: Handover | None, masker: Masker) -> Session:
    running: tuple[str, ...] = ()
    if (record := junit.with_suffix(SUFFIX)).is_file():
        lines = record.read_text(encoding="utf-8", errors="replace").split("\n")[:-1]
        masked = "".join(f"{_masked_event(line, masker)}\n" for line in lines)
        copy.with_suffix(SUFFIX).write_text(masked, encoding="utf-8")
        running = _running(lines) if handed and (handed.status is None or handed.was_stopped) else ()
    try:
        tree = ElementTree.parse(junit)
    except (OSError, ElementTree.ParseError):
        if junit.is_file():
            # Triage's reader is more lenient, and may still get results out of it.
            text = junit.read_text(encoding="utf-8", errors="replace")
            copy.write_text(_XML_TEXT.sub(lambda found: masker.hide(found[0]), text), encoding="utf-8")
        return Session(copy.name, handed, is_readable=False, running=running)
    _mask_details(tree.getroot(), masker)
    tree.write(copy, encoding="utf-8", xml_declaration=True)
    outcomes = [{child.tag for child in case} for case in tree.iter("testcase")]
    ran = sum("skipped" not in tags for tags in outcomes)
    failed = sum("failure" in tags or "error" in tags for tags in outcomes)
    return Session(copy.name, handed, ran, failed, running=running)


def _mask_details(root: ElementTree.Element, masker: Masker) -> None:
    """The names of tests stay, since trials need them."""
    for element in (each for each in root.iter() if not each.tag.startswith(("testsuite", "testcase"))):
        element.attrib.update({name: masker.hide(value) for name, value in element.items()})
        element.text = element.text and masker.hide(element.text)


def _masked_event(line: str, masker: Masker) -> str:
    if not _HAS_TEXT.search(line):
        return line
    event = _event(line)
    texts = {name: event[name] for name in ("failures", "skip", "options", "text") if name in event}
    return json.dumps({**event, **masker.hide_in_json(texts)}) if event else ""


def _running(lines: Sequence[str]) -> tuple[str, ...]:
    last = {event["process"]: event for event in map(_event, lines) if event.get("event") in ("start", "end")}
    return tuple(event["test"] for event in last.values() if event["event"] == "start")


def _event(line: str) -> dict[str, str]:
    """Empty for a line that a kill has cut off."""
    try:
        return dict(json.loads(line))
    except ValueError:
        return {}
