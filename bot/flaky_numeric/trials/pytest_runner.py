"""Runs trials with pytest, in the project's interpreter, with the probe injected."""

import json
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from flaky_numeric import probe
from flaky_numeric.model.results import Case, is_test, module_of
from flaky_numeric.model.trials import Abilities, Attempt, Outcome, Revision, Trial
from flaky_numeric.probe import redirect
from flaky_numeric.probe.conditions import HASH_SEED, RESTORABLE
from flaky_numeric.probe.devices import CPU
from flaky_numeric.probe.layout import is_test_module
from flaky_numeric.probe.plan import TRIAL_VARIABLE, Plan, Tree
from flaky_numeric.results import events
from flaky_numeric.trials.commands import Commands
from flaky_numeric.trials.contamination import HOW_TO_COMPARE, contamination
from flaky_numeric.trials.forks import ForkServer
from flaky_numeric.trials.outcomes import Transcript, outcome_of
from flaky_numeric.trials.processes import ProcessLauncher
from flaky_numeric.trials.project import Project, runnable
from flaky_numeric.trials.pytest_options import kept_options, rootdir_options
from flaky_numeric.trials.worktree import Worktrees

# Not our own name, which the project may have installed in another version.
PACKAGE = "_flaky_numeric_probe"
# There is one for each revision and hash seed, and each holds a copy of torch in memory.
MAX_SERVERS = 8

_BAD_FORK = re.compile(r"forked subprocess|initialization (?:error|failed)|autograd's threading")


@dataclass(frozen=True, slots=True)
class _Place:
    """Where, and with what, a process starts."""

    root: Path
    cwd: Path
    python: str
    environment: Mapping[str, str]


class PytestRunner:
    def __init__(
        self,
        project: Project,
        launcher: ProcessLauncher,
        trees: Worktrees | None = None,
        may_fork: bool = True,
    ) -> None:
        self.abilities = Abilities(order=True, state=True, seeds=True, hides_gpus=bool(launcher.gpus.own))
        self._project, self._launcher, self._trees = project, launcher, trees
        self._injected = Path(tempfile.mkdtemp(dir=launcher.scratch))
        shutil.copytree(
            Path(probe.__file__).parent, self._injected / PACKAGE, ignore=shutil.ignore_patterns("*.pyc")
        )
        (self._injected / "site").mkdir()
        shutil.copy(redirect.__file__, self._injected / "site" / "sitecustomize.py")
        self._may_fork = may_fork and sys.platform == "linux" and not project.launcher
        self._servers: dict[str, ForkServer] = {}
        self._preload: list[str] = []
        self._neutralising: dict[str, tuple[str, ...]] = {}
        self.last_output = ""

    def run(self, trial: Trial, case: Case, timeout: float) -> Outcome:
        trees = self._trees_for(trial)
        if trees and (problem := trees.prepare(trial.revision, self._launcher)):
            return Outcome(tuple(Attempt(test, "broken", detail=problem) for test in trial.victims))
        variables = self._variables(trial, case)
        place = self._place(trial, case, variables)
        existing = _what_exists(trial, place.root)
        if not any(_exists(victim, place.root) for victim in trial.victims):
            return Outcome(tuple(Attempt(test, "missing") for test in trial.victims))
        commands = Commands(self._project, case, existing, self._options(case, trial), variables)
        transcript, command = self._confirm(commands, place, timeout) if trial.fresh else (None, None)
        transcript = transcript or self._run_planned(commands, place, timeout)
        self.last_output = transcript.exit.output
        outcome = replace(outcome_of(transcript, existing, case, self._project, place.root), command=command)
        if not trees:
            return outcome
        is_broken = any(attempt.status == "broken" for attempt in outcome.attempts)
        hint = HOW_TO_COMPARE if is_broken and not trees.is_built else ""
        return replace(
            outcome,
            contamination=contamination(trees, transcript.last(events.Finish)) or hint,
            has_edited_tests=_has_edited_tests(trees, trial),
        )

    def close(self) -> None:
        while self._servers:
            self._servers.popitem()[1].close()

    def _trees_for(self, trial: Trial) -> Worktrees | None:
        return None if trial.revision is Revision.CHANGE else self._trees

    def _variables(self, trial: Trial, case: Case) -> dict[str, str]:
        """The listed variables that CI had and this process lacks, and the trial's own hash seed."""
        in_ci = case.run.conditions.variables if case.run.conditions else {}
        here = {} if self._project.launcher else os.environ
        lacking = {
            name: value for name, value in in_ci.items() if name in RESTORABLE and here.get(name) != value
        }
        return lacking | ({} if trial.hash_seed is None else {HASH_SEED: str(trial.hash_seed)})

    def _place(self, trial: Trial, case: Case, variables: Mapping[str, str]) -> _Place:
        root, python = self._project.root, self._project.python
        gpus = self._launcher.gpus.all_with_own_first if trial.all_gpus else {}
        environment = {**variables, **gpus, "PYTHONPATH": str(self._injected)}
        if trees := self._trees_for(trial):
            root, python = trees.root(trial.revision), trees.python or python
            environment |= trees.compile_caches(trial.revision) | {
                "PYTHONPATH": f"{self._injected}:{self._injected / 'site'}",
                redirect.CHECKOUT_VARIABLE: str(trees.checkout),
                redirect.WORKTREE_VARIABLE: str(trees.top(trial.revision)),
            }
        return _Place(
            root, root / case.run.directory, runnable(trial.python or python, self._project.root), environment
        )

    def _options(self, case: Case, trial: Trial) -> list[str]:
        root, run = self._project.root, case.run
        options = kept_options([*run.options, *self._project.pytest_args], root / run.directory)
        if any(option == "-c" or option.startswith(("--rootdir", "--config-file")) for option in options):
            return options
        return options + rootdir_options(root, run.rootdir, run.directory, [module_of(trial.victims[0])])

    def _confirm(self, commands: Commands, place: _Place, timeout: float) -> tuple[Transcript, str]:
        """In a fresh process, by the plainest command that keeps the order."""
        trial, rootdir = commands.trial, commands.case.run.rootdir
        if not commands.is_plain:
            return self._start(commands, place, timeout), commands.with_replay()
        if rootdir not in self._neutralising:
            # The first trial finds out what the project's `addopts` need. Meanwhile torch can be loading.
            self._warm_up(place, trial)
            transcript = self._start(commands, place, timeout)
            session = transcript.last(events.Session)
            self._neutralising[rootdir] = session.options if session else ()
            if not trial.predecessors and not trial.imports:
                return transcript, commands.with_pytest(self._neutralising[rootdir])
        flags = self._neutralising[rootdir]
        transcript = self._start(commands, place, timeout, commands.pytest_arguments(flags))
        if transcript.order == (*trial.predecessors, *trial.victims) or not is_test(trial.victims[0]):
            return transcript, commands.with_pytest(flags)
        return self._start(commands, place, timeout), commands.with_replay()

    def _run_planned(self, commands: Commands, place: _Place, timeout: float) -> Transcript:
        if self._may_fork and not commands.trial.environment and not commands.trial.python:
            try:
                forked = self._start(commands, place, timeout, server=self._server(place))
                if not _may_be_the_forks_fault(forked, commands):
                    return forked
            except OSError:
                self._stop_forking()
        return self._start(commands, place, timeout)

    def _start(
        self,
        commands: Commands,
        place: _Place,
        timeout: float,
        printed: list[str] | None = None,
        server: ForkServer | None = None,
    ) -> Transcript:
        """With `printed`, those arguments choose the tests, and the probe only watches."""
        with tempfile.TemporaryDirectory(dir=self._launcher.scratch) as folder:
            journal, plan = Path(folder, "journal"), Path(folder, "plan.json")
            journal.touch()
            plan.write_text(
                json.dumps(asdict(self._plan(commands, place, journal, only_watch=bool(printed))))
            )
            victim = commands.local(module_of(commands.trial.victims[0]))
            arguments = ["-p", f"{PACKAGE}.trial", *(printed or [*commands.options, victim])]
            if server:
                # The hash seed that we chose for the server must not pass to the tests' own children.
                unset = [] if HASH_SEED in {*os.environ, *place.environment} else [HASH_SEED]
                exit_ = server.run(
                    arguments, {TRIAL_VARIABLE: str(plan)}, unset, self._preload, Path(folder, "log"), timeout
                )
            else:
                environment = {**place.environment, **commands.trial.environment, TRIAL_VARIABLE: str(plan)}
                exit_ = self._launcher.run(
                    [place.python, "-m", "pytest", *arguments], place.cwd, environment, timeout
                )
            transcript = Transcript(list(events.read_events(journal)), exit_)
        if finish := transcript.last(events.Finish):
            self._preload = list(dict.fromkeys([*self._preload, *finish.preloadable]))
            # A library that is loaded already would not see what the project sets before importing it.
            if finish.moved_variables and not commands.trial.predecessors and not commands.trial.imports:
                self._stop_forking()
        return transcript

    def _plan(self, commands: Commands, place: _Place, journal: Path, only_watch: bool) -> Plan:
        trial, trees = commands.trial, self._trees_for(commands.trial)
        return Plan(
            journal=str(journal),
            root=str(place.root),
            modules=[module for module in commands.modules if _exists(module, place.root)],
            victims=list(trial.victims),
            predecessors=list(trial.predecessors),
            settings=dict(trial.settings),
            set_before_import=trial.set_before_import,
            random_states={test: dict(state) for test, state in trial.random_states.items()},
            repeats=1 if trial.seeds else trial.repeats,
            seeds=[seed for seed in trial.seeds for _ in range(trial.repeats)],
            global_seeds_only=trial.global_seeds_only,
            seed_imports=trial.seed_imports,
            fill=trial.fill,
            fill_lines=list(map(str, trial.fill_lines)),
            locate=list(trial.locate),
            only_watch=only_watch,
            expects_gpu=commands.case.device not in (None, CPU),
            tree=_tree(trees, trial.revision) if trees else None,
        )

    def _warm_up(self, place: _Place, trial: Trial) -> None:
        source = (place.root / module_of(trial.victims[0])).read_bytes()
        if self._may_fork and b"import torch" in source and not (place.cwd / "torch").exists():
            self._preload += ["torch", *(["torch.distributed.tensor"] if b"assert_close" in source else [])]
            self._server(place)

    def _server(self, place: _Place) -> ForkServer:
        key = repr(place)
        if key not in self._servers:
            if len(self._servers) == MAX_SERVERS:
                self._servers.pop(next(reversed(self._servers))).close()
            # Forks share their server's hash seed, so the change's server and the base's get the same one.
            environment = {HASH_SEED: os.environ.get(HASH_SEED, "0"), **place.environment}
            self._servers[key] = ForkServer(
                self._launcher, place.python, PACKAGE, place.cwd, environment, self._preload
            )
        return self._servers[key]

    def _stop_forking(self) -> None:
        self._may_fork = False
        self.close()


def _tree(trees: Worktrees, revision: Revision) -> Tree:
    overlay = set(trees.overlay(revision))
    changed = [path for path in trees.changed if path.endswith(".py") and path not in overlay]
    is_clean = revision in (Revision.CLEAN_BASE, Revision.CLEAN_CHANGE)
    copied = [] if is_clean else trees.copied
    return Tree(str(trees.top(revision)), str(trees.checkout), changed, copied, trees.base_time)


def _has_edited_tests(trees: Worktrees, trial: Trial) -> bool:
    """Whether the change edits one of the trial's modules, or a conftest or helper that any may use."""
    root = trees.root(Revision.BASE).relative_to(trees.top(Revision.BASE))
    modules = {str(root / module_of(name)) for name in (*trial.victims, *trial.predecessors, *trial.imports)}
    return any(path in modules or not is_test_module(path) for path in trees.overlay(Revision.BASE_LIBRARY))


def _exists(test: str, root: Path) -> bool:
    module = module_of(test)
    return module.endswith(".py") and (root / module).is_file()


def _what_exists(trial: Trial, root: Path) -> Trial:
    """The base may lack a module, and CI may have run one that is not in this checkout."""
    found = {
        module for module in set(map(module_of, trial.predecessors + trial.imports)) if _exists(module, root)
    }
    predecessors = tuple(test for test in trial.predecessors if module_of(test) in found)
    return replace(trial, predecessors=predecessors, imports=tuple(filter(found.__contains__, trial.imports)))


def _may_be_the_forks_fault(forked: Transcript, commands: Commands) -> bool:
    """A forked child can hang, or find no GPU and skip."""
    finish = forked.last(events.Finish)
    ends = [end for end in forked.all(events.End) if end.test in commands.trial.victims]
    return (
        (forked.exit.code is None and commands.case.failure.kind != "timeout")
        or bool(finish and finish.moved_variables)
        or any(end.skip or _BAD_FORK.search("".join(end.failures)) for end in ends)
    )
