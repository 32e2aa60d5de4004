"""Runs trials in forks of a process that has done their imports, for as long as that proves safe."""

import re
from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.model.results import Target, module_of
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.plan import SPOILT_FORK, Plan
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.pytest.launch import Launch, ProcessSetup
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.shortcuts.fork_server import ForkServer
from flaky_numeric.runners.shortcuts.import_statements import imports_come_first, leading_imports
from flaky_numeric.runners.shortcuts.shortcut import ProcessRequest

# Each server holds a copy of torch in memory.
MAX_SERVERS = 8
# Forking after the project's import has more ways to go wrong, so it has to save at least this much.
SLOW_IMPORT_SECONDS = 1.0

_BAD_FORK = re.compile(r"forked subprocess|initialization (?:error|failed)|autograd's threading")


class ServerPool:
    """Holds the fork servers of one device, and what all kinds of fork need to know of earlier trials."""

    def __init__(self, launcher: ProcessLauncher, may_fork: bool) -> None:
        self.is_on = may_fork
        self.preload: list[str] = []
        """The libraries that trials have loaded, of those that are safe to load before a fork."""
        self._launcher = launcher
        # The tests that used a GPU when they last ran alone in a process that was not forked.
        self._tests_on_gpu: set[str] = set()
        self._servers: dict[str, ForkServer] = {}
        self._first_request_at: dict[str, ProcessRequest] = {}

    def warm_up(self, launch: Launch) -> None:
        """Start loading torch, if the victim's source shows that it will be needed."""
        setup = launch.setup
        source = (setup.root / launch.plan.modules[-1]).read_bytes()
        if self.is_on and b"import torch" in source and not (setup.cwd / "torch").exists():
            self.preload += ["torch", *(["torch.distributed.tensor"] if b"assert_close" in source else [])]
            self.server(setup)

    def admits(self, request: ProcessRequest) -> bool:
        """Return whether the trial may be forked at all."""
        trial = request.trial
        if trial.fresh:
            return False
        is_first_here = self._first_request_at.setdefault(repr(request.launch.setup), request) is request
        # Most hash seeds are used once, and a server for one trial saves nothing.
        is_single_use = trial.hash_seed is not None and is_first_here
        return self.is_on and not (trial.environment or trial.python or is_single_use)

    def server(
        self, setup: ProcessSetup, libraries: Sequence[str] = (), project_launch: Launch | None = None
    ) -> ForkServer:
        """Return the server with these imports. To make room for a new one, end the least recently used."""
        key = repr((project_launch or setup, libraries))
        server = self._servers.pop(key, None) or ForkServer(
            self._launcher, setup, self.preload, libraries, project_launch
        )
        if len(self._servers) == MAX_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        self._servers[key] = server
        return server

    def run_sharing_imports(self, server: ForkServer, request: ProcessRequest) -> Transcript | None:
        """Run the trial in a fork of a server that has imported more than `preload`.

        Return None if the server or its child gave up, or if forking may have changed the result.
        """
        try:
            transcript = server.run(request.launch, [], request.timeout)
        except OSError:
            return None
        if not transcript.all(events.Start) or self.is_suspect(request, transcript):
            return None
        return replace(transcript, is_fork=True, shares_imports=True)

    def is_suspect(self, request: ProcessRequest, transcript: Transcript) -> bool:
        """Return whether the result is of a kind that forking can cause."""
        had_gpu = self._tests_on_gpu.issuperset(request.trial.victims)
        return may_be_a_forks_fault(transcript, request.trial, request.target, had_gpu)

    def learn_from(self, trial: Trial, transcript: Transcript) -> None:
        """Note which device and libraries a finished trial used, and whether its imports rule out forks."""
        if not transcript.is_fork and _is_alone(trial) and (device := transcript.last(events.Device)):
            if device.name == CPU:
                self._tests_on_gpu.difference_update(trial.victims)
            else:
                self._tests_on_gpu.update(trial.victims)
        if finish := transcript.last(events.Finish):
            self.preload = list(dict.fromkeys([*self.preload, *finish.preloadable]))
            # A library that is loaded already would not see what the project sets before importing it.
            if _is_alone(trial) and finish.moved_variables:
                self.switch_off()

    def switch_off(self) -> None:
        """End the servers, and fork no further trial."""
        self.is_on = False
        self.close()

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()


class ForkAfterTorch:
    """Forks after torch and numpy are imported. Each child imports the project itself.

    Where even this fork is unsafe, so are the others, and it switches the whole pool off.
    """

    def __init__(self, pool: ServerPool) -> None:
        self._pool = pool
        self._was_suspect = False

    def run(self, request: ProcessRequest) -> Transcript | None:
        if not self._pool.admits(request):
            return None
        try:
            server = self._pool.server(request.launch.setup)
            transcript = server.run(request.launch, self._pool.preload, request.timeout)
        except OSError:
            self._pool.switch_off()
            return None
        self._was_suspect = self._pool.is_suspect(request, transcript)
        return None if self._was_suspect else replace(transcript, is_fork=True)

    def learn_from(self, request: ProcessRequest, transcript: Transcript) -> None:
        # The new process that took a suspect fork's place shows whether forking was to blame.
        if self._was_suspect and not self._pool.is_suspect(request, transcript):
            self._pool.switch_off()
        self._was_suspect = False


class ForkAfterLibraries:
    """Forks after all installed libraries that the project imports, for a trial that allows it."""

    def __init__(self, pool: ServerPool) -> None:
        self._pool = pool
        self._libraries: Sequence[str] = ()
        self._has_failed = False

    def run(self, request: ProcessRequest) -> Transcript | None:
        is_wanted = request.trial.libraries_first and self._libraries and not self._has_failed
        if not (is_wanted and self._pool.admits(request)):
            return None
        server = self._pool.server(request.launch.setup, self._libraries)
        transcript = self._pool.run_sharing_imports(server, request)
        self._has_failed = transcript is None
        return transcript

    def learn_from(self, request: ProcessRequest, transcript: Transcript) -> None:
        if (finish := transcript.last(events.Finish)) and finish.libraries:
            self._libraries = finish.libraries


class ForkAfterProject:
    """Forks after the conftests and the test module's leading imports, where those are slow."""

    def __init__(self, pool: ServerPool) -> None:
        self._pool = pool
        self._slow_modules: set[str] = set()
        self._has_failed = False

    def run(self, request: ProcessRequest) -> Transcript | None:
        if self._has_failed or not self._pool.admits(request):
            return None
        if not (project_launch := self._launch_of_server(request.launch, request.trial)):
            return None
        server = self._pool.server(request.launch.setup, project_launch=project_launch)
        transcript = self._pool.run_sharing_imports(server, request)
        # With other tests in the trial, the failure may be theirs, and not the server's.
        self._has_failed = transcript is None and _is_alone(request.trial)
        return transcript

    def learn_from(self, request: ProcessRequest, transcript: Transcript) -> None:
        finish = transcript.last(events.Finish)
        if finish and _is_alone(request.trial) and finish.import_seconds > SLOW_IMPORT_SECONDS:
            self._slow_modules.update(map(module_of, request.trial.victims))

    def is_slow_to_import(self, trial: Trial) -> bool:
        return module_of(trial.victims[0]) in self._slow_modules

    def _launch_of_server(self, launch: Launch, trial: Trial) -> Launch | None:
        """Return the launch of a server that imports the project as this trial would, if one can."""
        module, root = module_of(trial.victims[0]), launch.setup.root
        needs_own_imports = (
            trial.independent or trial.seed_imports or trial.global_seeds_only or trial.set_before_import
        )
        is_usual = trial.revision is Revision.CHANGE and trial.hash_seed is None
        if needs_own_imports or not (is_usual and self.is_slow_to_import(trial)):
            return None
        statements = leading_imports(root / module)
        if not imports_come_first(statements, (root / collected for collected in launch.plan.modules)):
            return None
        plan = Plan(str(root), modules=(module,), helpers=launch.plan.helpers, serve_after=tuple(statements))
        return replace(launch, plan=plan)


def may_be_a_forks_fault(transcript: Transcript, trial: Trial, target: Target, had_gpu: bool) -> bool:
    """Return whether the trial ended in a way that forking can cause.

    `had_gpu` says whether the victims have used a GPU in a process that was not forked.
    """
    finish, device = transcript.last(events.Finish), transcript.last(events.Device)
    ends, imports = transcript.all(events.End), transcript.all(events.Import)
    victims = {*trial.victims, *map(module_of, trial.victims)}
    # The predecessors count too: one that fails for being forked has not left behind what it would have.
    texts = [text for end in ends for text in (*end.failures, end.output)]
    texts += [*(event.text for event in imports), transcript.captured]
    return (
        (transcript.exit.code is None and not target.has_timed_out)
        or transcript.exit.code == SPOILT_FORK
        or bool(finish and finish.moved_variables)
        or bool(had_gpu and device and device.name == CPU)
        or any(end.skip and end.test in victims for end in ends)
        or any(event.status == "skipped" and event.module in victims for event in imports)
        or any(map(_BAD_FORK.search, texts))
    )


def _is_alone(trial: Trial) -> bool:
    return not trial.predecessors and not trial.imports
