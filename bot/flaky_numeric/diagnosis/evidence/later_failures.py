"""Matches the failures that came after a run's first miss with those of the base, check by check."""

from collections.abc import Iterable

from flaky_numeric.diagnosis.evidence.samples import MATERIAL_MOVE, wording_of
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import badness, worst_severity

# pytest names the call behind `assert False` on the second line. Further down come the arrays.
LINES_OF_A_MESSAGE = 2


def later_failures(run: Attempt) -> list[Attempt]:
    """Return the stretches after the first miss that ended in a failure."""
    return [stretch for stretch in run.stretches[1:] if stretch.failure]


def new_later_failures(run: Attempt, on_base: Iterable[Attempt]) -> list[Attempt]:
    """Return the later failures that are no noise, and that the base's closest run lacks or has smaller."""
    ours = [failed for failed in later_failures(run) if worst_severity([failed.measurement]) != "near"]
    return (
        min((_unmatched(ours, later_failures(other)) for other in on_base), key=len, default=ours)
        if ours
        else []
    )


def _unmatched(ours: list[Attempt], theirs: list[Attempt]) -> list[Attempt]:
    unmatched = []
    for failed in sorted(ours, key=_ratio, reverse=True):
        if match := next((other for other in theirs if _covers(other, failed)), None):
            theirs.remove(match)
        else:
            unmatched.append(failed)
    return unmatched


def _covers(on_base: Attempt, on_change: Attempt) -> bool:
    return _check_of(on_base) == _check_of(on_change) and _ratio(on_change) <= (1 + MATERIAL_MOVE) * _ratio(
        on_base
    )


def _check_of(failed: Attempt) -> object:
    """Return a key for the check that failed. The change may have moved or reformatted its line."""
    failure = failed.failure
    return failure and (failure.kind, failure.exception, wording_of(failure, LINES_OF_A_MESSAGE))


def _ratio(failed: Attempt) -> float:
    return max(0.0, badness(failed.measurement))
