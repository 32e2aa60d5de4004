"""Repeats a scan's failures in fresh processes. Only a failure there becomes a case for the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.batch import for_victims, positions_in_function, split_by_victim
from flaky_numeric.diagnosis.evidence.samples import seeds_of, worst_first
from flaky_numeric.diagnosis.evidence.solo import SECONDS_FOR_REPEATS
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.results import Case, FailedTest, Run, ScanTrigger
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.scan import copied_values
from flaky_numeric.scan.scanned_test import ScannedTest

MAX_REPEATS = 200
MAX_VICTIMS = 50
# The most tests with a lucky seed to report, beside those that a change edits. A suite that seeds every test
# can have hundreds.
MAX_LUCKY_SEEDS = 5


def seeds_to_confirm(tests: Sequence[ScannedTest]) -> list[ScannedTest]:
    """Return the tests whose failing seed is to be tried in a fresh process.

    Tests with a lucky seed of their own come last, starting with the one that most seeds fail.
    """
    tried = sum(test.was_tried_alone and test.has_own_seed for test in tests)
    wanted = [test for test in tests if _is_worth_a_process(test)]
    lucky = [test for test in wanted if test.has_own_seed and not test.is_edited]
    lucky.sort(key=lambda test: -len(test.failed) / len(test.seeded))
    return [
        *_one_of_each_function_first([test for test in wanted if test.is_edited or not test.has_own_seed]),
        *_one_of_each_function_first(lucky)[: max(0, MAX_LUCKY_SEEDS - tried)],
    ]


def victims_to_confirm(victims: Sequence[ScannedTest]) -> list[ScannedTest]:
    """Return the victims of a leak that are to be tried after the leaker, in their given order."""
    untried = [test for test in victims if not test.was_tried_alone]
    chosen = _one_of_each_function_first(untried)[:MAX_VICTIMS]
    return [test for test in victims if test in chosen]


def _is_worth_a_process(test: ScannedTest) -> bool:
    """Return whether a test's failure under a seed is worth confirming.

    A hang is not, since each trial of its diagnosis would run until the timeout.
    """
    has_failed = any(attempt.failure and attempt.failure.kind != "timeout" for attempt in test.failed)
    is_candidate = test.is_searched and test.is_green and test.is_random and has_failed
    is_excused = copied_values.is_tied_to_seed(test) or copied_values.is_in_doubt(test)
    return is_candidate and not (is_excused or test.was_tried_alone)


def _one_of_each_function_first(tests: Sequence[ScannedTest]) -> list[ScannedTest]:
    return sorted(tests, key=positions_in_function(tests, lambda test: test.id).__getitem__)


def with_worst_seed(test: ScannedTest, suite: Run, first_seed: int) -> Steps[list[Case]]:
    """Run the test in a fresh process with its worst seed, and return its case if it fails."""
    test.was_tried_alone = True
    seeds = seeds_of(worst_first(test.failed))[:1]
    trial = Trial((test.id,), seeds=seeds, fresh=True)
    outcome = yield trial
    if not any(attempt.failure for attempt in outcome.attempts):
        # Then it was not the seed. It may have been chance, as in the order of atomic additions.
        affordable = int(SECONDS_FOR_REPEATS / max(test.seconds, 0.001))
        outcome = yield replace(trial, repeats=min(MAX_REPEATS, max(affordable, len(test.seeded))))
        outcome = outcome if _varies_by_chance(outcome) else Outcome(())
    failed = _failed_test(outcome, range(first_seed, first_seed + len(test.seeded)))
    return _cases(suite, {test.id: test.seconds}, [failed], outcome) if failed else []


def after_leaker(leaker: ScannedTest, victims: Sequence[ScannedTest], suite: Run) -> Steps[list[Case]]:
    """Run the victims after the leaker in a fresh process, and return a case for each that fails."""
    for victim in victims:
        victim.was_tried_alone = True
    template = Trial((), predecessors=(leaker.id,), fresh=True)
    trial = for_victims(template, [test.id for test in victims])
    outcome = yield trial
    failures = [failed for part in split_by_victim(trial, outcome).values() if (failed := _failed_test(part))]
    return _cases(suite, {test.id: test.seconds for test in (leaker, *victims)}, failures, outcome)


def _varies_by_chance(outcome: Outcome) -> bool:
    """Return whether a pass follows a failure.

    A test that only spoils its own next run is no risk, since CI runs it once.
    """
    from_first_failure = dropwhile(lambda attempt: not attempt.failure, outcome.attempts)
    return any(not attempt.failure for attempt in from_first_failure)


def _failed_test(outcome: Outcome, seeds: range = range(0)) -> FailedTest | None:
    attempt = next(iter(worst_first(outcome.attempts)), None)
    if not (attempt and attempt.failure):
        return None
    failure = replace(attempt.failure, measurement=attempt.measurement, seeds=seeds_of([attempt]))
    return FailedTest(
        attempt.test,
        attempt.test,
        failure,
        changes=outcome.changes if outcome.ran else (),
        further_failures=tuple(other for other in attempt.further_failures if other.kind != failure.kind),
        trigger=ScanTrigger(outcome.command, seeds),
    )


def _cases(suite: Run, tests: dict[str, float], failures: list[FailedTest], outcome: Outcome) -> list[Case]:
    """Return cases for the failures, as if CI had run `tests` and no others."""
    run = replace(suite, tests=tests, failures=tuple(failures), device=outcome.device, recorded=False)
    return [Case(failed, run) for failed in failures]
