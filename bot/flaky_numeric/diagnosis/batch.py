"""Runs the trials of several failures in one process, and gives each failure its own part of the outcome."""

import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import count
from typing import TypeVar

from flaky_numeric.diagnosis.investigation import Steps, Stop
from flaky_numeric.model.results import function_of
from flaky_numeric.model.trials import Attempt, Outcome, Trial

Member = TypeVar("Member")


def positions_in_function(members: Iterable[Member], test_of: Callable[[Member], str]) -> dict[Member, int]:
    """Return, for each member, how many parameters of the same test function come before it."""
    counters: dict[str, Iterator[int]] = defaultdict(count)
    return {member: next(counters[function_of(test_of(member))]) for member in members}


def shared_trial(template: Trial, victims: Sequence[str]) -> Trial:
    """Return the template as a trial of several victims, which all start from the same state."""
    return replace(template, victims=tuple(victims), same_start=len(victims) > 1)


def split_by_victim(trial: Trial, outcome: Outcome) -> dict[str, Outcome]:
    """Split a shared trial's outcome by victim.

    A victim has no part if another one ruined the process before it had all of its runs.
    """
    if len(trial.victims) == 1:
        return {trial.victims[0]: outcome}
    # After predecessors, a dead device context is what the trial is meant to show.
    fatal = ("crash", "timeout") if outcome.ran else ("crash", "timeout", "device-fault")
    attempts: dict[str, list[Attempt]] = defaultdict(list)
    culprit = None
    for attempt in outcome.attempts:
        if culprit in (None, attempt.test):
            attempts[attempt.test].append(attempt)
            is_fatal = attempt.has_died or (attempt.failure and attempt.failure.kind in fatal)
            culprit = attempt.test if is_fatal else culprit
    command = outcome.own_commands.get
    return {
        test: replace(outcome, attempts=tuple(own), command=command(test, outcome.command), is_shared=True)
        for test, own in attempts.items()
        if culprit in (None, test) or len(own) == trial.runs_of_each
    }


def side_by_side(tasks: Mapping[str, Steps[None]]) -> Steps[None]:
    """Run the steps of several tests together, and merge the trials that differ only in their victim."""
    position = {test: index for index, test in enumerate(tasks)}
    kinds: list[object] = []
    waiting: dict[int, dict[str, Trial]] = defaultdict(dict)
    uses: Counter[int] = Counter()

    def advance(test: str, outcome: Outcome | None) -> None:
        with contextlib.suppress(StopIteration, Stop):
            trial = next(tasks[test]) if outcome is None else tasks[test].send(outcome)
            if (kind := _kind_of(trial)) not in kinds:
                kinds.append(kind)
            waiting[kinds.index(kind)][test] = trial

    for test in tasks:
        advance(test, None)
    while waiting:
        # The smallest group goes first, since it is likely to be catching up with the others.
        key = min(waiting, key=lambda kind: len(waiting[kind]))
        wanted = waiting.pop(key)
        template = next(iter(wanted.values()))
        # The order alternates, so that a failure which depends on the other victims disagrees with itself.
        uses[key] += 1
        tests = sorted(wanted, key=position.__getitem__, reverse=uses[key] % 2 == 1 and not template.fresh)
        states = {test: state for trial in wanted.values() for test, state in trial.random_states.items()}
        merged = replace(shared_trial(template, tests), random_states=states, followed_by=())
        parts = split_by_victim(merged, (yield merged))
        for test, trial in wanted.items():
            if test in parts:
                advance(test, parts[test])
            else:
                waiting[key][test] = trial


def _kind_of(trial: Trial) -> object:
    """Return a value that is equal for the trials that can share a process."""
    # A failing seed is confirmed by the command that is printed for it, and so in a process of its own.
    if not (trial.fresh and trial.seeds):
        trial = replace(trial, victims=(), random_states={})
    return trial, replace(trial, followed_by=()).start_hints
