"""Finds reads of uninitialised memory: the test fails with poison in that memory, and passes with zeros."""

from dataclasses import replace

from flaky_numeric.diagnosis.base.paired import fails_alike_on_base
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import UninitialisedMemory
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, gives_ci_error
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.proof import Half, prove
from flaky_numeric.diagnosis.search import minimise
from flaky_numeric.model.results import is_test
from flaky_numeric.model.trials import as_in_ci
from flaky_numeric.probe.protocol.records import Location


def try_poisoned_memory(investigation: Investigation) -> Steps[UninitialisedMemory | None]:
    """Explain a test that reads uninitialised memory. For any other, record the control's result."""
    controls = investigation.ledger.controls
    if Control.MEMORY in controls or not (investigation.abilities.state and is_test(investigation.case.test)):
        return None
    # Use inputs that pass, where there are any, so that the control can pass.
    alone = investigation.solo.alone
    plain = replace(
        alone, attempts=tuple(attempt for attempt in alone.attempts if not attempt.failure) or alone.attempts
    )
    poisoned = yield from investigation.run(Role.FILLED_MEMORY, replace(plain.pinned, fill="nan"))
    # A maximum, or a comparison, can pass over a NaN.
    if poisoned.always_passes and poisoned.attempts[0].allocations:
        poisoned = yield from investigation.run(Role.FILLED_MEMORY, replace(plain.pinned, fill="large"))
    controls[Control.MEMORY] = _result_of(poisoned, alone) if not poisoned.all_failures else PASSED
    if not poisoned.all_failures:
        return None

    with_poison = Half(Role.FILLED_MEMORY, poisoned.trial, done=1)
    with_zeros = Half(Role.FILLED_MEMORY, replace(poisoned.trial, fill="zeros"))
    if not (yield from prove(investigation, with_poison, with_zeros, _fails_in_any_way)):
        controls[Control.MEMORY] = _result_of(investigation.ledger.samples(Role.FILLED_MEMORY)[-1], alone)
        return None
    if (yield from _has_another_cause(investigation)):
        return None
    fresh = yield from investigation.run(Role.CHECK, replace(poisoned.trial, random_states={}, fresh=True))
    return UninitialisedMemory(
        failing=poisoned,
        command=fresh.outcome.command if fresh.all_failures else None,
        allocation=(yield from _allocation(investigation, poisoned)),
    )


def _result_of(filled: Sample, unfilled: Sample) -> ControlResult:
    """Return the control's result. It has not run where the fill itself kept the test from running."""
    if hooks := sorted(set(filled.outcome.failed_hooks) - set(unfilled.outcome.failed_hooks)):
        return not_run(Problem(Reason.HOOK_FAILED, hooks[0]))
    is_a_miss = any(run.failure and run.failure.kind == "numeric" for run in filled.other_failures)
    return PASSED if filled.attempts or is_a_miss or not unfilled.attempts else not_run(filled.problem)


def _fails_in_any_way(sample: Sample) -> bool:
    """Return whether any run failed. Poison may trip an earlier assertion than CI's garbage did."""
    return bool(sample.all_failures)


def _has_another_cause(investigation: Investigation) -> Steps[bool]:
    """Return whether CI's order gives CI's error even with zeros, so that the read is only a second fault."""
    case, controls = investigation.case, investigation.ledger.controls
    zeroed = replace(as_in_ci(case), fill="zeros", all_gpus=investigation.alone.all_gpus)
    if not investigation.has_time_for(zeroed):
        controls[Control.WITHOUT_THE_CAUSE] = not_run(Problem(Reason.TOO_SLOW))
        return False
    in_order = yield from investigation.run(Role.CHECK, zeroed)
    if gives_ci_error(in_order, case):
        return True
    if in_order.all_failures:
        is_old = yield from fails_alike_on_base(investigation, in_order)
        controls[Control.WITHOUT_THE_CAUSE] = ControlResult(Status.FAILED, in_order.problem, is_old)
    else:
        controls[Control.WITHOUT_THE_CAUSE] = PASSED if in_order.attempts else not_run(in_order.problem)
    return False


def _allocation(investigation: Investigation, poisoned: Sample) -> Steps[Location | None]:
    """Return the line that allocates the memory that is read, or None where native code allocates it."""

    def fails_with(lines: tuple[Location, ...]) -> Steps[bool]:
        trial = replace(poisoned.trial, fill_lines=lines)
        return _fails_in_any_way((yield from investigation.run(Role.CHECK, trial)))

    lines = poisoned.all_failures[0].allocations
    if not lines or not (yield from fails_with(lines)):
        return None
    return (yield from minimise(lines, fails_with))[-1]
