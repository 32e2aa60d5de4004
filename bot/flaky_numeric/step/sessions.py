"""Finds the results that the command left, and says what each run of a test runner did."""

from __future__ import annotations

import glob
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from xml.etree import ElementTree

from flaky_numeric.masking.masker import Masker, in_json
from flaky_numeric.probe.protocol import handover
from flaky_numeric.probe.protocol.handover import Handover
from flaky_numeric.probe.protocol.journal import SUFFIX

# Matches the events that can hold users' text. Most do not, and a green run has many thousands.
_HAS_TEXT = re.compile(r'"(?:failures|skip|options|failed_hooks|probe_errors)":|"text": "[^"]')
_OUTPUT_FIELDS = ("failures", "skip", "text", "failed_hooks", "probe_errors")
_NAME_FIELDS = ("options", "conditions", "test")
_FAILED_ATTEMPTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")
_JUNIT_ROOT = re.compile(rb"<testsuites?\b")


@dataclass(frozen=True)
class RunnerSession:
    """Describes one run of a test runner."""

    name: str
    """The name of the copy of its JUnit file."""
    handover: Handover | None = None
    ran: int = 0
    failed: int = 0
    is_readable: bool = True
    running: tuple[str, ...] = ()
    """The tests that began and did not end."""
    has_retries: bool = False
    """Whether an attempt failed and was made again. Unlike `failed`, a retry explains no exit code."""
    copies: Mapping[str, bytes] = field(default_factory=dict)
    """The contents of its JUnit file and its record by their names, with the secrets masked."""

    @property
    def has_failures(self) -> bool:
        return bool(self.failed) or self.has_retries


def name_of_copy(index: int) -> str:
    return f"results-{index + 1}.xml"


def collect(private: Path, patterns: Sequence[str], masker: Masker) -> list[RunnerSession]:
    """Read the command's sessions, and write nothing. Those with a handover come first, in their order."""
    handovers = handover.read_handovers(private)
    found: dict[Path, Handover | None] = {
        folder / handover.JUNIT: handed for folder, handed in handovers.items()
    }
    handed_over_paths = {
        Path(handed.own_junit).resolve() for handed in handovers.values() if handed.own_junit
    }
    matches = {pattern: _written_since_start(pattern, private) for pattern in patterns}
    unrecorded = _written_since_start(glob.escape(str(private / handover.UNRECORDED_JUNIT)), private)
    found.update(
        (path, None)
        for paths in (unrecorded, *matches.values())
        for path in paths
        if path not in handed_over_paths
    )
    if not (found or patterns):
        found = dict.fromkeys(_new_junit_files(private))
    sessions = [
        _read_session(junit, RunnerSession(name_of_copy(index), handed), masker)
        for index, (junit, handed) in enumerate(found.items())
    ]
    return sessions + [
        RunnerSession(pattern, is_readable=False) for pattern, paths in matches.items() if not paths
    ]


def _written_since_start(pattern: str, private: Path) -> list[Path]:
    names = glob.glob(f"{pattern}/**/*.xml" if Path(pattern).is_dir() else pattern, recursive=True)  # noqa: PTH207
    return _only_new(map(Path, names), private)


def _new_junit_files(private: Path) -> Iterator[Path]:
    """Yield the new JUnit files in the project, for a command that has its own way to ask for them."""
    paths = (Path(top, name) for top, _, names in os.walk(".") for name in names if name.endswith(".xml"))
    for path in _only_new(paths, private):
        with path.open("rb") as file:
            if _JUNIT_ROOT.search(file.read(1024)):
                yield path


def _only_new(paths: Iterable[Path], private: Path) -> list[Path]:
    """Keep the files written since the command began, so that an earlier job's cannot stand in for one."""
    loader = private / handover.INJECTED / f"{handover.LOADER}.py"
    started = loader.stat().st_mtime if loader.exists() else 0
    return sorted(path.resolve() for path in paths if path.is_file() and path.stat().st_mtime >= started)


def _read_session(junit: Path, session: RunnerSession, masker: Masker) -> RunnerSession:
    root, record, handed = _parsed(junit), junit.with_suffix(SUFFIX), session.handover
    lines = record.read_text(encoding="utf-8", errors="replace").split("\n")[:-1] if record.is_file() else []
    is_retried = (
        _is_retried_in_record(_events_unless_clean(lines))
        if lines
        else root is not None and _is_retried_in_junit(root)
    )
    running = _unfinished_tests(lines) if handed and (handed.status is None or handed.was_stopped) else ()
    copies = _masked_copies(session.name, junit, root, lines, masker)
    session = replace(session, running=running, has_retries=is_retried, copies=copies)
    if root is not None:
        outcomes = [{child.tag for child in case} for case in root.iter("testcase")]
        failed = sum("failure" in tags or "error" in tags for tags in outcomes)
        return replace(session, ran=sum("skipped" not in tags for tags in outcomes), failed=failed)
    if not junit.is_file() and handed and handed.status in (0, 1):
        # The project has switched pytest's JUnit plugin off.
        ran = sum(event.get("event") == "end" and "skip" not in event for event in map(_event, lines))
        return replace(session, ran=ran, failed=handed.status or 0)
    return replace(session, is_readable=False)


def _is_retried_in_record(events: Iterable[Mapping[str, str]]) -> bool:
    """Return whether a test began again after it had failed, or after its process had died.

    A retry keeps such a failure out of the test runner's exit code.
    """
    failed: set[str] = set()
    running: dict[str, str] = {}
    repeated: set[str] = set()
    begun: set[str] = set()
    for event in events:
        if event.get("event") == "start":
            (repeated if event["test"] in begun else begun).add(event["test"])
            running[event["process"]] = event["test"]
        elif event.get("event") == "end":
            running.pop(event["process"], None)
            if event.get("failures"):
                failed.add(event["test"])
    return not repeated.isdisjoint({*failed, *running.values()})


def _is_retried_in_junit(root: ElementTree.Element) -> bool:
    """Look for the signs of a retry that `results/junit.py` reads with libraries not yet installed."""
    if any(element.tag in _FAILED_ATTEMPTS for element in root.iter()):
        return True
    return any(map(_has_uncounted_repeats, root.iter("testsuite")))


def _has_uncounted_repeats(suite: ElementTree.Element) -> bool:
    """Detect pytest-rerunfailures, which writes a failed attempt as a pass that it does not count."""
    names = [(case.get("classname"), case.get("name")) for case in suite.findall("testcase")]
    declared = suite.get("tests", "")
    return declared.isdecimal() and len(declared) < 10 and max(int(declared), len(set(names))) < len(names)


def _events_unless_clean(lines: Sequence[str]) -> list[dict[str, str]]:
    """Return the record's events if an attempt has failed or did not end, and otherwise skip parsing."""
    text = "".join(lines)
    is_clean = '"failures":' not in text and text.count('{"event": "start"') == text.count('{"event": "end"')
    return [] if is_clean else list(map(_event, lines))


def _masked_copies(
    name: str, junit: Path, root: ElementTree.Element | None, lines: Sequence[str], masker: Masker
) -> dict[str, bytes]:
    # One look at all names is quick, and few suites have a secret in a test's parameters.
    names = "\n".join(case.get("name", "") for case in ([] if root is None else root.iter("testcase")))
    has_plain_names = root is not None and masker.hide_in_name(names) == names
    copies = {}
    if lines:
        masked = (
            line if has_plain_names and not _HAS_TEXT.search(line) else _masked_event(line, masker)
            for line in lines
        )
        copies[Path(name).with_suffix(SUFFIX).name] = "".join(f"{line}\n" for line in masked).encode()
    if root is not None:
        _mask_junit(root, masker, ("testsuite", "testcase") if has_plain_names else ("testsuite",))
        copies[name] = ElementTree.tostring(root, encoding="utf-8", xml_declaration=True)
    elif junit.is_file():
        # Triage's reader is more lenient, and may still get results out of it.
        copies[name] = masker.hide(junit.read_text(encoding="utf-8", errors="replace")).encode()
    return copies


def _parsed(junit: Path) -> ElementTree.Element | None:
    try:
        return ElementTree.parse(junit).getroot()
    except (OSError, ElementTree.ParseError, LookupError, ValueError):
        return None


def _mask_junit(root: ElementTree.Element, masker: Masker, plain_tags: tuple[str, ...]) -> None:
    for element in root.iter():
        if element.tag.startswith(plain_tags):
            continue
        hide = masker.hide_in_name if element.tag == "testcase" else masker.hide
        element.attrib.update({name: hide(value) for name, value in element.items()})
        element.text = element.text and masker.hide(element.text)


def _masked_event(line: str, masker: Masker) -> str:
    event = _event(line)
    for fields, hide in ((_OUTPUT_FIELDS, masker.hide), (_NAME_FIELDS, masker.hide_in_name)):
        event.update({name: in_json(hide, event[name]) for name in fields if name in event})
    return json.dumps(event) if event else ""


def _unfinished_tests(lines: Sequence[str]) -> tuple[str, ...]:
    last = {event["process"]: event for event in map(_event, lines) if event.get("event") in ("start", "end")}
    return tuple(event["test"] for event in last.values() if event["event"] == "start")


def _event(line: str) -> dict[str, str]:
    """Parse one line of a record. A line that a kill has cut off gives an empty event."""
    try:
        return dict(json.loads(line))
    except ValueError:
        return {}
