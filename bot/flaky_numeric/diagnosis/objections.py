"""What speaks against calling a failure flaky."""

from collections.abc import Iterator
from dataclasses import dataclass
from enum import Enum, auto
from statistics import median

from flaky_numeric.diagnosis import chance
from flaky_numeric.diagnosis.advice import HEAVY_TAIL
from flaky_numeric.diagnosis.comparison import reaches
from flaky_numeric.diagnosis.conditions import differences
from flaky_numeric.diagnosis.controls import Control, Status
from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.explanations import (
    NOISE,
    Leak,
    NotRerun,
    UninitialisedMemory,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.ledger import Entry, Role
from flaky_numeric.diagnosis.samples import (
    Sample,
    is_same_sequence,
    measurements,
)
from flaky_numeric.model.measurement import Measurement, Severity, badness, worst_severity
from flaky_numeric.model.results import Kind
from flaky_numeric.model.trials import Attempt

# A test that fails this often is broken, whatever the base does. With no base to ask, half is enough.
MAX_FAILING_SHARE = 0.9
MAX_FAILING_SHARE_WITHOUT_BASE = 0.5
# Noise runs on across the bound. Failures this far above every pass are something else.
MAX_GAP = 4
# A difference of formulas is read from a quarter of the miss upwards.
SAME_SIZE = 4


class Objection(Enum):
    # 1. A harmless mechanism is proven.
    NO_HARMLESS_MECHANISM = auto()
    WRITTEN_BY_LIBRARY = auto()
    MOSTLY_FAILS = auto()
    OUTLIERS = auto()
    FORMULAS_DIFFER = auto()
    CONTROL_NOT_RUN = auto()
    CONTROL_FAILED = auto()
    # 2. It accounts for CI's miss.
    CI_MISS_UNEXPLAINED = auto()
    # 3. No failure, in CI or in any trial, speaks against it.
    CRASH = auto()
    GROSS_MISS = auto()
    SPARSE_MISS = auto()
    OTHER_FAILURE = auto()
    UNMEASURED = auto()
    WRONG_WHEN_REPEATED = auto()
    SHRUNK_EXAMPLE = auto()
    # 4. The reruns had CI's conditions.
    CONDITIONS_DIFFER = auto()
    # 5. The change is no worse than the base.
    NOT_CLEARED_BY_BASE = auto()


@dataclass(frozen=True, slots=True)
class Miss:
    """One failure on the change. CI's own has no entry in the ledger."""

    kind: Kind
    measurement: Measurement | None
    entry: Entry | None = None
    is_like_cis: bool = True
    exception: str | None = None

    @property
    def severity(self) -> Severity:
        return worst_severity([self.measurement])


def misses_in(evidence: Evidence) -> Iterator[Miss]:
    """CI's comes first."""
    in_ci, is_trusted = evidence.case.failed, not evidence.is_mismeasured
    yield Miss(in_ci.failure.kind, in_ci.failure.measurement if is_trusted else None)
    yield from (
        Miss(failure.kind, failure.measurement, None, False, failure.exception)
        for failure in in_ci.further_failures
    )
    for entry in evidence.ledger.on_change:
        for runs, is_like_cis in ((entry.sample.attempts, True), (entry.sample.other_failures, False)):
            for run in runs:
                if run.failure:
                    yield Miss(
                        run.failure.kind,
                        run.measurement if is_trusted else None,
                        entry,
                        is_like_cis,
                        run.failure.exception,
                    )
                yield from (
                    Miss(failure.kind, failure.measurement, entry, False, failure.exception)
                    for failure in run.further_failures
                )


def objections_to_the_whole(evidence: Evidence, misses: list[Miss]) -> list[Objection]:
    explanation, spread, base = evidence.explanation, evidence.spread, evidence.baseline.result
    is_noise = isinstance(explanation, NOISE)
    settings = explanation.settings if isinstance(explanation, Leak) else ()
    most = MAX_FAILING_SHARE_WITHOUT_BASE if base is BaseResult.NO_BASE else MAX_FAILING_SHARE
    mostly_fails = (
        spread is None
        or len(spread.all_failures) >= most * len(spread.runs)
        or chance.fails_beyond_its_level(spread)
    )
    statuses = {result.status for result in evidence.ledger.controls.values()}
    holds = {
        Objection.NO_HARMLESS_MECHANISM: not (is_noise or settings),
        Objection.WRITTEN_BY_LIBRARY: not all(setting.by_test_code for setting in settings),
        Objection.MOSTLY_FAILS: is_noise and (mostly_fails or bool(explanation.sweep_problem)),
        Objection.OUTLIERS: is_noise and _has_outliers(spread, misses),
        Objection.FORMULAS_DIFFER: only_some_inputs_have_the_error(evidence) and _stays_in_float64(evidence),
        Objection.CONTROL_NOT_RUN: Status.NOT_RUN in statuses,
        Objection.CONTROL_FAILED: Status.FAILED in statuses,
        Objection.CI_MISS_UNEXPLAINED: not accounts_for_ci(evidence),
        Objection.WRONG_WHEN_REPEATED: any(
            _is_wrong_when_repeated(evidence, miss) for miss in misses_in(evidence)
        ),
        Objection.SHRUNK_EXAMPLE: is_noise and bool(evidence.case.failed.repeatable_examples),
        Objection.CONDITIONS_DIFFER: bool(differences(evidence.case, evidence.ledger)),
        Objection.NOT_CLEARED_BY_BASE: base not in (BaseResult.NO_BASE, BaseResult.NO_WORSE),
    }
    return [objection for objection, does_hold in holds.items() if does_hold]


def objection_to(miss: Miss) -> Objection | None:
    if miss.kind in ("crash", "device-fault"):
        return Objection.CRASH
    if miss.severity in ("gross", "sparse"):
        return Objection.GROSS_MISS if miss.severity == "gross" else Objection.SPARSE_MISS
    if not miss.is_like_cis:
        return Objection.OTHER_FAILURE
    return Objection.UNMEASURED if miss.severity == "unmeasured" else None


def _is_wrong_when_repeated(evidence: Evidence, miss: Miss) -> bool:
    """A test that changes its own inputs looks the same as a kernel that keeps a stale buffer."""
    return miss.kind == "numeric" and miss.severity != "near" and pollutes_itself(evidence, miss)


def _has_outliers(spread: Sample | None, misses: list[Miss]) -> bool:
    if spread and chance.is_statistical(spread):
        return chance.is_beyond_chance([miss.measurement for miss in misses if miss.is_like_cis], spread)
    passes = measurements(attempt for attempt in spread.attempts if not attempt.failure) if spread else []
    near = [
        badness(miss.measurement)
        for miss in misses
        if miss.entry and miss.is_like_cis and miss.severity == "near"
    ]
    return bool(passes and near) and min(near) > MAX_GAP * max(map(badness, passes))


def only_some_inputs_have_the_error(evidence: Evidence) -> bool:
    """Tell whether the worst seed is no edge of an error that all seeds have, as a quantiser's would be."""
    series = evidence.explanation.series
    if not (series and series.over_seeds):
        return False
    measured = measurements(_noisy_runs(evidence))
    errors = [measurement.error for measurement in measured if measurement.error is not None]
    # A relative bound gives the ratios a long tail, and inputs of varying scale give the errors one.
    return _has_heavy_tail(errors) and _has_heavy_tail(list(map(badness, measured)))


def _has_heavy_tail(sizes: list[float]) -> bool:
    return bool(sizes) and max(sizes) > HEAVY_TAIL * median(sizes)


def _stays_in_float64(evidence: Evidence) -> bool:
    """Require a gap of a miss's own size. A test that squares it gives sampling noise a heavy tail too."""
    precision = evidence.explanation.precision
    if not (precision and precision.reading == "formula-differs" and (gap := precision.formulas)):
        return False
    misses = measurements(run for run in _noisy_runs(evidence) if run.failure)
    return any(gap / SAME_SIZE <= (miss.error or 0) <= gap * SAME_SIZE for miss in misses)


def _noisy_runs(evidence: Evidence) -> list[Attempt]:
    own, spread = evidence.explanation.failing, evidence.spread
    return [*(own.failed[:1] if own else ()), *(spread.attempts if spread else ())]


def accounts_for_ci(evidence: Evidence) -> bool:
    explanation, in_ci = evidence.explanation, evidence.case.failure.measurement
    # With no explanation there is nothing to check against CI, and garbage in memory can give any error.
    if isinstance(explanation, NotRerun | Unknown | UninitialisedMemory):
        return True
    on_cis_inputs = evidence.ledger.controls.get(Control.CI_INPUTS)
    if on_cis_inputs and on_cis_inputs.status is Status.FAILED and not explanation.failing:
        return False
    is_reached = any(
        runs is not None and reaches(runs, in_ci) for runs in (evidence.spread, explanation.failing)
    )
    if (in_ci is None or (in_ci.error is None and not in_ci.is_non_finite)) and not explanation.failing:
        # With no error to match, only a failure in a rerun ties the two together.
        is_tied = not isinstance(explanation, Unreproduced)
        return is_tied and (is_reached or in_ci is None or in_ci.mismatched is None)
    return is_reached


def pollutes_itself(evidence: Evidence, miss: Miss) -> bool:
    """Repeats in one process went wrong in the same order twice, where fresh processes do not."""
    if miss.entry is None or miss.entry.role is not Role.SAME_INPUTS or objection_to(miss) is Objection.CRASH:
        return False
    runs = miss.entry.sample
    twins = (
        sample
        for sample in evidence.ledger.samples(Role.SAME_INPUTS)
        if sample is not runs and sample.trial == runs.trial
    )
    return bool(runs.varies or runs.other_failures) and any(is_same_sequence(runs, twin) for twin in twins)
