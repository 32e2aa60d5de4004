"""Starts a fork server, which `probe/trial/server.py` implements, and asks it for a child for each trial."""

import contextlib
import json
import select
import tempfile
from collections.abc import Sequence

from flaky_numeric.probe.shared.conditions import HASH_SEED
from flaky_numeric.runners.process.kill import TAG_LIMIT, ProcessTag, ProcessTree
from flaky_numeric.runners.process.launcher import SECONDS_TO_UNWIND, Exit, ProcessLauncher, end_trial
from flaky_numeric.runners.pytest.launch import PACKAGE, Launch, ProcessSetup, TrialFiles
from flaky_numeric.runners.pytest.outcomes import Transcript

# `-c` puts the working directory on the path, and the libraries must not be looked for there.
_START = f"import sys; sys.path[:] = filter(None, sys.path); from {PACKAGE}.trial.server import main; main()"


class ForkServer:
    """Talks to one server process through its standard input and output."""

    def __init__(
        self,
        launcher: ProcessLauncher,
        setup: ProcessSetup,
        preload: Sequence[str],
        libraries: Sequence[str] = (),
        project_launch: Launch | None = None,
    ) -> None:
        """Start a server that imports `preload`, and then `libraries` or, by `project_launch`, the project.

        After the libraries or the project, the server checks that it can still fork, and ends if it cannot.
        """
        self._launcher = launcher
        self._exit_code: int | None = None
        # Forks share their server's hash seed, so the change's server and the base's get the same one.
        environment = {HASH_SEED: launcher.environment.get(HASH_SEED, "0"), **setup.environment}
        # A hash seed that we chose must not pass to the tests' own children.
        unset = [] if HASH_SEED in {*launcher.environment, *setup.environment} else [HASH_SEED]
        if project_launch:
            environment |= TrialFiles(launcher.scratch, project_launch.plan).variables
        startup = {
            "preload": preload,
            "libraries": libraries,
            "unset": unset,
            "arguments": project_launch and project_launch.arguments,
        }
        with tempfile.NamedTemporaryFile("w", dir=launcher.scratch, delete=False) as file:
            json.dump(startup, file)
        command = [setup.python, "-c", _START, file.name]
        self._process = launcher.start(command, setup.cwd, environment, has_pipes=True)
        self._requests, self._replies = self._process.started.stdin, self._process.started.stdout

    def run(self, launch: Launch, preload: Sequence[str], timeout: float) -> Transcript:
        """Run a trial in a new child. Raise OSError if the server has ended or does not answer."""
        tree = ProcessTree.from_now_on(ProcessTag.for_new_trial(self._launcher.scratch))
        with contextlib.closing(TrialFiles(self._launcher.scratch, launch.plan)) as files:
            request = {
                "preload": preload,
                "environment": files.variables | tree.tag.variables,
                "limit": TAG_LIMIT and [TAG_LIMIT, tree.tag.limit],
                "arguments": launch.arguments,
            }
            try:
                return files.transcript(self._fork(json.dumps(request), tree, timeout))
            except OSError:
                # Otherwise the next trial would take a late reply for its own.
                self.close()
                raise

    def _fork(self, request: str, tree: ProcessTree, timeout: float) -> Exit:
        if not self._requests or self._requests.closed:
            raise BrokenPipeError
        self._process.log.file.truncate(0)
        self._requests.write(request.encode() + b"\n")
        child = self._launcher.wait(self._reply, timeout)
        if child is None:
            raise TimeoutError
        tree.adopt(child)
        self._exit_code = None
        try:
            code = self._launcher.wait(self._poll_child, timeout)
        finally:
            end_trial(tree, is_running=self._exit_code is None)
        exit_ = self._process.exit(code)
        # The server waits for as long as a child that cannot be killed lives.
        if self._launcher.wait(self._poll_child, SECONDS_TO_UNWIND) is None:
            self.close()
        return exit_

    def _poll_child(self) -> int | None:
        if self._exit_code is None:
            self._exit_code = self._reply()
        return self._exit_code

    def _reply(self) -> int | None:
        """Return the server's next number, or None if it has sent none yet."""
        assert self._replies
        if not select.select([self._replies], [], [], 0)[0]:
            return None
        line = self._replies.readline().strip()
        if not line.lstrip(b"-").isdigit():
            raise BrokenPipeError
        return int(line)

    def close(self) -> None:
        self._process.close()
