"""Takes a series' runs in stages, so that it can stop early, and says when a sweep proves nothing."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import median

from flaky_numeric.diagnosis.evidence.comparison import MIN_RUNS_TO_CLEAR
from flaky_numeric.diagnosis.evidence.hard_coded import HardCoded, hard_coded
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, measurements
from flaky_numeric.diagnosis.investigation import Investigation, Question, Steps
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.plan import EXAMPLES_PER_SEED

FIRST_LOOK = 25
FULL_SIZE = 100
SHARE_OF_BUDGET = 1 / 6
"""The most that one series may take."""
# The share of the budget that the runs which clear the change may take, on each side, for all failures
# together.
SHARE_TO_CLEAR = 1 / 3
_SIZES = (FULL_SIZE, 50, FIRST_LOOK, 10)
# Seeds to try when checking whether the inputs are drawn on import.
SEEDS_FOR_IMPORTS = 4


def repeats_of(investigation: Investigation, template: Trial) -> Series:
    """Return the series that repeats a trial without seeds, in one process if the test allows that."""
    return Series(template, over_seeds=False, per_process=not investigation.solo.can_repeat)


def sweep_of(investigation: Investigation, template: Trial) -> Steps[Series]:
    """Return the kind of sweep that reaches the test's inputs, with its first runs taken."""
    template = replace(template, random_states={}, seeds=(), repeats=1, fresh=False, locate=())
    sweep = Series(template, over_seeds=True, per_process=not investigation.solo.can_repeat)
    runs = yield from extend(investigation, sweep, FIRST_LOOK)
    if runs.always_raises:
        # The probe's stand-in for `torch.Generator` breaks compiled code.
        sweep = replace(sweep, template=replace(template, global_seeds_only=True))
        runs = yield from extend(investigation, sweep, FIRST_LOOK)
    if not runs.varies and investigation.solo.draws_on_import:
        with_imports = with_seeded_imports(sweep)
        if (yield from extend(investigation, with_imports, SEEDS_FOR_IMPORTS)).varies:
            return with_imports
    return sweep


def with_seeded_imports(sweep: Series) -> Series:
    """Return the sweep with each seed set before the imports, which takes a process for each."""
    return replace(sweep, template=replace(sweep.template, seed_imports=True), per_process=True)


def seconds_per_run(investigation: Investigation, series: Series) -> float:
    """Return what one run of the series is expected to take."""
    solo = investigation.solo
    if series.over_hash_seeds:
        return investigation.ledger.samples(Role.ALONE)[0].outcome.seconds
    examples = EXAMPLES_PER_SEED if series.template.new_examples else 1
    if series.per_process:
        return solo.alone.outcome.seconds + (examples - 1) * solo.alone.outcome.test_seconds
    return examples * min(attempt.seconds for attempt in (solo.same_input_runs or solo.alone).attempts)


def size_of(investigation: Investigation, series: Series) -> int:
    """Return how many runs of the series the budget allows."""
    context, seconds = investigation.context, seconds_per_run(investigation, series)
    # The scan could afford its seeds, and the one that failed is among them.
    scanned = len(investigation.case.scanned_seeds) if series.over_seeds and not series.per_process else 0
    size = next((size for size in _SIZES if size * seconds <= context.budget * SHARE_OF_BUDGET), 5)
    # Fewer runs can never clear the change, as for a test that spends seconds on starting its ranks.
    can_clear = MIN_RUNS_TO_CLEAR * seconds * len(context.investigations) <= context.budget * SHARE_TO_CLEAR
    return max(size, scanned, MIN_RUNS_TO_CLEAR if context.has_base and can_clear else 0)


def extend(
    investigation: Investigation, series: Series, count: int = FULL_SIZE, then: Sequence[Question] = ()
) -> Steps[Sample]:
    """Run the series until it has `count` runs, as far as the budget allows, and return them all.

    The process that begins the series is also asked `then`.
    """
    wanted = min(count, size_of(investigation, series))
    runs = investigation.ledger.runs_of(series)
    first = investigation.case.scanned_seeds.start
    while runs is None or (len(runs.runs) < wanted and not runs.invalid_reason):
        start = len(runs.runs) if runs else 0
        trial = trial_for_runs(
            series, range(first + start, first + (start + 1 if series.per_process else wanted))
        )
        latest = yield from investigation.run(Role.SERIES, trial, series, then=() if runs else then)
        runs = runs + latest if runs else latest
    return runs


def trial_for_runs(series: Series, numbers: range) -> Trial:
    """Return the trial for the series' runs with these numbers, which are their seeds or hash seeds."""
    template = (
        replace(series.template, hash_seed=numbers.start) if series.over_hash_seeds else series.template
    )
    return (
        replace(template, seeds=tuple(numbers))
        if series.over_seeds
        else replace(template, repeats=len(numbers))
    )


def sweep_problem(investigation: Investigation, sweep: Sample) -> Problem | None:
    """Return why a sweep says nothing about the test's own inputs, or None if it does say something.

    A control must be able to fail, and to pass.
    """
    solo = investigation.solo
    if sweep.invalid_reason or not sweep.attempts:
        return sweep.invalid_reason or sweep.problem
    # An exact kernel's error is zero whatever its inputs are.
    if not sweep.varies and any(sweep.ratios) and not sweep.other_failures:
        return Problem(Reason.SEEDS_CHANGE_NOTHING)
    own_ratios = solo.alone.ratios
    is_far_off = bool(sweep.ratios and own_ratios) and median(sweep.ratios) > 3 * max(own_ratios)
    nearly_all_fail = len(sweep.failed) >= 0.9 * len(sweep.attempts)
    if solo.is_seeded and nearly_all_fail and (is_far_off or not solo.has_failed):
        own, others = solo.alone.worst or Measurement(), measurements(sweep.attempts)
        is_tied = sweep.always_fails and others and hard_coded(own, others) is HardCoded.SURELY
        return Problem(Reason.EXPECTED_VALUES_TIED_TO_SEED if is_tied else Reason.NEARLY_ALL_SEEDS_FAIL)
    return None
