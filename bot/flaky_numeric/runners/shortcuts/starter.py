"""Gives each trial a process: by the first shortcut that suits the trial, or else a new one."""

from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.pytest.launch import run_in_new_process
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.shortcuts.forks import (
    ForkAfterLibraries,
    ForkAfterProject,
    ForkAfterTorch,
    ServerPool,
)
from flaky_numeric.runners.shortcuts.prestart import Prestarter
from flaky_numeric.runners.shortcuts.shortcut import ProcessRequest, Shortcut


class Starter:
    """Holds the shortcuts of one device. `tests/benchmarks/starts.py` measures what each saves."""

    def __init__(self, launcher: ProcessLauncher, may_fork: bool) -> None:
        self._launcher = launcher
        self.servers = ServerPool(launcher, may_fork)
        self.ahead = Prestarter(launcher)
        self._after_project = ForkAfterProject(self.servers)
        # The shortcuts that have done the most imports come first.
        self._shortcuts: tuple[Shortcut, ...] = (
            self.ahead,
            ForkAfterLibraries(self.servers),
            self._after_project,
            ForkAfterTorch(self.servers),
        )

    def run(self, request: ProcessRequest) -> Transcript:
        transcript = self._by_shortcut(request) or run_in_new_process(
            request.launch, self._launcher, request.timeout
        )
        for shortcut in self._shortcuts:
            shortcut.learn_from(request, transcript)
        self.servers.learn_from(request.trial, transcript)
        return transcript

    def expects_to_fork(self, trial: Trial) -> bool:
        """Return whether the trial will probably get a quick fork, so that starting it ahead is wasted."""
        is_quick = trial.libraries_first or not self._after_project.is_slow_to_import(trial)
        return self.servers.is_on and is_quick and not trial.fresh and trial.hash_seed is None

    def close(self) -> None:
        self.ahead.close()
        self.servers.close()

    def _by_shortcut(self, request: ProcessRequest) -> Transcript | None:
        for shortcut in self._shortcuts:
            if transcript := shortcut.run(request):
                return transcript
        return None
