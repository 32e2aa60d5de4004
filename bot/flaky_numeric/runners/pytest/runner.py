"""Turns a trial into a pytest process, runs it, and judges whether its results can be trusted."""

import os
import sys
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from flaky_numeric.model.results import Target, is_test, module_of
from flaky_numeric.model.trials import Abilities, Attempt, Outcome, Revision, Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.plan import Plan
from flaky_numeric.probe.shared.conditions import HASH_SEED, RESTORABLE, WORKER_VARIABLES
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.probe.shared.paths import is_test_module
from flaky_numeric.probe.startup import redirect
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.process.scratch import has_room
from flaky_numeric.runners.project import Project, runnable
from flaky_numeric.runners.provenance.contamination import HOW_TO_COMPARE, contamination
from flaky_numeric.runners.provenance.stored import (
    KnownFolders,
    files_used_in,
    stored_outside_git,
    written_meanwhile,
)
from flaky_numeric.runners.pytest.command_line import kept_options, rootdir_options, selecting_options
from flaky_numeric.runners.pytest.counterparts import Counterparts
from flaky_numeric.runners.pytest.launch import Launch, ProcessSetup, inject_probe
from flaky_numeric.runners.pytest.outcomes import Transcript, outcome_of
from flaky_numeric.runners.pytest.repro import Commands
from flaky_numeric.runners.shortcuts.prestart import MAX_WAITING
from flaky_numeric.runners.shortcuts.shortcut import ProcessRequest
from flaky_numeric.runners.shortcuts.starter import Starter
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.tested_change import TestingTimes
from flaky_numeric.runners.trees.tested_files import TestedFiles
from flaky_numeric.runners.trees.tree import Tree

_NO_ROOM = "the disk of the temporary folder is full"


class PytestRunner:
    """Runs one trial at a time, in the checkout or in another tree, by the quickest safe way to start."""

    def __init__(
        self,
        project: Project,
        launcher: ProcessLauncher,
        trees: Trees | None = None,
        may_fork: bool = True,
        counterparts: Counterparts | None = None,
        tested: TestedFiles | None = None,
    ) -> None:
        self.abilities = Abilities(order=True, state=True, seeds=True, hides_gpus=launcher.gpus.hides_some)
        self._project, self._launcher, self._trees = project, launcher, trees
        self._counterparts = counterparts or Counterparts()
        self._tested = tested or TestedFiles()
        self._injected = inject_probe(launcher.scratch)
        self._starter = Starter(launcher, may_fork and sys.platform == "linux" and not project.launcher)
        self._neutralising: dict[str, tuple[str, ...]] = {}
        self._began = time.time()
        self.last_output = ""

    def run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        with self._launcher.trial():
            return self._run(trial, target, timeout)

    def _run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        trees, tree = self._trees, self._tree_of(trial)
        if trees and (problem := trees.lay_out(trial, self._launcher)):
            return _broken(trial, problem)
        if not (commands := self._commands(trial, target)):
            return Outcome(tuple(Attempt(test, "missing") for test in trial.victims))
        launch = self._launch(commands)
        self._look_ahead(launch, trial, target)
        transcript = self._execute(launch, commands, timeout)
        self._counterparts.learn(trial, transcript.all(events.Parameters))
        if (pairing := self._counterparts.pairing(trial)).renamed != launch.plan.renamed:
            # It has run the change's ids, which stand for other parameters in this tree.
            launch = self._launch(commands)
            transcript = self._execute(launch, commands, timeout)
        is_plain = launch.plan.only_watch or (commands.is_plain and not (trial.predecessors or trial.imports))
        if launch.plan.only_watch and not _kept_order(transcript, commands.trial):
            transcript = self._execute(self._launch(commands, by_plan=True), commands, timeout)
            is_plain = False
        self.last_output = transcript.exit.output
        if problem := self._why_worthless(transcript):
            return _broken(trial, problem)
        outcome = outcome_of(transcript, commands.trial, target.run, self._project, launch.setup.root)
        outcome = pairing.applied_to(outcome)
        if trial.fresh:
            outcome = self._with_command(outcome, commands, is_plain)
        places = KnownFolders.of(self._launcher.environment, transcript.last(events.Finish))
        if not trees:
            return replace(
                outcome,
                stored=stored_outside_git(transcript, TestingTimes(target.run.period, self._began), places),
            )
        if trees.base.has_own_build and trial.fresh and files_used_in(transcript, trees, tree, places).stored:
            # Only the base's build shows which of those files are built.
            trees.lay_out_base(self._launcher)
        used = files_used_in(transcript, trees, tree, places)
        if not tree:
            return replace(outcome, stored=used.stored)
        is_broken = any(attempt.status == "broken" for attempt in outcome.attempts)
        hint = HOW_TO_COMPARE if is_broken and not trees.base.has_own_build else ""
        edited = _edited_test_files(trees)
        return replace(
            outcome,
            stored=used.stored,
            contamination=contamination(trees, tree, transcript, used) or hint,
            has_edited_tests=_needs_any(edited, trial),
            edited_test_files=edited,
            removed_test_modules=frozenset(
                path for path in edited if is_test_module(path) and not _exists(path, self._project.root)
            ),
        )

    def _why_worthless(self, transcript: Transcript) -> str:
        """Return why the trial's results cannot be trusted, or an empty string if they can."""
        if not has_room(self._launcher.scratch):
            # A journal that breaks off would read as a crash.
            return _NO_ROOM
        path = self._tested.first_edited(transcript.reads, self._launcher.scratch)
        return f"{os.path.relpath(path, self._project.root)} was edited after the tests began" if path else ""

    def cancel_next(self) -> None:
        self._starter.ahead.close()

    def close(self) -> None:
        self._starter.close()

    def _look_ahead(self, current: Launch, trial: Trial, target: Target) -> None:
        """Get the next trials' imports under way, unless they may take GPU memory from this one."""
        ahead, servers = self._starter.ahead, self._starter.servers
        is_safe = ahead.is_safe_for(target) and not self._project.launcher
        if is_safe and (ready := list(filter(self._is_worth_starting_ahead, trial.followed_by))):
            following = filter(None, (self._commands(later, target) for later in ready[:MAX_WAITING]))
            ahead.expect(current, list(map(self._launch, following)), servers.preload)
        elif not self._neutralising:
            servers.warm_up(current)

    def _is_worth_starting_ahead(self, trial: Trial) -> bool:
        if self._starter.expects_to_fork(trial):
            return False
        # Without a build, the base takes less time to lay out than its process takes to start.
        if (trees := self._trees) and trial.revision is Revision.BASE and not trees.base.setup:
            trees.lay_out_base(self._launcher)
        return trees is None or trees.is_ready(trial)

    def _execute(self, launch: Launch, commands: Commands, timeout: float) -> Transcript:
        request = ProcessRequest(launch, commands.trial, commands.target, timeout)
        transcript, ahead = self._starter.run(request), self._starter.ahead
        if ahead.has_mixed_trees and self._read_a_new_shared_file(transcript, launch):
            # The other side's process may have written it, and that would pass for this trial's own work.
            ahead.switch_off()
            transcript = self._starter.run(request)
        # The first trial finds out what the project's `addopts` need.
        session = transcript.last(events.Session)
        self._neutralising.setdefault(commands.target.run.rootdir, session.options if session else ())
        return transcript

    def _read_a_new_shared_file(self, transcript: Transcript, launch: Launch) -> bool:
        known = KnownFolders.of(self._launcher.environment, transcript.last(events.Finish))
        return bool(written_meanwhile(transcript, known, [self._launcher.scratch, launch.setup.root]))

    def _with_command(self, outcome: Outcome, commands: Commands, is_plain: bool) -> Outcome:
        flags = self._neutralising[commands.target.run.rootdir]
        if commands.is_one_for_each:
            return replace(outcome, own_commands=commands.for_each_victim(flags))
        return replace(outcome, command=commands.with_pytest(flags) if is_plain else commands.with_replay())

    def _commands(self, trial: Trial, target: Target) -> Commands | None:
        """Return the commands for a trial, or None if its revision has none of the victims' modules."""
        tree = self._tree_of(trial)
        root = tree.root if tree else self._project.root
        if not any(_exists(module, root) for module in set(map(module_of, trial.victims))):
            return None
        options, variables = self._options(target, trial), self._variables(trial, target)
        return Commands(
            self._project, target, _with_examples(_what_exists(trial, root), target), options, variables
        )

    def _launch(self, commands: Commands, by_plan: bool = False) -> Launch:
        """Describe the process for a trial.

        Unless `by_plan`, a fresh trial runs by the command that will be printed, and the probe only watches.
        """
        trial, flags = commands.trial, self._neutralising.get(commands.target.run.rootdir)
        setup = self._setup(trial, commands.target, commands.variables)
        if (
            trial.fresh
            and commands.is_plain
            and flags is not None
            and not (by_plan or commands.is_one_for_each or self._counterparts.pairing(trial).renamed)
        ):
            return Launch(setup, tuple(commands.pytest_arguments(flags)), self._plan(commands, setup, True))
        victim = next(module for module in map(module_of, trial.victims) if _exists(module, setup.root))
        return Launch(setup, (*commands.options, commands.local(victim)), self._plan(commands, setup, False))

    def _tree_of(self, trial: Trial) -> Tree | None:
        return self._trees.tree_of(trial) if self._trees else None

    def _variables(self, trial: Trial, target: Target) -> dict[str, str]:
        """Return the recorded variables that CI had and this process lacks, and the trial's hash seed."""
        in_ci = target.run.conditions.variables if target.run.conditions else {}
        here = {} if self._project.launcher else self._launcher.environment
        lacking = {
            name: value for name, value in in_ci.items() if name in RESTORABLE and here.get(name) != value
        }
        lacking |= {
            name: value for name, value in target.run.worker_variables.items() if name in WORKER_VARIABLES
        }
        return lacking | ({} if trial.hash_seed is None else {HASH_SEED: str(trial.hash_seed)})

    def _setup(self, trial: Trial, target: Target, variables: Mapping[str, str]) -> ProcessSetup:
        root, python = self._project.root, self._project.python
        gpus = self._launcher.gpus.all_with_own_first if trial.all_gpus else {}
        environment = {**variables, **gpus, "PYTHONPATH": str(self._injected)}
        if (trees := self._trees) and (tree := trees.tree_of(trial)):
            root, python = tree.root, trees.base.python or python
            environment = self._moved_variables(tree) | environment
            environment |= tree.compile_caches | {
                "PYTHONPATH": f"{self._injected}:{self._injected / 'site'}",
                redirect.CHECKOUT_VARIABLE: str(tree.checkout),
                redirect.WORKTREE_VARIABLE: str(tree.top),
                redirect.SCRATCH_VARIABLE: str(trees.scratch),
            }
        python = runnable(trial.python or python, self._project.root)
        prefix = self._launcher.gpus.prefix(trial.all_gpus)
        return ProcessSetup(
            root, root / target.run.directory, python, {**environment, **trial.environment}, prefix
        )

    def _moved_variables(self, tree: Tree) -> dict[str, str]:
        """Point the variables that name the checkout at the tree, or the base would read the change's files.

        `probe/startup/redirect.py` does the same for imports.
        """
        inherited = {} if self._project.launcher else self._launcher.environment
        moved = {name: tree.redirected(value) for name, value in inherited.items() if name != "PYTHONPATH"}
        return {name: value for name, value in moved.items() if value != inherited[name]}

    def _options(self, target: Target, trial: Trial) -> list[str]:
        root, run = self._project.root, target.run
        options = kept_options([*run.options, *self._project.pytest_args], root / run.directory)
        if trial.lists_tests:
            options += selecting_options([*run.options, *self._project.pytest_args])
        if tree := self._tree_of(trial):
            options = [tree.redirected(option) for option in options]
        if any(option == "-c" or option.startswith(("--rootdir", "--config-file")) for option in options):
            return options
        return options + rootdir_options(root, run.rootdir, run.directory, [module_of(trial.victims[0])])

    def _plan(self, commands: Commands, setup: ProcessSetup, only_watch: bool) -> Plan:
        """Return the trial's request, with what the probe must know of the project and the tree."""
        trial, trees = commands.trial, self._trees
        return Plan(
            root=str(setup.root),
            request=trial.request,
            modules=tuple(module for module in commands.modules if _exists(module, setup.root)),
            renamed=self._counterparts.pairing(trial).renamed,
            helpers=tuple(self._project.helpers),
            lists_libraries=trial.fresh
            and bool(trial.followed_by)
            and commands.is_plain
            and not trial.predecessors,
            only_watch=only_watch,
            stores_examples=self._project.stores_examples,
            expects_gpu=commands.target.device not in (None, CPU),
            changed_names=tuple(trees.change.by_name) if trees and trees.tree_of(trial) else (),
            undo=self._launcher.undo_for_probe,
        )


def _with_examples(trial: Trial, target: Target) -> Trial:
    in_ci = {failed_test.test: failed_test.repeatable_examples for failed_test in target.run.failures}
    examples = {test: in_ci[test] for test in trial.victims if in_ci.get(test)}
    return replace(trial, examples={**examples, **trial.examples})


def _kept_order(transcript: Transcript, trial: Trial) -> bool:
    return transcript.order == (*trial.predecessors, *trial.victims) or not is_test(trial.victims[0])


def _edited_test_files(trees: Trees) -> frozenset[str]:
    return frozenset(str(Path(path).relative_to(trees.change.prefix)) for path in trees.change.edited_tests)


def _broken(trial: Trial, why: str) -> Outcome:
    return Outcome(tuple(Attempt(test, "broken", detail=why) for test in trial.victims))


def _needs_any(test_files: frozenset[str], trial: Trial) -> bool:
    """Return whether `test_files` has one of the trial's modules, or a conftest or helper for any test."""
    modules = set(map(module_of, (*trial.victims, *trial.predecessors, *trial.imports)))
    return any(path in modules or not is_test_module(path) for path in test_files)


def _exists(test: str, root: Path) -> bool:
    module = module_of(test)
    return module.endswith(".py") and (root / module).is_file()


def _what_exists(trial: Trial, root: Path) -> Trial:
    """Leave out the predecessors and imports whose modules are not under `root`.

    The base may lack a module, and CI may have run one that is not in this checkout.
    """
    found = {
        module for module in set(map(module_of, trial.predecessors + trial.imports)) if _exists(module, root)
    }
    predecessors = tuple(test for test in trial.predecessors if module_of(test) in found)
    return replace(trial, predecessors=predecessors, imports=tuple(filter(found.__contains__, trial.imports)))
