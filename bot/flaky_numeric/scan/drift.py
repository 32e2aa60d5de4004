"""Finds the green tests whose error a change makes larger.

A first look at both sides picks the candidates. Each is then measured anew, in processes of their own with
new seeds. It has drifted only if every process on the change gives a larger error than every one on the base.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import fmean

from flaky_numeric.diagnosis.base.paired import PROCESSES
from flaky_numeric.diagnosis.batch import side_by_side
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Task, TriageContext
from flaky_numeric.diagnosis.locate.edit import find_edit
from flaky_numeric.model.report import Drift
from flaky_numeric.model.results import Case, FailedTest, Failure, Run, Target
from flaky_numeric.model.trials import OVERHEAD_SECONDS, Abilities, Attempt, Revision, StoredFile, Trial
from flaky_numeric.probe.protocol.events import Comparison
from flaky_numeric.scan.batches import Clock, run_together
from flaky_numeric.scan.margins import is_an_error
from flaky_numeric.scan.scanned_test import Place, ScannedTest, by_place, mean_ratio
from flaky_numeric.scan.seeds import MAX_SEEDS

# The chance of any false entry in a scan.
FALSE_ENTRY = 1 / 100
SEEDS_IN_A_PROCESS = 8
MAX_CANDIDATES = 200
# An error has grown materially if, for one of these pairs, it is that many times the base's error and at
# least that share of its bound.
MATERIAL = ((1.5, 0.25), (2, 0.01), (5, 1e-6))
# Another order of the same sums can turn no error into some, and one input's error into several times that.
# There, the error must also reach this share of its bound, or this share of the values.
BEYOND_ROUNDING_OF_BOUND = 0.1
BEYOND_ROUNDING_OF_VALUES = 1e-5


@dataclass
class DriftSide:
    """Holds what a candidate's processes on one side, the change or the base, have measured."""

    processes: list[Sequence[Attempt]] = field(default_factory=list)
    """The attempts of each process."""
    stored: set[StoredFile] = field(default_factory=set)
    """The stored files that the processes read."""

    @property
    def comparisons(self) -> dict[Place, list[Comparison]]:
        return by_place(attempt for attempts in self.processes for attempt in attempts)


@dataclass(eq=False)
class Candidate:
    """Holds a test whose error seemed larger on the change, and the measurements that decide it."""

    test: ScannedTest
    has_seeds: bool
    """False if the test is compared on its own inputs only."""
    places: list[Place]
    """The test's comparisons that may have drifted, the clearest first."""
    on_change: DriftSide = field(default_factory=DriftSide)
    on_base: DriftSide = field(default_factory=DriftSide)
    is_measured: bool = False
    """Whether the test has had all of its processes."""
    is_cold: bool = False
    """Whether its processes run without the stored files."""

    def start_again_cold(self) -> None:
        self.on_change, self.on_base, self.is_cold = DriftSide(), DriftSide(), True

    @property
    def is_open(self) -> bool:
        """Return whether drift is neither ruled out nor fully measured."""
        return bool(self.places) and not self.is_measured

    @property
    def sides_read_the_same(self) -> bool:
        """Return whether stored files cannot be what sets the two sides apart."""
        if self.is_cold:
            return not (self.on_change.stored or self.on_base.stored)
        return self.on_change.stored == self.on_base.stored


def candidates_among(tests: Sequence[ScannedTest]) -> list[Candidate]:
    """Return the tests whose error grew materially in the first look, the largest error first."""
    ratios = {}
    for test in tests:
        if not (test.on_base and test.is_green):
            continue
        has_seeds = test.on_base[0].seed is not None
        on_change = by_place(test.seeded[: len(test.on_base)] if has_seeds else test.runs[:1])
        on_base = by_place(test.on_base)
        grown = {
            place: mean_ratio(comparisons)
            for place, comparisons in on_change.items()
            if place in on_base and is_material(comparisons, on_base[place], has_seeds)
        }
        if grown:
            places = sorted(grown, key=grown.__getitem__, reverse=True)
            ratios[Candidate(test, has_seeds, places)] = grown[places[0]]
    return sorted(ratios, key=ratios.__getitem__, reverse=True)


def is_material(on_change: Sequence[Comparison], on_base: Sequence[Comparison], has_seeds: bool) -> bool:
    """Return whether the error of one comparison is enough larger on the change to be worth reporting."""
    ratio, base_ratio = mean_ratio(on_change), mean_ratio(on_base)
    error, base_error = _mean_error(on_change), _mean_error(on_base)
    # Under a bound that the library has tightened, the ratio rises and the error does not.
    is_same_error = error is not None and base_error is not None and error <= base_error
    if is_same_error or not is_an_error(on_change):
        return False
    scale = max(comparison.measurement.scale or 0 for comparison in on_change) or 1.0
    is_beyond_rounding = (
        ratio >= BEYOND_ROUNDING_OF_BOUND or (error or 0) >= BEYOND_ROUNDING_OF_VALUES * scale
    )
    has_grown = any(ratio >= max(factor * base_ratio, share) for factor, share in MATERIAL)
    return has_grown and (is_beyond_rounding or (has_seeds and base_ratio > 0))


def _mean_error(comparisons: Sequence[Comparison]) -> float | None:
    """Return the mean error, or None for a score, of which more is better."""
    measured = (comparison.measurement for comparison in comparisons)
    errors = [
        measurement.error
        for measurement in measured
        if measurement.rule in ("sum", "max", "ceiling") and measurement.error is not None
    ]
    return fmean(errors) if errors else None


def processes_for(comparisons: int, share_of_suite: float) -> int:
    """Return how many processes each side needs to keep the chance of false drift under `FALSE_ENTRY`.

    If the sides are alike, every ranking of their processes is equally likely, and only one ranking puts
    all of the change's above all of the base's.
    """
    allowed = FALSE_ENTRY * share_of_suite
    return next(n for n in count(PROCESSES) if comparisons / math.comb(2 * n, n) <= allowed)


def measure_anew(
    candidates: Sequence[Candidate], first_seed: int, share_of_suite: float, clock: Clock
) -> Steps[None]:
    """Measure the candidates on both sides, and strike out each place at which the sides overlap.

    A lack of time may leave some candidates open.
    """
    processes = processes_for(sum(len(candidate.places) for candidate in candidates), share_of_suite)
    remaining: list[Candidate] = []
    seconds = 0.0
    for candidate in candidates[:MAX_CANDIDATES]:
        seconds += 2 * processes * (candidate.test.seconds + OVERHEAD_SECONDS)
        if remaining and seconds > clock() / 2:
            break
        remaining.append(candidate)
    seeds_per_process = max(1, min(SEEDS_IN_A_PROCESS, int(clock() / 2 / seconds))) if remaining else 0
    while remaining:
        for number in range(2 * processes):
            # The sides get different seeds, so that inputs which the change has moved are no larger error.
            start = first_seed + MAX_SEEDS + number * seeds_per_process
            yield from _run_process(remaining, range(start, start + seeds_per_process), number, clock)
            for candidate in remaining:
                candidate.places = [place for place in candidate.places if _are_apart(candidate, place)]
            remaining = [
                candidate
                for candidate in remaining
                if candidate.places
                and len(candidate.on_change.processes + candidate.on_base.processes) > number
            ]
        # A tuning that each side has stored for itself is the same in all of that side's processes.
        for candidate in remaining:
            candidate.is_measured = candidate.sides_read_the_same
        remaining = [candidate for candidate in remaining if not (candidate.is_measured or candidate.is_cold)]
        for candidate in remaining:
            candidate.start_again_cold()


def _run_process(candidates: Sequence[Candidate], seeds: range, number: int, clock: Clock) -> Steps[None]:
    """Give each candidate its next process: on the change if `number` is even, and else on the base.

    Candidates share a process if they need the same revision, and either all or none take seeds.
    """
    is_on_base = number % 2 == 1
    batches: dict[tuple[Revision, bool], list[Candidate]] = defaultdict(list)
    for candidate in candidates:
        revision = candidate.test.base if is_on_base else Revision.CHANGE
        batches[revision, candidate.has_seeds].append(candidate)
    for (revision, has_seeds), batch in batches.items():
        template = Trial(
            (),
            seeds=tuple(seeds) if has_seeds else (),
            hash_seed=number // 2 + 1,
            revision=revision,
            cold=batch[0].is_cold,
        )
        tests = sorted((candidate.test for candidate in batch), key=lambda test: test.id)
        parts = yield from run_together(template, tests, clock)
        for candidate in batch:
            if part := parts.get(candidate.test):
                side = candidate.on_base if is_on_base else candidate.on_change
                side.processes.append(part.attempts)
                side.stored.update(part.stored)


def _are_apart(candidate: Candidate, place: Place) -> bool:
    """Return whether every process reached the place, with a larger error on the change than on the base."""
    on_change, on_base = (
        [by_place(attempts).get(place, []) for attempts in side.processes]
        for side in (candidate.on_change, candidate.on_base)
    )
    if not all((*on_change, *on_base)):
        return False
    lowest_on_change = min(map(mean_ratio, on_change), default=math.inf)
    return lowest_on_change > max(map(mean_ratio, on_base), default=-math.inf)


def drift_of(candidate: Candidate, device: str | None) -> Drift | None:
    """Return the report's entry for the first of the candidate's places that has materially drifted."""
    if not candidate.is_measured:
        return None
    change_by_place, base_by_place = candidate.on_change.comparisons, candidate.on_base.comparisons
    for place in candidate.places:
        on_change, on_base = change_by_place[place], base_by_place[place]
        if is_material(on_change, on_base, candidate.has_seeds):
            return Drift(
                candidate.test.id,
                on_change[0].location,
                runs=len(on_change),
                ratio=mean_ratio(on_change),
                base_ratio=mean_ratio(on_base),
                error=_mean_error(on_change),
                base_error=_mean_error(on_base),
                device=device,
            )
    return None


def name_edits(
    found: Sequence[Candidate],
    drift: dict[Candidate, Drift],
    suite: Run,
    context: TriageContext,
    abilities: Abilities,
) -> Task:
    """Plan the search for the edit behind each candidate in `found`, which completes its entry in `drift`.

    It is the same search that a regression gets.
    """
    # A runner measures a passing test at the line where its case has failed.
    stand_ins = [
        FailedTest(entry.test, entry.test, Failure("numeric", frames=(entry.location,)))
        for entry in map(drift.__getitem__, found)
    ]
    run = replace(suite, failures=tuple(stand_ins))
    seeds = tuple(range(SEEDS_IN_A_PROCESS))

    def search(candidate: Candidate, failed: FailedTest) -> Steps[None]:
        investigation = Investigation(Case(failed, run), abilities, context)
        trial = replace(investigation.alone, seeds=seeds if candidate.has_seeds else ())
        keeps_new_tests = candidate.test.base is Revision.BASE_LIBRARY
        edit = yield from find_edit(investigation, [trial], keeps_new_tests, candidate.is_cold)
        drift[candidate] = replace(drift[candidate], edit=edit)

    return Task(
        Target(run),
        side_by_side(
            {
                failed.test: search(candidate, failed)
                for candidate, failed in zip(found, stand_ins, strict=True)
            }
        ),
    )
