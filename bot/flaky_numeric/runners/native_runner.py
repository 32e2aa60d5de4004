"""Runs trials with a runner other than pytest. It can choose tests and an environment, and nothing inside."""

import re
import shlex
import tempfile
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import Target
from flaky_numeric.model.trials import Abilities, Attempt, Outcome, Trial
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.results.junit import read_junit
from flaky_numeric.results.messages import read_failure
from flaky_numeric.results.node_ids import Checkout
from flaky_numeric.runners.deaths import death
from flaky_numeric.runners.gpus import NAME_QUERIES
from flaky_numeric.runners.presets import JUNIT, Preset
from flaky_numeric.runners.process.launcher import Exit, ProcessLauncher
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.provenance.contamination import plain_contamination
from flaky_numeric.runners.provenance.reads import Read
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.lines import moved_lines

_STARTED = re.compile(r"^(?:\[ RUN +\]|test) (\S+)", re.M)


class NativeRunner:
    def __init__(
        self,
        preset: Preset,
        program: Sequence[str],
        project: Project,
        launcher: ProcessLauncher,
        trees: Trees | None,
    ) -> None:
        self.abilities = Abilities(order=preset.shares_process, hides_gpus=launcher.gpus.hides_some)
        self._preset, self._program = preset, program
        self._project, self._launcher, self._trees = project, launcher, trees

    def run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        with self._launcher.trial():
            return self._run(trial, target, timeout)

    def _run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        tree = self._trees.tree_of(trial) if self._trees else None
        trees = self._trees if tree else None
        problem = trees.lay_out(trial, self._launcher) if trees else ""
        if trial.settings or trial.python:
            problem = "only pytest's trials can be given a setting or an interpreter"
        if problem:
            return Outcome(tuple(Attempt(test, "broken", detail=problem) for test in trial.victims))

        tests = (*trial.predecessors, *trial.victims)
        words = self._preset.command([*self._program, *target.run.options], tests)
        with tempfile.TemporaryDirectory(dir=self._launcher.scratch) as folder:
            junit = Path(folder, "results.xml")
            argv = [word.replace(JUNIT, str(junit)) for word in (*words, *self._preset.reporting)]
            root = tree.root if tree else self._project.root
            gpus = self._launcher.gpus.all_with_own_first if trial.all_gpus else {}
            argv = [*self._launcher.gpus.prefix(trial.all_gpus), *argv]
            exit_ = self._launcher.run(argv, root, {**gpus, **trial.environment}, timeout)
            reported = self._from_output(exit_, tests) if self._preset.results else self._from_junit(junit)
        attempts = [
            reported.get(test) or _attempt_without_result(test, exit_, tests) for test in trial.victims
        ]
        moved = None
        if tree and (case := target.case):
            moved = moved_lines({case.test: case.location}, self._project.root, root).get(case.test)
        is_built = trees is None or trees.base.has_own_build or self._preset.builds_itself
        reads = (Read(path, "unknown", *stamp) for path, stamp in exit_.read.items())
        hint = "" if is_built else "To compare, build the base with `--base-setup COMMAND`."
        return Outcome(
            attempts=tuple(map(moved.attempt, attempts) if moved else attempts),
            ran=tuple(test for test in trial.predecessors if test in reported),
            device=self._device,
            command=_printed_command(words, exit_),
            contamination=hint or (plain_contamination(trees, reads) if trees else ""),
        )

    def cancel_next(self) -> None:
        """Do nothing, since no process is started ahead."""

    def close(self) -> None:
        """Do nothing, since no process outlives its trial."""

    def _from_output(self, exit_: Exit, tests: Sequence[str]) -> dict[str, Attempt]:
        assert self._preset.results
        reported = {}
        for test, (status, text) in self._preset.results(exit_, tests).items():
            failure = read_failure(text, "", text, self._project.patterns) if status == "failed" else None
            reported[test] = Attempt(test, status, failure, failure.measurement if failure else None)
        return reported

    def _from_junit(self, path: Path) -> dict[str, Attempt]:
        try:
            run = read_junit(path, path.name, Checkout(self._project.root), self._project.patterns)
        except (UnusableInput, OSError):
            return {}
        reported = {test: Attempt(test, "skipped" if test in run.skipped else "passed") for test in run.tests}
        return reported | {
            failed.test: Attempt(failed.test, "failed", failed.failure, failed.failure.measurement)
            for failed in run.failures
        }

    @cached_property
    def _device(self) -> str:
        """Return the machine's first GPU, since the test cannot be asked which it used."""
        for query, first_gpu in NAME_QUERIES:
            answer = self._launcher.run(query, self._project.root, {}, 30)
            if answer.code == 0 and (name := first_gpu(answer.output)):
                return name
        return CPU


def _attempt_without_result(test: str, exit_: Exit, tests: Sequence[str]) -> Attempt:
    if exit_.code == 0:
        return Attempt(test, "missing")
    started = _STARTED.findall(exit_.output)
    was_running = test.endswith(started[-1].replace(".", "::")) if started else len(tests) == 1
    has_died = (
        exit_.code is None or exit_.code < 0 or exit_.code > 128 or "signal" in exit_.last_error.lower()
    )
    if was_running and has_died:
        return Attempt(test, "failed", death(exit_), has_died=True)
    return Attempt(test, "broken", detail=exit_.last_error)


def _printed_command(words: Sequence[str], exit_: Exit) -> str:
    """Return the command for users, which writes a throwaway JUnit file and fails with 1 as pytest does."""
    command = shlex.join(word.replace(JUNIT, "rerun.xml") for word in words)
    return command if exit_.code in (0, 1) else f"{command} || false"
