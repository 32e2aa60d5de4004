"""Finds out whether the values that differ are indices, chosen among equal scores.

Their error has no size.
"""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Constant, Nondeterminism, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import has_raised, seeds_of
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.report import Tie
from flaky_numeric.model.trials import Attempt, Trial
from flaky_numeric.probe.protocol.traces import Indices, Trace


def find_tied_indices(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Return evidence of a tie if every failure that can be repeated is at one.

    A kernel with ties can have a bug too.
    """
    explanation = evidence.explanation
    if not (
        isinstance(explanation, Constant | RandomInputs | Nondeterminism) and investigation.abilities.state
    ):
        return None
    series, failing = explanation.series, explanation.failing
    sweep = evidence.ledger.runs_of(series)
    failed = [attempt for sample in (failing, sweep) if sample for attempt in sample.all_failures]
    if not (failed and all(map(_may_compare_integers, failed))):
        return None
    trials: list[Trial] = [failing.pinned] if failing else []
    if series and sweep and sweep.failed:
        seeds = seeds_of(sweep.all_failures)
        trials.append(replace(series.template, seeds=seeds, repeats=1 if seeds else len(sweep.runs)))
    found: list[Indices | None] = []
    for trial in trials:
        traced = yield from investigation.run(Role.TRACE, replace(trial, trace=Trace("ties")))
        is_repeated = len(traced.all_failures) == len(traced.runs) or isinstance(explanation, Nondeterminism)
        found += map(_tie_in, traced.all_failures) if traced.failed and is_repeated else [None]
        if not all(found):
            return None
    assert found[0] and found[0].tied_scores
    tie = Tie(found[0].tied_scores, found[0].location, len(found))
    return replace(evidence, explanation=replace(explanation, tie=tie))


def _may_compare_integers(attempt: Attempt) -> bool:
    error = attempt.measurement.error if attempt.measurement else None
    is_assertion = attempt.failure is not None and attempt.failure.kind in ("numeric", "other")
    return is_assertion and not has_raised(attempt) and (error is None or float(error).is_integer())


def _tie_in(attempt: Attempt) -> Indices | None:
    indices, frames = attempt.traced.indices, attempt.failure.frames if attempt.failure else ()
    is_the_failure = indices and any(map(indices.location.is_same, frames)) and not attempt.further_failures
    return indices if indices and indices.tied_scores and is_the_failure else None
