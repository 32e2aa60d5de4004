"""Keeps the files through which a trial instructs its tests' child processes, and hears what they found."""

import contextlib
import itertools
import json
import os
import shutil
from dataclasses import asdict, dataclass, field
from pathlib import Path

from ..protocol.events import Comparison
from ..protocol.journal import portable
from ..protocol.records import from_json


@dataclass(frozen=True)
class ChildConfig:
    """Tells the child processes of one attempt how to seed and what to measure."""

    number: int
    root: str
    test_file: str
    helpers: tuple[str, ...]
    is_seeded: bool
    """Whether the trial has taken over seeding. If so and `seed` is None, it holds the inputs fixed."""
    seed: int | None
    global_seeds_only: bool


@dataclass
class ChildFindings:
    """Holds what one child has found so far. It may be killed at any moment, so it writes at each change."""

    name: str
    process: int
    has_ended: bool = False
    has_just_missed: bool = False
    """Whether the child's latest comparison missed."""
    has_drawn: bool = False
    is_unseeded: bool = False
    """Whether the child drew without a seed. That is known only where the trial has taken over seeding."""
    has_unswept_randomness: bool = False
    own_seeds: list[int] = field(default_factory=list)
    started: list[str] = field(default_factory=list)
    comparisons: tuple[Comparison, ...] = ()
    comparisons_that_passed: tuple[Comparison, ...] = ()
    failed_hooks: list[str] = field(default_factory=list)
    probe_errors: dict[str, str] = field(default_factory=dict)


class Mailbox:
    """Reads and writes the folder that a trial shares with its child processes."""

    def __init__(self, folder: Path) -> None:
        self.folder, self._current = folder, folder / "config.json"

    def open(self, config: ChildConfig) -> None:
        """Begin an attempt, so that children which start from now on take part in it."""
        self._folder_of(config).mkdir(parents=True)
        _write(self._current, asdict(config))

    def close(self, config: ChildConfig) -> list[ChildFindings]:
        """End an attempt, and return what its children found."""
        self._current.unlink(missing_ok=True)
        findings = self.findings(config)
        shutil.rmtree(self._folder_of(config), ignore_errors=True)
        return findings

    def config(self) -> ChildConfig | None:
        """Return the running attempt's instructions, or None between attempts."""
        with contextlib.suppress(OSError):
            config: ChildConfig = from_json(ChildConfig, json.loads(self._current.read_bytes()))
            return config
        return None

    def claim(self, config: ChildConfig, name: str) -> str:
        """Return a name that no other child has.

        The children of one shell command all inherit the same `name`.
        """
        for claimed in (f"{name}+{count}" for count in itertools.count()):
            with contextlib.suppress(FileExistsError):
                (self._folder_of(config) / claimed).touch(exist_ok=False)
                break
        return claimed

    def post(self, config: ChildConfig, findings: ChildFindings) -> None:
        # The attempt may be over, and its folder gone.
        with contextlib.suppress(OSError):
            _write(self._folder_of(config) / f"{findings.name}.json", portable(findings))

    def findings(self, config: ChildConfig) -> list[ChildFindings]:
        paths = sorted(self._folder_of(config).glob("*.json"))
        return [from_json(ChildFindings, json.loads(path.read_bytes())) for path in paths]

    def _folder_of(self, config: ChildConfig) -> Path:
        return self.folder / str(config.number)


def _write(path: Path, fields: object) -> None:
    """Write JSON in one step, so that a reader never sees half of it."""
    draft = path.with_suffix(f".{os.urandom(4).hex()}")
    draft.write_text(json.dumps(fields))
    draft.replace(path)
