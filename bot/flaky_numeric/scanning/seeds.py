"""Gives every random test a few seeds, and more to those that may fail with the next."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import median

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Trial
from flaky_numeric.scanning.batches import Clock, run_together
from flaky_numeric.scanning.margins import chance_of_missing
from flaky_numeric.scanning.subjects import Subject, by_place, ratio_of

FEW_SEEDS = 4
MAX_SEEDS = 512
# Whether all other seeds fail, or only many, tells copied values from a lucky seed.
SEEDS_TO_SEE_A_PASS = 16
# Some failures come with no warning in the margins, so all tests share this many runs, whatever theirs are.
BLIND_RUNS = 8_000
MAX_BLIND_SEEDS = 128
# A test is followed while its next run has this chance of failing. With few runs the estimate is rough,
# so a chance that is smaller in proportion will do.
CHANCE_WORTH_FOLLOWING = 1e-3
RUNS_FOR_AN_ESTIMATE = 80
# What a test costs beyond its own time.
OVERHEAD_SECONDS = 0.003
SHARE_FOR_ONE_BATCH = 1 / 3
# Expected values that were copied from one run fit that run so many times better than they fit others.
COPIED_FIT = 10


def first_seeds(subjects: Sequence[Subject], first: int, seconds_left: Clock) -> Steps[None]:
    """One seed shows whether a test is random, since only then are generators of its own seen."""
    for _ in range(2):
        batches: dict[range, list[Subject]] = defaultdict(list)
        for each in (each for each in subjects if each.can_run):
            batches[range(len(each.seeded), FEW_SEEDS if each.is_random else 1)].append(each)
        for numbers, batch in batches.items():
            if numbers:
                yield from _sweep(batch, first, numbers, seconds_left)


def further_seeds(subjects: Sequence[Subject], first: int, blind: int, seconds_left: Clock) -> Steps[None]:
    """Doubles the seeds of the tests that promise the most failures for their time, while any does."""
    promise = {each: promise_of(each, blind) for each in subjects}
    while seconds_left() > 0 and any(promise.values()):
        best_first = sorted(filter(promise.get, subjects), key=promise.__getitem__, reverse=True)
        count = len(best_first[0].seeded)
        numbers = range(count, max(FEW_SEEDS, 2 ** count.bit_length()))
        batch: set[Subject] = set()
        seconds = 0.0
        for each in (each for each in best_first if len(each.seeded) == count):
            seconds += len(numbers) * (each.seconds + OVERHEAD_SECONDS)
            if batch and seconds > seconds_left() * SHARE_FOR_ONE_BATCH:
                break
            batch.add(each)
        yield from _sweep([each for each in subjects if each in batch], first, numbers, seconds_left)
        promise |= {each: promise_of(each, blind) for each in batch}


def blind_seeds(tests: int) -> int:
    """How many each of so many random tests gets, if nothing speaks for more. It is a power of two."""
    return max(FEW_SEEDS, min(MAX_BLIND_SEEDS, 1 << (BLIND_RUNS // max(1, tests) // 2).bit_length()))


def promise_of(subject: Subject, blind: int) -> float:
    """The failures to be expected from a second of further seeds. Zero if it has had enough."""
    count = len(subject.seeded)
    if not (subject.is_searched and subject.can_run and subject.is_random) or count >= MAX_SEEDS:
        return 0.0
    if subject.failed and (subject.passes_with_some_seed or count >= SEEDS_TO_SEE_A_PASS):
        return 0.0
    chance = chance_of_missing(subject) if subject.passes_on_own_inputs and not subject.failed else 1.0
    if count >= blind and chance <= CHANCE_WORTH_FOLLOWING * min(1.0, count / RUNS_FOR_AN_ESTIMATE):
        return 0.0
    # After so many passes, no estimate above one failure in all of them is to be believed.
    expected = min(max(chance, CHANCE_WORTH_FOLLOWING / RUNS_FOR_AN_ESTIMATE / (count + 1)), 1 / (count + 1))
    return expected / (subject.seconds + OVERHEAD_SECONDS)


def is_tied_to_seed(subject: Subject) -> bool:
    """Whether it fails with other seeds only because its expected values were taken from its own."""
    has_passed = subject.passes_with_some_seed
    # A seed that a module or a conftest sets shows only in that every other one fails.
    if not (subject.own and subject.failed and (subject.has_own_seed or not has_passed)):
        return False
    if any(each.has_died for each in subject.failed):
        return False
    own, others = by_place([subject.own]), by_place(subject.seeded)
    missed = [place for place in own if any(ratio_of(each) > 1 for each in others.get(place, ()))]
    has_nan = any(each.measurement and each.measurement.non_finite for each in subject.failed)
    if not missed:
        # With no figures, `== 3` cannot be told from a property that should hold for any input.
        return not (has_nan and has_passed)
    typical = median(map(ratio_of, others[missed[0]]))
    scales = {each.measurement.scale for each in others[missed[0]]}
    has_computed_reference = len(scales) > 1 and has_passed
    has_fixed_values = len(scales) == 1 and any(scales)
    is_far_off = typical > COPIED_FIT * ratio_of(own[missed[0]][0])
    return is_far_off and not has_computed_reference and (typical > 1 or has_fixed_values)


def _sweep(batch: Sequence[Subject], first: int, numbers: range, seconds_left: Clock) -> Steps[None]:
    like = Trial((), seeds=tuple(first + number for number in numbers))
    parts = yield from run_together(like, [each.test for each in batch], seconds_left)
    for each in batch:
        each.seeded += parts[each.test].attempts if each.test in parts else ()
