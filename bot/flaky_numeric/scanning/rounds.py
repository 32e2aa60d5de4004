"""The order of a scan's work: breadth, drift, further seeds, leaks, and then the usual diagnosis."""

from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby

from flaky_numeric.diagnosis import rounds as diagnosis
from flaky_numeric.diagnosis.investigation import Investigation, Job, Steps, TriageContext
from flaky_numeric.model.report import Drift
from flaky_numeric.model.results import Case, Run, function_of, module_of, stand_in_case
from flaky_numeric.model.trials import Abilities, Outcome, Trial
from flaky_numeric.scanning import copied_values, drift, leaks, provoking, seeds
from flaky_numeric.scanning.batches import Clock, run_together, share_of
from flaky_numeric.scanning.first_look import FirstLook, has_figures
from flaky_numeric.scanning.subjects import FEW_SEEDS, Subject

# Each is a share of the time that is left when that step begins. The diagnosis has all the rest.
SHARE_FOR_BREADTH = 2 / 5
SHARE_FOR_DRIFT = 1 / 2
SHARE_FOR_SEEDS = 1 / 3
SHARE_FOR_LEAKS = 1 / 4
SHARE_FOR_CONFIRMING = 1 / 4
# With less of the budget than this, what a further part turned up could not be explained.
SHARE_FOR_ANOTHER_PART = 1 / 6
MAX_BATCH_SIZE = 500
MAX_VICTIMS = 50
# A suite that seeds every test can have hundreds. So many are reported, beside those that a change edits.
MAX_LUCKY_SEEDS = 5


@dataclass
class ScanContext:
    """All that a scan is given, and all that it has found."""

    suite: Run
    """Says how and where the tests start."""
    subjects: Sequence[Subject]
    """In the order in which they are taken up."""
    first_seed: int
    triage: TriageContext
    """The pattern for the diagnosis of each part's risks."""
    abilities: Abilities
    seconds_left: Clock
    devices: int = 1
    first_look: FirstLook | None = None
    """None unless there is a base, and the change edits more than test code."""
    device: str | None = None
    candidates: list[drift.Candidate] = field(default_factory=list)
    drifted: dict[drift.Candidate, Drift] = field(default_factory=dict)
    leaked: list[leaks.LeakedSettings] = field(default_factory=list)
    investigations: list[Investigation] = field(default_factory=list)
    _seconds: dict[str, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        # The scheduler sets a trial's timeout by these.
        self._seconds = dict(self.suite.tests)
        self.suite = replace(self.suite, tests=self._seconds)

    @property
    def blind_seeds(self) -> int:
        """A test that has not run yet is taken to be random."""
        return seeds.blind_seeds(
            sum(each.is_searched and (each.is_random or not each.own) for each in self.subjects)
        )

    def job(self, steps: Steps[None]) -> Job:
        return Job(stand_in_case(self.subjects[0].test, self.suite), steps)

    def on_each_device(
        self, subjects: Sequence[Subject], steps: Callable[[Sequence[Subject]], Steps[None]]
    ) -> list[Job]:
        size = max(1, -(-len(subjects) // self.devices))
        return [self.job(steps(subjects[start : start + size])) for start in range(0, len(subjects), size)]

    def take_own_run(self, subject: Subject, outcome: Outcome) -> None:
        subject.own, self.device = outcome.attempts[0], self.device or outcome.device
        self._seconds[subject.test] = subject.own.seconds


def rounds(scan: ScanContext) -> Iterator[list[Job]]:
    """Each round is planned once the one before has been run. Ask for none after one that was cut short."""
    waiting, budget = deque(scan.subjects), scan.seconds_left()
    while True:
        part: list[Subject] = []
        clock = share_of(scan.seconds_left, SHARE_FOR_BREADTH)
        yield [scan.job(_breadth(scan, waiting, part, clock)) for _ in range(scan.devices)]
        yield from _drift(scan, part)
        yield from _risks(scan, part)
        blind = scan.blind_seeds
        has_more = waiting or any(
            seeds.promise_of(each, blind) or any(leak.is_due(each) for leak in scan.leaked)
            for each in scan.subjects
        )
        if not has_more or scan.seconds_left() < budget * SHARE_FOR_ANOTHER_PART:
            return


def _breadth(scan: ScanContext, waiting: deque[Subject], part: list[Subject], clock: Clock) -> Steps[None]:
    """Takes batches from `waiting` into `part`. Each test gets its own inputs, a few seeds, and the base."""
    runs_of_each = 1 + FEW_SEEDS * (2 if scan.first_look else 1)
    size = min(MAX_BATCH_SIZE, -(-len(waiting) // scan.devices))
    while waiting and clock() > 0:
        batch = [waiting.popleft() for _ in range(min(size, len(waiting)))]
        own_inputs = Trial((), fresh=True)
        parts = yield from run_together(
            own_inputs, [each.test for each in batch], share_of(clock, 1 / runs_of_each)
        )
        waiting.extendleft(each for each in reversed(batch) if each.test not in parts)
        batch = [each for each in batch if each.test in parts]
        for each in batch:
            scan.take_own_run(each, parts[each.test])
        part += batch
        # A batch that was begun is finished, even if that takes longer than was planned.
        to_finish = share_of(scan.seconds_left, 1 / 2)
        wanted = [each for each in batch if each.is_searched or (scan.first_look and has_figures(each))]
        yield from seeds.first_seeds(wanted, scan.first_seed, to_finish)
        if scan.first_look:
            yield from scan.first_look.take(wanted, to_finish)


def _drift(scan: ScanContext, part: Sequence[Subject]) -> Iterator[list[Job]]:
    if not (candidates := drift.candidates_among(part)):
        return
    scan.candidates += candidates
    clock = share_of(scan.seconds_left, SHARE_FOR_DRIFT)
    yield [scan.job(drift.measure_anew(candidates, scan.first_seed, len(part) / len(scan.subjects), clock))]
    if found := {each: entry for each in candidates if (entry := drift.drift_of(each, scan.device))}:
        scan.drifted |= found
        for each in found:
            # An error that has grown may now be past the bound on some seeds.
            each.subject.is_searched |= not each.subject.has_own_seed
        yield [drift.name_edits(list(found), scan.drifted, scan.suite, scan.triage, scan.abilities)]


def _risks(scan: ScanContext, part: Sequence[Subject]) -> Iterator[list[Job]]:
    cases: list[Case] = []
    reached, blind = [each for each in scan.subjects if each.own], scan.blind_seeds
    clock = share_of(scan.seconds_left, SHARE_FOR_SEEDS)
    yield scan.on_each_device(reached, lambda some: seeds.further_seeds(some, scan.first_seed, blind, clock))
    clock = share_of(scan.seconds_left, SHARE_FOR_CONFIRMING)
    in_doubt = [each for each in reached if each.is_searched and copied_values.is_in_doubt(each)]
    yield [
        scan.job(copied_values.compare_own_runs(list(some), clock))
        for _, some in groupby(in_doubt, lambda each: module_of(each.test))
    ]
    clock = share_of(scan.seconds_left, SHARE_FOR_CONFIRMING)
    yield [scan.job(_confirm_seed(scan, each, cases, clock)) for each in _failed_with_a_seed(reached)]

    clock = share_of(scan.seconds_left, SHARE_FOR_LEAKS)
    yield [scan.job(leaks.find_leaks(part, scan.leaked, clock))]
    yield scan.on_each_device(reached, lambda some: leaks.force_leaks(scan.leaked, some, clock))
    yield [scan.job(_confirm_victims(scan, each, cases)) for each in scan.leaked]

    context = replace(scan.triage, budget=scan.seconds_left(), investigations=[], proven=[])
    context.investigate(cases, scan.abilities)
    scan.investigations += context.investigations
    yield from diagnosis.rounds(context)


def _failed_with_a_seed(subjects: Sequence[Subject]) -> list[Subject]:
    """Those with a lucky seed come last, and the one that most seeds fail is the first of them."""
    tried = sum(each.was_tried_alone and each.has_own_seed for each in subjects)
    wanted = [each for each in subjects if _is_worth_a_process(each)]
    lucky = [each for each in wanted if each.has_own_seed and not each.is_edited]
    lucky.sort(key=lambda each: -len(each.failed) / len(each.seeded))
    return [
        *_one_of_each_function_first([each for each in wanted if each.is_edited or not each.has_own_seed]),
        *_one_of_each_function_first(lucky)[: max(0, MAX_LUCKY_SEEDS - tried)],
    ]


def _is_worth_a_process(subject: Subject) -> bool:
    """A hang is not, since each trial of its diagnosis would run until its timeout."""
    has_failed = any(each.failure and each.failure.kind != "timeout" for each in subject.failed)
    is_candidate = subject.is_searched and subject.is_green and subject.is_random and has_failed
    is_excused = copied_values.is_tied_to_seed(subject) or copied_values.is_in_doubt(subject)
    return is_candidate and not (is_excused or subject.was_tried_alone)


def _confirm_seed(scan: ScanContext, subject: Subject, cases: list[Case], clock: Clock) -> Steps[None]:
    if clock() > 0:
        subject.was_tried_alone = True
        case = yield from provoking.with_its_seed(subject, scan.suite, scan.first_seed)
        cases += [case] if case else []


def _confirm_victims(scan: ScanContext, leak: leaks.LeakedSettings, cases: list[Case]) -> Steps[None]:
    victims = _one_of_each_function_first([each for each in leak.victims if not each.was_tried_alone])
    for each in (victims := victims[:MAX_VICTIMS]):
        each.was_tried_alone = True
    if victims:
        in_order = [each for each in leak.victims if each in victims]
        cases += yield from provoking.after_leaker(leak.leaker, in_order, scan.suite)


def _one_of_each_function_first(subjects: Sequence[Subject]) -> list[Subject]:
    earlier: Counter[str] = Counter()
    turns = {}
    for each in subjects:
        turns[each] = earlier[function_of(each.test)]
        earlier[function_of(each.test)] += 1
    return sorted(subjects, key=turns.__getitem__)
