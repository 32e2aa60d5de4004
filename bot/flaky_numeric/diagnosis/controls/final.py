"""Runs the controls that come after the comparison with the base.

They are needed only where the failure may be called flaky, or the change may be cleared.
"""

import contextlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace

from flaky_numeric.diagnosis.base.in_ci_order import check_base_in_ci_order, ci_order_on_base, result_on_base
from flaky_numeric.diagnosis.base.in_own_order import check_base_in_own_order, may_have_another_order
from flaky_numeric.diagnosis.base.rest_of_test import may_stop_early
from flaky_numeric.diagnosis.batch import run_in_ci_order
from flaky_numeric.diagnosis.controls.cold_start import check_cold_start, needs_cold_start
from flaky_numeric.diagnosis.controls.passing_inputs import check_passing_inputs, needs_a_pass_in_order
from flaky_numeric.diagnosis.controls.skipped_tests import check_skipped_tests, skipped_after
from flaky_numeric.diagnosis.controls.without_leak import check_without_the_leak, ci_order_without
from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, Status, not_run
from flaky_numeric.diagnosis.evidence.differences import differences
from flaky_numeric.diagnosis.evidence.explanations import NOISE, Leak
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import sample_of
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.judge.objections import only_some_inputs_have_the_error
from flaky_numeric.diagnosis.locate.precision import compare_in_float64
from flaky_numeric.model.trials import Revision, Trial


def conclude(investigation: Investigation, evidence: Evidence) -> Steps[None]:
    """Run the controls that are still due, and settle the failure whether or not they finish."""
    controls = investigation.ledger.controls
    evidence = yield from check_orders(investigation, evidence)
    may_be_excused = _may_be_flaky(evidence) or evidence.baseline.clears
    if may_be_excused and _later_checks_lack_ci_conditions(investigation, evidence):
        controls.setdefault(Control.LATER_CHECKS, not_run(None))
    if may_be_excused and needs_a_pass_in_order(investigation, evidence):
        with _not_run_if_stopped(investigation, Control.NOISE_IN_CI_ORDER):
            controls[Control.NOISE_IN_CI_ORDER] = yield from check_passing_inputs(investigation, evidence)
    is_excusable = isinstance(evidence.explanation, (*NOISE, Leak))
    is_accused = evidence.baseline.result is BaseResult.WORSE
    if is_excusable and not is_accused and needs_cold_start(investigation, evidence):
        with _not_run_if_stopped(investigation, Control.COLD_START):
            evidence = yield from check_cold_start(investigation, evidence)
    # Elsewhere the reading only adds to the advice, and can wait for the time that is left over.
    if _may_be_flaky(evidence) and only_some_inputs_have_the_error(evidence):
        with _not_run_if_stopped(investigation, Control.FLOAT64):
            evidence = (yield from compare_in_float64(investigation, evidence)) or evidence
    if investigation.abilities.order and _may_be_flaky(evidence) and skipped_after(evidence.case):
        with _not_run_if_stopped(investigation, Control.SKIPPED_TESTS):
            controls[Control.SKIPPED_TESTS] = yield from check_skipped_tests(investigation, evidence)
    investigation.evidence = evidence


def _may_be_flaky(evidence: Evidence) -> bool:
    cause = evidence.explanation
    is_harmless = cause.is_harmless if isinstance(cause, Leak) else isinstance(cause, NOISE)
    return is_harmless and evidence.baseline.result in (BaseResult.NO_BASE, BaseResult.NO_WORSE)


def _later_checks_lack_ci_conditions(investigation: Investigation, evidence: Evidence) -> bool:
    """Return whether the test may have checks left, and the reruns had other conditions than CI.

    CI's own error shows that the other conditions make no difference, but only as far as the test got.
    """
    failing = evidence.explanation.failing
    if not (failing and differences(evidence.case, evidence.ledger)):
        return False
    return may_stop_early(investigation, failing.all_failures)


def check_orders(investigation: Investigation, evidence: Evidence) -> Steps[Evidence]:
    """Run the controls that replay CI's order, and the base's own.

    Return the evidence with what they found.
    """
    for control, trial in replays_due(investigation, evidence).items():
        if investigation.ledger.controls.get(control) == PASSED:
            continue
        with _not_run_if_stopped(investigation, control):
            if isinstance(evidence.explanation, Leak) and control is Control.WITHOUT_THE_CAUSE:
                leak = yield from check_without_the_leak(investigation, evidence.explanation)
                evidence = replace(evidence, explanation=leak)
            else:
                baseline = yield from check_base_in_ci_order(investigation, trial, evidence.baseline)
                evidence = replace(evidence, baseline=baseline)
    if may_have_another_order(investigation, evidence):
        with _not_run_if_stopped(investigation, Control.BASE_IN_CI_ORDER):
            evidence = replace(
                evidence, baseline=(yield from check_base_in_own_order(investigation, evidence))
            )
    return evidence


def replays_due(investigation: Investigation, evidence: Evidence) -> dict[Control, Trial]:
    """Return the controls that replay CI's order for this failure, each with its trial."""
    cause, may_be_excused = evidence.explanation, _may_be_flaky(evidence) or evidence.baseline.clears
    without = ci_order_without(investigation, cause) if isinstance(cause, Leak) and may_be_excused else None
    trials = {
        Control.WITHOUT_THE_CAUSE: without,
        Control.BASE_IN_CI_ORDER: ci_order_on_base(investigation, evidence),
    }
    return {control: trial for control, trial in trials.items() if trial}


@contextlib.contextmanager
def _not_run_if_stopped(investigation: Investigation, control: Control) -> Iterator[None]:
    """Record the control as not run if the block is stopped, unless it has already failed."""
    controls = investigation.ledger.controls
    try:
        yield
    except Stop as stop:
        if control not in controls or controls[control].status is not Status.FAILED:
            controls[control] = not_run(stop.problem)


def replay_for_all(pending: Mapping[Investigation, Evidence]) -> Steps[None]:
    """Replay CI's order once for all the failures of one run whose controls differ only in where they end."""
    alike: dict[str, dict[Investigation, Trial]] = defaultdict(dict)
    for member, evidence in pending.items():
        for trial in replays_due(member, evidence).values():
            template = replace(trial, victims=(), predecessors=(), imports=(), random_states={})
            left_out = set(member.case.earlier_tests).difference(trial.predecessors)
            alike[repr((template, sorted(left_out)))][member] = trial
    for trials in alike.values():
        if len(trials) > 1:
            yield from _replay(trials)


def _replay(trials: Mapping[Investigation, Trial]) -> Steps[None]:
    """Run the members' trials as one, and record the control for each member for which it passes."""
    for member, part in (yield from run_in_ci_order(trials)).items():
        own_trial = trials[member]
        sample = sample_of(own_trial, part, member.case)
        # A later test may have brought the state back, so other results are left to the member's own replay.
        if own_trial.revision is Revision.BASE and result_on_base(sample, member.case) == PASSED:
            member.record(Role.CHECK, own_trial, part)
            member.ledger.controls[Control.BASE_IN_CI_ORDER] = PASSED
        elif own_trial.revision is not Revision.BASE and sample.always_passes:
            member.record(Role.WITHOUT_CAUSE, own_trial, part)
            member.ledger.controls[Control.WITHOUT_THE_CAUSE] = PASSED
