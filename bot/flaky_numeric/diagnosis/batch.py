"""Runs the trials of several failures in one process, and gives each failure its own part of the outcome."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count, dropwhile
from typing import TypeVar

from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.model.trials import Attempt, Outcome, Trial, in_parts
from flaky_numeric.probe.protocol.plan import Part

Member = TypeVar("Member")


def positions_in_function(members: Iterable[Member], test_of: Callable[[Member], str]) -> dict[Member, int]:
    """Return, for each member, how many parameters of the same test function come before it."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return {member: next(counters[function_of(test_of(member))]) for member in members}


def shared_trial(trials: Sequence[Trial], one_by_one: bool = False) -> Trial:
    """Return one trial that does what each of `trials` does, and starts each victim from the same state.

    Victims that ask for the same runs take turns at each seed, unless they are to run `one_by_one`.
    """
    first = trials[0]
    if len(trials) == 1:
        return first
    if one_by_one or first.parts or any(_runs_asked_by(trial) != _runs_asked_by(first) for trial in trials):
        return replace(in_parts(trials), same_start=True, followed_by=())
    return replace(
        first,
        victims=tuple(test for trial in trials for test in trial.victims),
        random_states={test: state for trial in trials for test, state in trial.random_states.items()},
        same_start=True,
        followed_by=(),
    )


def for_victims(template: Trial, tests: Iterable[str]) -> Trial:
    """Return one trial that does what the template does, for each of the tests."""
    return shared_trial([replace(template, victims=(test,)) for test in tests])


def _runs_asked_by(trial: Trial) -> object:
    return trial.repeats, trial.seeds, trial.trace, trial.parts


def split_by_victim(trial: Trial, outcome: Outcome) -> dict[str, Outcome]:
    """Split a shared trial's outcome by victim.

    A victim has no share if another one ruined the process before it had all of its runs.
    """
    if len(trial.victims) == 1:
        return {trial.victims[0]: outcome}
    planned: Counter[str] = Counter()
    first_part: dict[str, int] = {}
    for index, part in enumerate(trial.in_turn):
        for test in part.victims:
            planned[test] += part.runs_of_each
            first_part.setdefault(test, index)
    # After predecessors, a dead device context is what the trial is meant to show.
    fatal = ("crash", "timeout") if outcome.ran else ("crash", "timeout", "device-fault")
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    culprit = None
    for attempt in outcome.attempts:
        if culprit in (None, attempt.test):
            own = replace(attempt, part=attempt.part - first_part[attempt.test]) if attempt.part else attempt
            attempts[attempt.test].append(own)
            is_fatal = attempt.has_died or (attempt.failure and attempt.failure.kind in fatal)
            culprit = attempt.test if is_fatal else culprit
    command = outcome.own_commands.get
    return {
        test: replace(outcome, attempts=tuple(own), command=command(test, outcome.command), is_shared=True)
        for test, own in attempts.items()
        if culprit in (None, test) or len(own) == planned[test]
    }


def run_for_each(
    role: Role,
    trials: Mapping[Investigation, Trial],
    followed_by: Iterable[Trial] = (),
    one_by_one: bool = False,
) -> Steps[dict[Investigation, Sample]]:
    """Run each member's trial, in that order and in one process, and record it in the member's ledger."""
    if not trials:
        return {}
    shared = replace(shared_trial(list(trials.values()), one_by_one), followed_by=tuple(followed_by))
    shares = split_by_victim(shared, (yield shared))
    return {
        member: member.record(role, trial, shares.get(member.case.test) or _spoilt(member.case.test))
        for member, trial in trials.items()
    }


def _spoilt(test: str) -> Outcome:
    return Outcome(
        (Attempt(test, "broken", detail="another failing test ended the process"),), is_shared=True
    )


def run_in_ci_order(trials: Mapping[Investigation, Trial]) -> Steps[dict[Investigation, Outcome]]:
    """Run trials that differ only in where in CI's order they end as one, and return the members' shares.

    Return none if that order is not known, or there is no time for it.
    """
    members = sorted(trials, key=lambda member: len(trials[member].predecessors))
    first, last = trials[members[0]], trials[members[-1]]
    # Only victims have their results reported, so the tests between the failures are victims too.
    stretch = tuple(dropwhile(first.victims[0].__ne__, last.predecessors + last.victims))
    modules = set(map(module_of, stretch))
    trial = replace(
        first,
        victims=stretch,
        imports=tuple(module for module in first.imports if module not in modules),
        random_states={test: state for own in trials.values() for test, state in own.random_states.items()},
    )
    if not ((members[0].case.run.ordered or len(members) == 1) and members[0].has_time_for(trial)):
        return {}
    shares = split_by_victim(trial, (yield trial))
    return {member: shares[member.case.test] for member in members if member.case.test in shares}


def side_by_side(tasks: Mapping[str, Steps[None]], keeps_order: bool = False) -> Steps[None]:
    """Run the steps of several tests together, and merge the trials that can share a process.

    With `keeps_order`, no run of a test comes after any run of a later one.
    """
    position = {test: index for index, test in enumerate(tasks)}
    kinds: list[object] = []
    waiting: dict[int, dict[str, Trial]] = defaultdict(dict)
    uses: Counter[int] = Counter()

    def advance(test: str, outcome: Outcome | None) -> None:
        with contextlib.suppress(StopIteration, Stop):
            trial = next(tasks[test]) if outcome is None else tasks[test].send(outcome)
            if (kind := _kind_of(test, trial)) not in kinds:
                kinds.append(kind)
            waiting[kinds.index(kind)][test] = trial

    for test in tasks:
        advance(test, None)
    while waiting:
        # The smallest group goes first, since it is likely to be catching up with the others.
        key = min(waiting, key=lambda kind: len(waiting[kind]))
        wanted = waiting.pop(key)
        # The order alternates, so that a failure which depends on the other victims disagrees with itself.
        uses[key] += 1
        is_reversed = uses[key] % 2 == 1 and not (keeps_order or next(iter(wanted.values())).fresh)
        trials = [wanted[test] for test in sorted(wanted, key=position.__getitem__, reverse=is_reversed)]
        merged = shared_trial(trials, one_by_one=keeps_order and trials[0].runs_of_each > 1)
        outcome = yield merged
        shares = split_by_victim(merged, outcome) if len(wanted) > 1 else dict.fromkeys(wanted, outcome)
        for test, trial in wanted.items():
            if test in shares:
                advance(test, shares[test])
            else:
                waiting[key][test] = trial


def _kind_of(test: str, trial: Trial) -> object:
    """Return a value that is equal for the trials that can share a process."""
    if trial.victims != (test,):
        # It asks about other tests, and needs their results too.
        return test
    trial = replace(trial, followed_by=())
    if can_be_a_part := trial.sets_seeds and not (trial.seed_imports or trial.predecessors):
        trial = trial.for_part(Part(""))
    return replace(trial, victims=(), random_states={}), trial.start_hints, can_be_a_part
