"""Decides which kind of patch a finding may get, and which findings share one."""

from collections import defaultdict
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.series import FIRST_LOOK
from flaky_numeric.fix.result import NoPatch, Remedy, Why
from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import Case, function_of

# A test that misses on more of its inputs than this has a bound that does not fit, whatever its seed is.
FREQUENT_MISSES = 0.2

_RESTORABLE = ("setting", "variable", "attribute")
_NOISE = ("random-inputs", "nondeterminism")


@dataclass(frozen=True, slots=True, eq=False)
class DiagnosedFinding:
    """Holds a finding that was rerun, with the evidence behind it. Only a flaky one can get a patch."""

    finding: Finding
    evidence: Evidence

    @property
    def case(self) -> Case:
        return self.evidence.case


def remedy_for(finding: Finding) -> Remedy | NoPatch:
    """Return the kind of patch that the finding may get, or why it may get none."""
    if not finding.flaky:
        return NoPatch(Why.NOT_FLAKY)
    if finding.verdict == "leaked-state" and finding.mechanism in _RESTORABLE:
        return Remedy.RESTORE
    if finding.mechanism not in _NOISE:
        return NoPatch(Why.NO_KNOWN_PATCH)
    if finding.precision and finding.precision.reading != "within-rounding":
        return NoPatch(Why.IMPRECISE_SIDE)
    if finding.severity == "sparse":
        return NoPatch(Why.SPARSE_MISS)
    if finding.verdict == "rng-order" and _misses_rarely(finding):
        return Remedy.SEED
    if finding.suggestion:
        return Remedy.WIDEN
    return NoPatch(Why.SEED_WOULD_HIDE if finding.verdict == "rng-order" else Why.NO_BOUND)


def _misses_rarely(finding: Finding) -> bool:
    spread = finding.spread
    return spread is not None and spread.runs >= FIRST_LOOK and spread.failed <= FREQUENT_MISSES * spread.runs


def groups_of(flakes: Iterable[DiagnosedFinding]) -> list[tuple[Remedy, list[DiagnosedFinding]]]:
    """Return the groups of flakes that share a patch, each with its remedy.

    A group is the victims of one test in one process of CI, or the cases of one test function on one device.
    """
    groups: dict[tuple[Remedy, Hashable], list[DiagnosedFinding]] = defaultdict(list)
    for flake in flakes:
        run, writers = (
            flake.case.run,
            frozenset(function_of(change.set_by or "") for change in flake.finding.leaked),
        )
        key = (id(run), writers) if writers else (run.device, run.leg, function_of(flake.finding.test))
        if isinstance(remedy := remedy_for(flake.finding), Remedy):
            groups[remedy, key].append(flake)
    return [(remedy, members) for (remedy, _), members in groups.items()]
