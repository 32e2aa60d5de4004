"""Shortens the study of a failure that both sides have repeated exactly, by asking more of each process."""

from dataclasses import replace

from flaky_numeric.diagnosis.base.rest_of_test import has_same_rest, shows_the_rest
from flaky_numeric.diagnosis.evidence.comparison import is_same_in_full, is_small_miss
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.locate.precision import float64_trial
from flaky_numeric.model.trials import Revision, Trial, in_parts
from flaky_numeric.probe.protocol.plan import Fill

# The second is for a test that allocates without initialising. A maximum can pass over a NaN.
FILLS: tuple[Fill, ...] = ("nan", "large")


def confirm_replay(investigation: Investigation) -> Steps[Sample | None]:
    """Return the run on CI's inputs, if neither uninitialised memory nor the hash seed changes its result.

    Each process has another fill and another hash seed, and so serves both controls.
    """
    ledger, replay = investigation.ledger, investigation.ledger.replay
    if not (replay and any(entry.sample is replay.on_change for entry in ledger.in_study)):
        return None
    if investigation.abilities.hides_gpus:
        return None
    on_base, expected = replay.on_base, trials_after_replay(investigation, replay.on_base)
    is_whole = shows_the_rest(investigation, on_base.runs[0])
    for trial in _filled(on_base):
        expected = [later for later in expected if later != trial]
        sample = yield from investigation.run(Role.CHECK, trial, followed_by=expected)
        is_same = sample.always_fails and is_same_in_full(sample, on_base)
        if not (has_same_rest(investigation, sample, on_base) if is_whole else is_same):
            ledger.withdraw_replay()
            return None
        if sample.outcome.failed_hooks:
            return None
        if not sample.runs[0].allocations:
            break
    ledger.controls[Control.OTHER_PROCESSES] = PASSED
    # A part of the test that these runs did not reach needs a fill of its own, on inputs that pass.
    if is_whole:
        ledger.controls[Control.MEMORY] = PASSED
    return replay.on_change


def again(on_base: Sample) -> Trial:
    """Return the trial that repeats the base's replay on the change."""
    goes_on = any(run.stretches for run in on_base.runs)
    return replace(on_base.trial, revision=Revision.CHANGE, goes_on=goes_on, fresh=False)


def _filled(on_base: Sample) -> list[Trial]:
    return [replace(again(on_base), fill=fill, hash_seed=seed) for seed, fill in enumerate(FILLS, start=1)]


def trials_after_replay(investigation: Investigation, on_base: Sample) -> list[Trial]:
    """Return the trials with filled memory, and then a guess at the rest, so that all can start ahead."""
    # Drawing an array begins with `empty`, so most tests need the second fill.
    filled = _filled(on_base)
    repeats = replace(investigation.alone, repeats=2)
    if not needs_a_full_sweep(investigation, on_base):
        return [*filled, repeats]
    with_trace = float64_trial(on_base, repeats) or repeats
    return [*filled, in_parts([repeats, with_trace]), *trials_after_sweep(investigation, on_base)]


def trials_after_sweep(investigation: Investigation, on_base: Sample) -> list[Trial]:
    """Return trials that start like those which confirm a failing seed and sweep the base."""
    sweep = replace(investigation.alone, seeds=(0,))
    confirmation = [replace(sweep, fresh=True)] if on_base.trial.random_states else []
    return [*confirmation, investigation.on_base(sweep)]


def needs_a_full_sweep(investigation: Investigation, on_base: Sample) -> bool:
    """Return whether the replayed test draws its inputs, and others of them have passed or are likely to."""
    run, has_passed = (
        on_base.runs[0],
        any(entry.sample.always_passes for entry in investigation.ledger.on_change),
    )
    is_small = is_small_miss(investigation.case.failure.kind, run.measurement)
    return bool(run.drew or run.own_seeds) and (has_passed or is_small)
