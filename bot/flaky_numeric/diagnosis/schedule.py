"""Orders a triage's work: all failures at once, then one study for each group, and the deeper experiments."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from flaky_numeric.diagnosis.batch import positions_in_function, side_by_side
from flaky_numeric.diagnosis.first_round.regressions import first_round
from flaky_numeric.diagnosis.flow import deepen, diagnose
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Task, TriageContext
from flaky_numeric.diagnosis.shared_causes import MAX_BATCH_SIZE, conclude_with_others
from flaky_numeric.diagnosis.shared_noise import noise_batches, study_noise
from flaky_numeric.model.results import Target, function_of, is_test

# Shares of the budget that one run of a batch's tests may take. The first round runs each test up to ten
# times. If that does not fit, smaller batches settle at least some of the failures.
SHARE_FOR_ONE_BATCH = 1 / 10
SHARE_FOR_EACH_OF_SEVERAL = 1 / 30
# Time is held back for the first trial of this many parameters of one function. The rest get what is left.
MAX_RESERVED_PER_FUNCTION = 20

Group = Sequence[Investigation]


def rounds(context: TriageContext) -> Iterator[list[Task]]:
    """Yield the tasks of each round.

    A round is planned from the results of the one before, so run that one first, and ask for no further round
    after one that was cut short.
    """
    members = context.investigations
    by_run = _grouped(filter(_can_share_a_process, members), lambda member: id(member.case.run))
    yield [
        Task(Target.of(batch[0].case), first_round(batch))
        for run in by_run
        for batch in _batches(run, context.budget)
    ]

    behaviour = {member: _behaviour(member) for member in members}
    for group in _grouped(members, lambda member: (behaviour[member], member.evidence is None)):
        if len(group) > 1:
            for member in group:
                member.group = group[0].case.test
    yield [
        Task(Target.of(batch[0].case), study_noise(batch)) for run in by_run for batch in noise_batches(run)
    ]
    # What a group's first member does not explain is grouped more finely, and in the end not at all.
    for key in (behaviour.get, lambda member: (behaviour[member], function_of(member.case.test))):
        yield _studies(_grouped((member for member in members if member.is_free), key))
    # A task skips a failure while another device is trying a cause on it. That cause may then not fit.
    while unsettled := [[member] for member in members if member.is_free]:
        yield _studies(unsettled)

    # Only the failures that shared processes for their verdict share them in the deeper experiments.
    deep = _grouped(members, lambda member: behaviour[member] if member.ledger.is_shared else id(member))
    yield [Task(Target.of(group[0].case), _deepen(group)) for group in deep]


def _can_share_a_process(member: Investigation) -> bool:
    """Return whether the test can run beside others. A crash or a fault would end their runs too."""
    case = member.case
    return member.abilities.state and is_test(case.test) and case.failure.kind in ("numeric", "other")


def _batches(members: Group, budget: float) -> Iterator[Group]:
    """Split one run's failures into batches for the first round, with every function's first test early."""
    seconds = members[0].case.run.tests
    if sum(seconds[member.case.test] for member in members) <= budget * SHARE_FOR_ONE_BATCH:
        yield members
        return
    batch: list[Investigation] = []
    spent = 0.0
    for member in sorted(members, key=positions_in_function(members, _test_of).__getitem__):
        if batch and spent + seconds[member.case.test] > budget * SHARE_FOR_EACH_OF_SEVERAL:
            yield batch
            batch, spent = [], 0.0
        batch.append(member)
        spent += seconds[member.case.test]
    yield batch


def _test_of(member: Investigation) -> str:
    return member.case.test


def _behaviour(member: Investigation) -> Hashable:
    """Return a key for how the test failed in CI, and what its first run on each side did."""
    failure, first_runs = member.case.failure, list(member.ledger)[:2]
    results = tuple((len(entry.sample.failed), len(entry.sample.attempts)) for entry in first_runs)
    return id(member.case.run), failure.kind, failure.exception, results


def _studies(groups: Sequence[Group]) -> list[Task]:
    """Return a task for each group, which studies its first member and tries the cause on the others."""
    turns = positions_in_function((group[0] for group in groups), _test_of)
    return [
        Task(
            Target.of(leader.case),
            _study(leader, others),
            not any(leader.ledger) and turns[leader] < MAX_RESERVED_PER_FUNCTION,
        )
        for leader, *others in groups
    ]


def _study(leader: Investigation, others: Group) -> Steps[None]:
    # Another group's cause may have explained the leader since the round was planned.
    if leader.is_free:
        with leader.taken():
            yield from conclude_with_others(leader, (yield from diagnose(leader)), others)


def _deepen(group: Group) -> Steps[None]:
    for start in range(0, len(group), MAX_BATCH_SIZE):
        batch = group[start : start + MAX_BATCH_SIZE]
        yield from side_by_side(
            {member.case.test: deepen(member, member.evidence) for member in batch if member.evidence}
        )


def _grouped(members: Iterable[Investigation], key: Callable[[Investigation], Hashable]) -> list[Group]:
    groups: dict[Hashable, list[Investigation]] = defaultdict(list)
    for member in members:
        groups[key(member)].append(member)
    return list(groups.values())
