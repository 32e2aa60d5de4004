"""Our end of `probe/server.py`."""

import contextlib
import json
import select
import subprocess
import tempfile
from collections.abc import Sequence

from flaky_numeric.probe.conditions import HASH_SEED
from flaky_numeric.trials.launches import PACKAGE, Exchange, Launch, Place
from flaky_numeric.trials.outcomes import Transcript
from flaky_numeric.trials.processes import Exit, Log, ProcessLauncher, end_group

# `-c` puts the working directory on the path, and the libraries must not be looked for there.
_START = f"import sys; sys.path[:] = filter(None, sys.path); from {PACKAGE}.server import main; main()"


class ForkServer:
    def __init__(
        self,
        launcher: ProcessLauncher,
        place: Place,
        preload: Sequence[str],
        libraries: Sequence[str] = (),
        own: Launch | None = None,
    ) -> None:
        """It imports `preload`, and then `libraries` or, by a launch of its `own`, the project.

        After those two it checks that it can still fork, and ends if it cannot.
        """
        self._launcher, self._log = launcher, Log(launcher.scratch)
        self._exit_code: int | None = None
        # Forks share their server's hash seed, so the change's server and the base's get the same one.
        environment = {HASH_SEED: launcher.environment.get(HASH_SEED, "0"), **place.environment}
        # The one that we chose must not pass to the tests' own children.
        unset = [] if HASH_SEED in {*launcher.environment, *place.environment} else [HASH_SEED]
        environment |= Exchange(launcher.scratch, own.plan).variables if own else {}
        start = {
            "preload": preload,
            "libraries": libraries,
            "unset": unset,
            "arguments": own and own.arguments,
        }
        with tempfile.NamedTemporaryFile("w", dir=launcher.scratch, delete=False) as file:
            json.dump(start, file)
        self._process = subprocess.Popen(
            [place.python, "-c", _START, file.name],
            cwd=place.cwd,
            env=launcher.child_environment(environment),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=self._log.file,
            bufsize=0,
            start_new_session=True,
        )

    def run(self, launch: Launch, preload: Sequence[str], timeout: float) -> Transcript:
        """Raises OSError if the server has ended or does not answer."""
        with contextlib.closing(Exchange(self._launcher.scratch, launch.plan)) as exchange:
            request = {"preload": preload, "environment": exchange.variables, "arguments": launch.arguments}
            return exchange.transcript(self._fork(json.dumps(request), timeout))

    def _fork(self, request: str, timeout: float) -> Exit:
        assert self._process.stdin
        self._log.file.truncate(0)
        self._process.stdin.write(request.encode() + b"\n")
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
        return Exit(code, self._log.tail())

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
        end_group(self._process.pid, self._process.poll)
        with contextlib.suppress(OSError):
            self._process.communicate()
        self._log.file.close()
