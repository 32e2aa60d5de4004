"""Starts the project's processes, here or through a launcher, and makes sure that they end."""

import contextlib
import fcntl
import functools
import math
import os
import shlex
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

from flaky_numeric.runners.gpus import GpuShare
from flaky_numeric.runners.process import syscalls
from flaky_numeric.runners.process.guard import Guard, ProcessObserver, Stamp
from flaky_numeric.runners.process.kill import POLL_SECONDS, ProcessTag, ProcessTree
from flaky_numeric.runners.project import inherited

T = TypeVar("T")

SECONDS_TO_UNWIND = 2
# The time to unwind for processes that a test left behind. They would keep their hold on the GPU through the
# next trials.
SECONDS_FOR_STRAGGLERS = 0.2
UNLIMITED = 10**6
# The exit code that a shell gives for a command that cannot be started.
NOT_STARTED = 127
OUTPUT_LIMIT = 1_000_000

# An addition to this variable goes in front of its inherited value.
_SEARCH_PATH = "PYTHONPATH"


class Stopped(Exception):
    """Signals that the triage was told to stop while a process was running, or files were copied."""


def until_stopped(stop: threading.Event, items: Iterable[T]) -> Iterator[T]:
    """Yield the items, and raise `Stopped` as soon as the event is set."""
    for item in items:
        if stop.is_set():
            raise Stopped
        yield item


@dataclass(frozen=True, slots=True)
class Exit:
    """Describes how a process ended."""

    code: int | None
    """The exit code: negative for a signal, and None where the time ran out."""
    output: str
    """The end of the process's standard output and error."""
    read: Mapping[str, Stamp] = field(default_factory=dict, repr=False)
    """The files that the process and its descendants opened for reading, where the kernel tells."""

    @property
    def last_error(self) -> str:
        """Return the last line of output that mentions an error, or else the last line."""
        lines = [line.strip() for line in self.output.splitlines() if line.strip()]
        errors = [line for line in lines if "error" in line.lower()]
        return (errors or lines or [f"exit code {self.code}"])[-1][:300]


@dataclass(frozen=True, slots=True)
class ProcessLauncher:
    """Starts the processes of one device's trials."""

    scratch: Path
    """A folder that the launched processes see under the same path."""
    prefix: tuple[str, ...] = ()
    """The user's `--launcher`."""
    gpus: GpuShare = field(default_factory=GpuShare)
    stop: threading.Event = field(default_factory=threading.Event)
    environment: Mapping[str, str] = field(default_factory=inherited, repr=False)
    guard: Guard | None = None

    @property
    def hears_system_calls(self) -> bool:
        """Return whether the kernel tells the guard what the processes do. A launcher's are elsewhere."""
        return self.guard is not None and not self.prefix and syscalls.can_be_observed()

    @property
    def undo_for_probe(self) -> tuple[str, tuple[str, ...], float] | None:
        """Return the fields of the undo log, if it falls to the probe to keep it."""
        if not self.guard or self.hears_system_calls:
            return None
        return self.guard.log.scratch, self.guard.log.projects, self.guard.began

    def trial(self) -> contextlib.AbstractContextManager[None]:
        """Return the context for one trial, after which the user's files are as they were."""
        return self.guard.trial() if self.guard else contextlib.nullcontext()

    def run(self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> Exit:
        """Run a command to its end, with `environment` added to the launcher's own."""
        try:
            with tempfile.TemporaryDirectory(dir=self.scratch) as folder:
                if self.prefix:
                    process = self._launch(Path(folder, "trial.sh"), argv, cwd, environment, timeout)
                else:
                    process = self.start(argv, cwd, environment)
                with contextlib.closing(process):
                    return process.finish(timeout)
        except OSError as error:
            return Exit(NOT_STARTED, f"{error.filename or argv[0]}: {error.strerror}")

    def start(
        self, argv: Sequence[str], cwd: Path, environment: Mapping[str, str], has_pipes: bool = False
    ) -> "Process":
        """Start a command on this machine, whatever the prefix, and do not wait for it.

        With pipes, only the command's standard error goes to the log.
        """
        tag = ProcessTag.for_new_trial(self.scratch)
        return self._start(argv, cwd, environment, tag, ProcessTree.from_now_on(tag), has_pipes)

    def _launch(
        self, script: Path, argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float
    ) -> "Process":
        """Start a command through the user's `--launcher`, by way of a shell script."""
        tag = ProcessTag.for_new_trial(self.scratch)
        variables = {**self.gpus.own, **environment, **tag.variables}
        script.write_text(_watchdog(script, tag) + _script(argv, cwd, variables, timeout))
        # The launcher gets only the folder's tag, since it may leave a connection that other trials share.
        command = [*self.prefix, "sh", str(script)]
        return self._start(command, cwd, {}, ProcessTag(self.scratch), ProcessTree.from_now_on(tag))

    def _start(
        self,
        argv: Sequence[str],
        cwd: Path,
        environment: Mapping[str, str],
        tag: ProcessTag,
        tree: ProcessTree,
        has_pipes: bool = False,
    ) -> "Process":
        log = OutputLog(self.scratch)
        observer = ProcessObserver(self.guard) if self.guard and self.hears_system_calls else None
        popen: Callable[..., subprocess.Popen[bytes]] = subprocess.Popen
        started = (functools.partial(syscalls.start, observer=observer) if observer else popen)(
            argv,
            cwd=cwd,
            env=self.child_environment({**environment, **tag.variables}),
            stdin=subprocess.PIPE if has_pipes else subprocess.DEVNULL,
            stdout=subprocess.PIPE if has_pipes else log.file,
            stderr=log.file,
            bufsize=0,
            start_new_session=True,
            preexec_fn=_heed_interrupts if signal.getsignal(signal.SIGINT) is signal.SIG_IGN else None,
        )
        tag.put_on(started.pid)
        tree.adopt(started.pid)
        return Process(started, log, observer, tree, self)

    def child_environment(self, added: Mapping[str, str]) -> dict[str, str]:
        """Return a child's whole environment. An added `PYTHONPATH` goes before the inherited one."""
        environment = {**self.environment, **self.gpus.own, **added}
        if _SEARCH_PATH in added and self.environment.get(_SEARCH_PATH):
            environment[_SEARCH_PATH] += os.pathsep + self.environment[_SEARCH_PATH]
        return environment

    def wait(self, poll: Callable[[], int | None], timeout: float) -> int | None:
        """Poll until there is a result, or return None at the timeout. Raise `Stopped` if told to stop."""
        deadline = time.monotonic() + timeout
        while (code := poll()) is None and time.monotonic() < deadline:
            if self.stop.wait(POLL_SECONDS):
                raise Stopped
        return code


class OutputLog:
    """Collects a process's standard output and error."""

    def __init__(self, scratch: Path) -> None:
        self.file = tempfile.TemporaryFile("a+b", buffering=0, dir=scratch)  # noqa: SIM115
        # Appending lets the file be emptied while a process is writing to it.
        fcntl.fcntl(self.file, fcntl.F_SETFL, os.O_APPEND)

    def tail(self) -> str:
        size = os.fstat(self.file.fileno()).st_size
        return os.pread(self.file.fileno(), OUTPUT_LIMIT, max(0, size - OUTPUT_LIMIT)).decode(
            errors="replace"
        )


@dataclass(slots=True)
class Process:
    """Holds a started process, with its log and all that it has started in turn."""

    started: "subprocess.Popen[bytes]"
    log: OutputLog
    _observer: ProcessObserver | None
    _tree: ProcessTree
    _launcher: ProcessLauncher
    _has_ended: bool = False

    def finish(self, timeout: float) -> Exit:
        """Wait for the process, end whatever is left of its tree, and describe how it ended."""
        code = self._launcher.wait(self.started.poll, timeout)
        self._end()
        return self.exit(code)

    def exit(self, code: int | None) -> Exit:
        """Describe the end of the process or, for a fork server, of its latest child."""
        return Exit(code, self.log.tail(), self._observer.take_reads() if self._observer else {})

    def close(self) -> None:
        self._end()
        for file in filter(None, (self.started.stdin, self.started.stdout, self.log.file)):
            file.close()

    def _end(self) -> None:
        if not self._has_ended:
            end_trial(self._tree, is_running=self.started.poll() is None)
            # Never `wait`: a process that is stuck in a driver may not have died.
            self.started.poll()
            self._has_ended = True


def _heed_interrupts() -> None:
    """Stop ignoring SIGINT in a new child, so that it can be told to unwind before it is killed.

    A shell's background job ignores SIGINT, and `exec` keeps an ignored signal ignored.
    """
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def end_trial(tree: ProcessTree, is_running: bool) -> None:
    """End a trial's processes. They get longer to unwind if the trial itself is still running."""
    tree.end(SECONDS_TO_UNWIND if is_running else SECONDS_FOR_STRAGGLERS)


def _watchdog(script: Path, tag: ProcessTag) -> str:
    """Return shell code that ends the trial's processes, wherever it runs, once the script is removed."""
    [(name, value)] = tag.variables.items()
    tagged = f"$(grep -lszx {name}={value} /proc/[0-9]*/environ | cut -d/ -f3)"
    return (
        f"(while [ -e {shlex.quote(str(script))} ]; do sleep 1; done\n"
        f" kill -INT {tagged}; sleep {SECONDS_TO_UNWIND}; kill -KILL {tagged}"
        ") </dev/null >/dev/null 2>&1 &\n"
    )


def _script(argv: Sequence[str], cwd: Path, environment: Mapping[str, str], timeout: float) -> str:
    """Return a shell script that runs a command in its directory, with its variables and a time limit.

    It takes a file, because launchers disagree on quoting and pass on neither directory nor environment.
    Killing `ssh` or `docker` here ends nothing on the remote side, so the script keeps the time too.
    """
    variables = " ".join(
        shlex.quote(f"{name}={value}") + (f'"${{{name}:+:${name}}}"' if name == _SEARCH_PATH else "")
        for name, value in environment.items()
    )
    limit = f"timeout -s INT -k {SECONDS_TO_UNWIND} {math.ceil(timeout) + 1}"
    return f"cd {shlex.quote(str(cwd))} && exec {limit} env {variables} {shlex.join(argv)}\n"
