"""Runs trials in a copy of the checkout, with or without a patch, and keeps count of what was verified."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Protocol

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.ledger import Series
from flaky_numeric.diagnosis.samples import Sample, sample_of, total
from flaky_numeric.diagnosis.series import numbered
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import Run
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.patching.outcomes import Check, Files, NoPatch, Stage, Why
from flaky_numeric.patching.remedies import Flake


class Tests(Protocol):
    """The project's test code. Paths are from its root."""

    def text_of(self, path: str) -> str:
        """Raises `NoPatch` for a file that may not be edited."""

    def tests_in(self, module: str, run: Run) -> Sequence[str]:
        """All that pytest collects there with the options of `run`."""

    def variant_with(self, files: Files) -> Variant: ...


@dataclass
class Bench:
    """For one patch."""

    members: Sequence[Flake]
    """The flakes that it is to mend, in CI's order."""
    tests: Tests
    seconds_left: Callable[[], float]
    proven_flakes: Mapping[str, Finding]
    """By test, the members included."""
    checks: list[Check] = field(default_factory=list)
    excused: list[str] = field(default_factory=list)

    @property
    def ci(self) -> Run:
        return self.members[0].case.run

    def text_of(self, path: str, files: Files) -> str:
        return files[path] if path in files else self.tests.text_of(path)

    def run(self, trial: Trial, files: Files) -> Steps[Outcome]:
        return (yield replace(trial.on(self.tests.variant_with(files)), libraries_first=False))

    def sample(self, flake: Flake, trials: Sequence[Trial], files: Files) -> Steps[Sample]:
        samples = []
        for trial in trials:
            samples.append(sample_of(trial, (yield from self.run(trial, files)), flake.case))
        return total(samples)

    def note(self, stage: Stage, samples: Sequence[Sample]) -> None:
        runs, failed = (
            sum(len(sample.runs) for sample in samples),
            sum(len(sample.failed) for sample in samples),
        )
        self.checks.append(Check(stage, runs, failed, samples[0].outcome.device))


def trials_of(series: Series, numbers: Sequence[int]) -> list[Trial]:
    if series.per_process:
        return [replace(numbered(series, range(number, number + 1)), independent=True) for number in numbers]
    return [
        replace(series.like, seeds=tuple(numbers))
        if series.over_seeds
        else numbered(series, range(len(numbers)))
    ]


def detail_of(sample: Sample) -> str:
    return sample.problem.detail if sample.problem else ""


def require_failure(control: Sample, flake: Flake) -> None:
    """Or the copy, and not the patch, may be what makes it pass."""
    if not control.failed:
        raise NoPatch(Why.PASSES_IN_COPY, flake.case.test, detail_of(control))


def objection_to(patched: Sample, control: Sample, flake: Flake) -> NoPatch | None:
    """A skip is no pass, and neither is a run that does not get to the comparison that failed."""
    if not patched.always_passes:
        return NoPatch(Why.STILL_FAILS, flake.case.test, detail_of(patched))
    was_measured = any(attempt.measurement and attempt.measurement.exact for attempt in control.failed)
    if was_measured and not all(attempt.measurement for attempt in patched.attempts):
        return NoPatch(Why.NO_LONGER_COMPARES, flake.case.test)
    return None
