"""The base fails on inputs that a trial gave it. Can it draw them itself? The change may have lost a seed."""

from flaky_numeric.diagnosis.comparison import at_same_seeds
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.explanations import Explanation, HashSeed, OrderDependence
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.diagnosis.samples import Sample, error_varies_materially, total
from flaky_numeric.model.trials import Revision, Trial


def may_have_lost_its_seed(investigation: Investigation, explanation: Explanation, base: Baseline) -> bool:
    """Tell whether the test is unseeded on the change, and no sweep has shown the base to seed alike."""
    if isinstance(explanation, OrderDependence | HashSeed) or investigation.solo.is_seeded:
        return False
    ours, its = map(
        investigation.ledger.runs_of, (base.series and base.series.on(Revision.CHANGE), base.series)
    )
    return not (ours and its and _seed_alike(ours, its))


def _seed_alike(change: Sample, base: Sample) -> bool:
    first = at_same_seeds(change, base)[:1]
    on_import = {(side.outcome.seeds_on_import, side.outcome.drew_on_import) for side in (change, base)}
    return len(on_import) == 1 and any(
        (ours.own_seeds, ours.drew) == (its.own_seeds, its.drew) for ours, its in first
    )


def checked_on_own_inputs(
    investigation: Investigation, alone: Trial, processes: int
) -> Steps[Baseline | None]:
    """Run the base with no seed or state of ours. Return None if it fails or varies, as the change does."""
    samples = investigation.ledger.results_of(alone)
    while len(samples) < processes and (not samples or _passes_steadily(total(samples))):
        samples.append((yield from investigation.run(Role.REPLAY, alone)))
    runs = total(samples)
    if runs.invalid_reason:
        return Baseline(BaseResult.NOT_COMPARED, runs.invalid_reason)
    if not _passes_steadily(runs):
        return None
    # Only an error that repeats to the last digit, where the change's does not, shows a seed at work.
    if runs.worst and not runs.varies and investigation.solo.alone.varies:
        return Baseline(BaseResult.WORSE, lacks_failure=True, has_fixed_inputs=True)
    return Baseline(BaseResult.UNDECIDED, Problem(Reason.MAY_HAVE_LOST_ITS_SEED))


def _passes_steadily(runs: Sample) -> bool:
    return runs.always_passes and not error_varies_materially(runs)
