"""Checks that CI's whole order passes once the leak is taken away. A leak excuses only itself."""

from dataclasses import replace

from flaky_numeric.diagnosis.base.baseline import compare_with_base
from flaky_numeric.diagnosis.base.paired import fails_alike_on_base
from flaky_numeric.diagnosis.evidence import BaseResult
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import Leak
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, predecessors_of
from flaky_numeric.diagnosis.experiments.leak import prove_leak
from flaky_numeric.diagnosis.experiments.leaked_state import identify_state
from flaky_numeric.diagnosis.experiments.polluters import Search
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Trial, as_in_ci

MAX_FURTHER_LEAKS = 3


def ci_order_without(investigation: Investigation, leak: Leak) -> Trial | None:
    """Return CI's order with the leaks' state reset, or else without the tests that leave it.

    Return None if nothing else ran before the test, since the leak's own proof was then that trial.
    """
    in_ci = as_in_ci(investigation.case)
    if {*in_ci.imports, *in_ci.predecessors} <= {*leak.predecessors, *map(module_of, leak.predecessors)}:
        return None
    return _order_without_leaks(investigation, leak)


def _order_without_leaks(investigation: Investigation, leak: Leak) -> Trial:
    assert leak.failing
    in_ci, leaks = as_in_ci(investigation.case), (leak, *leak.others)
    whole = in_ci.imports + in_ci.predecessors
    trial = replace(leak.failing.trial, locate=())
    left_out: set[str] = set()
    for one_leak in leaks:
        if one_leak.undone:
            trial = _also_undoing(trial, one_leak.undone)
        else:
            left_out.update(one_leak.predecessors)
    return investigation.after(
        (name for name in whole if left_out.isdisjoint((name, module_of(name)))), trial
    )


def _also_undoing(trial: Trial, undone: Trial) -> Trial:
    """Return the trial with the resets of `undone` added to its own."""
    survey = undone.survey or trial.survey
    if survey and undone.survey and trial.survey:
        survey = replace(survey, reset=trial.survey.reset + survey.reset)
    return replace(
        trial,
        settings={**trial.settings, **undone.settings},
        set_before_import=trial.set_before_import or undone.set_before_import,
        survey=survey,
    )


def check_without_the_leak(investigation: Investigation, leak: Leak) -> Steps[Leak]:
    """Run the control. Return the leak, with the further harmless ones that had to be taken away too."""
    controls = investigation.ledger.controls
    while True:
        trial = _order_without_leaks(investigation, leak)
        if not investigation.has_time_for(trial):
            controls[Control.WITHOUT_THE_CAUSE] = not_run(Problem(Reason.TOO_SLOW))
            return leak
        rest = yield from investigation.run(Role.WITHOUT_CAUSE, trial)
        if not rest.all_failures:
            controls[Control.WITHOUT_THE_CAUSE] = PASSED if rest.always_passes else not_run(rest.problem)
            return leak
        controls[Control.WITHOUT_THE_CAUSE] = failed = ControlResult(Status.FAILED, rest.problem)
        if not (further := (yield from _further_leak(investigation, leak, rest))):
            is_old = yield from fails_alike_on_base(investigation, rest)
            controls[Control.WITHOUT_THE_CAUSE] = replace(failed, base_fails_too=is_old)
            return leak
        leak = replace(leak, others=(*leak.others, further))


def _further_leak(investigation: Investigation, leak: Leak, rest: Sample) -> Steps[Leak | None]:
    """Find what fails the test in `rest`, if it is another leak that is harmless and as old as the base."""
    if not (leak.is_harmless and rest.always_fails and predecessors_of(rest)):
        return None
    if len(leak.others) == MAX_FURTHER_LEAKS:
        return None
    found = yield from prove_leak(investigation, (yield from Search(investigation, rest).narrow(rest)))
    if not (
        isinstance(found, Leak) and (found := (yield from identify_state(investigation, found))).is_harmless
    ):
        return None
    base = yield from compare_with_base(investigation, found)
    is_old = base.result in (BaseResult.NO_BASE, BaseResult.NO_WORSE) and not base.base_does_better
    return found if is_old else None
