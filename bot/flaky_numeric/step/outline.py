"""Turns what the command left into a folder of results, with a report that has no findings yet."""

from __future__ import annotations

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.masking import Masker, secrets_in
from flaky_numeric.probe.handover import Handover, read_handovers
from flaky_numeric.step.gaps import Ending, gaps_in
from flaky_numeric.step.script import ends_with_tests
from flaky_numeric.step.sessions import collect

REPORT = "flaky-numeric-report.json"
# In the report's `unread`.
SOURCE = "the test command"
# Or a reader who has the report without the JUnit files would take it for a clean one.
NOT_RERUN = "The failures were not rerun. The log of the test step says why."

MAX_SCRIPT_SIZE = 2**20


@dataclass(frozen=True)
class Ran:
    """The user's command, after it has ended."""

    command: Sequence[str]
    code: int
    ended_by: str = ""
    patterns: Sequence[str] = ()
    """Of the JUnit files that it writes by itself."""


@dataclass(frozen=True)
class Outline:
    gaps: Sequence[str]
    has_failures: bool

    @property
    def is_green(self) -> bool:
        return not (self.gaps or self.has_failures)


def write_outline(ran: Ran, private: Path, results: Path) -> Outline:
    """A report that is in `results` already says whose it is, and keeps saying so."""
    handovers = list(read_handovers(private).values())
    masker = Masker([*secrets_in(os.environ), *secrets_of(handovers)])
    sessions = collect(private, ran.patterns, results, masker)
    is_last = bool(ran.code) and ends_with_tests(ran.command, [each.arguments for each in handovers], _read)
    gaps = list(map(masker.hide, gaps_in(Ending(ran.code, ran.ended_by, is_last), sessions)))
    path = results / REPORT
    report = json.loads(path.read_bytes()) if path.exists() else {"schema": 1}
    directory = os.path.relpath(Path.cwd(), Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve())
    has_failures = any(session.failed for session in sessions)
    warnings = [*gaps, NOT_RERUN] if has_failures and not ran.ended_by else gaps
    report.update(warnings=warnings, unread=[SOURCE] if warnings else [], directory=directory)
    report.update(tests=sum(session.ran for session in sessions))
    path.write_text(json.dumps(report), encoding="ascii")
    return Outline(gaps, has_failures)


def secrets_of(handovers: Sequence[Handover]) -> list[str]:
    options = [option for each in handovers for option in each.secret_options]
    variables = [value for each in handovers for value in secrets_in(each.environment)]
    return [*variables, *secrets_in_options(options)]


def secrets_in_options(options: Sequence[str]) -> list[str]:
    """A printed command has the whole option, and a test may print its value."""
    return [*options, *(option.partition("=")[2] for option in options)]


def _read(name: str) -> str:
    try:
        with Path(name).open(encoding="utf-8", errors="replace") as file:
            return file.read(MAX_SCRIPT_SIZE)
    except (OSError, ValueError):
        return ""
