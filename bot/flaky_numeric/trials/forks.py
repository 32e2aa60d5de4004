"""Runs trials in forks of a process that has done their imports, for as long as that proves safe."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from flaky_numeric.model.results import Case, module_of
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.devices import CPU
from flaky_numeric.probe.plan import Plan
from flaky_numeric.results import events
from flaky_numeric.trials.bad_forks import may_be_a_forks_fault
from flaky_numeric.trials.fork_server import ForkServer
from flaky_numeric.trials.import_statements import come_first, leading_imports
from flaky_numeric.trials.launches import Launch, Place
from flaky_numeric.trials.outcomes import Transcript
from flaky_numeric.trials.processes import ProcessLauncher

# Each holds a copy of torch in memory.
MAX_SERVERS = 8
# Forking after the project's import has more ways to go wrong, so it has to save at least this much.
SLOW_IMPORT_SECONDS = 1.0


class Forks:
    def __init__(self, launcher: ProcessLauncher, is_possible: bool) -> None:
        self.preload: list[str] = []
        """The libraries that trials have loaded, of those that are safe to load before a fork."""
        self.is_on = is_possible
        self._launcher, self._may_import_project, self._may_import_libraries = launcher, True, True
        self._libraries: tuple[str, ...] = ()
        self._servers: dict[str, ForkServer] = {}
        self._slow_modules: set[str] = set()
        self._uses: Counter[str] = Counter()
        self._on_gpu: set[str] = set()
        self._was_doubted = False

    def warm_up(self, launch: Launch) -> None:
        """Start loading torch, if the victim's source shows that it will be needed."""
        place = launch.place
        source = (place.root / launch.plan.modules[-1]).read_bytes()
        if self.is_on and b"import torch" in source and not (place.cwd / "torch").exists():
            self.preload += ["torch", *(["torch.distributed.tensor"] if b"assert_close" in source else [])]
            self._server(place)

    def learn_from(self, trial: Trial, case: Case, transcript: Transcript) -> None:
        # The new process that took a doubted fork's place shows whether forking was to blame.
        if self._was_doubted and not self._is_doubtful(transcript, trial, case):
            self._stop_forking()
        self._was_doubted = False
        if not transcript.is_fork and _is_alone(trial) and (device := transcript.last(events.Device)):
            self._on_gpu.difference_update(trial.victims)
            self._on_gpu.update(trial.victims if device.name != CPU else ())
        if not (finish := transcript.last(events.Finish)):
            return
        self.preload = list(dict.fromkeys([*self.preload, *finish.preloadable]))
        self._libraries = finish.libraries or self._libraries
        if _is_alone(trial) and finish.import_seconds > SLOW_IMPORT_SECONDS:
            self._slow_modules.update(map(module_of, trial.victims))
        # A library that is loaded already would not see what the project sets before importing it.
        if _is_alone(trial) and finish.moved_variables:
            self._stop_forking()

    def run(self, launch: Launch, trial: Trial, case: Case, timeout: float) -> Transcript | None:
        """None where the trial needs a process of its own."""
        self._uses[repr(launch.place)] += 1
        # Most hash seeds are used once, and a server for one trial saves nothing.
        is_single_use = trial.hash_seed is not None and self._uses[repr(launch.place)] == 1
        if not self.is_on or trial.environment or trial.python or is_single_use:
            return None
        if trial.libraries_first and self._libraries and self._may_import_libraries:
            forked = self._try(self._server(launch.place, self._libraries), launch, trial, case, timeout)
            self._may_import_libraries = forked is not None
        elif own := self._project_server_launch(launch, trial):
            forked = self._try(self._server(launch.place, own=own), launch, trial, case, timeout)
            self._may_import_project = forked is not None or not _is_alone(trial)
        else:
            forked = None
        if forked:
            return replace(forked, is_fork=True, shares_imports=True)
        try:
            forked = self._server(launch.place).run(launch, self.preload, timeout)
        except OSError:
            self._stop_forking()
            return None
        self._was_doubted = self._is_doubtful(forked, trial, case)
        return None if self._was_doubted else replace(forked, is_fork=True)

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _try(
        self, server: ForkServer, launch: Launch, trial: Trial, case: Case, timeout: float
    ) -> Transcript | None:
        """None if the server or its child gave up, or if forking may have changed the result."""
        try:
            forked = server.run(launch, [], timeout)
        except OSError:
            return None
        return forked if forked.all(events.Start) and not self._is_doubtful(forked, trial, case) else None

    def _is_doubtful(self, transcript: Transcript, trial: Trial, case: Case) -> bool:
        return may_be_a_forks_fault(transcript, trial, case, self._on_gpu.issuperset(trial.victims))

    def _project_server_launch(self, launch: Launch, trial: Trial) -> Launch | None:
        """That of a server which has imported the project as this trial would."""
        module, root = module_of(trial.victims[0]), launch.place.root
        needs_own_imports = (
            trial.independent or trial.seed_imports or trial.global_seeds_only or trial.set_before_import
        )
        is_usual = trial.revision is Revision.CHANGE and trial.hash_seed is None
        if needs_own_imports or not (is_usual and self._may_import_project and module in self._slow_modules):
            return None
        statements = leading_imports(root / module)
        if not come_first(statements, (root / module for module in launch.plan.modules)):
            return None
        return replace(launch, plan=Plan("", str(root), [module], [], serve_after=statements))

    def _server(self, place: Place, libraries: Sequence[str] = (), own: Launch | None = None) -> ForkServer:
        key = repr((own or place, libraries))
        server = self._servers.pop(key, None) or ForkServer(
            self._launcher, place, self.preload, libraries, own
        )
        if len(self._servers) == MAX_SERVERS:
            self._servers.pop(next(iter(self._servers))).close()
        self._servers[key] = server
        return server

    def _stop_forking(self) -> None:
        self.is_on = False
        self.close()


def _is_alone(trial: Trial) -> bool:
    return not trial.predecessors and not trial.imports
