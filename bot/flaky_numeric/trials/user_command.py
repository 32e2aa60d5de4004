"""Runs the user's test command as it is, with the recorder within pytest's reach."""

import contextlib
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from flaky_numeric import probe
from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe import handover
from flaky_numeric.trials.family import SECONDS_TO_DIE, Family
from flaky_numeric.trials.mark import Mark

POLL_SECONDS = 0.02
# A runner kills us 7.5 s after its first signal. Interrupted, pytest prints where it was, and writes JUnit.
SECONDS_TO_UNWIND = 3


def run_command(
    command: Sequence[str], private: Path, timeout: float | None, stop: threading.Event
) -> tuple[int, str]:
    """Returns its exit code as a shell reports it, and `timeout` or `cancellation` if we ended it."""
    mark = Mark(private)
    family, environment = Family.from_now_on(mark), {**_with_recorder(os.environ, private), **mark.variables}
    try:
        process = subprocess.Popen(command, env=environment)
    except OSError as error:
        raise UnusableInput(f"{command[0]} cannot be run: {error.strerror}") from error
    mark.put_on(process.pid)
    started, ended_by = time.monotonic(), ""
    while process.poll() is None and not ended_by:
        if stop.wait(POLL_SECONDS):
            ended_by = "cancellation"
        elif timeout and time.monotonic() - started > timeout:
            ended_by = "timeout"
    if ended_by:
        family.end(SECONDS_TO_UNWIND)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(SECONDS_TO_DIE)
    code = 1 if process.returncode is None else process.returncode
    return 128 - code if code < 0 else code, ended_by


def _with_recorder(environment: Mapping[str, str], private: Path) -> dict[str, str]:
    """`steps/recorder.sh` does the same for the actions, where there may be no Python yet."""
    source, injected = Path(probe.__file__).parent, private / handover.INJECTED
    shutil.copytree(source, injected / handover.RECORDER_PACKAGE)
    shutil.copyfile(source / "loader.py", injected / f"{handover.LOADER}.py")
    added = {
        "PYTHONPATH": (":", str(injected)),
        "PYTEST_PLUGINS": (",", handover.LOADER),
        "PYTEST_ADDOPTS": (" ", f"'--junitxml={private / handover.UNRECORDED_JUNIT}'"),
    }
    extended = {
        name: separator.join(filter(None, (environment.get(name), entry)))
        for name, (separator, entry) in added.items()
    }
    return {**environment, **extended, handover.RUN_VARIABLE: str(private)}
