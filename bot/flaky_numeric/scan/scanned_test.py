"""Holds one test of a scan with all its runs, and what its comparisons measured in them."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from statistics import fmean

from flaky_numeric.model.trials import Attempt, Revision
from flaky_numeric.probe.protocol.events import Comparison

FEW_SEEDS = 4

Place = tuple[str, str, int]
"""Identifies a comparison even if its line has moved: its file, its source, and how many of that source
precede it.
"""


@dataclass(eq=False)
class ScannedTest:
    """Holds all the runs that a scan has given one test."""

    id: str
    is_edited: bool = False
    """Whether the change adds or edits the test."""
    is_searched: bool = True
    """Whether the scan seeks risks in the test."""
    own: Attempt | None = None
    """The run on the inputs that the test chooses itself. None until the scan has reached the test."""
    seeded: list[Attempt] = field(default_factory=list)
    """One run for each of the scan's seeds, in order."""
    on_base: list[Attempt] = field(default_factory=list)
    base: Revision = Revision.BASE
    """The revision that `on_base` ran on."""
    has_fixed_inputs: bool | None = None
    """Whether every process gives the test the same inputs. This is found out only where it matters."""
    was_tried_alone: bool = False
    """Whether a fresh process was asked to repeat a failure of the test."""

    @property
    def runs(self) -> list[Attempt]:
        return [self.own, *self.seeded] if self.own else []

    @property
    def can_run(self) -> bool:
        """Return whether the test is not skipped, and every run so far came to its end."""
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
        """Return whether the test passes. One without a seed may only have had bad luck in its first run."""
        return self.passes_on_own_inputs or (self.passes_with_some_seed and not self.has_own_seed)

    @property
    def failed(self) -> list[Attempt]:
        """Return the runs that failed under the scan's seeds."""
        return [attempt for attempt in self.seeded if attempt.failure]

    @property
    def has_own_seed(self) -> bool:
        return any(attempt.own_seeds for attempt in self.seeded)

    @property
    def is_random(self) -> bool:
        """Return whether seeds reach the test's inputs, or its results vary.

        Until the test has had `FEW_SEEDS`, True only means that this may be so.
        """
        if self.has_own_seed or any(attempt.drew or attempt.module_drew for attempt in self.runs):
            return True
        # The seeds after the first ran in one process.
        return _varies(self.seeded[1:FEW_SEEDS] if len(self.seeded) >= FEW_SEEDS else self.runs)

    @property
    def is_out_of_reach(self) -> bool:
        """Return whether the results differ only between processes, as when a conftest draws the inputs."""
        return not self.is_random and (
            _varies(self.runs) or (self.passes_on_own_inputs and bool(self.failed))
        )

    @property
    def seconds(self) -> float:
        """Return the time of the quickest run, since the first may pay for an import or a compilation."""
        return min((attempt.seconds for attempt in self.runs), default=0.0)


def _varies(runs: Iterable[Attempt]) -> bool:
    return any(len({comparison.measurement for comparison in place}) > 1 for place in by_place(runs).values())


def by_place(attempts: Iterable[Attempt]) -> dict[Place, list[Comparison]]:
    """Return, for each comparison with a finite ratio, its worst figures in each run that reached it."""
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
    """Return the error as a multiple of the bound, or NaN if it was not measured against a bound."""
    ratio = comparison.measurement.ratio
    return math.nan if ratio is None else ratio


def mean_ratio(comparisons: Iterable[Comparison]) -> float:
    return fmean(map(ratio_of, comparisons))
