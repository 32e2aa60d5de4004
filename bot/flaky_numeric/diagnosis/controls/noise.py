"""Checks that noise is all of CI's failure, on CI's inputs and then in CI's order."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.comparison import at_same_seeds, is_identical, is_worse
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import (
    NOISE,
    Explanation,
    Leak,
    RandomInputs,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import Sample, error_in_ci, gives_ci_error
from flaky_numeric.diagnosis.experiments.leak import try_earlier_tests
from flaky_numeric.diagnosis.experiments.randomness import knows_ci_inputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.series import FIRST_LOOK, SHARE_OF_BUDGET, extend, size_of

# Fewer runs that cannot be paired by seed would miss a rise of two or three standard deviations.
MIN_UNPAIRED_RUNS = 10


def check_noise(investigation: Investigation, explanation: Explanation) -> Steps[Explanation]:
    """Run the controls that noise needs.

    Return the explanation, or the one that a control finds behind it.
    """
    if isinstance(explanation, RandomInputs | Unreproduced) and not explanation.failing:
        explanation = yield from _check_ci_inputs(investigation, explanation)
    if isinstance(explanation, NOISE) and not gives_ci_error(explanation.failing, investigation.case):
        return (yield from _check_ci_order(investigation, explanation))
    return explanation


def _check_ci_inputs(investigation: Investigation, noise: Explanation) -> Steps[Explanation]:
    """Check that CI's inputs fail a test whose result they decide.

    If they do not, failures at other seeds explain nothing.
    """
    case, solo, ledger = investigation.case, investigation.solo, investigation.ledger
    repeats = solo.same_input_runs
    inputs_decide = repeats and not (
        repeats.varies or any(run.has_unswept_randomness for run in repeats.runs)
    )
    state = case.failed.random_state or {}
    # If so, the test's runs alone had CI's inputs, and no other seeds were asked to explain the failure.
    keeps_its_inputs = not solo.draws or (solo.is_seeded and bool(solo.own_seeds or not solo.moved(state)))
    is_known = not keeps_its_inputs and knows_ci_inputs(investigation)
    if case.failure.examples or not (inputs_decide and (is_known or solo.has_entropy_in(state))):
        return noise
    trial = replace(investigation.alone, random_states={case.test: state})
    on_ci_inputs = yield from investigation.run_once(Role.RANDOM_STATE, trial)
    if gives_ci_error(on_ci_inputs, case) or (on_ci_inputs.always_fails and error_in_ci(case) is None):
        ledger.controls[Control.CI_INPUTS] = PASSED
        return replace(noise, failing=on_ci_inputs)
    if not (is_known or (yield from _entropy_decides(investigation, on_ci_inputs))):
        return noise
    if not ledger.samples(Role.CI_ORDER) and (found := (yield from try_earlier_tests(investigation))):
        return found
    ledger.controls[Control.CI_INPUTS] = (
        ControlResult(Status.FAILED) if on_ci_inputs.runs else not_run(on_ci_inputs.problem)
    )
    return noise


def _entropy_decides(investigation: Investigation, replay: Sample) -> Steps[bool]:
    """Return whether CI's entropy decides the result.

    An import or a wider fixture may have a generator too.
    """
    if investigation.solo.draws_on_import:
        return False
    again = yield from investigation.run(Role.CHECK, replay.trial)
    return not (replay + again).varies


def _check_ci_order(investigation: Investigation, noise: Explanation) -> Steps[Explanation]:
    """Repeat the noise's runs after CI's earlier tests, since a leak can hide behind it."""
    case, controls = investigation.case, investigation.ledger.controls
    predecessors = investigation.predecessors_in_ci
    # Without runs to repeat, the control is left to `check_passing_inputs`.
    if not (predecessors and noise.series) or noise.series.over_hash_seeds:
        return noise
    alone = investigation.ledger.runs_of(noise.series) or (
        yield from extend(investigation, noise.series, FIRST_LOOK)
    )
    is_unreproduced = isinstance(noise, Unreproduced)
    # The search for predecessors has replayed CI's order, and more runs would give the same again.
    if is_unreproduced and not alone.varies:
        return noise
    series = replace(noise.series, template=investigation.after(predecessors, noise.series.template))
    controls[Control.NOISE_IN_CI_ORDER] = not_run(Problem(Reason.TOO_SLOW))
    if not (in_order := (yield from _replay(investigation, series, alone))):
        return noise
    has_new_miss = in_order.failed and (is_unreproduced or not reaches(alone, in_order.worst))
    if order_matters := has_new_miss or is_worse(in_order, alone):
        del controls[Control.NOISE_IN_CI_ORDER]
    elif in_order.invalid_reason or not in_order.attempts:
        controls[Control.NOISE_IN_CI_ORDER] = not_run(in_order.problem)
    elif _is_enough(in_order, alone):
        controls[Control.NOISE_IN_CI_ORDER] = PASSED
    if not order_matters and (is_unreproduced or reaches(alone, case.failure.measurement)):
        return noise
    if isinstance(leak := (yield from try_earlier_tests(investigation)), Leak):
        controls.pop(Control.NOISE_IN_CI_ORDER, None)
        return leak
    return Unknown(problem=Problem(Reason.WORSE_IN_CI_ORDER)) if order_matters else noise


def _replay(investigation: Investigation, series: Series, alone: Sample) -> Steps[Sample | None]:
    """Take as many of the series' runs as are wanted and can be finished."""
    size = min(FIRST_LOOK, size_of(investigation, series))
    if not series.per_process:
        is_affordable = investigation.has_time_for(replace(series.template, repeats=size))
        return (yield from extend(investigation, series, size)) if is_affordable else None
    share = investigation.context.budget * SHARE_OF_BUDGET
    cheap = max(1, min(size, int(share / max(investigation.case.earlier_seconds, 0.001))))
    runs = None
    for count in (cheap, max(cheap, min(size, MIN_UNPAIRED_RUNS))):
        is_done = runs is not None and _is_enough(runs, alone)
        if not is_done and investigation.has_time_for(
            series.template, count - len(runs.runs if runs else ())
        ):
            runs = yield from extend(investigation, series, count)
    return runs


def _is_enough(in_order: Sample, alone: Sample) -> bool:
    """Return whether the runs in CI's order match those alone seed by seed, or are many enough."""
    is_paired = bool(at_same_seeds(alone, in_order)) and is_identical(alone, in_order)
    return is_paired or len(in_order.runs) >= MIN_UNPAIRED_RUNS
