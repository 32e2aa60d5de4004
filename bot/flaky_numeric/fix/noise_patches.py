"""Writes and verifies the patches for harmless noise: a seed inside the test, or a wider bound."""

import math
from dataclasses import replace
from statistics import median

from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.samples import (
    SAME_ERROR,
    Sample,
    fingerprint,
    measurements,
    sample_of,
    seeds_of,
)
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.fix import neighbours
from flaky_numeric.fix.remedies import DiagnosedFinding
from flaky_numeric.fix.result import Files, NoPatch, Stage, Why
from flaky_numeric.fix.rewrite.seed import seeded
from flaky_numeric.fix.rewrite.widen import Widening, widened
from flaky_numeric.fix.verifier import PatchVerifier, detail_of, objection_to, require_failure, trials_of
from flaky_numeric.git.diff import moved_line
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.measurement import badness

NEW_SEEDS = 100
MAX_FAILING_SEEDS = 10
# The usual error may seem this many times smaller on other seeds. Beyond it, more was widened than was meant.
MAX_SHRINKING = 2


def seed(verifier: PatchVerifier) -> Steps[Files]:
    """Return the first way of seeding the test that passes, and frees its inputs from earlier tests."""
    controls = yield from _controls(verifier)
    test = verifier.members[0].case.test
    drawn = {name for sample in controls.values() for run in sample.runs for name in run.drew}
    refusal = NoPatch(Why.NO_SAFE_EDIT, test)
    for text in seeded(verifier.tests.text_of(module_of(test)), test, drawn):
        files = {module_of(test): text}
        try:
            passes = yield from _passes(verifier, controls, files)
            for flake, sample in passes.items():
                alone = yield from verifier.sample(flake, [Trial((flake.case.test,))], files)
                if not (alone.always_passes and _has_same_inputs(flake, alone, sample)):
                    raise NoPatch(Why.INPUTS_STILL_MOVE, flake.case.test)
        except NoPatch as no_patch:
            refusal = no_patch
            continue
        verifier.record_check(Stage.PATCHED, list(passes.values()))
        yield from _check_in_order(verifier, controls, files)
        yield from neighbours.check_edited_files(verifier, files)
        return files
    raise refusal


def widen(verifier: PatchVerifier) -> Steps[Files]:
    """Return the test's module with wider bounds, if those hold on the failing seeds and on new ones."""
    path = module_of(verifier.members[0].case.test)
    original = text = verifier.tests.text_of(path)
    for flake in verifier.members:
        frames = flake.case.failure.frames
        lines = [moved_line(frame.line, original, text) for frame in frames if frame.is_in(path)]
        text = widened(text, _widening(flake, lines))
    files = {path: text}
    controls = yield from _controls(verifier)
    passes = yield from _passes(verifier, controls, files)
    for flake, patched in passes.items():
        if not _has_only_another_bound(controls[flake], patched, flake):
            raise NoPatch(Why.NO_LONGER_COMPARES, flake.case.test)
    verifier.record_check(Stage.PATCHED, list(passes.values()))
    unused = []
    for flake in verifier.members:
        unused.append((yield from _holds_on_new_seeds(verifier, flake, files)))
    verifier.record_check(Stage.NEW_SEEDS, unused)
    yield from neighbours.check_edited_files(verifier, files)
    return files


def _measured_series(flake: DiagnosedFinding) -> tuple[Series, Sample]:
    series = flake.evidence.explanation.series
    runs = flake.evidence.ledger.runs_of(series)
    assert series and runs
    return series, runs


def _failing_trials(flake: DiagnosedFinding) -> list[Trial]:
    """Return the trials that are likeliest to make the flake fail again."""
    if failing := flake.evidence.explanation.failing:
        return [replace(failing.trial, locate=())]
    series, runs = _measured_series(flake)
    if flake.finding.mechanism == "random-inputs":
        return trials_of(series, seeds_of(runs.failed)[:MAX_FAILING_SEEDS])
    # No seed brings back a miss of chance, and only as many runs are likely to.
    return trials_of(series, seeds_of(runs.runs) or range(len(runs.runs)))


def _controls(verifier: PatchVerifier) -> Steps[dict[DiagnosedFinding, Sample]]:
    """Show that each flake fails without the patch, and return those runs."""
    controls = {}
    for flake in verifier.members:
        if not (trials := _failing_trials(flake)):
            raise NoPatch(Why.PASSES_IN_COPY, flake.case.test)
        controls[flake] = yield from verifier.sample(flake, trials, {})
        require_failure(controls[flake], flake)
    verifier.record_check(Stage.UNPATCHED, list(controls.values()))
    return controls


def _passes(
    verifier: PatchVerifier, controls: dict[DiagnosedFinding, Sample], files: Files
) -> Steps[dict[DiagnosedFinding, Sample]]:
    """Show that each flake passes with the patch, and return those runs."""
    passes = {}
    for flake, control in controls.items():
        passes[flake] = yield from verifier.sample(flake, _failing_trials(flake), files)
        if objection := objection_to(passes[flake], control, flake):
            raise objection
    return passes


def _has_same_inputs(flake: DiagnosedFinding, one: Sample, other: Sample) -> bool:
    """Return whether two samples had the same inputs.

    That is told by the result or, where it varies on the same inputs, by the size of the expected values.
    """
    first, second = one.attempts[0], other.attempts[0]
    if not _is_noisy(flake):
        return fingerprint(first) == fingerprint(second)
    scales = [measurement.scale for measurement in measurements((first, second)) if measurement.scale]
    return len(scales) == 2 and math.isclose(*scales, rel_tol=1e-3)


def _check_in_order(
    verifier: PatchVerifier, controls: dict[DiagnosedFinding, Sample], files: Files
) -> Steps[None]:
    stage, trial = neighbours.trial_in_ci_order(verifier, files)
    outcome = yield from verifier.run(trial, files)
    for flake, control in controls.items():
        if flake.case.test not in trial.victims:
            continue
        if objection := objection_to(sample_of(trial, outcome, flake.case), control, flake):
            raise objection
    yield from neighbours.check_others_in_order(verifier, stage, trial, outcome)


def _widening(flake: DiagnosedFinding, lines: list[int]) -> Widening:
    suggestion, measured = flake.finding.suggestion, measurements(_measured_series(flake)[1].attempts)
    assert suggestion
    return Widening(flake.case.test, lines, max(measured, key=badness), suggestion.factor, suggestion.samples)


def _has_only_another_bound(control: Sample, patched: Sample, flake: DiagnosedFinding) -> bool:
    """Return whether the patch changed the bound and left the errors as they were.

    An edit that has reached the test's inputs, or the code under test, gives other errors.
    """
    before, after = (measurements(sample.attempts) for sample in (control, patched))
    old, new = (
        {(measurement.atol, measurement.rtol, measurement.bound) for measurement in side}
        for side in (before, after)
    )
    has_same_errors = all(
        math.isclose(one.error or 0, other.error or 0, rel_tol=SAME_ERROR)
        for one, other in zip(before, after, strict=False)
    )
    return old != new and (has_same_errors or _is_noisy(flake))


def _is_noisy(flake: DiagnosedFinding) -> bool:
    """Return whether the same inputs can give different results."""
    repeats = flake.evidence.ledger.samples(Role.SAME_INPUTS)
    return flake.finding.mechanism == "nondeterminism" or any(sample.varies for sample in repeats)


def _holds_on_new_seeds(verifier: PatchVerifier, flake: DiagnosedFinding, files: Files) -> Steps[Sample]:
    """Show that the wider bound holds on seeds that had no part in choosing it, and return those runs."""
    series, chosen_on = _measured_series(flake)
    used = (seed for entry in flake.evidence.ledger for seed in seeds_of(entry.sample.runs))
    first = max(*used, flake.case.scanned_seeds.stop, 0) + 1
    sweep = replace(series, template=replace(series.template, random_states={}, repeats=1), over_seeds=True)
    runs = yield from verifier.sample(flake, trials_of(sweep, range(first, first + NEW_SEEDS)), files)
    if not runs.always_passes or len(runs.attempts) < NEW_SEEDS:
        raise NoPatch(Why.BOUND_MISSED, flake.case.test, detail_of(runs))
    assert flake.finding.suggestion
    expected = median(chosen_on.ratios) / flake.finding.suggestion.factor
    if len(runs.ratios) < NEW_SEEDS or median(runs.ratios) * MAX_SHRINKING < expected:
        raise NoPatch(Why.NO_LONGER_COMPARES, flake.case.test)
    return runs
