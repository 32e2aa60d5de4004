"""Turns what the command left into a folder of results, with a report that has no findings yet."""

from __future__ import annotations

import json
import os
import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.masking.masker import Masker
from flaky_numeric.probe.protocol import handover
from flaky_numeric.probe.protocol.handover import Handover
from flaky_numeric.step.gaps import RESULTS_LOST, Ending, gaps_in
from flaky_numeric.step.sessions import RunnerSession, collect
from flaky_numeric.step.shell import ends_with_tests

REPORT = "flaky-numeric-report.json"
# This file tells the reruns what is missing. It is hidden, so that it is not uploaded with the results.
HANDOFF = ".outline"
# The name under which the report's `unread` lists the command.
SOURCE = "the test command"
# Without this warning, a reader who has the report but not the JUnit files would take it for a clean one.
NOT_RERUN = "The failures were not rerun. The log of the test step says why."
NOT_SAVED = "The results could not be saved, so nothing is rerun or reported. The disk may be full."

MAX_SCRIPT_SIZE = 2**20


@dataclass(frozen=True)
class Ran:
    """Describes the user's command after it has ended."""

    command: Sequence[str]
    code: int
    ended_by: str = ""
    patterns: Sequence[str] = ()
    """The patterns of the JUnit files that the command writes by itself."""


@dataclass(frozen=True)
class Outline:
    """Holds what is known of the test command before any rerun."""

    gaps: Sequence[str]
    """The reasons, other than failing tests, why the command may not count as passed."""
    sessions: Sequence[RunnerSession]
    notices: Sequence[str]
    """The warnings for the log that do not keep the command from counting as passed."""
    fields: Mapping[str, object]
    """The fields of the report that stands until the reruns replace it."""
    awaits_reruns: bool = False
    """Whether tests failed and the command ended by itself, so that reruns are to follow."""

    @property
    def has_failures(self) -> bool:
        return any(session.has_failures for session in self.sessions)

    @property
    def is_green(self) -> bool:
        return not (self.gaps or self.has_failures)

    def save(self, folder: Path, identity: Mapping[str, object]) -> bool:
        """Write the report and the masked results into `folder`, and return whether that worked.

        If it did not, the whole folder is removed. `identity` holds the fields that say which job's report it
        is.
        """
        report = json.dumps({"schema": 1, **identity, **self.fields}).encode()
        handoff = json.dumps([[*self.gaps, *self.notices], self.awaits_reruns]).encode()
        copies = {name: data for session in self.sessions for name, data in session.copies.items()}
        try:
            folder.mkdir(exist_ok=True)
            for name, data in {".gitignore": b"*\n", **copies, HANDOFF: handoff, REPORT: report}.items():
                (folder / name).write_bytes(data)
        except OSError:
            shutil.rmtree(folder, ignore_errors=True)
            return False
        return True


def read_handoff(folder: Path) -> tuple[tuple[str, ...], bool]:
    """Return what the outline saved in `folder` says is missing, and its `awaits_reruns`."""
    try:
        gaps, awaits_reruns = json.loads((folder / HANDOFF).read_bytes())
    except OSError as error:
        raise UnusableInput(error.strerror) from error
    return tuple(gaps), awaits_reruns


def read_outline(ran: Ran, private: Path) -> Outline:
    """Read what the command has left in the private folder and in the project."""
    handovers = list(handover.read_handovers(private).values())
    masker = Masker(*secrets_of(handovers))
    sessions = collect(private, ran.patterns, masker)
    is_last = bool(ran.code) and ends_with_tests(
        ran.command, [handed.arguments for handed in handovers], _read_script
    )
    is_lost, has_failed = (
        handover.is_retracted(private, name) for name in (handover.NOTHING_LOST, handover.NOTHING_FAILED)
    )
    ending = Ending(ran.code, ran.ended_by, is_last, is_lost, has_failed)
    gaps = list(map(masker.hide_in_name, gaps_in(ending, sessions)))
    notices = [RESULTS_LOST] if is_lost and not gaps else []
    awaits_reruns = any(session.has_failures for session in sessions) and not ran.ended_by
    warnings = [*gaps, *notices, *([NOT_RERUN] if awaits_reruns else [])]
    fields = {
        "warnings": warnings,
        "unread": [SOURCE] if warnings else [],
        "directory": os.path.relpath(Path.cwd(), Path(os.environ.get("GITHUB_WORKSPACE", ".")).resolve()),
        "tests": sum(session.ran for session in sessions),
    }
    return Outline(gaps, sessions, notices, fields, awaits_reruns)


def secrets_of(handovers: Sequence[Handover]) -> tuple[list[Mapping[str, str]], list[str]]:
    """Return the arguments of a `Masker` for this process and these sessions."""
    options = [option for handed in handovers for option in handed.secret_options]
    environments = [
        part for handed in handovers for part in (handed.environment, handed.later_variables) if part
    ]
    return [os.environ, *environments], secrets_in_options(options)


def secrets_in_options(options: Sequence[str]) -> list[str]:
    """Return each secret option whole, as a command prints it, and its value, as a test may print it."""
    return [*options, *(option.partition("=")[2] for option in options)]


def _read_script(name: str) -> str:
    try:
        with Path(name).open(encoding="utf-8", errors="replace") as file:
            return file.read(MAX_SCRIPT_SIZE)
    except (OSError, ValueError):
        return ""
