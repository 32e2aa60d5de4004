"""Runs the user's test command as it is, with the recorder within pytest's reach."""

import contextlib
import os
import re
import shutil
import subprocess
import sys
import threading
import time
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path

from flaky_numeric import probe
from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.protocol import handover
from flaky_numeric.runners.process.kill import SECONDS_TO_DIE, ProcessTag, ProcessTree
from flaky_numeric.runners.process.leftovers import RUNNING_COMMAND

POLL_SECONDS = 0.02
# Interrupted, pytest prints where it was, and writes JUnit. After a signal, the report needs time too.
SECONDS_TO_UNWIND = {"timeout": 3, "cancellation": 2}

# Where the project says something of JUnit itself, our option must not override that.
_CONFIGURATION = ("pytest.ini", "pytest.toml", "pyproject.toml", "setup.cfg", "tox.ini")
_OWN_JUNIT = re.compile(r"(?:--|no:)junit-?xml")


def install_recorder(private: Path) -> None:
    """Copy the recorder into the private folder. The actions do the same in `recorder.sh`."""
    source, injected = Path(probe.__file__).parent, private / handover.INJECTED
    for file in (*source.rglob("*.py"), *source.rglob(f"*.{sys.implementation.cache_tag}.pyc")):
        copy = injected / handover.RECORDER_PACKAGE / file.relative_to(source)
        copy.parent.mkdir(parents=True, exist_ok=True)
        # The bytecode saves compiling the recorder, and is valid only while the sources keep their times.
        shutil.copy2(file, copy)
    shutil.copyfile(source / "startup" / "loader.py", injected / f"{handover.LOADER}.py")
    for statement in (handover.NOTHING_LOST, handover.NOTHING_FAILED):
        (private / statement).touch()


def run_command(
    command: Sequence[str], private: Path | None, timeout: float | None, stop: threading.Event
) -> tuple[int, str]:
    """Run the command. Return its exit code as a shell reports it, and what ended it if we did.

    That is `timeout`, `cancellation`, or else empty. The folder `private` holds the recorder. Without that
    folder, the command runs unrecorded.
    """
    # The command has a tag of its own, since what it leaves running when it ends is the user's.
    tag = ProcessTag(private / RUNNING_COMMAND if private else Path(uuid.uuid4().hex))
    if private:
        with contextlib.suppress(OSError):
            tag.scratch.mkdir()
    tree = ProcessTree.from_now_on(tag)
    environment = {
        **(_with_recorder(os.environ, private, command) if private else os.environ),
        **tag.variables,
    }
    try:
        # The shell may have opened files for the command, as for `7>log` or `<(list-tests)`.
        process = subprocess.Popen(command, env=environment, close_fds=False)
    except OSError as error:
        raise UnusableInput(f"{command[0]} cannot be run: {error.strerror}") from error
    tag.put_on(process.pid)
    started, ended_by = time.monotonic(), ""
    while process.poll() is None and not ended_by:
        if stop.wait(POLL_SECONDS):
            ended_by = "cancellation"
        elif timeout and time.monotonic() - started > timeout:
            ended_by = "timeout"
    if ended_by:
        tree.end(SECONDS_TO_UNWIND[ended_by])
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_DIE)
    elif 0 <= process.returncode <= 128:
        # After a crash the folder stays, so that workers which hold on to a GPU are ended with the run.
        shutil.rmtree(tag.scratch, ignore_errors=True)
    code = 1 if process.returncode is None else process.returncode
    return 128 - code if code < 0 else code, ended_by


def _with_recorder(environment: Mapping[str, str], private: Path, command: Sequence[str]) -> dict[str, str]:
    """Return the environment with the variables that make any pytest under the command load the recorder."""
    added = {
        "PYTHONPATH": (":", str(private / handover.INJECTED)),
        "PYTEST_PLUGINS": (",", handover.LOADER),
        "PYTEST_ADDOPTS": (" ", f"'--junitxml={private / handover.UNRECORDED_JUNIT}'"),
    }
    configuration = (path.read_text(errors="replace") for path in map(Path, _CONFIGURATION) if path.is_file())
    if any(map(_OWN_JUNIT.search, (*command, environment.get("PYTEST_ADDOPTS", ""), *configuration))):
        del added["PYTEST_ADDOPTS"]
    extended = {
        name: separator.join(filter(None, (environment.get(name), entry)))
        for name, (separator, entry) in added.items()
    }
    return {**environment, **extended, handover.RUN_VARIABLE: str(private)}
