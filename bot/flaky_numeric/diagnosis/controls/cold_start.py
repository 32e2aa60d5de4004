"""Checks whether the test fails only in a process that has to fill a cache.

CI's own run filled that cache for every rerun.
"""

import math
from dataclasses import replace
from statistics import fmean, pvariance

from flaky_numeric.diagnosis.base.paired import PROCESSES, accuse_if_base_keeps_passing
from flaky_numeric.diagnosis.controls.passing_inputs import had_more_to_check, passes_alone
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.comparison import has_larger_error, is_identical, mean_ratio
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import Constant, Leak
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import SAME_ERROR, Sample, joined
from flaky_numeric.diagnosis.evidence.stored_files import may_be_the_changes, read_by, why_not_cold
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.trials import Revision, Trial, as_in_ci

# A rise of the mean by fewer standard errors is taken for chance.
STANDARD_ERRORS = 2.5


def needs_cold_start(investigation: Investigation, evidence: Evidence) -> bool:
    """Return whether the change read stored files that may have hidden a failure from every rerun."""
    # A leak that gives CI's error can still hide a second failure.
    is_open = isinstance(evidence.explanation, Leak) or not evidence.has_ci_error
    has_read = bool(read_by(entry.sample for entry in evidence.ledger.on_change))
    return has_read and (is_open or had_more_to_check(investigation, evidence))


def check_cold_start(investigation: Investigation, evidence: Evidence) -> Steps[Evidence]:
    """Run the control. A failure that only the change has, and only when cold, becomes the explanation."""
    ledger, template = investigation.ledger, _on_fixed_inputs(investigation, evidence)
    ledger.controls[Control.COLD_START], cold = yield from _cold_against_warm(investigation, template)
    if ledger.controls[Control.COLD_START].status is not Status.FAILED or not investigation.context.has_base:
        return evidence
    on_base, base = yield from _cold_against_warm(investigation, replace(template, revision=Revision.BASE))
    if on_base.status is Status.FAILED and not base.outcome.contamination:
        is_old = is_identical(cold, base) or mean_ratio(cold) <= mean_ratio(base)
        ledger.controls[Control.COLD_START] = ControlResult(Status.FAILED, base_fails_too=is_old)
    if not (on_base == PASSED and cold.always_fails):
        return evidence
    worse = yield from accuse_if_base_keeps_passing(investigation, Role.COLD, base)
    return replace(evidence, explanation=Constant(failing=cold), baseline=worse) if worse else evidence


def _on_fixed_inputs(investigation: Investigation, evidence: Evidence) -> Trial:
    """Return the test alone, on CI's inputs where those are known and leave something to find."""
    # Where CI's inputs gave CI's error, only the checks after that one are in doubt.
    is_accounted_for = evidence.has_ci_error and not isinstance(evidence.explanation, Leak)
    if is_accounted_for and (passes := passes_alone(evidence)):
        safest, _ = passes[0]
        return safest
    solo, in_ci = investigation.solo, as_in_ci(investigation.case).random_states
    if solo.uses_entropy or (solo.draws_on_import and not solo.is_seeded):
        return replace(investigation.alone, seeds=(0,), seed_imports=bool(solo.draws_on_import))
    return replace(investigation.alone, random_states=in_ci) if in_ci else solo.alone.pinned


def _cold_against_warm(investigation: Investigation, template: Trial) -> Steps[tuple[ControlResult, Sample]]:
    """Return the control's result on one side, and its cold runs. Only a process's first call is cold."""
    solo, trial = investigation.solo, replace(template, cold=True)
    cold = [(yield from investigation.run(Role.COLD, trial))]
    if problem := why_not_cold(cold[0]) or cold[0].invalid_reason:
        # Code that fails on a cache miss looks like a test that needs its data.
        files = cold[0].outcome.stored or read_by(entry.sample for entry in investigation.ledger.on_change)
        is_data = problem.reason in (Reason.INPUT_DATA, Reason.NOT_HIDDEN) and not may_be_the_changes(files)
        return PASSED if is_data else not_run(problem), cold[0]
    repeats = solo.repeats if solo.can_repeat else 1
    warm = yield from investigation.run(Role.CHECK, replace(template, repeats=repeats))
    if not warm.attempts:
        return not_run(warm.problem), cold[0]
    # A side's first warm process may itself have had to make the files.
    warm = replace(warm, attempts=warm.attempts[-max(1, repeats - 1) :])
    if is_identical(cold[0], warm) and not has_larger_error(cold[0].runs[0], warm.runs):
        return PASSED, cold[0]
    if not investigation.has_time_for(trial, PROCESSES - 1):
        return not_run(Problem(Reason.TOO_SLOW)), cold[0]
    for _ in range(PROCESSES - 1):
        cold.append((yield from investigation.run(Role.COLD, trial)))
    runs = joined(cold)
    if problem := why_not_cold(runs) or runs.invalid_reason:
        return not_run(problem), runs
    return ControlResult(Status.FAILED) if _is_larger(runs, warm) else PASSED, runs


def _is_larger(cold: Sample, warm: Sample) -> bool:
    """Return whether cold runs do worse at the check that failed in CI, or all of them at another check."""
    if all(has_larger_error(run, warm.runs) for run in cold.runs):
        return True
    cold_ratios, warm_ratios = (
        [mean_ratio(replace(side, attempts=(run,), other_failures=())) for run in side.runs]
        for side in (cold, warm)
    )
    uncertainty = math.sqrt(
        pvariance(cold_ratios) / len(cold_ratios) + pvariance(warm_ratios) / len(warm_ratios)
    )
    return fmean(cold_ratios) - fmean(warm_ratios) > max(
        STANDARD_ERRORS * uncertainty, SAME_ERROR * fmean(warm_ratios)
    )
