"""Tells a test whose expected values were copied from one seed's run from a test that may really fail."""

from collections.abc import Sequence

from flaky_numeric.diagnosis.evidence.hard_coded import HardCoded, hard_coded
from flaky_numeric.diagnosis.evidence.samples import has_raised
from flaky_numeric.diagnosis.investigation import Steps
from flaky_numeric.model.trials import Attempt, Trial
from flaky_numeric.probe.protocol.events import ENTROPY, UNSEEDED_CHILD
from flaky_numeric.scan.batches import Clock, run_together
from flaky_numeric.scan.scanned_test import ScannedTest, by_place, ratio_of

# The seeds needed to tell whether all other seeds fail, or only some.
SEEDS_TO_TELL = 16


def is_tied_to_seed(test: ScannedTest) -> bool:
    """Return whether the test's expected values seem to belong to its own seed."""
    is_surely_fixed = len(test.seeded) >= SEEDS_TO_TELL and not test.passes_with_some_seed
    return looks_copied(test) and bool(test.has_fixed_inputs or is_surely_fixed)


def is_in_doubt(test: ScannedTest) -> bool:
    """Return whether `compare_own_runs` has yet to decide if the test is tied to its seed."""
    return test.has_fixed_inputs is None and looks_copied(test) and not is_tied_to_seed(test)


def looks_copied(test: ScannedTest) -> bool:
    """Return whether other seeds fail the test as they would if its expected values were copied.

    That matters only if the test's inputs are fixed.
    """
    if not (test.own and test.passes_on_own_inputs and test.failed):
        return False
    has_nan = any(attempt.measurement and attempt.measurement.non_finite for attempt in test.failed)
    is_broken = (has_nan or any(map(has_raised, test.failed))) and test.passes_with_some_seed
    if is_broken or any(attempt.has_died for attempt in test.failed):
        return False
    own, others = by_place([test.own]), by_place(test.seeded)
    missed = [place for place in own if any(ratio_of(comparison) > 1 for comparison in others.get(place, ()))]
    # With no figures, `== 3` cannot be told from a property that should hold for any input.
    signs = (
        hard_coded(own[place][0].measurement, [other.measurement for other in others[place]])
        for place in missed
    )
    return HardCoded.NO not in signs


def compare_own_runs(tests: Sequence[ScannedTest], seconds_left: Clock) -> Steps[None]:
    """Run tests of one module in two processes, and note which get the same inputs in both.

    This finds a seed wherever it is set.
    """
    if seconds_left() <= 0:
        return
    template = Trial((), independent=True)
    first = yield from run_together(template, tests, seconds_left)
    second = yield from run_together(template, tests, seconds_left)
    for test in first.keys() & second.keys():
        test.has_fixed_inputs = _had_same_inputs(test, first[test].attempts[0], second[test].attempts[0])


def _had_same_inputs(test: ScannedTest, one: Attempt, other: Attempt) -> bool:
    if one.status != "passed" or other.status != "passed":
        return False
    own, seeded = by_place([one]), by_place(test.seeded)
    has_telling_figures = any(
        len({comparison.measurement for comparison in seeded.get(place, ())}) > 1 for place in own
    )
    if has_telling_figures and own == by_place([other]):
        return True
    # A kernel may give other figures on the same inputs, and a test may have none.
    is_out_of_sight = any(attempt.drew & {ENTROPY, UNSEEDED_CHILD} for attempt in test.seeded)
    has_seed = test.has_own_seed or bool(one.draws)
    return has_seed and one.draws == other.draws and not is_out_of_sight
