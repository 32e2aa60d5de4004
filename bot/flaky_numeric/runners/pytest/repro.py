"""Writes a pytest trial as a command that a person can paste."""

import posixpath
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from flaky_numeric.model.results import Target, module_of
from flaky_numeric.model.trials import Trial, as_in_ci
from flaky_numeric.runners.project import Project

# More tests than this are not spelled out where `--as-in` says the same.
MAX_LIST_LENGTH = 50


@dataclass(frozen=True, slots=True)
class Commands:
    """Writes the commands for one trial: with plain pytest where that will do, and else with `replay`."""

    project: Project
    target: Target
    trial: Trial
    options: Sequence[str]
    variables: Mapping[str, str]
    """The environment variables that the trial is given beyond those of the shell."""

    @property
    def modules(self) -> list[str]:
        """Return all the modules that the trial imports, in CI's order."""
        position = {module: index for index, module in enumerate(self.target.run.test_modules)}
        return sorted(self._modules_as_named, key=lambda module: position.get(module, -1))

    @property
    def _modules_as_named(self) -> list[str]:
        named = map(module_of, (*self.trial.imports, *self.trial.predecessors, *self.trial.victims))
        return [module for module in dict.fromkeys(named) if module.endswith(".py")]

    @property
    def is_plain(self) -> bool:
        """Return whether pytest alone can run the trial."""
        return self._only_names_tests and self._retried.isdisjoint(self.trial.victims)

    @property
    def _retried(self) -> set[str]:
        """Return the tests that pytest would pass on a retry. No flag switches off a test's own marker."""
        return {failed.test for failed in self.target.run.failures if failed.passed_on_retry}

    @property
    def _only_names_tests(self) -> bool:
        trial = self.trial
        is_short = len(trial.predecessors) + len(trial.imports) <= MAX_LIST_LENGTH
        rest = replace(trial, predecessors=(), imports=(), hash_seed=None, all_gpus=False, same_start=False)
        return is_short and rest == Trial(trial.victims)

    @property
    def is_one_for_each(self) -> bool:
        """Return whether the trial stands for each of several victims running alone."""
        trial = self.trial
        is_plain = bool(trial.parts) or replace(self, trial=replace(trial, examples={}))._only_names_tests
        return is_plain and len(trial.victims) > 1 and not (trial.predecessors or trial.imports)

    def for_each_victim(self, neutralising: Sequence[str]) -> dict[str, str]:
        """Return for each victim the command that runs it alone. `neutralising` undoes the `addopts`."""
        if self.trial.parts:
            return {part.victims[0]: replace(self, trial=part).with_replay() for part in self.trial.in_turn}
        start = [self._python, "-m", "pytest", *self.options, *neutralising]
        return {
            test: replace(self, trial=Trial((test,), examples={test: examples})).with_replay()
            if (examples := self.trial.examples.get(test, ())) or test in self._retried
            else self._in_directory([*start, self.local(test)])
            for test in self.trial.victims
        }

    def local(self, test: str) -> str:
        """Return a test's id relative to the directory in which pytest starts."""
        module, separator, name = test.partition("::")
        path = posixpath.relpath(module, self.target.run.directory)
        return ("./" if path.startswith(("-", "@")) else "") + path + separator + name

    def pytest_arguments(self, neutralising: Sequence[str]) -> list[str]:
        """Return the arguments with which plain pytest imports and runs the trial's tests in their order."""
        tests = (*self.trial.predecessors, *self.trial.victims)
        modules, with_tests = self.modules, set(map(module_of, tests))
        imported = [module for module in modules if module not in with_tests]
        early = [module for module in imported if modules.index(module) < modules.index(module_of(tests[-1]))]
        # pytest imports the modules of the tests that are named before those that are given whole.
        earlier_tests = self.target.case.earlier_tests if self.target.case else ()
        first_tests = {module_of(test): test for test in reversed(earlier_tests)}
        targets = (
            *(first_tests.get(module, module) for module in early),
            *tests,
            *(module for module in imported if module not in early),
        )
        deselected = [
            f"--deselect={posixpath.relpath(module, self.target.run.rootdir)}" for module in imported
        ]
        return [*self.options, *neutralising, *map(self.local, targets), *deselected]

    def with_pytest(self, neutralising: Sequence[str]) -> str:
        """Return the trial as a shell command that calls pytest."""
        return self._in_directory([self._python, "-m", "pytest", *self.pytest_arguments(neutralising)])

    def with_replay(self) -> str:
        """Return the trial as a shell command that calls `flaky-numeric replay`."""
        trial, project, case = self.trial, self.project, self.target.case
        python = [] if project.python == "python" else [f"--python={self._python}"]
        launcher = [f"--launcher={shlex.join(project.launcher)}"] if project.launcher else []
        needs_results = trial.predecessors or trial.imports or trial.random_states
        if case and needs_results and replace(trial, all_gpus=False, examples={}) == as_in_ci(case):
            given = [f"--pytest-args={shlex.join(project.pytest_args)}"] if project.pytest_args else []
            python = [f"--python={project.python}"] if python else []
            return shlex.join([*_REPLAY, case.test, f"--as-in={case.run.source}", *given, *python, *launcher])
        imports = trial.imports if self.modules == self._modules_as_named else self.modules
        words = [
            *map(self.local, trial.victims),
            *(f"--import={self.local(module)}" for module in imports),
            *(f"--after={self.local(test)}" for test in trial.predecessors),
            *(f"--example={example}" for example in trial.examples.get(trial.victims[0], ())),
            *(f"--seed={seed}" for seed in trial.seeds),
            *([f"--repeat={trial.repeats}"] if trial.repeats > 1 else []),
            *(["--global-seeds-only"] if trial.global_seeds_only else []),
            *(["--seed-imports"] if trial.seed_imports else []),
            *([f"--fill-memory={trial.fill}"] if trial.fill else []),
            *([f"--pytest-args={shlex.join(self.options)}"] if self.options else []),
        ]
        return self._in_directory([*_REPLAY, *words, *python, *launcher])

    @property
    def _python(self) -> str:
        python = self.project.python
        is_relative = "/" in python and not python.startswith("/")
        return "./" + posixpath.relpath(python, self.target.run.directory) if is_relative else python

    def _in_directory(self, words: Sequence[str]) -> str:
        directory = self.target.run.directory
        assignments = (f"{name}={shlex.quote(value)}" for name, value in self.variables.items())
        command = " ".join([*assignments, shlex.join(words)])
        return command if directory == "." else f"(cd {shlex.quote(directory)} && {command})"


_REPLAY = ("flaky-numeric", "replay")
