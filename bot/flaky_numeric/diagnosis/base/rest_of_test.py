"""Compares what two runs of a test did apart from the miss that they share, which may hide a new one."""

from collections.abc import Iterable
from dataclasses import replace

from flaky_numeric.diagnosis.evidence.comparison import is_same_in_full
from flaky_numeric.diagnosis.evidence.samples import MATERIAL_MOVE, Sample
from flaky_numeric.diagnosis.evidence.whole_result import hides_other_elements
from flaky_numeric.diagnosis.investigation import Investigation
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import badness


def may_stop_early(investigation: Investigation, failed: Iterable[Attempt]) -> bool:
    """Return whether any of the failed runs is not shown to have stopped at the test's last check."""
    case, sources = investigation.case, investigation.context.sources
    ends = {(run.stopped_at, run.failure.frames) for run in failed if run.failure}
    # Only the printed traceback has a doctest's example.
    return any(
        stack is None or sources.goes_on_after(case.test, stack or printed or case.failure.frames)
        for stack, printed in ends
    )


def is_whole(investigation: Investigation, run: Attempt) -> bool:
    """Return whether a run made all of the test's checks, by going on or by failing only at the last."""
    stopped = (stretch for stretch in run.stretches if stretch.stopped_at != ()) if run.stretches else [run]
    return not may_stop_early(investigation, stopped)


def has_same_rest(investigation: Investigation, sample: Sample, other: Sample) -> bool:
    """Return whether a whole run has the other's failures and no more, and no larger error at any check."""
    if not (sample.runs and other.runs and shows_the_rest(investigation, sample.runs[0])):
        return False
    ours, theirs = (side.runs[0].stretches or side.runs[:1] for side in (sample, other))
    if other.outcome.contamination or len(ours) != len(theirs):
        return False
    return all(
        is_same_in_full(_of_only(sample, stretch), _of_only(other, usual))
        and not _has_larger_errors(stretch, usual)
        for stretch, usual in zip(ours, theirs, strict=True)
    )


def shows_the_rest(investigation: Investigation, run: Attempt) -> bool:
    """Return whether a run made all of the test's checks, and no later failure shows only one figure."""
    return is_whole(investigation, run) and not any(map(hides_other_elements, run.stretches[1:]))


def _of_only(sample: Sample, stretch: Attempt) -> Sample:
    return replace(sample, attempts=(stretch,), other_failures=())


def _has_larger_errors(stretch: Attempt, other: Attempt) -> bool:
    """Compare two stretches check by check. Their lines may have moved, so this goes by their order."""
    ours, theirs = ([badness(check.measurement) for check in side.comparisons] for side in (stretch, other))
    return len(ours) != len(theirs) or any(
        one > usual + MATERIAL_MOVE for one, usual in zip(ours, theirs, strict=True)
    )
