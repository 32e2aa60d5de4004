"""Tries one failure's proven cause on others. They share processes, but each needs the whole proof."""

import contextlib
from collections.abc import Callable, Sequence

from flaky_numeric.diagnosis.alone import study_alone
from flaky_numeric.diagnosis.baseline import compare_with_base
from flaky_numeric.diagnosis.explanations import Collateral, Constant, Explanation, Leak, RandomInputs
from flaky_numeric.diagnosis.flow import WITHOUT_PREDECESSORS, first_explanation, with_control
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.leak import prove_leak
from flaky_numeric.diagnosis.memory import uninitialised_memory
from flaky_numeric.diagnosis.search import Search
from flaky_numeric.diagnosis.sharing import side_by_side
from flaky_numeric.model.results import is_test, module_of

MAX_BATCH_SIZE = 200
# Repeats find out how a test behaves, and a leak's proof counts processes, so a few are enough there.
REPEATS_FOR_VICTIMS = 3

Check = Callable[[Investigation], Steps[Explanation | None]]


def confirm_on_others(leader: Investigation, group: Sequence[Investigation]) -> Steps[None]:
    """A failure for which any trial disagrees is left to a study of its own."""
    cause = leader.evidence.explanation if leader.evidence else None
    if isinstance(cause, Leak | Collateral):
        leader.context.proven.append(cause.predecessors)
        yield from _in_batches(_possible_victims(leader, cause), lambda each: _same_leak(each, cause))
    elif isinstance(cause, Constant | RandomInputs) and leader.abilities.state:
        # Another module's import could move the random stream, or leave a setting, for these.
        for module in dict.fromkeys(module_of(each.case.test) for each in group):
            members = [each for each in group if module_of(each.case.test) == module]
            yield from _in_batches(members, lambda each: _same_kind_of_cause(each, cause))


def _possible_victims(leader: Investigation, leak: Leak | Collateral) -> list[Investigation]:
    run = leader.case.run
    position = {test: index for index, test in enumerate(run.tests)}
    last = max(position.get(member, -1) for member in leak.predecessors) if run.ordered else -1
    return [
        each
        for each in leader.context.investigations
        if each.case.run is run and position.get(each.case.test, -1) > last
    ]


def _in_batches(members: Sequence[Investigation], check: Check) -> Steps[None]:
    for start in range(0, len(members), MAX_BATCH_SIZE):
        batch = [
            each
            for each in members[start : start + MAX_BATCH_SIZE]
            if each.is_free and is_test(each.case.test)
        ]
        with contextlib.ExitStack() as stack:
            for member in batch:
                stack.enter_context(member.taken())
            yield from side_by_side({each.case.test: _confirm(each, check) for each in batch})


def _confirm(member: Investigation, check: Check) -> Steps[None]:
    if explanation := (yield from check(member)):
        baseline = yield from compare_with_base(member, explanation)
        member.conclude(explanation, baseline)


def _same_leak(member: Investigation, leak: Leak | Collateral) -> Steps[Explanation | None]:
    member.solo = yield from study_alone(member, REPEATS_FOR_VICTIMS)
    if member.solo.has_failed or (yield from uninitialised_memory(member)):
        return None
    found = yield from Search(member).failure_after(leak.predecessors)
    return (yield from prove_leak(member, found)) if found else None


def _same_kind_of_cause(member: Investigation, cause: Explanation) -> Steps[Explanation | None]:
    member.solo = yield from study_alone(member)
    if isinstance(cause, Constant) and not member.solo.has_failed:
        return None
    explanation = yield from first_explanation(member, WITHOUT_PREDECESSORS)
    if explanation is None or type(explanation) is not type(cause):
        return None
    controlled = yield from with_control(member, explanation)
    return explanation if controlled is explanation else None
