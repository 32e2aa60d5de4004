"""Keeps a sweep from overruling what each side does on the inputs that it has in CI.

A sweep overrides the project's seeds. So it cannot see that the change has lost a seed, gained one, or broken
only the inputs that CI drew.
"""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence import BaseAdvantage, Baseline, BaseResult
from flaky_numeric.diagnosis.evidence.comparison import (
    at_same_seeds,
    has_other_expected_values,
    has_same_expected_values,
)
from flaky_numeric.diagnosis.evidence.explanations import Explanation, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Ledger, Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import (
    Sample,
    error_varies_materially,
    fingerprint,
    predecessors_of,
)
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.protocol.events import ENTROPY, OWN

# If ten of the change's runs have this many different errors, five equal ones on the base are no chance.
DISTINCT_IN_TEN = 8


def base_had_ci_inputs(ledger: Ledger, change: Sample, base: Sample, sweep_on_base: Series | None) -> bool:
    """Return whether CI's random state gave the base the same inputs as the change, as far as can be seen."""
    sides = ledger.sides_of(sweep_on_base)
    is_same_at_each_seed = sides is not None and has_same_expected_values(*sides)
    has_moved_stream = change.runs[0].draws != base.runs[0].draws and not is_same_at_each_seed
    return not (has_moved_stream or has_other_expected_values(change, base))


def took_other_entropy(change: Sample, base: Sample) -> bool:
    """Return whether CI's entropy may have gone to other generators on the base.

    Even `RandomState(0)` takes some.
    """
    return change.runs[0].random_state.get(ENTROPY) != base.runs[0].random_state.get(ENTROPY)


def may_have_gained_a_seed(ledger: Ledger, cause: Explanation, base: Revision, cold: bool) -> bool:
    """Return whether the base has passed a trial in which a seed makes the change fail every time."""
    if not (isinstance(cause, RandomInputs) and cause.is_seeded and cause.failing):
        return False
    on_base = ledger.results_of(replace(cause.failing.trial, revision=base, cold=cold))
    return any(sample.always_passes for sample in on_base)


def sweep_overrode_a_seed(ledger: Ledger, base: Baseline) -> bool:
    """Return whether a seed fixes only part of the test's inputs, and may make one side fail more often."""
    if not (sides := ledger.sides_of(base.series)):
        return False
    on_change, on_base = sides
    swept = (entry.sample for entry in ledger.on_change if entry.sample.trial.seeds)
    # A seed that is made from the clock differs between runs, and so fixes nothing.
    on_import = {sample.outcome.seeds_on_import for sample in swept if not predecessors_of(sample)}
    differs_on_import = len(on_import) == 1 and on_base.outcome.seeds_on_import not in on_import
    if not base.is_identical:
        return differs_on_import or any(map(_sets_a_fixed_seed, sides))
    # Only a seed of a global generator can be overridden without a trace in the results.
    drawn = on_change.outcome.drew_on_import.union(*(run.drew for run in on_change.runs))
    return differs_on_import and bool(drawn - {ENTROPY, OWN})


def _sets_a_fixed_seed(sample: Sample) -> bool:
    return bool(set(sample.runs[0].own_seeds).intersection(*(run.own_seeds for run in sample.runs)))


def base_fails_by_itself(ledger: Ledger) -> bool:
    """Return whether the base has failed in a run in which no sweep overrode a seed of its own."""
    samples = (entry.sample for entry in ledger if entry.sample.trial.revision is Revision.BASE)
    return any(
        run.seed is None or not (run.own_seeds or sample.outcome.seeds_on_import)
        for sample in samples
        for run in sample.failed
    )


def may_have_lost_its_seed(ledger: Ledger, base: Baseline) -> bool:
    """Return whether the base may set a seed that works, for a test that is unseeded on the change."""
    sides = ledger.sides_of(base.series)
    if not (sides and (pairs := at_same_seeds(*sides))):
        return True
    on_change, on_base = sides
    change_seeds = on_change.outcome.seeds_on_import, pairs[0][0].own_seeds
    base_seeds = on_base.outcome.seeds_on_import, pairs[0][1].own_seeds
    return any(base_seeds) and not (base.is_identical and change_seeds == base_seeds)


def base_on_own_inputs(investigation: Investigation, alone: Trial, processes: int) -> Steps[Baseline | None]:
    """Run the base with no seed or random state given.

    Return None if it fails or varies, as the change does.
    """
    trial = replace(alone, notes_draws=True)
    runs = yield from investigation.run(Role.REPLAY, trial)
    while len(runs.runs) < processes and _passes_steadily(runs):
        runs += yield from investigation.run(Role.REPLAY, trial)
    if runs.invalid_reason:
        return Baseline(BaseResult.NOT_COMPARED, runs.invalid_reason)
    if not _passes_steadily(runs):
        return None
    is_seed_seen = _draws_alike(runs) and bool(runs.runs[0].draws)
    if runs.worst and not runs.varies and (is_seed_seen or _errors_rarely_repeat(investigation)):
        return Baseline(BaseResult.WORSE, base_does_better=True, advantage=BaseAdvantage.FIXED_INPUTS)
    return (
        Baseline(BaseResult.UNDECIDED, Problem(Reason.MAY_HAVE_LOST_ITS_SEED)) if _draws_alike(runs) else None
    )


def _passes_steadily(runs: Sample) -> bool:
    """Return whether all runs pass with the same error.

    The last bits may move, as on a GPU, if the global generators gave the same numbers.
    """
    is_steady = not runs.varies or (_draws_alike(runs) and not error_varies_materially(runs))
    return runs.always_passes and is_steady


def _draws_alike(runs: Sample) -> bool:
    return len({run.draws for run in runs.runs}) == 1


def _errors_rarely_repeat(investigation: Investigation) -> bool:
    runs = [run for sample in investigation.ledger.samples(Role.SERIES) for run in sample.runs][:10]
    return len(set(map(fingerprint, runs))) >= DISTINCT_IN_TEN
