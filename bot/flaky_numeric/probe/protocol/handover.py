"""Defines what a pytest under `flaky-numeric run` tells the trials about itself.

A hand-over holds secrets, and stays private. The `run` action reads it before anything is installed, so this
module needs only the standard library of Python 3.8.
"""

from __future__ import annotations

import contextlib
import json
from dataclasses import asdict, dataclass
from pathlib import Path

# The private folder. It is empty inside a session, so that a pytest which a test starts is left alone.
RUN_VARIABLE = "FLAKY_NUMERIC_RUN"
# The path of a trial's plan. An installed recorder, which may be of another version, stays off if it is set.
# It is defined here so that every pytest which loads the idle recorder need not import the plan.
TRIAL_VARIABLE = "FLAKY_NUMERIC_TRIAL"

# In the private folder: one folder for each session, and what goes on `PYTHONPATH`.
SESSIONS = "sessions"
INJECTED = "injected"
LOADER = "tabnanny"
RECORDER_PACKAGE = "_flaky_numeric_recorder"
# `PYTEST_ADDOPTS` asks for this JUnit file, for a pytest into which the recorder cannot be loaded.
UNRECORDED_JUNIT = "unrecorded.xml"
# Two empty files that a session removes when they are no longer true, since that needs no room on the disk.
NOTHING_LOST = "nothing-lost"
NOTHING_FAILED = "nothing-failed"

# In a session's folder.
JUNIT = "results.xml"
_FILE = "handover.json"


@dataclass(frozen=True, repr=False)
class Handover:
    """Describes how one pytest session was started, and how it ended."""

    python: str
    arguments: list[str]
    environment: dict[str, str]
    options: list[str]
    """The arguments without the paths of tests."""
    secret_options: list[str]
    """The options that look like secrets, which a record leaves out."""
    own_junit: str | None = None
    """Where the command itself asked for a JUnit file."""
    cpus: list[int] | None = None
    """The processors on which the session may run."""
    status: int | None = None
    """pytest's exit status. None if it never got that far."""
    was_stopped: bool = False
    has_other_failure: bool = False
    """Whether a plugin or a hook failed the session too, as for a coverage threshold."""
    has_waiting_check: bool = False
    """Whether the failing tests kept a check from running that might have failed the session."""
    later_variables: dict[str, str] | None = None
    """The variables that the session has set since it began, as from a `.env` file. They are only masked."""

    def write(self, session: Path) -> None:
        # The file is replaced in one step, so that a kill leaves the earlier hand-over whole.
        (session / "partial").write_text(json.dumps(asdict(self)), encoding="ascii")
        (session / "partial").replace(session / _FILE)


def retract(private: Path, statement: str) -> None:
    """Take back the statement `NOTHING_LOST` or `NOTHING_FAILED`, by removing its file."""
    with contextlib.suppress(OSError):
        (private / statement).unlink()


def is_retracted(private: Path, statement: str) -> bool:
    """Return whether a session has taken back the statement `NOTHING_LOST` or `NOTHING_FAILED`."""
    return (private / INJECTED).exists() and not (private / statement).exists()


def read_handovers(private: Path) -> dict[Path, Handover]:
    """Return the hand-overs by their sessions' folders, in the order in which the sessions began."""
    return {
        path.parent: Handover(**json.loads(path.read_bytes()))
        for path in sorted(private.glob(f"{SESSIONS}/*/{_FILE}"))
    }
