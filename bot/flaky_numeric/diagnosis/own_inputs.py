"""The base fails on inputs that a trial gave it. Can it draw them itself? The change may have lost a seed."""

from dataclasses import replace

from flaky_numeric.diagnosis.comparison import at_same_seeds
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.explanations import Explanation, HashSeed, OrderDependence
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.diagnosis.samples import Sample, error_varies_materially, fingerprint
from flaky_numeric.model.trials import Revision, Trial

# Where the change's runs have so many different errors in every ten, five equal ones are no chance.
DISTINCT_IN_TEN = 8


def may_have_lost_its_seed(investigation: Investigation, explanation: Explanation, base: Baseline) -> bool:
    """Tell whether the test is unseeded on the change, and the base may set a seed that works."""
    if isinstance(explanation, OrderDependence | HashSeed) or investigation.solo.is_seeded:
        return False
    ours = investigation.ledger.runs_of(base.series and base.series.on(Revision.CHANGE))
    its = investigation.ledger.runs_of(base.series)
    if not (ours and its and (pairs := at_same_seeds(ours, its))):
        return True
    our_seeds = ours.outcome.seeds_on_import, pairs[0][0].own_seeds
    its_seeds = its.outcome.seeds_on_import, pairs[0][1].own_seeds
    return any(its_seeds) and not (base.is_identical and our_seeds == its_seeds)


def checked_on_own_inputs(
    investigation: Investigation, alone: Trial, processes: int
) -> Steps[Baseline | None]:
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
