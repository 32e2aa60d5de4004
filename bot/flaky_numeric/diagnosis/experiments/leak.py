"""Finds out whether what ran earlier fails the test, and proves which predecessors and which setting do."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.comparison import is_identical
from flaky_numeric.diagnosis.evidence.explanations import Collateral, Explanation, Leak
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import Sample, predecessors_of, seeds_of
from flaky_numeric.diagnosis.experiments.leaked_settings import locating, prove_settings
from flaky_numeric.diagnosis.experiments.leaked_state import identify_state
from flaky_numeric.diagnosis.experiments.polluters import Search
from flaky_numeric.diagnosis.experiments.randomness import explain_without_predecessors, try_random_state
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.proof import PASSES_WITHOUT_CAUSE, Half, prove
from flaky_numeric.diagnosis.series import extend, sweep_of, sweep_problem
from flaky_numeric.model.trials import Trial

SEEDS_TRIED = 10
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}


def try_earlier_tests(investigation: Investigation) -> Steps[Explanation | None]:
    """Explain a test that fails after CI's predecessors, by a leak, a fault or a moved random stream."""
    search = Search(investigation)
    if not (failing := (yield from search.find())):
        return None
    state = None if investigation.case.failed.random_state else failing.failed[0].random_state
    if state and (moved_stream := (yield from try_random_state(investigation, state))):
        return moved_stream
    leak = yield from prove_leak(investigation, (yield from search.narrow(failing)))
    if (
        leak
        and not leak.settings
        and leak.failing
        and (yield from _only_moves_inputs(investigation, leak.failing))
    ):
        return (yield from explain_without_predecessors(investigation, leak.failing, stream_moved=True))
    if isinstance(leak, Collateral) and not _has_faulted_in_ci(investigation, leak.predecessors):
        return replace(leak, faults_when_blocking=(yield from _faults_when_blocking(investigation, leak)))
    return leak and (yield from identify_state(investigation, leak))


def prove_leak(investigation: Investigation, found: Sample) -> Steps[Leak | Collateral | None]:
    """Prove that the predecessors of `found` fail the test. Return None if any rerun disagrees."""
    solo, predecessors, pinned = investigation.solo, predecessors_of(found), found.pinned
    for_command, series = investigation.after(predecessors), None
    earlier_failures = _failures_with_cause(investigation)
    # A command cannot hold a random state, so where the inputs matter too, it names a seed.
    needs_seed = (
        solo.can_repeat and solo.is_random and not (solo.is_seeded and (solo.own_seeds or not solo.draws))
    )
    failing = yield from investigation.run(
        Role.AFTER,
        locating(investigation, pinned, found.outcome.changes),
        followed_by=[] if needs_seed else [replace(for_command, fresh=True)],
    )
    if not failing.always_fails:
        return None
    if needs_seed:
        series = Series(for_command, over_seeds=True)
        sweep = yield from extend(investigation, series, SEEDS_TRIED)
        for_command = replace(for_command, seeds=seeds_of(sweep.failed)[:1] if sweep.is_mixed else ())
    settings, ruled_out = yield from prove_settings(investigation, failing)
    if not (
        yield from _rules_out_chance(investigation, pinned, earlier_failures, has_control=bool(settings))
    ):
        return None
    # The fresh trial comes last, so that its process can start while the others run.
    fresh = yield from investigation.run(Role.AFTER, replace(for_command, fresh=True))
    if not fresh.always_fails:
        return None
    is_fault = investigation.case.failure.kind == "device-fault" and not settings
    leak = (Collateral if is_fault or _has_faulted_in_ci(investigation, predecessors) else Leak)(
        failing=failing,
        series=series,
        command=fresh.outcome.command,
        predecessors=predecessors,
        settings=settings,
        ruled_out=ruled_out,
    )
    if isinstance(leak, Leak) and settings:
        reset = next(entry for entry in reversed(investigation.ledger.in_study) if entry.role is Role.RESET)
        values = {setting.name: solo.settings.get(setting.name) for setting in settings}
        return replace(leak, undone=replace(reset.sample.trial, settings=values))
    return leak


def _failures_with_cause(investigation: Investigation) -> int:
    return sum(sample.always_fails for sample in investigation.ledger.samples(Role.AFTER, Role.FORCED))


def _rules_out_chance(
    investigation: Investigation, in_order: Trial, earlier_failures: int, has_control: bool
) -> Steps[bool]:
    """Return whether enough processes fail with the cause, and pass without it. Run any that are missing."""
    ledger = investigation.ledger
    # The search chose its trial for having failed, so that one does not count. The fresh one is yet to come.
    failures = 1 + _failures_with_cause(investigation) - earlier_failures
    passes = sum(
        sample.always_passes
        for sample in ledger.samples(Role.ALONE, Role.SAME_INPUTS, Role.FILLED_MEMORY, Role.RESET)
    )
    # At least one pass must be on the inputs that fail.
    passes = min(passes, PASSES_WITHOUT_CAUSE - (not has_control))
    alone = Half(Role.ALONE, investigation.after((), in_order), passes)
    return (yield from prove(investigation, Half(Role.AFTER, in_order, failures), alone))


def _only_moves_inputs(investigation: Investigation, failing: Sample) -> Steps[bool]:
    """Return whether the predecessors only drew numbers, on import or from a generator that the module keeps.

    No trial can restore such a stream, but a sweep seeds it, and then the predecessors make no difference.
    """
    solo = investigation.solo
    alone, after = (sample.worst.scale if sample.worst else None for sample in (solo.alone, failing))
    # Expected values of another size show that the inputs moved. A test that seeds itself keeps its inputs.
    may_have_moved = alone != after if alone and after else not solo.own_seeds
    if not (solo.can_repeat and solo.is_random and may_have_moved):
        return False
    sweep = yield from sweep_of(investigation, investigation.alone)
    runs = yield from extend(investigation, sweep)
    if sweep_problem(investigation, runs) or not reaches(runs, failing.worst):
        return False
    in_order = replace(sweep, template=investigation.after(predecessors_of(failing), sweep.template))
    return runs.varies and is_identical(runs, (yield from extend(investigation, in_order, SEEDS_TRIED)))


def _has_faulted_in_ci(investigation: Investigation, predecessors: tuple[str, ...]) -> bool:
    failures = investigation.case.run.failures
    return any(
        failed_test.failure.kind == "device-fault" and failed_test.test in predecessors
        for failed_test in failures
    )


def _faults_when_blocking(investigation: Investigation, collateral: Collateral) -> Steps[bool]:
    """Return whether the last predecessor itself faults when its launches block.

    Launches are asynchronous, so the test that faults can be green. The failing test does not run here.
    """
    *earlier, culprit = collateral.predecessors
    trial = investigation.after(earlier, Trial(victims=(culprit,), environment=BLOCKING))
    outcome = (yield from investigation.run(Role.CHECK, trial)).outcome
    return any(attempt.failure and attempt.failure.kind == "device-fault" for attempt in outcome.attempts)
