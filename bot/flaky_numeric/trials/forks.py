"""Our end of `probe/server.py`: trials that start without paying for `import torch`."""

import contextlib
import json
import select
import subprocess
from collections.abc import Mapping, Sequence
from pathlib import Path

from flaky_numeric.trials.processes import Exit, ProcessLauncher, end_group, kill_group, tail

# `-c` puts the working directory on the path, and the libraries must not be looked for there.
_START = "import sys; sys.path[:] = filter(None, sys.path); from {package}.server import main; main()"


class ForkServer:
    def __init__(
        self,
        launcher: ProcessLauncher,
        python: str,
        package: str,
        cwd: Path,
        environment: Mapping[str, str],
        preload: Sequence[str],
    ) -> None:
        self._launcher = launcher
        self._exit_code: int | None = None
        self._process = subprocess.Popen(
            [python, "-c", _START.format(package=package), *preload],
            cwd=cwd,
            env=launcher.child_environment(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            bufsize=0,
            start_new_session=True,
        )

    def run(
        self,
        arguments: Sequence[str],
        environment: Mapping[str, str],
        unset: Sequence[str],
        preload: Sequence[str],
        log: Path,
        timeout: float,
    ) -> Exit:
        """Raises OSError if the server has died or does not answer."""
        assert self._process.stdin
        log.touch()
        request = {
            "preload": preload,
            "log": str(log),
            "environment": environment,
            "unset": unset,
            "arguments": arguments,
        }
        self._process.stdin.write(json.dumps(request).encode() + b"\n")
        child = self._launcher.wait(self._reply, timeout)
        if child is None:
            raise TimeoutError
        self._exit_code = None
        try:
            code = self._launcher.wait(self._poll_child, timeout)
        finally:
            end_group(child, self._poll_child)
        # Or the next trial would take this one's exit code for its id.
        self._launcher.wait(self._poll_child, timeout)
        return Exit(code, tail(log))

    def _poll_child(self) -> int | None:
        if self._exit_code is None:
            self._exit_code = self._reply()
        return self._exit_code

    def _reply(self) -> int | None:
        assert self._process.stdout
        if not select.select([self._process.stdout], [], [], 0)[0]:
            return None
        line = self._process.stdout.readline().strip()
        if not line.lstrip(b"-").isdigit():
            raise BrokenPipeError
        return int(line)

    def close(self) -> None:
        kill_group(self._process.pid)
        with contextlib.suppress(OSError):
            self._process.communicate()
