"""Describes one pytest process, and keeps the files with its plan and its results."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from flaky_numeric import probe
from flaky_numeric.probe.protocol.handover import TRIAL_VARIABLE
from flaky_numeric.probe.protocol.plan import CAPTURED, OPENED, PLAN, Plan, Request
from flaky_numeric.probe.startup import redirect
from flaky_numeric.results.read_journal import read_events
from flaky_numeric.runners.deaths import KEPT_TEXT
from flaky_numeric.runners.process.launcher import Exit, ProcessLauncher
from flaky_numeric.runners.provenance.reads import reads_in
from flaky_numeric.runners.pytest.outcomes import Transcript

# Not our own name, which the project may have installed in another version.
PACKAGE = "_flaky_numeric_probe"
LOADS_PROBE = ("-p", f"{PACKAGE}.trial.plugin")


@dataclass(frozen=True, slots=True)
class ProcessSetup:
    """Says where a process starts, and with which interpreter and environment."""

    root: Path
    cwd: Path
    python: str
    environment: Mapping[str, str]
    gpu_prefix: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class Launch:
    """Holds all that is needed to start one pytest process."""

    setup: ProcessSetup
    pytest_arguments: tuple[str, ...]
    plan: Plan

    @property
    def arguments(self) -> list[str]:
        return [*LOADS_PROBE, *self.pytest_arguments]

    @property
    def until_the_tests(self) -> "Launch":
        """Return a launch that is equal for all those that can take over each other's waiting process."""
        return replace(self, plan=replace(self.plan, request=self.plan.request.until_the_tests))


def inject_probe(scratch: Path) -> Path:
    """Return a new folder for `PYTHONPATH`, with a copy of the probe.

    Its subfolder `site` leads imports to another revision.
    """
    folder = Path(tempfile.mkdtemp(dir=scratch))
    # The bytecode goes along, which saves compiling the probe. What pytest has rewritten names the old paths.
    rewritten = shutil.ignore_patterns("*-pytest-*.pyc")
    shutil.copytree(Path(probe.__file__).parent, folder / PACKAGE, ignore=rewritten)
    (folder / "site").mkdir()
    shutil.copy(redirect.__file__, folder / "site" / "sitecustomize.py")
    return folder


class TrialFiles:
    """Owns the folder of one process, with its plan, its journal and its captured output."""

    def __init__(self, scratch: Path, plan: Plan, waits: bool = False) -> None:
        self._folder = Path(tempfile.mkdtemp(dir=scratch))
        self._journal, self._signal, path = (self._folder / name for name in ("journal", "go", PLAN))
        self._journal.touch()
        (self._folder / CAPTURED).mkdir()
        self._plan = replace(plan, journal=str(self._journal), wait_for=str(self._signal) if waits else None)
        path.write_text(json.dumps(asdict(self._plan)))
        self._began = path.stat().st_mtime
        self.variables = {TRIAL_VARIABLE: str(path)}

    def let_run(self, request: Request) -> None:
        """Tell a process that was started ahead that its tests may run, and what they are to be given."""
        # In one step, since a process that has only just started may be reading its plan.
        draft = self._folder / "draft"
        draft.write_text(json.dumps(asdict(replace(self._plan, request=request))))
        draft.replace(self._folder / PLAN)
        self._signal.touch()

    def transcript(self, exit_: Exit) -> Transcript:
        """Read all that the process has written, once it has ended."""
        captured = "\n".join(filter(None, map(_end_of, sorted(self._folder.glob(f"{CAPTURED}/*")))))
        reads = list(reads_in(self._folder / OPENED, exit_.read))
        journal = [event for _, event in read_events(self._journal)]
        return Transcript(journal, exit_, captured, reads, self._began)

    def close(self) -> None:
        shutil.rmtree(self._folder, ignore_errors=True)


def _end_of(path: Path) -> str:
    # A launcher may have written it as another user.
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(0, file.seek(0, os.SEEK_END) - KEPT_TEXT))
        return file.read().decode(errors="replace")
    return ""


def command_of(launch: Launch) -> list[str]:
    return [*launch.setup.gpu_prefix, launch.setup.python, "-m", "pytest", *launch.arguments]


def run_in_new_process(launch: Launch, launcher: ProcessLauncher, timeout: float) -> Transcript:
    """Run a launch in a new interpreter, with no shortcut."""
    with contextlib.closing(TrialFiles(launcher.scratch, launch.plan)) as files:
        environment = {**launch.setup.environment, **files.variables}
        return files.transcript(launcher.run(command_of(launch), launch.setup.cwd, environment, timeout))
