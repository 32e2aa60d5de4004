"""Starting the project's processes, here or through a launcher, and making sure that they end."""

import contextlib
import fcntl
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

from flaky_numeric.model.results import Failure
from flaky_numeric.results.messages.faults import fault_kind
from flaky_numeric.trials.environment import inherited
from flaky_numeric.trials.gpus import GpuShare

POLL_SECONDS = 0.01
SECONDS_TO_UNWIND = 2
UNLIMITED = 10**6
# As a shell reports it.
NOT_STARTED = 127
OUTPUT_LIMIT = 1_000_000

# What is added to this goes in front of what is there.
_SEARCH_PATH = "PYTHONPATH"


class Stopped(Exception):
    """The triage was told to stop while a process was running."""


@dataclass(frozen=True, slots=True)
class Exit:
    code: int | None
    """Negative for a signal; None where the time ran out."""
    output: str
    """The end of its standard output and error."""

    @property
    def last_error(self) -> str:
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or [f"exit code {self.code}"])[-1][:300]

    def death(self) -> Failure:
        """For the test that was running when the process ended."""
        if self.code is None:
            return Failure("timeout", "It did not end within --trial-timeout.")
        printed = fault_kind(self.output[-20_000:])
        kind = printed if printed in ("device-fault", "out-of-memory", "timeout") else "crash"
        return Failure(kind, f"The process died with code {self.code}.")


@dataclass(frozen=True, slots=True)
class ProcessLauncher:
    """Where the trials of one device run."""

    scratch: Path
    """A folder that the launched processes see under the same path."""
    prefix: tuple[str, ...] = ()
    """The user's `--launcher`."""
    gpus: GpuShare = field(default_factory=GpuShare)
    stop: threading.Event = field(default_factory=threading.Event)
    environment: Mapping[str, str] = field(default_factory=inherited, repr=False)

    def run(self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> Exit:
        """Run to the end, with `environment` added."""
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                if self.prefix:
                    script = Path(folder, "trial.sh")
                    script.write_text(_script(argv, cwd, {**self.gpus.own, **environment}, timeout))
                    argv, environment = [*self.prefix, "sh", str(script)], {}
                with contextlib.closing(self.start(argv, cwd, environment)) as process:
                    return process.finish(timeout)
        except OSError as error:
            return Exit(NOT_STARTED, f"{error.filename or argv[0]}: {error.strerror}")

    def start(self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str]) -> "Process":
        """On this machine, whatever the prefix."""
        log = Log(self.scratch)
        started = subprocess.Popen(
            argv,
            cwd=cwd,
            env=self.child_environment(environment),
            stdin=subprocess.DEVNULL,
            stdout=log.file,
            stderr=log.file,
            start_new_session=True,
        )
        return Process(started, log, self)

    def child_environment(self, added: Mapping[str, str]) -> dict[str, str]:
        environment = {**self.environment, **self.gpus.own, **added}
        if _SEARCH_PATH in added and self.environment.get(_SEARCH_PATH):
            environment[_SEARCH_PATH] += os.pathsep + self.environment[_SEARCH_PATH]
        return environment

    def wait(self, poll: Callable[[], int | None], timeout: float) -> int | None:
        deadline = time.monotonic() + timeout
        while (code := poll()) is None and time.monotonic() < deadline:
            if self.stop.wait(POLL_SECONDS):
                raise Stopped
        return code


class Log:
    """Takes a process's standard output and error."""

    def __init__(self, scratch: Path) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0, dir=scratch)  # noqa: SIM115
        # So that it can be emptied while a process is writing to it.
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)

    def tail(self) -> str:
        size = os.fstat(self.file.fileno()).st_size
        return os.pread(self.file.fileno(), OUTPUT_LIMIT, max(0, size - OUTPUT_LIMIT)).decode(
            errors="replace"
        )


@dataclass(frozen=True, slots=True)
class Process:
    _started: "subprocess.Popen[bytes]"
    _log: Log
    _launcher: ProcessLauncher

    def finish(self, timeout: float) -> Exit:
        code = self._launcher.wait(self._started.poll, timeout)
        self._end()
        return Exit(code, self._log.tail())

    def close(self) -> None:
        self._end()
        self._log.file.close()

    def _end(self) -> None:
        end_group(self._started.pid, self._started.poll)
        self._started.wait()


def end_group(leader: int, poll: Callable[[], int | None]) -> None:
    """Interrupt a process that still runs, then kill its group.

    Killed outright, a build of `cpp_extension` leaves a lock behind on which every later job would hang.
    """
    try:
        if poll() is None:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(leader, signal.SIGINT)
            deadline = time.monotonic() + SECONDS_TO_UNWIND
            while poll() is None and time.monotonic() < deadline:
                time.sleep(POLL_SECONDS)
    finally:
        kill_group(leader)


def kill_group(leader: int) -> None:
    """Also after a clean exit: a worker that a test left behind would keep its hold on the GPU."""
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _script(argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> str:
    """A file, because launchers disagree on quoting and pass on neither directory nor environment.

    Killing `ssh` or `docker` here ends nothing over there, so the script keeps the time too.
    """
    variables = " ".join(
        shlex.quote(f"{name}={value}") + (f'"${{{name}:+:${name}}}"' if name == _SEARCH_PATH else "")
        for name, value in environment.items()
    )
    limit = f"timeout -s INT -k {SECONDS_TO_UNWIND} {math.ceil(timeout) + 1}"
    return f"cd {shlex.quote(str(cwd))} && exec {limit} env {variables} {shlex.join(argv)}\n"
