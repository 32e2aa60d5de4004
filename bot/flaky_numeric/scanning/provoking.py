"""Has a fresh process repeat what a scan saw. Only a failure there is a case for the diagnosis."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import dropwhile

from flaky_numeric.diagnosis.alone import SECONDS_FOR_REPEATS
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.diagnosis.samples import seeds_of, worst_first
from flaky_numeric.diagnosis.sharing import parts_of, shared
from flaky_numeric.model.results import Case, FailedTest, Provocation, Run
from flaky_numeric.model.trials import Outcome, Trial
from flaky_numeric.scanning.subjects import Subject

MAX_REPEATS = 200


def with_its_seed(subject: Subject, suite: Run, first: int) -> Steps[Case | None]:
    seeds = seeds_of(worst_first(subject.failed))[:1]
    trial = Trial((subject.test,), seeds=seeds, fresh=True)
    outcome = yield trial
    if not any(each.failure for each in outcome.attempts):
        # Then it was not the seed. It may have been chance, as in the order of atomic additions.
        affordable = int(SECONDS_FOR_REPEATS / max(subject.seconds, 0.001))
        outcome = yield replace(trial, repeats=min(MAX_REPEATS, max(affordable, len(subject.seeded))))
        outcome = outcome if _varies_by_chance(outcome) else Outcome(())
    failed = _failed_test(outcome, range(first, first + len(subject.seeded)))
    return _cases(suite, {subject.test: subject.seconds}, [failed], outcome)[0] if failed else None


def after_leaker(leaker: Subject, victims: Sequence[Subject], suite: Run) -> Steps[list[Case]]:
    like = Trial((), predecessors=(leaker.test,), fresh=True)
    trial = shared(like, [each.test for each in victims])
    outcome = yield trial
    failures = [each for part in parts_of(trial, outcome).values() if (each := _failed_test(part))]
    return _cases(suite, {each.test: each.seconds for each in (leaker, *victims)}, failures, outcome)


def _varies_by_chance(outcome: Outcome) -> bool:
    """Whether a pass follows a failure. A test that spoils its own next run is no risk: CI runs it once."""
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
