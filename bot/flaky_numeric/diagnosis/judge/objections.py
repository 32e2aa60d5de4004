"""Lists what speaks against calling a failure flaky.

`objections_to_evidence` and `objection_to_miss` raise them all. The table in `docs/verdicts.md` has the same
rows.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from statistics import median

from flaky_numeric.diagnosis.evidence import BaseResult, Evidence, chance
from flaky_numeric.diagnosis.evidence.controls import Control, Status
from flaky_numeric.diagnosis.evidence.differences import differences
from flaky_numeric.diagnosis.evidence.explanations import (
    NOISE,
    Leak,
    NotRerun,
    UninitialisedMemory,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.evidence.later_failures import later_failures
from flaky_numeric.diagnosis.evidence.ledger import Entry, Role
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import Sample, is_same_sequence, joined, measurements
from flaky_numeric.diagnosis.tolerance import HEAVY_TAIL
from flaky_numeric.model.results import Failure, Kind
from flaky_numeric.model.trials import Attempt
from flaky_numeric.probe.protocol.measurement import Measurement, Severity, badness, worst_severity

# A test that fails this often is broken, whatever the base does. With no base to ask, half is enough.
MAX_FAILING_SHARE = 0.9
MAX_FAILING_SHARE_WITHOUT_BASE = 0.5
# Noise has errors on both sides of the bound. Misses that are all this many times the largest passing error
# have another cause.
MAX_GAP = 4
# The float64 reading says that formulas differ from a quarter of the miss upwards. So a difference within
# this factor of a miss counts as that miss.
SAME_SIZE_FACTOR = 4


class Objection(Enum):
    """Names a reason why a failure is not flaky, under the condition of the proof that it breaks."""

    # 1. A harmless mechanism is proven, with a control.
    NO_HARMLESS_MECHANISM = auto()
    """The cause is neither noise nor leaked state that has been identified."""
    WRITTEN_BY_LIBRARY = auto()
    """The leaked state was not shown to be written by test code."""
    MOSTLY_FAILS = auto()
    """The test fails too often for noise, or the sweep proved nothing."""
    OUTLIERS = auto()
    """The failing runs lie far from all the passing ones."""
    FORMULAS_DIFFER = auto()
    """Only some inputs have the error, and it stays in float64."""
    CONTROL_NOT_RUN = auto()
    """A control could not run. `Ledger.controls` says which, and why."""
    CONTROL_FAILED = auto()
    """A control found a second failure or a larger error. `Ledger.controls` says which."""

    # 2. The mechanism accounts for CI's failure.
    CI_MISS_UNEXPLAINED = auto()
    """No rerun gave CI's error or came close to it."""

    # 3. No failure, in CI or in any trial, contradicts the mechanism.
    CRASH = auto()
    """A run crashed, or had a device fault."""
    GROSS_MISS = auto()
    """A run missed its bound by far, or gave NaN or infinity."""
    SPARSE_MISS = auto()
    """A run missed its bound by far in a few elements."""
    OTHER_FAILURE = auto()
    """A run failed in another way than CI did, or in a further subtest."""
    UNMEASURED = auto()
    """A failure has no ratio of its error to its bound."""
    WRONG_WHEN_REPEATED = auto()
    """A later run in the same process has more than a near miss."""
    SHRUNK_EXAMPLE = auto()
    """The noise was seen on Hypothesis's simplest failing example. Other examples may miss by far more."""

    # 4. The reruns had CI's conditions.
    CONDITIONS_DIFFER = auto()
    """CI's record shows other versions, GPUs, variables or parameters than the reruns had."""

    # 5. The change is no worse than the base.
    NOT_CLEARED_BY_BASE = auto()
    """A base was given, and did not show that the change is no worse. `Baseline.problem` may say why."""


@dataclass(frozen=True, slots=True)
class Miss:
    """Describes one failure of the test on the change, in CI or in a rerun."""

    kind: Kind
    measurement: Measurement | None
    entry: Entry | None = None
    """The ledger's entry for the rerun. None for a failure in CI."""
    is_like_ci: bool = True
    """Whether this is CI's main failure, or a rerun that failed in the same way."""
    exception: str | None = None

    @property
    def severity(self) -> Severity:
        return worst_severity([self.measurement])


def misses_in(evidence: Evidence) -> Iterator[Miss]:
    """Yield every failure on the change, beginning with CI's main one."""
    in_ci, trusts_figures = evidence.case.failed, not evidence.is_mismeasured
    yield Miss(in_ci.failure.kind, in_ci.failure.measurement if trusts_figures else None)
    yield from _further_misses(in_ci.further_failures, None)
    for entry in evidence.ledger.on_change:
        for runs, is_like_ci in ((entry.sample.attempts, True), (entry.sample.other_failures, False)):
            for run in runs:
                if run.failure:
                    measured = run.measurement if trusts_figures else None
                    yield Miss(run.failure.kind, measured, entry, is_like_ci, run.failure.exception)
                yield from _further_misses(run.further_failures, entry)
                yield from _further_misses(_past_the_miss(evidence, run), entry)


def _past_the_miss(evidence: Evidence, run: Attempt) -> Iterator[Failure]:
    """Yield the later failures. One without figures that the base has too may only follow the miss."""
    new = evidence.new_past_the_miss(run)
    for later in later_failures(run):
        if later.failure and (later in new or worst_severity([later.measurement]) != "unmeasured"):
            yield replace(later.failure, measurement=later.measurement)


def _further_misses(failures: Iterable[Failure], entry: Entry | None) -> Iterator[Miss]:
    for failure in failures:
        yield Miss(failure.kind, failure.measurement, entry, is_like_ci=False, exception=failure.exception)


def objections_to_evidence(evidence: Evidence, misses: list[Miss]) -> list[Objection]:
    """Return the objections that concern the evidence as a whole. `misses` are those that count."""
    explanation, base_result = evidence.explanation, evidence.baseline.result
    is_noise = isinstance(explanation, NOISE)
    leaked = explanation.settings if isinstance(explanation, Leak) else ()
    statuses = {result.status for result in evidence.ledger.controls.values()}
    is_raised = {
        Objection.NO_HARMLESS_MECHANISM: not (is_noise or leaked),
        Objection.WRITTEN_BY_LIBRARY: not all(state.by_test_code for state in leaked),
        Objection.MOSTLY_FAILS: is_noise and (_mostly_fails(evidence) or bool(explanation.sweep_problem)),
        Objection.OUTLIERS: is_noise and _has_outliers(evidence.spread, misses),
        Objection.FORMULAS_DIFFER: only_some_inputs_have_the_error(evidence) and _stays_in_float64(evidence),
        Objection.CONTROL_NOT_RUN: Status.NOT_RUN in statuses,
        Objection.CONTROL_FAILED: Status.FAILED in statuses,
        Objection.CI_MISS_UNEXPLAINED: not accounts_for_ci(evidence),
        Objection.WRONG_WHEN_REPEATED: _is_wrong_when_repeated(evidence),
        Objection.SHRUNK_EXAMPLE: is_noise and bool(evidence.case.failed.repeatable_examples),
        Objection.CONDITIONS_DIFFER: bool(differences(evidence.case, evidence.ledger)),
        Objection.NOT_CLEARED_BY_BASE: base_result not in (BaseResult.NO_BASE, BaseResult.NO_WORSE),
    }
    return [objection for objection in is_raised if is_raised[objection]]


def objection_to_miss(miss: Miss) -> Objection | None:
    """Return the objection that one miss raises. Only a near miss like CI's raises none."""
    if miss.kind in ("crash", "device-fault"):
        return Objection.CRASH
    if miss.severity == "gross":
        return Objection.GROSS_MISS
    if miss.severity == "sparse":
        return Objection.SPARSE_MISS
    if not miss.is_like_ci:
        return Objection.OTHER_FAILURE
    return Objection.UNMEASURED if miss.severity == "unmeasured" else None


def _mostly_fails(evidence: Evidence) -> bool:
    """Return whether the test fails too often for noise, or has no runs that show how often it fails."""
    spread = evidence.spread
    return spread is None or reaches_failing_share(evidence) or chance.fails_beyond_its_level(spread)


def reaches_failing_share(evidence: Evidence) -> bool:
    """Return whether the share of the runs that fail is at or over its limit."""
    spread, has_base = evidence.spread, evidence.baseline.result is not BaseResult.NO_BASE
    limit = MAX_FAILING_SHARE if has_base else MAX_FAILING_SHARE_WITHOUT_BASE
    return spread is not None and len(spread.all_failures) >= limit * len(spread.runs)


def _has_outliers(spread: Sample | None, misses: list[Miss]) -> bool:
    """Return whether the misses lie too far from the passing runs to come from the same noise."""
    if spread and chance.is_statistical(spread):
        return chance.is_beyond_chance([miss.measurement for miss in misses if miss.is_like_ci], spread)
    passes = measurements(attempt for attempt in spread.attempts if not attempt.failure) if spread else []
    near_ratios = [
        badness(miss.measurement)
        for miss in misses
        if miss.entry and miss.is_like_ci and miss.severity == "near"
    ]
    return bool(passes and near_ratios) and min(near_ratios) > MAX_GAP * max(map(badness, passes))


def only_some_inputs_have_the_error(evidence: Evidence) -> bool:
    """Return whether the worst seed's error is far above the usual one.

    If it is not, the miss is the edge of an error that all seeds have, as a quantiser's is.
    """
    series = evidence.explanation.series
    if not (series and series.over_seeds):
        return False
    measured = measurements(_runs_on_all_inputs(evidence))
    errors = [measurement.error for measurement in measured if measurement.error is not None]
    # Both are needed. A relative bound gives the ratios a long tail, and inputs of varying scale the errors.
    return _has_heavy_tail(errors) and _has_heavy_tail(list(map(badness, measured)))


def _has_heavy_tail(sizes: list[float]) -> bool:
    return bool(sizes) and max(sizes) > HEAVY_TAIL * median(sizes)


def _stays_in_float64(evidence: Evidence) -> bool:
    """Return whether the two sides of the assertion still differ in float64, by about the size of a miss.

    The size matters because a test that squares the difference gives sampling noise a heavy tail too.
    """
    precision = evidence.explanation.precision
    if not (precision and precision.reading == "formula-differs" and (gap := precision.formulas)):
        return False
    misses = measurements(run for run in _runs_on_all_inputs(evidence) if run.failure)
    return any(gap / SAME_SIZE_FACTOR <= (miss.error or 0) <= gap * SAME_SIZE_FACTOR for miss in misses)


def _runs_on_all_inputs(evidence: Evidence) -> list[Attempt]:
    """Return one failing run on CI's inputs, if there is one, and the runs on other inputs."""
    failing, spread = evidence.explanation.failing, evidence.spread
    return [*(failing.failed[:1] if failing else ()), *(spread.attempts if spread else ())]


def accounts_for_ci(evidence: Evidence) -> bool:
    """Return whether the reruns gave CI's error, or a spread of errors that reaches it."""
    explanation, in_ci = evidence.explanation, evidence.case.failure.measurement
    # With no explanation there is nothing to check against CI, and garbage in memory can give any error.
    if isinstance(explanation, NotRerun | Unknown | UninitialisedMemory):
        return True
    on_ci_inputs = evidence.ledger.controls.get(Control.CI_INPUTS)
    if on_ci_inputs and on_ci_inputs.status is Status.FAILED and not explanation.failing:
        return False
    # The first round proves a regression on seeds of its own.
    is_worse = evidence.baseline.result is BaseResult.WORSE and not isinstance(explanation, Unreproduced)
    in_pairs = evidence.ledger.samples(Role.ALONE, Role.PAIRED) if is_worse else []
    candidates = (evidence.spread, explanation.failing, joined(in_pairs) if in_pairs else None)
    is_reached = any(runs is not None and reaches(runs, in_ci) for runs in candidates)
    ci_printed_no_error = in_ci is None or (in_ci.error is None and not in_ci.is_non_finite)
    if ci_printed_no_error and not explanation.failing:
        # With no error to match, only a failure in a rerun links the explanation to CI's failure.
        has_failed_again = not isinstance(explanation, Unreproduced)
        return has_failed_again and (is_reached or in_ci is None or in_ci.mismatched is None)
    return is_reached


def _is_wrong_when_repeated(evidence: Evidence) -> bool:
    """Return whether a test that disturbs its own repeats has more than a near miss in one of them.

    A test that changes its own inputs looks the same as a kernel that keeps a stale buffer. So this looks at
    all misses, even those that the exemption `POLLUTES_ITSELF` removes.
    """
    return any(
        miss.kind == "numeric" and miss.severity != "near" and pollutes_itself(evidence, miss)
        for miss in misses_in(evidence)
    )


def pollutes_itself(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the miss is from repeats in one process that went wrong in the same order in another.

    Chance does not repeat itself, so each run must be leaving something behind for the next.
    """
    if (
        miss.entry is None
        or (first := evidence.ledger.first_part_of(miss.entry)).role is not Role.SAME_INPUTS
    ):
        return False
    if objection_to_miss(miss) is Objection.CRASH:
        return False
    repeats = first.sample
    in_other_processes = (
        sample
        for sample in evidence.ledger.samples(Role.SAME_INPUTS)
        if sample is not repeats and sample.trial == repeats.trial
    )
    went_wrong = bool(repeats.varies or repeats.other_failures)
    return went_wrong and any(is_same_sequence(repeats, other) for other in in_other_processes)
