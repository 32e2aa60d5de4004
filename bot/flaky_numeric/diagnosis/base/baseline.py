"""Decides how the change compares with the base, with the further comparisons that the first may need."""

from dataclasses import replace

from flaky_numeric.diagnosis.base import own_inputs
from flaky_numeric.diagnosis.base.both_sides import SEED_OVERRIDDEN, BothSides
from flaky_numeric.diagnosis.base.rest_of_test import may_stop_early
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control
from flaky_numeric.diagnosis.evidence.explanations import Explanation, Leak
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.evidence.stored_files import (
    may_be_the_changes,
    name_of_first,
    read_by_each_side,
    why_not_cold,
)
from flaky_numeric.diagnosis.evidence.whole_result import hides_other_elements
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.model.trials import Revision


def compare_with_base(investigation: Investigation, explanation: Explanation) -> Steps[Baseline]:
    """Return whether the base has the explained failure too, and whether the change makes it worse."""
    has_base = investigation.context.has_base
    if not (has_base and (explanation.failing or explanation.series)):
        return Baseline.not_compared(has_base)
    try:
        baseline = yield from _all_comparisons(BothSides(investigation, explanation))
        baseline = yield from _without_stored_files(investigation, explanation, baseline)
    except Stop as stop:
        return Baseline(BaseResult.NOT_COMPARED, stop.problem)
    if baseline.clears and (reason := _what_hides_the_rest(investigation, explanation)):
        return Baseline(BaseResult.UNDECIDED, Problem(reason))
    return baseline


def _all_comparisons(sides: BothSides) -> Steps[Baseline]:
    """Compare the sides, and again with the change's tests or a leak's state where those may differ."""
    investigation, explanation = sides.investigation, sides.explanation
    baseline = yield from sides.run()
    has_edited_tests = any(entry.sample.outcome.has_edited_tests for entry in investigation.ledger)
    if not baseline.is_identical and (baseline.is_new_test or has_edited_tests):
        with_new_tests = yield from replace(sides, base=Revision.BASE_LIBRARY).run()
        has_new_seed = sides.may_have_gained_a_seed() or baseline.problem == SEED_OVERRIDDEN
        # Edited test code that computes the result is on both sides of the second comparison.
        may_be_worse = has_new_seed or _has_seen_a_difference(baseline)
        is_old = own_inputs.base_fails_by_itself(investigation.ledger) and not may_be_worse
        baseline = _combined(baseline, with_new_tests, is_old)
    if baseline.result is BaseResult.WORSE and (
        forced := _run_with_failed_polluters_state(investigation, explanation)
    ):
        given_state = yield from replace(sides, explanation=replace(explanation, failing=forced)).run()
        baseline = replace(given_state, base_does_better=True) if given_state.is_identical else baseline
    return baseline


def _has_seen_a_difference(baseline: Baseline) -> bool:
    """Return whether the sides failed differently, in a way that other inputs or bounds do not explain."""
    reason = baseline.problem.reason if baseline.problem else None
    if reason is Reason.TOO_CLOSE_TO_CALL:
        return baseline.series is None
    return reason in (Reason.FAILS_DIFFERENTLY, Reason.OTHER_ELEMENTS_WORSE, Reason.OTHER_ELEMENTS_MISS)


def _without_stored_files(
    investigation: Investigation, explanation: Explanation, warm: Baseline
) -> Steps[Baseline]:
    """Compare again in cold processes, where stored files may have made the sides differ or agree."""
    on_change, on_base = read_by_each_side(investigation.ledger.in_study)
    may_accuse_falsely = warm.accuses and on_change != on_base
    if not (may_accuse_falsely or (warm.result is BaseResult.NO_WORSE and (on_change or on_base))):
        return warm
    cold = yield from _cold_comparison(investigation, explanation)
    if may_accuse_falsely and not (cold and cold.accuses):
        problem = Problem(Reason.STORED_FILES_DIFFER, name_of_first(on_change ^ on_base))
        return Baseline(BaseResult.UNDECIDED, problem, is_new_test=warm.is_new_test)
    if cold or not may_be_the_changes([*on_change, *on_base]):
        return cold or warm
    problem = Problem(
        Reason.STORED_FILES_SHARED,
        name_of_first(file for file in (*on_change, *on_base) if file.may_be_the_changes),
    )
    return replace(warm, result=BaseResult.NOT_COMPARED, problem=problem, is_identical=False)


def _cold_comparison(investigation: Investigation, explanation: Explanation) -> Steps[Baseline | None]:
    """Compare the sides without stored files.

    Return None if they cannot be hidden, or the test needs them.
    """
    ledger, failing, series = investigation.ledger, explanation.failing, explanation.series
    trial = replace(failing.trial if failing else investigation.alone, fresh=False, locate=(), cold=True)
    first = yield from investigation.run(Role.REPLAY, trial)
    if why_not_cold(first):
        return None
    passes_cold = Baseline(BaseResult.UNDECIDED, Problem(Reason.PASSES_COLD))
    if failing and first.always_passes:
        return passes_cold
    cold = yield from _all_comparisons(BothSides(investigation, explanation, cold=True))
    if any(why_not_cold(entry.sample) for entry in ledger.in_study):
        return None
    runs = ledger.runs_of(cold.series.on(Revision.CHANGE)) if cold.series and series and not failing else None
    in_ci = investigation.case.failure.measurement
    if cold.clears and runs and not (runs.failed or (in_ci and reaches(runs, in_ci))):
        return passes_cold
    return replace(cold, is_cold=True)


def _what_hides_the_rest(investigation: Investigation, explanation: Explanation) -> Reason | None:
    """Return why no run showed some part of the test, which the change may then have broken, or None."""
    case, context, failing = investigation.case, investigation.context, explanation.failing
    runs = [run for entry in investigation.ledger.on_change for run in entry.sample.attempts]
    if not (failing and all(run.failure for run in runs)) or context.changes_only_prose:
        return None
    failure = failing.all_failures[0].failure or case.failure
    if failing.all_failures[0].has_died or failure.kind in ("crash", "timeout"):
        return Reason.DIES_BEFORE_THE_END
    has_gone_on = investigation.ledger.controls.get(Control.LATER_CHECKS) == PASSED
    if may_stop_early(investigation, failing.all_failures) and not has_gone_on:
        return Reason.LATER_CHECKS_UNSEEN
    return Reason.ONLY_ONE_FIGURE if all(map(hides_other_elements, runs)) else None


def _combined(plain: Baseline, with_new_tests: Baseline, is_old_failure: bool) -> Baseline:
    """Combine the base's own result with that of the change's tests on the base's library.

    The second tells a worse library from an edit to the tests.
    """
    is_answered = with_new_tests.result in (BaseResult.WORSE, BaseResult.NO_WORSE)
    if plain.result is BaseResult.NO_WORSE and not is_answered:
        # Easier inputs on the change can make up for a worse library.
        return replace(with_new_tests, is_from_base_library=True, base_does_better=plain.base_does_better)
    # A library that is no worse does not show that the old test could fail.
    is_old_test_unknown = not (plain.accuses or plain.clears or plain.is_new_test or is_old_failure)
    if not is_answered or (is_old_test_unknown and with_new_tests.clears):
        return plain
    base_does_better = (
        plain.base_does_better or with_new_tests.base_does_better or plain.result is BaseResult.WORSE
    )
    return replace(
        with_new_tests,
        is_from_base_library=True,
        base_does_better=base_does_better,
        is_new_test=plain.is_new_test,
        advantage=plain.advantage,
    )


def _run_with_failed_polluters_state(investigation: Investigation, explanation: Explanation) -> Sample | None:
    """Return the failing run with a leak's state forced, if the polluter itself failed in CI.

    The polluter may then have missed its clean-up. The base lacks that leak, and can show only with the state
    forced whether its library does any better.
    """
    failed = {failed_test.test for failed_test in investigation.case.run.failures}
    if not isinstance(explanation, Leak) or failed.isdisjoint(explanation.predecessors):
        return None
    forced = (sample for sample in reversed(investigation.ledger.samples(Role.FORCED)) if sample.always_fails)
    return next((sample for sample in forced if explanation.settings and not sample.trial.predecessors), None)
