"""Has a fresh process repeat what a scan saw. Only a failure there is a case for the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.alone import SECONDS_FOR_REPEATS
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.samples import seeds_of, worst_first
from flaky_numeric.diagnosis.sharing import parts_of, shared, turns_of
from flaky_numeric.model.results import Case, FailedTest, Provocation, Run
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.scanning import copied_values
from flaky_numeric.scanning.subjects import Subject

MAX_REPEATS = 200
MAX_VICTIMS = 50
# A suite that seeds every test can have hundreds. So many are reported, beside those that a change edits.
MAX_LUCKY_SEEDS = 5


def seeds_to_confirm(subjects: Sequence[Subject]) -> list[Subject]:
    """Those with a lucky seed come last, and the one that most seeds fail is the first of them."""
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


def victims_to_confirm(victims: Sequence[Subject]) -> list[Subject]:
    """In the order in which they are given."""
    chosen = _one_of_each_function_first([subject for subject in victims if not subject.was_tried_alone])[
        :MAX_VICTIMS
    ]
    return [subject for subject in victims if subject in chosen]


def _is_worth_a_process(subject: Subject) -> bool:
    """A hang is not, since each trial of its diagnosis would run until its timeout."""
    has_failed = any(attempt.failure and attempt.failure.kind != "timeout" for attempt in subject.failed)
    is_candidate = subject.is_searched and subject.is_green and subject.is_random and has_failed
    is_excused = copied_values.is_tied_to_seed(subject) or copied_values.is_in_doubt(subject)
    return is_candidate and not (is_excused or subject.was_tried_alone)


def _one_of_each_function_first(subjects: Sequence[Subject]) -> list[Subject]:
    return sorted(subjects, key=turns_of(subjects, lambda subject: subject.test).__getitem__)


def with_its_seed(subject: Subject, suite: Run, first: int) -> Steps[Case | None]:
    subject.was_tried_alone = True
    seeds = seeds_of(worst_first(subject.failed))[:1]
    trial = Trial((subject.test,), seeds=seeds, fresh=True)
    outcome = yield trial
    if not any(attempt.failure for attempt in outcome.attempts):
        # Then it was not the seed. It may have been chance, as in the order of atomic additions.
        affordable = int(SECONDS_FOR_REPEATS / max(subject.seconds, 0.001))
        outcome = yield replace(trial, repeats=min(MAX_REPEATS, max(affordable, len(subject.seeded))))
        outcome = outcome if _varies_by_chance(outcome) else Outcome(())
    failed = _failed_test(outcome, range(first, first + len(subject.seeded)))
    return _cases(suite, {subject.test: subject.seconds}, [failed], outcome)[0] if failed else None


def after_leaker(leaker: Subject, victims: Sequence[Subject], suite: Run) -> Steps[list[Case]]:
    for victim in victims:
        victim.was_tried_alone = True
    like = Trial((), predecessors=(leaker.test,), fresh=True)
    trial = shared(like, [subject.test for subject in victims])
    outcome = yield trial
    failures = [each for part in parts_of(trial, outcome).values() if (each := _failed_test(part))]
    return _cases(suite, {subject.test: subject.seconds for subject in (leaker, *victims)}, failures, outcome)


def _varies_by_chance(outcome: Outcome) -> bool:
    """Whether a pass follows a failure. A test that spoils its own next run is no risk: CI runs it once."""
    return any(not attempt.failure for attempt in dropwhile(lambda each: not each.failure, outcome.attempts))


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
        further_failures=tuple(each for each in attempt.further_failures if each.kind != failure.kind),
        provocation=Provocation(outcome.command, seeds),
    )


def _cases(suite: Run, tests: dict[str, float], failures: list[FailedTest], outcome: Outcome) -> list[Case]:
    """As if CI had run those tests, and no others."""
    run = replace(suite, tests=tests, failures=tuple(failures), device=outcome.device, recorded=False)
    return [Case(failed_test, run) for failed_test in failures]
