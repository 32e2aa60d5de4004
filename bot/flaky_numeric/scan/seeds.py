"""Gives every random test a few seeds, and more to those that may fail with the next."""

from collections import defaultdict
from collections.abc import Sequence

from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import OVERHEAD_SECONDS, Trial
from flaky_numeric.scan.batches import Clock, run_together
from flaky_numeric.scan.copied_values import SEEDS_TO_TELL
from flaky_numeric.scan.margins import chance_of_missing
from flaky_numeric.scan.scanned_test import FEW_SEEDS, ScannedTest

MAX_SEEDS = 512
# Some failures come with no warning in the margins, so all tests share this many runs, whatever theirs are.
BLIND_RUNS = 8_000
MAX_BLIND_SEEDS = 128
# A test is followed while its next run has this chance of failing. With few runs the estimate is rough,
# so a chance that is smaller in proportion will do.
CHANCE_WORTH_FOLLOWING = 1e-3
RUNS_FOR_AN_ESTIMATE = 80
# A test with a seed of its own stays green for now, so its failure is worth less than that of one without.
WORTH_OF_A_LUCKY_SEED = 0.1
SHARE_FOR_ONE_BATCH = 1 / 3


def first_seeds(tests: Sequence[ScannedTest], first_seed: int, seconds_left: Clock) -> Steps[None]:
    """Give each test one seed, and then `FEW_SEEDS` if it is random.

    A seed must come first, since a test's own generators are seen only under one.
    """
    for _ in range(2):
        batches: dict[range, list[ScannedTest]] = defaultdict(list)
        for test in tests:
            if test.can_run:
                batches[range(len(test.seeded), FEW_SEEDS if test.is_random else 1)].append(test)
        for numbers, batch in batches.items():
            if numbers:
                yield from _sweep(batch, first_seed, numbers, seconds_left)


def further_seeds(
    tests: Sequence[ScannedTest], first_seed: int, blind: int, seconds_left: Clock
) -> Steps[None]:
    """Keep doubling the seeds of the tests that promise the most failures per second, while any does."""
    promise = {test: promise_of(test, blind) for test in tests}
    while seconds_left() > 0 and any(promise.values()):
        best_first = sorted(filter(promise.get, tests), key=promise.__getitem__, reverse=True)
        count = len(best_first[0].seeded)
        numbers = range(count, max(FEW_SEEDS, 2 ** count.bit_length()))
        batch: set[ScannedTest] = set()
        seconds = 0.0
        for test in best_first:
            if len(test.seeded) != count:
                continue
            seconds += len(numbers) * (test.seconds + OVERHEAD_SECONDS)
            if batch and seconds > seconds_left() * SHARE_FOR_ONE_BATCH:
                break
            batch.add(test)
        yield from _sweep([test for test in tests if test in batch], first_seed, numbers, seconds_left)
        promise |= {test: promise_of(test, blind) for test in batch}


def blind_seeds(tests: int) -> int:
    """Return how many seeds each of that many random tests gets at least. It is a power of two."""
    return max(FEW_SEEDS, min(MAX_BLIND_SEEDS, 1 << (BLIND_RUNS // max(1, tests) // 2).bit_length()))


def promise_of(test: ScannedTest, blind: int) -> float:
    """Return the failures to expect from a second of further seeds, or zero if the test has had enough."""
    count = len(test.seeded)
    if not (test.is_searched and test.can_run and test.is_random) or count >= MAX_SEEDS:
        return 0.0
    if test.failed and count >= SEEDS_TO_TELL:
        return 0.0
    chance = chance_of_missing(test) if test.passes_on_own_inputs and not test.failed else 1.0
    if count >= blind and chance <= CHANCE_WORTH_FOLLOWING * min(1.0, count / RUNS_FOR_AN_ESTIMATE):
        return 0.0
    # After `count` passes, no estimate above one failure in that many runs is to be believed.
    expected = min(max(chance, CHANCE_WORTH_FOLLOWING / RUNS_FOR_AN_ESTIMATE / (count + 1)), 1 / (count + 1))
    is_lucky = test.has_own_seed and not test.is_edited
    return expected * (WORTH_OF_A_LUCKY_SEED if is_lucky else 1) / (test.seconds + OVERHEAD_SECONDS)


def _sweep(batch: Sequence[ScannedTest], first_seed: int, numbers: range, seconds_left: Clock) -> Steps[None]:
    template = Trial((), seeds=tuple(first_seed + number for number in numbers))
    for test, part in (yield from run_together(template, batch, seconds_left)).items():
        test.seeded += part.attempts
