"""Studies several small misses of random tests in shared processes, where both sides have replayed them.

One test could leave something behind that fails another, so each must first give the same result without each
of the others. It could also hide another's bug on other inputs, or make the base as bad as the change. So the
study keeps CI's order, and its first seeds must give the same in the opposite order.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import combinations, count
from math import comb
from typing import TypeVar

from flaky_numeric.diagnosis.base.baseline import compare_with_base
from flaky_numeric.diagnosis.base.rest_of_test import has_same_rest, shows_the_rest
from flaky_numeric.diagnosis.batch import run_for_each
from flaky_numeric.diagnosis.controls.noise import check_noise
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.comparison import is_identical, is_small_miss
from flaky_numeric.diagnosis.evidence.explanations import RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.experiments.alone import study_alone
from flaky_numeric.diagnosis.experiments.randomness import explain_failure_alone
from flaky_numeric.diagnosis.experiments.replayed import again, confirm_replay, needs_a_full_sweep
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.judge.verdict import decide
from flaky_numeric.diagnosis.series import FIRST_LOOK, FULL_SIZE
from flaky_numeric.diagnosis.shared_causes import MAX_BATCH_SIZE, study_in_batches
from flaky_numeric.model.trials import OVERHEAD_SECONDS

# The share of the budget that one batch's sweeps may take. Its other trials take about as long again.
SHARE_FOR_SWEEPS = 1 / 2

T = TypeVar("T")
Members = Sequence[Investigation]


def noise_batches(members: Members) -> Iterator[Members]:
    """Yield the failures of one CI run that may be noise, in batches whose sweeps fit in one process."""
    batch: list[Investigation] = []
    seconds = 0.0
    for member in members:
        replay = member.ledger.replay
        if not (member.is_free and replay and replay.on_change.outcome.is_shared):
            continue
        is_small = is_small_miss(member.case.failure.kind, replay.on_base.worst)
        if not (
            is_small
            and needs_a_full_sweep(member, replay.on_base)
            and shows_the_rest(member, replay.on_base.runs[0])
        ):
            continue
        # A process's first test pays for what all the later ones find warm.
        quickest = min(run.seconds for entry in member.ledger for run in entry.sample.runs)
        own = FULL_SIZE * (quickest + OVERHEAD_SECONDS)
        if batch and (
            seconds + own > SHARE_FOR_SWEEPS * member.context.budget or len(batch) == MAX_BATCH_SIZE
        ):
            yield batch
            batch, seconds = [], 0.0
        batch.append(member)
        seconds += own
    if batch:
        yield batch


def study_noise(members: Members) -> Steps[None]:
    """Settle the members that are harmless noise. The others are left to studies of their own."""
    if not (yield from _are_independent(members)):
        return
    sweeps = {member: replace(member.alone, seeds=tuple(range(FIRST_LOOK))) for member in members[::-1]}
    in_reverse = yield from run_for_each(Role.CHECK, sweeps, one_by_one=True)
    yield from study_in_batches(
        members, lambda member: _confirm_noise(member, in_reverse[member]), keeps_order=True
    )
    for member in members:
        if member.evidence and not decide(member.evidence).flaky:
            member.evidence = None


def _are_independent(members: Members) -> Steps[bool]:
    """Return whether each member repeats its replay in processes that lack the others.

    If one does not, some test leaves something behind, and that may be what fails the rest too.
    """
    on_base = {member: member.ledger.replay.on_base for member in members if member.ledger.replay}
    for group in separating_groups(members):
        trials = {member: again(on_base[member]) for member in group}
        goes_on = any(trial.goes_on for trial in trials.values())
        samples = yield from run_for_each(
            Role.CHECK, {member: replace(trial, goes_on=goes_on) for member, trial in trials.items()}
        )
        if not all(has_same_rest(member, samples[member], on_base[member]) for member in group):
            for member in members:
                member.ledger.withdraw_replay()
            return False
    return True


def separating_groups(members: Sequence[T]) -> list[list[T]]:
    """Return the fewest groups such that, of any two members, each is in some group without the other."""
    # Each member joins another half of the groups, and no half contains another.
    size = next(size for size in count(1) if comb(size, max(1, size // 2)) >= len(members))
    joined = dict(zip(range(len(members)), combinations(range(size), max(1, size // 2)), strict=False))
    return [[members[index] for index, groups in joined.items() if group in groups] for group in range(size)]


def _confirm_noise(member: Investigation, in_reverse: Sample) -> Steps[Evidence | None]:
    member.replayed = yield from confirm_replay(member)
    if not member.replayed:
        return None
    member.solo = yield from study_alone(member)
    noise = (yield from explain_failure_alone(member)) if member.solo.can_repeat else None
    if not (
        isinstance(noise, RandomInputs)
        and isinstance(noise := (yield from check_noise(member, noise)), RandomInputs)
    ):
        return None
    if not ((runs := member.ledger.runs_of(noise.series)) and is_identical(runs, in_reverse)):
        return None
    # A statistical comparison could take what one test does to another for chance.
    baseline = yield from compare_with_base(member, noise)
    return (
        Evidence(member.case, noise, baseline, member.ledger)
        if baseline.clears and baseline.is_identical
        else None
    )
