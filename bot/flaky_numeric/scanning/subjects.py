"""One test of a scan, with all its runs, and what its comparisons measured in them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from flaky_numeric.model.trials import Attempt, Comparison, Revision

FEW_SEEDS = 4

Place = tuple[str, str, int]
"""A comparison's file, its source, and how many of that source stand above it. Its line may have moved."""


@dataclass(eq=False)
class Subject:
    test: str
    is_edited: bool = False
    """Whether the change adds or edits it."""
    is_searched: bool = True
    """Whether risks are sought in it."""
    own: Attempt | None = None
    """Its run on the inputs that it chooses itself. None until the scan has reached it."""
    seeded: list[Attempt] = field(default_factory=list)
    """One run for each of the scan's seeds, in order."""
    on_base: list[Attempt] = field(default_factory=list)
    base: Revision = Revision.BASE
    """The one that `on_base` is from."""
    has_fixed_inputs: bool | None = None
    """Whether every process gives it the same ones. It is found out only where it matters."""
    was_tried_alone: bool = False
    """Whether a fresh process was asked to repeat a failure of it."""

    @property
    def runs(self) -> list[Attempt]:
        return [self.own, *self.seeded] if self.own else []

    @property
    def can_run(self) -> bool:
        """Whether it is not skipped, and every run so far came to its end."""
        has_ended = (
            attempt.status not in ("missing", "broken") and not attempt.has_died for attempt in self.runs
        )
        return self.own is not None and self.own.status != "skipped" and all(has_ended)

    @property
    def passes_on_own_inputs(self) -> bool:
        return self.own is not None and self.own.status == "passed"

    @property
    def passes_with_some_seed(self) -> bool:
        return any(attempt.status == "passed" for attempt in self.seeded)

    @property
    def is_green(self) -> bool:
        """A test without a seed may have had bad luck in its first run."""
        return self.passes_on_own_inputs or (self.passes_with_some_seed and not self.has_own_seed)

    @property
    def failed(self) -> list[Attempt]:
        """Under the scan's seeds."""
        return [attempt for attempt in self.seeded if attempt.failure]

    @property
    def has_own_seed(self) -> bool:
        return any(attempt.own_seeds for attempt in self.seeded)

    @property
    def is_random(self) -> bool:
        """Whether seeds reach its inputs, or its results waver. At first, only whether that may be so."""
        if self.has_own_seed or any(attempt.drew or attempt.module_drew for attempt in self.runs):
            return True
        # Those ran in one process.
        return _varies(self.seeded[1:FEW_SEEDS] if len(self.seeded) >= FEW_SEEDS else self.runs)

    @property
    def is_out_of_reach(self) -> bool:
        """Whether its results differ between processes only, as when a conftest draws its inputs."""
        return not self.is_random and (
            _varies(self.runs) or (self.passes_on_own_inputs and bool(self.failed))
        )

    @property
    def seconds(self) -> float:
        """For one run. The first may pay for an import or a compilation."""
        return min((attempt.seconds for attempt in self.runs), default=0.0)


def _varies(runs: Iterable[Attempt]) -> bool:
    return any(len({comparison.measurement for comparison in place}) > 1 for place in by_place(runs).values())


def by_place(attempts: Iterable[Attempt]) -> dict[Place, list[Comparison]]:
    """For each comparison that has a finite ratio: its worst figures in each run that reached it."""
    found: dict[Place, list[Comparison]] = defaultdict(list)
    for attempt in attempts:
        measured = (comparison for comparison in attempt.comparisons if math.isfinite(ratio_of(comparison)))
        by_line = {comparison.location: comparison for comparison in sorted(measured, key=ratio_of)}
        above: Counter[tuple[str, str]] = Counter()
        for comparison in sorted(by_line.values(), key=lambda comparison: comparison.location.line):
            statement = comparison.location.path, comparison.source
            found[(*statement, above[statement])].append(comparison)
            above[statement] += 1
    return found


def ratio_of(comparison: Comparison) -> float:
    """NaN if it was not measured against a bound."""
    ratio = comparison.measurement.ratio
    return math.nan if ratio is None else ratio


def mean_ratio(comparisons: Iterable[Comparison]) -> float:
    return fmean(map(ratio_of, comparisons))
