"""Tries a proven leak on the other failures of its run. They share processes, but not their proof."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace

from flaky_numeric.diagnosis.alone import study_alone
from flaky_numeric.diagnosis.baseline import compare_with_base
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import Predecessors
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.leak import prove_leak
from flaky_numeric.diagnosis.memory import uninitialised_memory
from flaky_numeric.diagnosis.search import Search
from flaky_numeric.model.results import Case, is_test
from flaky_numeric.model.trials import Outcome, Trial

MAX_BATCH_SIZE = 200
# Repeats find out how a test behaves, and the proof counts processes, so a few are enough here.
REPEATS = 3


def check_other_victims(first: Investigation, predecessors: Predecessors) -> Steps[None]:
    """A failure for which any trial disagrees is left to an investigation of its own."""
    context, run = first.context, first.case.run
    position = {test: index for index, test in enumerate(run.tests)}
    last = max(position.get(member, -1) for member in predecessors) if run.ordered else -1
    cases = [
        case
        for case in context.cases
        if case.run is run and position.get(case.test, -1) > last and is_test(case.test)
        if case.identity not in context.begun and case.identity not in context.diagnoses
    ]
    for start in range(0, len(cases), MAX_BATCH_SIZE):
        batch = cases[start : start + MAX_BATCH_SIZE]
        yield from _in_shared_processes({case.test: _check(first, case, predecessors) for case in batch})


def _check(first: Investigation, case: Case, predecessors: Predecessors) -> Steps[None]:
    investigation = Investigation(case, first.abilities, first.context)
    investigation.solo = yield from study_alone(investigation, REPEATS)
    if investigation.solo.has_failed or (yield from uninitialised_memory(investigation)):
        return
    found = yield from Search(investigation).failure_after(predecessors)
    if found and (leak := (yield from prove_leak(investigation, found))):
        baseline = yield from compare_with_base(investigation, leak)
        first.context.diagnoses.setdefault(
            case.identity, Evidence(case, leak, baseline, investigation.ledger)
        )


def _in_shared_processes(tasks: Mapping[str, Steps[None]]) -> Steps[None]:
    """Run each test's steps side by side. Trials that differ only in their victim become one."""
    wanted = {test: next(steps) for test, steps in tasks.items()}
    while wanted:
        alike: dict[str, list[str]] = defaultdict(list)
        for test, trial in wanted.items():
            alike[repr(replace(trial, victims=(), random_states={}))].append(test)
        # The smallest group goes first, since it is likely to be catching up with the others.
        tests = min(alike.values(), key=len)
        states = {test: state for each in tests for test, state in wanted[each].random_states.items()}
        outcome = yield replace(wanted[tests[0]], victims=tuple(tests), random_states=states)
        for test in tests:
            if trial_after := _next_trial(tasks[test], outcome):
                wanted[test] = trial_after
            else:
                del wanted[test]


def _next_trial(steps: Steps[None], outcome: Outcome) -> Trial | None:
    try:
        return steps.send(outcome)
    except (StopIteration, Stop):
        return None
