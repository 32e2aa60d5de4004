"""Runs trials in a copy of the checkout, with or without a patch, and keeps count of what was verified."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from flaky_numeric.diagnosis.evidence.ledger import Series
from flaky_numeric.diagnosis.evidence.samples import Sample, joined, sample_of
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.series import trial_for_runs
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.fix.result import Check, Files, NoPatch, Stage, Why
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import Run
from flaky_numeric.model.trials import Outcome, Trial


class Tests(Protocol):
    """Gives access to the project's test code. Paths are from the project's root."""

    def text_of(self, path: str) -> str:
        """Return the file's text, or raise `NoPatch` if the file may not be edited."""

    def tests_in(self, module: str, run: Run) -> Sequence[str]:
        """Return the tests that pytest collects from the module with the options of `run`."""

    def variant_with(self, files: Files) -> Variant: ...


@dataclass
class PatchVerifier:
    """Runs the trials that verify one patch, and records the checks that it has passed."""

    members: Sequence[DiagnosedFinding]
    """The flakes that the patch is to mend, in CI's order."""
    tests: Tests
    seconds_left: Callable[[], float]
    proven_flakes: Mapping[str, Finding]
    """The findings of all proven flakes, including the members, by test."""
    checks: list[Check] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)
    """Other tests that fail with the patch, and are known to fail without it too."""

    @property
    def ci(self) -> Run:
        """Return the run of CI in which the first member failed."""
        return self.members[0].case.run

    def text_of(self, path: str, files: Files) -> str:
        return files[path] if path in files else self.tests.text_of(path)

    def run(self, trial: Trial, files: Files) -> Steps[Outcome]:
        """Run the trial in a copy of the checkout that has the edited `files`."""
        return (yield replace(trial.on(self.tests.variant_with(files)), libraries_first=False))

    def sample(self, flake: DiagnosedFinding, trials: Sequence[Trial], files: Files) -> Steps[Sample]:
        """Run the trials with the edited `files`, and return all of the flake's attempts as one sample."""
        samples = []
        for trial in trials:
            samples.append(sample_of(trial, (yield from self.run(trial, files)), flake.case))
        return joined(samples)

    def record_check(self, stage: Stage, samples: Sequence[Sample]) -> None:
        runs = sum(len(sample.runs) for sample in samples)
        failed = sum(len(sample.failed) for sample in samples)
        self.checks.append(Check(stage, runs, failed, samples[0].outcome.device))


def trials_of(series: Series, numbers: Sequence[int]) -> list[Trial]:
    """Return the trials that repeat a series with these seeds, or that many times if it has no seeds."""
    if series.per_process:
        return [
            replace(trial_for_runs(series, range(number, number + 1)), independent=True) for number in numbers
        ]
    if series.over_seeds:
        return [replace(series.template, seeds=tuple(numbers))]
    return [trial_for_runs(series, range(len(numbers)))]


def detail_of(sample: Sample) -> str:
    return sample.problem.detail if sample.problem else ""


def require_failure(control: Sample, flake: DiagnosedFinding) -> None:
    """Refuse the patch unless the test fails without it, or the copy may be what makes the test pass."""
    if not control.failed:
        raise NoPatch(Why.PASSES_IN_COPY, flake.case.test, detail_of(control))


def objection_to(patched: Sample, control: Sample, flake: DiagnosedFinding) -> NoPatch | None:
    """Return why the patched runs do not show that the flake is mended, or None if they do.

    A skip is no pass, and neither is a run that does not reach the comparison that failed.
    """
    if not patched.always_passes:
        return NoPatch(Why.STILL_FAILS, flake.case.test, detail_of(patched))
    was_measured = any(attempt.measurement and attempt.measurement.exact for attempt in control.failed)
    if was_measured and not all(attempt.measurement for attempt in patched.attempts):
        return NoPatch(Why.NO_LONGER_COMPARES, flake.case.test)
    return None
