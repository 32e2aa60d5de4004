"""Finds the green tests whose error a change makes larger.

A first look at both sides picks the candidates. Each is then measured anew, in processes of their own with
new seeds. It has drifted only if every process on the change gives a larger error than every one on the base.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import count
from statistics import fmean

from flaky_numeric.diagnosis.edits import find_edit
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.investigation import Investigation, Job, Steps, TriageContext
from flaky_numeric.diagnosis.sharing import side_by_side
from flaky_numeric.model.report import Drift
from flaky_numeric.model.results import Case, FailedTest, Failure, Run, stand_in_case
from flaky_numeric.model.trials import (
    OVERHEAD_SECONDS,
    Abilities,
    Attempt,
    Comparison,
    Revision,
    StoredFile,
    Trial,
)
from flaky_numeric.scanning.batches import Clock, run_together
from flaky_numeric.scanning.margins import is_an_error
from flaky_numeric.scanning.seeds import MAX_SEEDS
from flaky_numeric.scanning.subjects import Place, Subject, by_place, mean_ratio

# The chance of any false entry in a scan.
FALSE_ENTRY = 1 / 100
MIN_PROCESSES = 5
SEEDS_IN_A_PROCESS = 8
MAX_CANDIDATES = 200
# An error has grown materially if it is so many times the base's, and at least this share of its bound.
MATERIAL = ((1.5, 0.25), (2, 0.01), (5, 1e-6))
# Another order of the same sums can turn no error into some, and one input's error into several times that.
# There, the error must also reach this share of its bound, or this share of the values.
BEYOND_ROUNDING_OF_BOUND = 0.1
BEYOND_ROUNDING_OF_VALUES = 1e-5


@dataclass(eq=False)
class Candidate:
    subject: Subject
    has_seeds: bool
    """False if it is compared on its own inputs only."""
    places: list[Place]
    """Its comparisons that may have drifted, the clearest first."""
    ours: list[Sequence[Attempt]] = field(default_factory=list)
    its: list[Sequence[Attempt]] = field(default_factory=list)
    """The runs of each process on the base. `ours` has those on the change."""
    is_measured: bool = False
    """Whether it has had all of its processes."""
    stored: tuple[set[StoredFile], set[StoredFile]] = field(default_factory=lambda: (set(), set()))
    """The stored files that the change's processes read, and those that the base's did."""
    is_cold: bool = False

    def start_again_cold(self) -> None:
        self.ours, self.its, self.stored, self.is_cold = [], [], (set(), set()), True

    @property
    def is_open(self) -> bool:
        return bool(self.places) and not self.is_measured


def candidates_among(subjects: Sequence[Subject]) -> list[Candidate]:
    """The largest errors first."""
    found = []
    for subject in (subject for subject in subjects if subject.on_base and subject.is_green):
        has_seeds = subject.on_base[0].seed is not None
        ours = by_place(subject.seeded[: len(subject.on_base)] if has_seeds else subject.runs[:1])
        its = by_place(subject.on_base)
        places = [each for each in ours if each in its and is_material(ours[each], its[each], has_seeds)]
        if places := sorted(places, key=lambda each: -mean_ratio(ours[each])):
            found.append((mean_ratio(ours[places[0]]), Candidate(subject, has_seeds, places)))
    return [candidate for _, candidate in sorted(found, key=lambda each: -each[0])]


def is_material(ours: Sequence[Comparison], its: Sequence[Comparison], has_seeds: bool) -> bool:
    ratio, base_ratio = mean_ratio(ours), mean_ratio(its)
    error, base_error = _mean_error(ours), _mean_error(its)
    # Under a bound that the library has tightened, the ratio rises and the error does not.
    is_same_error = error is not None and base_error is not None and error <= base_error
    if is_same_error or not is_an_error(ours):
        return False
    scale = max(comparison.measurement.scale or 0 for comparison in ours) or 1.0
    is_beyond_rounding = (
        ratio >= BEYOND_ROUNDING_OF_BOUND or (error or 0) >= BEYOND_ROUNDING_OF_VALUES * scale
    )
    has_grown = any(ratio >= max(factor * base_ratio, share) for factor, share in MATERIAL)
    return has_grown and (is_beyond_rounding or (has_seeds and base_ratio > 0))


def _mean_error(comparisons: Sequence[Comparison]) -> float | None:
    """None for a score, of which more is better."""
    measured = (comparison.measurement for comparison in comparisons)
    errors = [
        measurement.error
        for measurement in measured
        if measurement.rule in ("sum", "max", "ceiling") and measurement.error is not None
    ]
    return fmean(errors) if errors else None


def processes_for(comparisons: int, share_of_suite: float) -> int:
    """If the sides are alike, every ranking of their processes is as likely, and only one parts them."""
    allowed = FALSE_ENTRY * share_of_suite
    return next(each for each in count(MIN_PROCESSES) if comparisons / math.comb(2 * each, each) <= allowed)


def measure_anew(
    candidates: Sequence[Candidate], first: int, share_of_suite: float, clock: Clock
) -> Steps[None]:
    """Strikes out each place at which the sides overlap. The time may leave some candidates open."""
    processes = processes_for(sum(len(candidate.places) for candidate in candidates), share_of_suite)
    affordable: list[Candidate] = []
    seconds = 0.0
    for each in candidates[:MAX_CANDIDATES]:
        seconds += 2 * processes * (each.subject.seconds + OVERHEAD_SECONDS)
        if affordable and seconds > clock() / 2:
            break
        affordable.append(each)
    size = max(1, min(SEEDS_IN_A_PROCESS, int(clock() / 2 / seconds))) if affordable else 0
    while affordable:
        for number in range(2 * processes):
            # The sides get different seeds, so that inputs which the change has moved are no larger error.
            start = first + MAX_SEEDS + number * size
            yield from _in_one_process(affordable, range(start, start + size), number, clock)
            for each in affordable:
                each.places = [place for place in each.places if _are_apart(each, place)]
            affordable = [
                candidate
                for candidate in affordable
                if candidate.places and len(candidate.ours + candidate.its) > number
            ]
        for candidate in affordable:
            ours, its = candidate.stored
            candidate.is_measured = not (ours or its) if candidate.is_cold else ours == its
        # A tuning that each side has stored for itself is the same in all of that side's processes.
        affordable = [
            candidate for candidate in affordable if not (candidate.is_measured or candidate.is_cold)
        ]
        for candidate in affordable:
            candidate.start_again_cold()


def _in_one_process(candidates: Sequence[Candidate], seeds: range, number: int, clock: Clock) -> Steps[None]:
    """Even numbers are on the change. One process for each kind of candidate."""

    def trial_for(candidate: Candidate) -> tuple[Revision, bool]:
        return candidate.subject.base if number % 2 else Revision.CHANGE, candidate.has_seeds

    for revision, has_seeds in dict.fromkeys(map(trial_for, candidates)):
        batch = [candidate for candidate in candidates if trial_for(candidate) == (revision, has_seeds)]
        like = Trial(
            (),
            seeds=tuple(seeds) if has_seeds else (),
            hash_seed=number // 2 + 1,
            revision=revision,
            cold=batch[0].is_cold,
        )
        parts = yield from run_together(like, sorted(candidate.subject.test for candidate in batch), clock)
        for each in (candidate for candidate in batch if candidate.subject.test in parts):
            (each.its if number % 2 else each.ours).append(parts[each.subject.test].attempts)
            each.stored[number % 2].update(parts[each.subject.test].stored)


def _are_apart(candidate: Candidate, place: Place) -> bool:
    ours, its = ([by_place(runs).get(place) for runs in side] for side in (candidate.ours, candidate.its))
    if not all((*ours, *its)):
        return False
    levels = [[mean_ratio(each) for each in side if each] for side in (ours, its)]
    return min(levels[0], default=math.inf) > max(levels[1], default=-math.inf)


def drift_of(candidate: Candidate, device: str | None) -> Drift | None:
    ours, its = (by_place(run for runs in side for run in runs) for side in (candidate.ours, candidate.its))
    for place in candidate.places if candidate.is_measured else ():
        if is_material(ours[place], its[place], candidate.has_seeds):
            figures = (
                mean_ratio(ours[place]),
                mean_ratio(its[place]),
                _mean_error(ours[place]),
                _mean_error(its[place]),
            )
            return Drift(
                candidate.subject.test, ours[place][0].location, len(ours[place]), *figures, device=device
            )
    return None


def name_edits(
    found: Sequence[Candidate],
    drift: dict[Candidate, Drift],
    suite: Run,
    context: TriageContext,
    abilities: Abilities,
) -> Job:
    """Adds the edit to the entry of each that was `found`, by the search that a regression gets."""
    # A runner measures a passing test at the line where its case has failed.
    stand_ins = [
        FailedTest(each.test, each.test, Failure("numeric", frames=(each.location,)))
        for each in map(drift.__getitem__, found)
    ]
    run = replace(suite, failures=tuple(stand_ins))
    seeds = tuple(range(SEEDS_IN_A_PROCESS))

    def search(candidate: Candidate, failed: FailedTest) -> Steps[None]:
        investigation = Investigation(Case(failed, run), abilities, context)
        trial = replace(investigation.alone, seeds=seeds if candidate.has_seeds else ())
        is_crossed = candidate.subject.base is Revision.BASE_LIBRARY
        base = Baseline(BaseResult.WORSE, is_crossed=is_crossed, is_cold=candidate.is_cold)
        drift[candidate] = replace(
            drift[candidate], edit=(yield from find_edit(investigation, [trial], base))
        )

    return Job(
        stand_in_case(stand_ins[0].test, run),
        side_by_side(
            {
                failed.test: search(candidate, failed)
                for candidate, failed in zip(found, stand_ins, strict=True)
            }
        ),
    )
