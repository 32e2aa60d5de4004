"""Runs cold trials, which get a view of their own without the files that earlier processes have stored."""

import os
import shutil
import tempfile
import time
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath

from flaky_numeric.model.results import Target
from flaky_numeric.model.trials import Outcome, Revision, Trial
from flaky_numeric.runners.interface import Runner
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.copying import hide

# Each attempt may show more files to hide, or that a hidden file is the test's data.
MAX_ATTEMPTS = 3


@dataclass(frozen=True, slots=True)
class SeenFiles:
    """Holds the names of the stored files that the trials of all devices have read."""

    stored: set[str] = field(default_factory=set)
    inputs: set[str] = field(default_factory=set)
    """The stored files that a test cannot make again."""


class ColdRunner:
    """Wraps a runner, and hides the stored files from a cold trial. Other trials are handed on unchanged."""

    def __init__(
        self, runner: Runner, launcher: ProcessLauncher, trees: Trees | None, seen: SeenFiles
    ) -> None:
        self.abilities, self.cancel_next, self.close = runner.abilities, runner.cancel_next, runner.close
        self._runner, self._launcher, self._trees, self._seen = runner, launcher, trees, seen

    def run(self, trial: Trial, target: Target, timeout: float) -> Outcome:
        trial = replace(trial, followed_by=tuple(later for later in trial.followed_by if not later.cold))
        if not trial.cold:
            return self._note_stored(self._runner.run(trial, target, timeout))
        deadline, seen = time.monotonic() + timeout, self._seen
        for _ in range(MAX_ATTEMPTS):
            hidden = seen.stored - seen.inputs
            outcome = self._note_stored(self._run_without(hidden, trial, target, timeout))
            seen.inputs.update(_needed_by_test(hidden, outcome))
            if hidden == seen.stored - seen.inputs or time.monotonic() > deadline:
                break
        # The tests' own data do not keep a process from being cold, if there was anything else to hide.
        data = {file for file in outcome.stored if file.name in seen.inputs and not file.may_be_the_changes}
        return replace(outcome, stored=outcome.stored - data) if hidden else outcome

    def _note_stored(self, outcome: Outcome) -> Outcome:
        """Remember the stored files that a trial read, and return its outcome."""
        self._seen.stored.update(file.name for file in outcome.stored)
        return outcome

    def _run_without(self, hidden: Collection[str], trial: Trial, target: Target, timeout: float) -> Outcome:
        inner = replace(trial, cold=False, independent=True, libraries_first=False, followed_by=())
        inner = self._in_variant(inner, tuple(sorted(name for name in hidden if not name.startswith("/"))))
        environment = dict(self._launcher.environment)
        if self._trees and (tree := self._trees.tree_of(inner)):
            environment |= tree.compile_caches
        view = Path(tempfile.mkdtemp(dir=self._launcher.scratch))
        try:
            variables = _view_without([name for name in hidden if name.startswith("/")], environment, view)
            outcome = self._runner.run(
                replace(inner, environment={**variables, **inner.environment}), target, timeout
            )
        finally:
            shutil.rmtree(view, ignore_errors=True)
        return replace(outcome, contamination="") if trial.revision is Revision.CHANGE else outcome

    def _in_variant(self, trial: Trial, without: tuple[str, ...]) -> Trial:
        """Move a trial to a copy of its tree that lacks the files `without`.

        A copy has only the base's build, so a trial on the change stays where the builds differ.
        """
        is_change = trial.revision is Revision.CHANGE
        if not (without and self._trees) or (is_change and self._trees.base.has_own_build):
            return trial
        variant = self._trees.variant_of(trial)
        return trial.on(replace(variant, without=(*variant.without, *without)))


def _view_without(files: Collection[str], environment: Mapping[str, str], view: Path) -> dict[str, str]:
    """Fill `view` with links to all but these files, and return the variables that lead a process there."""
    folders = {"TMPDIR": tempfile.gettempdir(), **environment}
    on_the_way = {
        name: path
        for name, value in folders.items()
        if value.startswith("/")
        and len((path := PurePosixPath(os.path.normpath(value))).parts) > 1
        and any(PurePosixPath(file).is_relative_to(path) for file in files)
        and not name.endswith("PWD")
    }
    if on_the_way:
        (root := view / "root").symlink_to("/")
        for file in files:
            hide(root, file.lstrip("/"))
        for path in on_the_way.values():
            if Path(path).is_dir():
                (root / path.relative_to("/")).mkdir(parents=True, exist_ok=True)
    return {name: f"{view}/root{path}" for name, path in on_the_way.items()}


def _needed_by_test(hidden: Collection[str], outcome: Outcome) -> set[str]:
    """Return the hidden files that a failure names, and those of the same folder and suffix.

    A data set may have thousands of files, and a failure names only the first.
    """
    messages = " ".join(
        f"{run.detail} {run.failure.message if run.failure else ''}" for run in outcome.attempts
    )
    paths = list(map(PurePosixPath, hidden))
    kinds = {(path.parent, path.suffix) for path in paths if "/".join(path.parts[-2:]) in messages}
    return {str(path) for path in paths if (path.parent, path.suffix) in kinds}
