"""Orders a scan's work: breadth, drift, further seeds, leaks, and then the usual diagnosis."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from flaky_numeric.diagnosis import schedule
from flaky_numeric.diagnosis.investigation import Steps, Task
from flaky_numeric.model.results import Case, module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.scan import confirm, copied_values, drift, forced_settings, seeds
from flaky_numeric.scan.base_runs import is_worth_comparing
from flaky_numeric.scan.batches import Clock, run_together, share_of
from flaky_numeric.scan.context import ScanContext
from flaky_numeric.scan.scanned_test import FEW_SEEDS, ScannedTest

# Each is a share of the time that is left when that step begins. The diagnosis has all the rest.
SHARE_FOR_BREADTH = 2 / 5
SHARE_FOR_DRIFT = 1 / 2
SHARE_FOR_SEEDS = 1 / 3
SHARE_FOR_LEAKS = 1 / 4
SHARE_FOR_CONFIRMING = 1 / 4
# With less of the budget than this, what a further part turned up could not be explained.
SHARE_FOR_ANOTHER_PART = 1 / 6
MAX_BATCH_SIZE = 500


def rounds(scan: ScanContext) -> Iterator[list[Task]]:
    """Yield the scan's rounds. Each is planned from the outcomes of those before it."""
    waiting, budget = deque(scan.tests), scan.seconds_left()
    while True:
        part: list[ScannedTest] = []
        clock = share_of(scan.seconds_left, SHARE_FOR_BREADTH)
        yield [scan.task(_breadth(scan, waiting, part, clock)) for _ in range(scan.devices)]
        yield from _drift(scan, part)
        yield from _risks(scan, part)
        if not scan.has_more_to_try or scan.seconds_left() < budget * SHARE_FOR_ANOTHER_PART:
            return


def _breadth(
    scan: ScanContext, waiting: deque[ScannedTest], part: list[ScannedTest], clock: Clock
) -> Steps[None]:
    """Move tests from `waiting` to `part` in batches, running each on its own inputs, seeds and the base."""
    runs_of_each = 1 + FEW_SEEDS * (2 if scan.first_look else 1)
    size = min(MAX_BATCH_SIZE, -(-len(waiting) // scan.devices))
    while waiting and clock() > 0:
        batch = [waiting.popleft() for _ in range(min(size, len(waiting)))]
        own_runs = yield from run_together(Trial((), fresh=True), batch, share_of(clock, 1 / runs_of_each))
        waiting.extendleft(test for test in reversed(batch) if test not in own_runs)
        batch = list(own_runs)
        for test, outcome in own_runs.items():
            scan.record_own_run(test, outcome)
        part += batch
        # A batch that was begun is finished, even if that takes longer than was planned.
        to_finish = share_of(scan.seconds_left, 1 / 2)
        wanted = [
            test for test in batch if test.is_searched or (scan.first_look and is_worth_comparing(test))
        ]
        yield from seeds.first_seeds(wanted, scan.first_seed, to_finish)
        if scan.first_look:
            yield from scan.first_look.run(wanted, to_finish)


def _drift(scan: ScanContext, part: Sequence[ScannedTest]) -> Iterator[list[Task]]:
    """Yield the rounds that measure which of these tests have drifted, and that name the edits."""
    if not (candidates := drift.candidates_among(part)):
        return
    scan.candidates += candidates
    clock = share_of(scan.seconds_left, SHARE_FOR_DRIFT)
    yield [scan.task(drift.measure_anew(candidates, scan.first_seed, len(part) / len(scan.tests), clock))]
    if found := {
        candidate: entry for candidate in candidates if (entry := drift.drift_of(candidate, scan.device))
    }:
        scan.drifted |= found
        for candidate in found:
            # An error that has grown may now be past the bound on some seeds.
            candidate.test.is_searched |= not candidate.test.has_own_seed
        yield [drift.name_edits(list(found), scan.drifted, scan.timed_suite, scan.triage, scan.abilities)]


def _risks(scan: ScanContext, part: Sequence[ScannedTest]) -> Iterator[list[Task]]:
    """Yield the rounds that seek failures under seeds and leaked settings, confirm them and diagnose them."""
    cases: list[Case] = []
    reached, blind = [test for test in scan.tests if test.own], scan.blind_seeds
    clock = share_of(scan.seconds_left, SHARE_FOR_SEEDS)
    yield scan.on_each_device(reached, lambda some: seeds.further_seeds(some, scan.first_seed, blind, clock))
    clock = share_of(scan.seconds_left, SHARE_FOR_CONFIRMING)
    in_doubt = [test for test in reached if test.is_searched and copied_values.is_in_doubt(test)]
    yield [
        scan.task(copied_values.compare_own_runs(list(some), clock))
        for _, some in groupby(in_doubt, lambda test: module_of(test.id))
    ]
    clock = share_of(scan.seconds_left, SHARE_FOR_CONFIRMING)
    yield [scan.task(_confirm_seed(scan, test, cases, clock)) for test in confirm.seeds_to_confirm(reached)]

    clock = share_of(scan.seconds_left, SHARE_FOR_LEAKS)
    yield [scan.task(forced_settings.find_leaks(part, scan.leaked, clock))]
    yield scan.on_each_device(reached, lambda some: forced_settings.force_leaks(scan.leaked, some, clock))
    yield [scan.task(_confirm_victims(scan, leak, cases)) for leak in scan.leaked]

    context = replace(scan.triage, budget=scan.seconds_left(), investigations=[], proven=[])
    context.investigate(cases, scan.abilities)
    scan.investigations += context.investigations
    yield from schedule.rounds(context)


def _confirm_seed(scan: ScanContext, test: ScannedTest, cases: list[Case], clock: Clock) -> Steps[None]:
    if clock() > 0:
        cases += yield from confirm.with_worst_seed(test, scan.suite, scan.first_seed)


def _confirm_victims(
    scan: ScanContext, leak: forced_settings.LeakedSettings, cases: list[Case]
) -> Steps[None]:
    if victims := confirm.victims_to_confirm(leak.victims):
        cases += yield from confirm.after_leaker(leak.leaker, victims, scan.suite)
