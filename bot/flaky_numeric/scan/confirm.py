"""Repeats a scan's failures in fresh processes. Only a failure there becomes a case for the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.batch import positions_in_function, shared_trial, split_by_victim
from flaky_numeric.diagnosis.evidence.samples import seeds_of, worst_first
from flaky_numeric.diagnosis.experiments.alone import SECONDS_FOR_REPEATS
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


def seeds_to_confirm(subjects: Sequence[ScannedTest]) -> list[ScannedTest]:
    """Return the tests whose failing seed is to be tried in a fresh process.

    Tests with a lucky seed of their own come last, starting with the one that most seeds fail.
    """
    tried = sum(subject.was_tried_alone and subject.has_own_seed for subject in subjects)
    wanted = [subject for subject in subjects if _is_worth_a_process(subject)]
    lucky = [subject for subject in wanted if subject.has_own_seed and not subject.is_edited]
    lucky.sort(key=lambda subject: -len(subject.failed) / len(subject.seeded))
    return [
        *_one_of_each_function_first(
            [subject for subject in wanted if subject.is_edited or not subject.has_own_seed]
        ),
        *_one_of_each_function_first(lucky)[: max(0, MAX_LUCKY_SEEDS - tried)],
    ]


def victims_to_confirm(victims: Sequence[ScannedTest]) -> list[ScannedTest]:
    """Return the victims of a leak that are to be tried after the leaker, in their given order."""
    chosen = _one_of_each_function_first([subject for subject in victims if not subject.was_tried_alone])[
        :MAX_VICTIMS
    ]
    return [subject for subject in victims if subject in chosen]


def _is_worth_a_process(subject: ScannedTest) -> bool:
    """Return whether a test's failure under a seed is worth confirming.

    A hang is not, since each trial of its diagnosis would run until the timeout.
    """
    has_failed = any(attempt.failure and attempt.failure.kind != "timeout" for attempt in subject.failed)
    is_candidate = subject.is_searched and subject.is_green and subject.is_random and has_failed
    is_excused = copied_values.is_tied_to_seed(subject) or copied_values.is_in_doubt(subject)
    return is_candidate and not (is_excused or subject.was_tried_alone)


def _one_of_each_function_first(subjects: Sequence[ScannedTest]) -> list[ScannedTest]:
    return sorted(subjects, key=positions_in_function(subjects, lambda subject: subject.test).__getitem__)


def with_worst_seed(subject: ScannedTest, suite: Run, first_seed: int) -> Steps[Case | None]:
    """Run the test in a fresh process with its worst seed, and return the case if it fails."""
    subject.was_tried_alone = True
    seeds = seeds_of(worst_first(subject.failed))[:1]
    trial = Trial((subject.test,), seeds=seeds, fresh=True)
    outcome = yield trial
    if not any(attempt.failure for attempt in outcome.attempts):
        # Then it was not the seed. It may have been chance, as in the order of atomic additions.
        affordable = int(SECONDS_FOR_REPEATS / max(subject.seconds, 0.001))
        outcome = yield replace(trial, repeats=min(MAX_REPEATS, max(affordable, len(subject.seeded))))
        outcome = outcome if _varies_by_chance(outcome) else Outcome(())
    failed = _failed_test(outcome, range(first_seed, first_seed + len(subject.seeded)))
    return _cases(suite, {subject.test: subject.seconds}, [failed], outcome)[0] if failed else None


def after_leaker(leaker: ScannedTest, victims: Sequence[ScannedTest], suite: Run) -> Steps[list[Case]]:
    """Run the victims after the leaker in a fresh process, and return a case for each that fails."""
    for victim in victims:
        victim.was_tried_alone = True
    template = Trial((), predecessors=(leaker.test,), fresh=True)
    trial = shared_trial(template, [subject.test for subject in victims])
    outcome = yield trial
    failures = [failed for part in split_by_victim(trial, outcome).values() if (failed := _failed_test(part))]
    return _cases(suite, {subject.test: subject.seconds for subject in (leaker, *victims)}, failures, outcome)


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
        provocation=ScanTrigger(outcome.command, seeds),
    )


def _cases(suite: Run, tests: dict[str, float], failures: list[FailedTest], outcome: Outcome) -> list[Case]:
    """Return cases for the failures, as if CI had run `tests` and no others."""
    run = replace(suite, tests=tests, failures=tuple(failures), device=outcome.device, recorded=False)
    return [Case(failed_test, run) for failed_test in failures]
