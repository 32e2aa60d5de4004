"""Has a fresh process repeat what a scan saw. Only a failure there is a case for the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.samples import seeds_of, worst_first
from flaky_numeric.diagnosis.sharing import parts_of, shared
from flaky_numeric.model.results import Case, FailedTest, Provocation, Run
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.scanning.subjects import Subject

MAX_REPEATS = 100


def with_its_seed(subject: Subject, suite: Run, first: int) -> Steps[Case | None]:
    seeds = seeds_of(worst_first(subject.failed))[:1]
    trial = Trial((subject.test,), seeds=seeds, fresh=True)
    outcome = yield trial
    # Chance is followed by a pass. A test that spoils its own next run is not, and CI runs it once.
    later = dropwhile(lambda each: not each.failure, subject.seeded)
    if not _has_failed(outcome) and any(each.status == "passed" for each in later):
        outcome = yield replace(trial, repeats=min(MAX_REPEATS, 4 * len(subject.seeded)))
        outcome = outcome if _varies_by_chance(outcome) else Outcome(())
    failed = _failed_test(outcome, range(first, first + len(subject.seeded)))
    return _cases(suite, {subject.test: subject.seconds}, [failed], outcome)[0] if failed else None


def after_leaker(leaker: Subject, victims: Sequence[Subject], suite: Run) -> Steps[list[Case]]:
    like = Trial((), predecessors=(leaker.test,), fresh=True)
    trial = shared(like, [each.test for each in victims])
    outcome = yield trial
    failures = [each for part in parts_of(trial, outcome).values() if (each := _failed_test(part))]
    return _cases(suite, {each.test: each.seconds for each in (leaker, *victims)}, failures, outcome)


def _has_failed(outcome: Outcome) -> bool:
    return any(each.failure for each in outcome.attempts)


def _varies_by_chance(outcome: Outcome) -> bool:
    return any(not each.failure for each in dropwhile(lambda each: not each.failure, outcome.attempts))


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
    return [Case(each, run) for each in failures]
