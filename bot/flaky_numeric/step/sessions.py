"""Finds the results that the command left, and copies them with their secrets masked."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from xml.etree import ElementTree

from flaky_numeric.masking import Masker
from flaky_numeric.probe import handover
from flaky_numeric.probe.handover import Handover
from flaky_numeric.probe.journal import SUFFIX

# The events that can hold users' text. Most do not, and a green run has many thousands.
_HAS_TEXT = re.compile(r'"(?:failures|skip|options)":|"text": "[^"]')
_TEXTS = ("failures", "skip", "options", "text", "conditions", "test")
_JUNIT_ROOT = re.compile(rb"<testsuites?\b")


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
    if not (found or patterns):
        found = dict.fromkeys(_new_junit_files(private))
    copied = [
        _copied(junit, results / name_of_copy(index), each, masker)
        for index, (junit, each) in enumerate(found.items())
    ]
    return copied + [Session(pattern, is_readable=False) for pattern, paths in matches.items() if not paths]


def _written_since_start(pattern: str, private: Path) -> list[Path]:
    names = glob.glob(f"{pattern}/**/*.xml" if Path(pattern).is_dir() else pattern, recursive=True)  # noqa: PTH207
    return _new(map(Path, names), private)


def _new_junit_files(private: Path) -> Iterator[Path]:
    """Those in the project, for a command that has its own way to ask for them."""
    for path in _new(
        (Path(top, name) for top, _, names in os.walk(".") for name in names if name.endswith(".xml")),
        private,
    ):
        with path.open("rb") as file:
            if _JUNIT_ROOT.search(file.read(1024)):
                yield path


def _new(paths: Iterable[Path], private: Path) -> list[Path]:
    """An earlier job's file must not stand in for one that was never written."""
    loader = private / handover.INJECTED / f"{handover.LOADER}.py"
    started = loader.stat().st_mtime if loader.exists() else 0
    return sorted(path.resolve() for path in paths if path.is_file() and path.stat().st_mtime >= started)


def _copied(junit: Path, copy: Path, handed: Handover | None, masker: Masker) -> Session:
    root, record = _parsed(junit), junit.with_suffix(SUFFIX)
    cases = [] if root is None else list(root.iter("testcase"))
    # One look at all names is quick, and few suites have a secret in a test's parameters.
    names = "\n".join(case.get("name", "") for case in cases)
    has_plain_names = root is not None and masker.hide(names) == names
    lines = record.read_text(encoding="utf-8", errors="replace").split("\n")[:-1] if record.is_file() else []
    if lines:
        masked = (
            line if has_plain_names and not _HAS_TEXT.search(line) else _masked(line, masker)
            for line in lines
        )
        copy.with_suffix(SUFFIX).write_text("".join(f"{line}\n" for line in masked), encoding="utf-8")
    running = _running(lines) if handed and (handed.status is None or handed.was_stopped) else ()
    if root is not None:
        _mask(root, masker, ("testsuite", "testcase") if has_plain_names else ("testsuite",))
        ElementTree.ElementTree(root).write(copy, encoding="utf-8", xml_declaration=True)
        outcomes = [{child.tag for child in case} for case in cases]
        failed = sum("failure" in tags or "error" in tags for tags in outcomes)
        return Session(
            copy.name, handed, sum("skipped" not in tags for tags in outcomes), failed, running=running
        )
    if junit.is_file():
        # Triage's reader is more lenient, and may still get results out of it.
        copy.write_text(masker.hide(junit.read_text(encoding="utf-8", errors="replace")), encoding="utf-8")
    elif handed and handed.status in (0, 1):
        # The project has switched pytest's JUnit plugin off.
        ran = sum(each.get("event") == "end" and "skip" not in each for each in map(_event, lines))
        return Session(copy.name, handed, ran, handed.status or 0, running=running)
    return Session(copy.name, handed, is_readable=False, running=running)


def _parsed(junit: Path) -> ElementTree.Element | None:
    try:
        return ElementTree.parse(junit).getroot()
    except (OSError, ElementTree.ParseError, LookupError, ValueError):
        return None


def _mask(root: ElementTree.Element, masker: Masker, but: tuple[str, ...]) -> None:
    for element in (each for each in root.iter() if not each.tag.startswith(but)):
        element.attrib.update({name: masker.hide(value) for name, value in element.items()})
        element.text = element.text and masker.hide(element.text)


def _masked(line: str, masker: Masker) -> str:
    event = _event(line)
    texts = {name: event[name] for name in _TEXTS if name in event}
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
