"""A sweep overrides seeds, so it may not overrule what a side does on the inputs that it has in CI.

The change may have lost a seed, gained one, or broken only the inputs that CI drew.
"""

from dataclasses import replace

from flaky_numeric.diagnosis.comparison import (
    at_same_seeds,
    has_other_expected_values,
    has_same_expected_values,
)
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.explanations import Explanation, HashSeed, OrderDependence, RandomInputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Ledger, Role, Series
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.diagnosis.samples import Sample, error_varies_materially, fingerprint
from flaky_numeric.model.trials import Attempt, Revision, Trial
from flaky_numeric.probe.generators import ENTROPY, OWN

# Where the change's runs have so many different errors in every ten, five equal ones are no chance.
DISTINCT_IN_TEN = 8


def had_cis_inputs(ledger: Ledger, change: Sample, base: Sample, sweep_on_base: Series | None) -> bool:
    """Tell whether CI's random state gave the base the same inputs as the change, as far as can be seen."""
    sides = ledger.sides_of(sweep_on_base)
    is_same_at_each_seed = sides is not None and has_same_expected_values(*sides)
    has_moved_stream = change.runs[0].draws != base.runs[0].draws and not is_same_at_each_seed
    return not (has_moved_stream or has_other_expected_values(change, base))


def may_have_gained_a_seed(ledger: Ledger, cause: Explanation, base: Revision, cold: bool) -> bool:
    """Tell whether the base has passed a trial in which a seed makes the change fail every time."""
    if not (isinstance(cause, RandomInputs) and cause.is_seeded and cause.failing):
        return False
    on_base = ledger.results_of(replace(cause.failing.trial, revision=base, cold=cold))
    return any(sample.always_passes for sample in on_base)


def sweep_hid_a_new_seed(investigation: Investigation, cause: Explanation, base: Baseline) -> bool:
    """Tell whether only a sweep has compared the sides, and overrode a fixed seed that the base lacks."""
    ledger = investigation.ledger
    if cause.failing or investigation.solo.is_seeded or not (its := ledger.runs_of(base.series)):
        return False
    swept = [entry.sample for entry in ledger.on_change if entry.sample.trial.seeds]
    drawn = {name for each in swept for run in each.runs for name in run.drew | each.outcome.drew_on_import}
    # A seed on import reaches the test through a global generator, or else shows in its results.
    with_imports = bool(drawn - {ENTROPY, OWN}) or not base.is_identical
    ours = [_seeding_of(run, sample, with_imports) for sample in swept for run in sample.runs]
    on_base = [_seeding_of(run, its, with_imports) for run in its.runs]
    # One that is made from the clock differs between runs, and so fixes nothing.
    if not (ours and (fixed := set.intersection(*(seeds for seeds, _ in ours)))):
        return False
    fewest_calls = min(calls for _, calls in ours)
    has_new_number = bool(fixed.difference(*(seeds for seeds, _ in on_base)))
    return has_new_number or all(fewest_calls > calls for _, calls in on_base)


def _seeding_of(run: Attempt, sample: Sample, with_imports: bool) -> tuple[set[int], int]:
    """Return the seeds that the project set for that run, and how often it set one."""
    on_import = sample.outcome.seeds_on_import if with_imports else ()
    return {*run.own_seeds, *on_import}, run.seedings + len(on_import)


def base_fails_by_itself(ledger: Ledger) -> bool:
    """Tell whether the base has failed in a run in which no sweep overrode a seed of its own."""
    on_base = (entry.sample for entry in ledger if entry.sample.trial.revision is Revision.BASE)
    return any(
        run.seed is None or not (run.own_seeds or sample.outcome.seeds_on_import)
        for sample in on_base
        for run in sample.failed
    )


def may_have_lost_its_seed(investigation: Investigation, explanation: Explanation, base: Baseline) -> bool:
    """Tell whether the test is unseeded on the change, and the base may set a seed that works."""
    if isinstance(explanation, OrderDependence | HashSeed) or investigation.solo.is_seeded:
        return False
    sides = investigation.ledger.sides_of(base.series)
    if not (sides and (pairs := at_same_seeds(*sides))):
        return True
    ours, its = sides
    our_seeds = ours.outcome.seeds_on_import, pairs[0][0].own_seeds
    its_seeds = its.outcome.seeds_on_import, pairs[0][1].own_seeds
    return any(its_seeds) and not (base.is_identical and our_seeds == its_seeds)


def checked_unseeded(investigation: Investigation, alone: Trial, processes: int) -> Steps[Baseline | None]:
    """Run the base with no seed or state of ours. Return None if it fails or varies, as the change does."""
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
        return Baseline(BaseResult.WORSE, lacks_failure=True, has_fixed_inputs=True)
    return (
        Baseline(BaseResult.UNDECIDED, Problem(Reason.MAY_HAVE_LOST_ITS_SEED)) if _draws_alike(runs) else None
    )


def _passes_steadily(runs: Sample) -> bool:
    """Allow the last bits to move, as on a GPU, where the global generators gave the same numbers."""
    is_steady = not runs.varies or (_draws_alike(runs) and not error_varies_materially(runs))
    return runs.always_passes and is_steady


def _draws_alike(runs: Sample) -> bool:
    return len({run.draws for run in runs.runs}) == 1


def _errors_rarely_repeat(investigation: Investigation) -> bool:
    runs = [run for sample in investigation.ledger.samples(Role.SERIES) for run in sample.runs][:10]
    return len(set(map(fingerprint, runs))) >= DISTINCT_IN_TEN
