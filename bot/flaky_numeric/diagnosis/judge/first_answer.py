"""Decides whether the replay's answer stands while the study that could overturn it is unfinished."""

from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.comparison import is_identical
from flaky_numeric.diagnosis.evidence.controls import Status
from flaky_numeric.diagnosis.evidence.explanations import Constant, OrderDependence, Unknown
from flaky_numeric.diagnosis.evidence.ledger import Ledger
from flaky_numeric.diagnosis.evidence.problems import Problem
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.measurement import worst_severity


def replay_stands(evidence: Evidence) -> bool:
    """Return whether the replay cleared the change, and nothing but time kept the study from doing so too."""
    ledger, cause, baseline = evidence.ledger, evidence.explanation, evidence.baseline
    # What an earlier test or run left behind is on both sides, and may hide a failure that the change brings.
    is_left_behind = isinstance(cause, OrderDependence) or (isinstance(cause, Constant) and cause.files)
    if is_left_behind or not (ledger.replay and ledger.replay.clears):
        return False
    unpassed = [result for result in ledger.controls.values() if result.status is not Status.PASSED]
    problems = [result.problem for result in unpassed if not result.base_fails_too]
    if not baseline.clears:
        if baseline.result is not BaseResult.NOT_COMPARED or _sides_differ(ledger):
            return False
        if _fails_worse_elsewhere(ledger, ledger.replay.on_change):
            return False
        problems.append(cause.problem if isinstance(cause, Unknown) else baseline.problem)
    return bool(problems) and all(map(_is_lack_of_time, problems))


def _is_lack_of_time(problem: Problem | None) -> bool:
    return problem is not None and problem.is_lack_of_time


def _sides_differ(ledger: Ledger) -> bool:
    """Return whether the sides' runs over other inputs have differed, as far as they got."""
    on_base = (
        entry.series for entry in ledger.in_study if entry.sample.trial.revision is not Revision.CHANGE
    )
    return not all(is_identical(*sides) for sides in map(ledger.sides_of, on_base) if sides)


def _fails_worse_elsewhere(ledger: Ledger, replayed: Sample) -> bool:
    """Return whether some rerun failed in another way, or by more, than the one that the base has matched."""
    matched = {"near", worst_severity([replayed.worst])}
    return any(
        entry.sample.other_failures
        or any(worst_severity([run.measurement]) not in matched for run in entry.sample.failed)
        for entry in ledger.on_change
    )
