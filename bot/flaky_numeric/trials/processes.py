"""Starting the project's processes, here or through a launcher, and making sure that they end."""

import contextlib
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

POLL_SECONDS = 0.01
OUTPUT_LIMIT = 1_000_000

# The job's credentials, and the files through which a process steers later steps of the workflow.
_WITHHELD = (
    "ACTIONS_",
    "INPUT_",
    "GH_TOKEN",
    "GH_ENTERPRISE_TOKEN",
    "GITHUB_TOKEN",
    "GITHUB_ENV",
    "GITHUB_OUTPUT",
    "GITHUB_PATH",
    "GITHUB_STATE",
    "GITHUB_STEP_SUMMARY",
)


class Stopped(Exception):
    """The triage was told to stop while a process was running."""


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    """Negative for a signal; None where the time ran out."""
    output: str
    """The end of its standard output and error."""


@dataclass(frozen=True, slots=True)
class Machine:
    """Where the trials of one device run."""

    scratch: Path
    """A folder that the launched processes see under the same path."""
    launcher: tuple[str, ...] = ()
    environment: Mapping[str, str] = field(default_factory=dict)
    """What selects the device."""
    stop: threading.Event = field(default_factory=threading.Event)

    def run(self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> Exit:
        """Run to the end, with `environment` added. Raises OSError if the program cannot be started."""
        with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
            log = Path(folder, "output")
            if self.launcher:
                script = Path(folder, "trial.sh")
                script.write_text(_script(argv, cwd, {**self.environment, **environment}, timeout))
                argv, environment = [*self.launcher, "sh", str(script)], {}
            with log.open("wb") as output:
                process = subprocess.Popen(
                    argv,
                    cwd=cwd,
                    env=self.child_environment(environment),
                    stdin=subprocess.DEVNULL,
                    stdout=output,
                    stderr=output,
                    start_new_session=True,
                )
            try:
                code = self.wait(process.poll, timeout)
            finally:
                kill_group(process.pid)
                process.wait()
            return Exit(code, tail(log))

    def child_environment(self, added: Mapping[str, str]) -> dict[str, str]:
        inherited = {name: value for name, value in os.environ.items() if not name.startswith(_WITHHELD)}
        return {**inherited, **self.environment, **added}

    def wait(self, poll: Callable[[], int | None], timeout: float) -> int | None:
        deadline = time.monotonic() + timeout
        while (code := poll()) is None and time.monotonic() < deadline:
            if self.stop.wait(POLL_SECONDS):
                raise Stopped
        return code


def kill_group(leader: int) -> None:
    """Also after a clean exit: a worker that a test left behind would keep its hold on the GPU."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def tail(log: Path) -> str:
    with log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - OUTPUT_LIMIT))
        return file.read().decode(errors="replace")


def _script(argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> str:
    """A file, because launchers disagree on quoting and pass on neither directory nor environment.

    Killing `ssh` or `docker` here ends nothing over there, so the script keeps the time too.
    """
    variables = [f"{name}={value}" for name, value in environment.items()]
    limit = ["timeout", "-s", "KILL", str(math.ceil(timeout) + 1)]
    return f"cd {shlex.quote(str(cwd))} && exec {shlex.join([*limit, 'env', *variables, *argv])}\n"
