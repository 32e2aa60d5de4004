"""Tries one failure's proven cause on other failures.

They share processes, but each needs the whole proof.
"""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.base.baseline import compare_with_base
from flaky_numeric.diagnosis.batch import side_by_side
from flaky_numeric.diagnosis.controls.final import conclude, replay_for_all, replays_due
from flaky_numeric.diagnosis.controls.noise import check_noise
from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.explanations import Collateral, Constant, Leak, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import error_varies_materially, joined
from flaky_numeric.diagnosis.experiments.alone import study_alone
from flaky_numeric.diagnosis.experiments.leak import prove_leak
from flaky_numeric.diagnosis.experiments.leaked_state import identify_state
from flaky_numeric.diagnosis.experiments.memory import try_poisoned_memory
from flaky_numeric.diagnosis.experiments.polluters import Search
from flaky_numeric.diagnosis.flow import EXPERIMENTS_WITHOUT_PREDECESSORS, first_explanation
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.model.results import is_test, module_of
from flaky_numeric.model.trials import Revision

MAX_BATCH_SIZE = 200
# Repeats find out how a test behaves, and a leak's proof counts processes, so a few are enough there.
REPEATS_FOR_VICTIMS = 3


def conclude_with_others(
    leader: Investigation, evidence: Evidence, group: Sequence[Investigation]
) -> Steps[None]:
    """Settle the leader, and the failures that have its cause.

    A failure for which any trial disagrees is left to a study of its own.
    """
    cause, is_worse = evidence.explanation, evidence.baseline.result is BaseResult.WORSE
    if isinstance(cause, Leak | Collateral):
        leader.context.proven.append(cause.predecessors)
        # The leader's last controls wait, so that one replay of CI's order serves all the victims.
        with contextlib.suppress(Stop):
            victims = _possible_victims(leader, cause)
            yield from study_in_batches(
                victims, lambda member: _confirm_leak(member, cause), {leader: evidence}
            )
    if not leader.evidence:
        yield from conclude(leader, evidence)
    if leader.abilities.state and (
        isinstance(cause, Constant) or (isinstance(cause, RandomInputs) and is_worse)
    ):
        # One module at a time, since another module's import could move the random stream or leave a setting.
        for module in dict.fromkeys(module_of(member.case.test) for member in group):
            members = [member for member in group if module_of(member.case.test) == module]
            yield from study_in_batches(members, lambda member: _confirm_real_failure(member, cause))


def _possible_victims(leader: Investigation, leak: Leak | Collateral) -> list[Investigation]:
    """Return the failures of the leader's CI run that may have come after the leak's predecessors."""
    run = leader.case.run
    position = {test: index for index, test in enumerate(run.tests)}
    last = max(position.get(member, -1) for member in leak.predecessors) if run.ordered else -1
    return [
        member
        for member in leader.context.investigations
        if member.case.run is run and position.get(member.case.test, -1) > last
    ]


def study_in_batches(
    members: Sequence[Investigation],
    confirm: Callable[[Investigation], Steps[Evidence | None]],
    explained: Mapping[Investigation, Evidence] | None = None,
    keeps_order: bool = False,
) -> Steps[None]:
    """Run `confirm` on the free members in shared processes, and settle those that it explains.

    The failures that are `explained` already share the first batch's last controls.
    """
    awaiting_replay = dict(explained or {})

    def study(member: Investigation) -> Steps[None]:
        if evidence := (yield from confirm(member)):
            if replays_due(member, evidence):
                awaiting_replay[member] = evidence
            else:
                yield from conclude(member, evidence)

    for start in range(0, len(members), MAX_BATCH_SIZE):
        batch = [
            member
            for member in members[start : start + MAX_BATCH_SIZE]
            if member.is_free and is_test(member.case.test)
        ]
        with contextlib.ExitStack() as stack:
            for member in batch:
                stack.enter_context(member.taken())
                member.begin_study(is_shared=True)
            yield from side_by_side({member.case.test: study(member) for member in batch}, keeps_order)
            yield from replay_for_all(awaiting_replay)
            yield from side_by_side(
                {member.case.test: conclude(member, evidence) for member, evidence in awaiting_replay.items()}
            )
            awaiting_replay.clear()


def _confirm_leak(member: Investigation, cause: Leak | Collateral) -> Steps[Evidence | None]:
    member.solo = yield from study_alone(member, REPEATS_FOR_VICTIMS)
    if member.solo.has_failed or (yield from try_poisoned_memory(member)):
        return None
    found = yield from Search(member).failure_after(cause.predecessors)
    if found and (leak := (yield from prove_leak(member, found))):
        leak = yield from identify_state(member, leak)
        return Evidence(member.case, leak, (yield from compare_with_base(member, leak)), member.ledger)
    return None


def _confirm_real_failure(member: Investigation, cause: Constant | RandomInputs) -> Steps[Evidence | None]:
    member.solo = yield from study_alone(member)
    if isinstance(cause, Constant) and not member.solo.has_failed:
        return None
    explanation = yield from first_explanation(member, EXPERIMENTS_WITHOUT_PREDECESSORS)
    if not isinstance(explanation, type(cause)):
        return None
    if not isinstance(explanation := (yield from check_noise(member, explanation)), type(cause)):
        return None
    baseline = yield from compare_with_base(member, explanation)
    if isinstance(cause, RandomInputs) and baseline.result is not BaseResult.WORSE:
        return None
    on_base = [
        entry.sample for entry in member.ledger.in_study if entry.sample.trial.revision is Revision.BASE
    ]
    is_mixed = baseline.result is BaseResult.UNDECIDED and bool(on_base) and joined(on_base).is_mixed
    if not (baseline.result is BaseResult.NO_WORSE or is_mixed) or (
        yield from _is_same_on_base_in_either_order(member)
    ):
        return Evidence(member.case, explanation, baseline, member.ledger)
    return None


def _is_same_on_base_in_either_order(member: Investigation) -> Steps[bool]:
    """Return whether the test fails alike on the base when the shared process runs in either order.

    Otherwise, what another old failure leaves behind may be all that fails this test on the base.
    """
    on_base = replace(member.solo.alone.pinned, revision=Revision.BASE)
    runs = (yield from member.run(Role.CHECK, on_base)) + (yield from member.run(Role.CHECK, on_base))
    return runs.always_fails and not error_varies_materially(runs)
