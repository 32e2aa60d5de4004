"""The order of a triage's work: all failures at once, then one study for each group, and depth last."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence

from flaky_numeric.diagnosis.first_round import first_round
from flaky_numeric.diagnosis.flow import deepen, diagnose
from flaky_numeric.diagnosis.followers import MAX_BATCH_SIZE, confirm_on_others
from flaky_numeric.diagnosis.investigation import Investigation, Job, Steps, TriageContext
from flaky_numeric.diagnosis.sharing import side_by_side, turns_of
from flaky_numeric.model.results import function_of, is_test

# The first round runs each test up to ten times. If that does not fit, smaller batches settle some at least.
SHARE_FOR_ONE_BATCH = 1 / 10
SHARE_FOR_EACH_OF_SEVERAL = 1 / 30
# Time is held back for the first trial of so many parameters of one function. The rest take their chance.
OWED_TO_A_FUNCTION = 20

Group = Sequence[Investigation]


def rounds(context: TriageContext) -> Iterator[list[Job]]:
    """Each round is planned once the one before has been run. Ask for none after one that was cut short."""
    members = context.investigations
    by_run = _grouped(filter(_can_share_a_process, members), lambda investigation: id(investigation.case.run))
    yield [
        Job(batch[0].case, first_round(batch)) for run in by_run for batch in _batches(run, context.budget)
    ]

    behaviour = {investigation: _behaviour(investigation) for investigation in members}
    for group in _grouped(
        members, lambda investigation: (behaviour[investigation], investigation.evidence is None)
    ):
        for member in group if len(group) > 1 else ():
            member.group = group[0].case.test
    # What a group's first member does not explain is grouped more finely, and in the end not at all.
    for key in (behaviour.get, lambda each: (behaviour[each], function_of(each.case.test))):
        yield _studies(_grouped((investigation for investigation in members if investigation.is_free), key))
    # A job passes over a failure that another device is trying a cause on, which may then not fit.
    while unsettled := [[investigation] for investigation in members if investigation.is_free]:
        yield _studies(unsettled)

    # Only those that shared processes for their verdict do so for the rest.
    deep = _grouped(
        members,
        lambda investigation: (
            behaviour[investigation] if investigation.ledger.is_shared else id(investigation)
        ),
    )
    yield [Job(group[0].case, _deepen(group)) for group in deep]


def _can_share_a_process(member: Investigation) -> bool:
    """A crash or a fault would take the others with it."""
    case = member.case
    return member.abilities.state and is_test(case.test) and case.failure.kind in ("numeric", "other")


def _batches(members: Group, budget: float) -> Iterator[Group]:
    seconds = members[0].case.run.tests
    if sum(seconds[investigation.case.test] for investigation in members) <= budget * SHARE_FOR_ONE_BATCH:
        yield members
        return
    batch: list[Investigation] = []
    spent = 0.0
    for member in sorted(members, key=turns_of(members, _test_of).__getitem__):
        if batch and spent + seconds[member.case.test] > budget * SHARE_FOR_EACH_OF_SEVERAL:
            yield batch
            batch, spent = [], 0.0
        batch.append(member)
        spent += seconds[member.case.test]
    yield batch


def _test_of(member: Investigation) -> str:
    return member.case.test


def _behaviour(member: Investigation) -> Hashable:
    """How it failed in CI, and what its first run on each side did."""
    failure, first_runs = member.case.failure, list(member.ledger)[:2]
    results = tuple((len(entry.sample.failed), len(entry.sample.attempts)) for entry in first_runs)
    return id(member.case.run), failure.kind, failure.exception, results


def _studies(groups: Sequence[Group]) -> list[Job]:
    turns = turns_of((group[0] for group in groups), _test_of)
    return [
        Job(
            leader.case, _study(leader, others), not any(leader.ledger) and turns[leader] < OWED_TO_A_FUNCTION
        )
        for leader, *others in groups
    ]


def _study(leader: Investigation, others: Group) -> Steps[None]:
    # Another group's cause may have explained it since the round was planned.
    if leader.is_free:
        with leader.taken():
            yield from diagnose(leader)
        yield from confirm_on_others(leader, others)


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
