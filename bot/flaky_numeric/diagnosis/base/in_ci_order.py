"""Checks that a base which has the failure also has it in CI's order.

The change may alter what earlier tests leave behind.
"""

from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.evidence import BaseAdvantage, Baseline, Evidence
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import (
    Constant,
    Explanation,
    Leak,
    OrderDependence,
    Predecessors,
    RandomInputs,
)
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, failures_not_shown, has_every_ci_failure
from flaky_numeric.diagnosis.evidence.stored_files import why_not_cold
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.results import Case
from flaky_numeric.model.trials import Revision, Trial, as_in_ci


def may_pass_in_another_order(explanation: Explanation) -> bool:
    """Return whether other earlier tests could make the test pass, although none is to blame."""
    has_moved_stream = isinstance(explanation, RandomInputs) and explanation.stream_moved
    return has_moved_stream or isinstance(explanation, Constant)


def ci_order_on_base(investigation: Investigation, evidence: Evidence) -> Trial | None:
    """Return the trial in CI's order that the base must fail, or None if the control is needless."""
    cause = evidence.explanation
    if not (evidence.baseline.clears and investigation.abilities.order):
        return None
    trial = base_trial_after(investigation, evidence, investigation.case.earlier_tests)
    if isinstance(cause, Leak):
        # On the base, a test that comes between may undo the leak.
        has_tests_between = not {*trial.predecessors} <= {*cause.predecessors}
        return trial if has_tests_between and not investigation.context.changes_only_prose else None
    return trial if may_pass_in_another_order(cause) and trial.predecessors else None


def base_trial_after(investigation: Investigation, evidence: Evidence, earlier: Predecessors) -> Trial:
    """Return the base's trial after the `earlier` tests.

    For a leak, the tests before its first polluter are left out, since they cannot undo it.
    """
    cause, trial = evidence.explanation, replace(as_in_ci(investigation.case), random_states={})
    if isinstance(cause, OrderDependence) and cause.failing:
        trial = replace(cause.failing.trial, imports=trial.imports, fresh=False, locate=())
        if {*cause.predecessors} <= {*earlier}:
            earlier = tuple(dropwhile(lambda test: test not in cause.predecessors, earlier))
    return replace(
        trial,
        predecessors=earlier,
        revision=Revision.BASE,
        cold=evidence.baseline.is_cold,
        all_gpus=investigation.alone.all_gpus,
    )


def result_on_base(on_base: Sample, case: Case) -> ControlResult:
    """Return the control's result, which passes only if the base has each of CI's failures of the test."""
    has_them_together = any(has_every_ci_failure(run, case) for run in on_base.runs)
    if not has_them_together or failures_not_shown(
        (case.failure, *case.failed.further_failures), case, on_base.runs
    ):
        return ControlResult(Status.FAILED)
    problem = Problem(Reason.CONTAMINATED) if on_base.outcome.contamination else why_not_cold(on_base)
    return not_run(problem) if problem else PASSED


def check_base_in_ci_order(investigation: Investigation, trial: Trial, baseline: Baseline) -> Steps[Baseline]:
    """Run the control. Return the baseline, which accuses the change if only the base passes."""
    result = yield from replay_on_both_sides(investigation, trial, replace(trial, revision=Revision.CHANGE))
    investigation.ledger.controls[Control.BASE_IN_CI_ORDER] = result or PASSED
    return baseline if result else replace(baseline, base_does_better=True, advantage=BaseAdvantage.CI_ORDER)


def replay_on_both_sides(
    investigation: Investigation, on_base: Trial, on_change: Trial
) -> Steps[ControlResult | None]:
    """Return the control's result, or None if the base passes twice and the change fails."""
    samples = []
    for wanted in (on_base, on_base, on_change):
        if not investigation.has_time_for(wanted):
            return not_run(Problem(Reason.TOO_SLOW))
        samples.append(sample := (yield from investigation.run(Role.CHECK, wanted)))
        if problem := why_not_cold(sample) or sample.invalid_reason:
            return not_run(problem)
        if wanted is on_base and sample.all_failures:
            return result_on_base(sample, investigation.case)
    if not samples[-1].always_fails:
        return not_run(samples[-1].problem or Problem(Reason.RERUNS_DISAGREE))
    if samples[-1].outcome.stored != samples[-2].outcome.stored:
        cold = (replace(trial, cold=True) for trial in (on_base, on_change))
        return (yield from replay_on_both_sides(investigation, *cold))
    return None
