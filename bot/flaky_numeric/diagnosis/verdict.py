"""The judge: the only place that decides a verdict, whether it is flaky, and whether the change brought it.

A failure is flaky if nothing objects. `Objection` lists what can, and `EXEMPTIONS` all that is excused.
"""

import math
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from enum import Enum, auto

from flaky_numeric.diagnosis import chance
from flaky_numeric.diagnosis.comparison import reaches
from flaky_numeric.diagnosis.conditions import differences
from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.explanations import (
    Collateral,
    Constant,
    Explanation,
    HashSeed,
    Leak,
    NeedsPredecessor,
    Nondeterminism,
    NotRerun,
    OrderDependence,
    RandomInputs,
    UninitialisedMemory,
    Unknown,
    Unreproduced,
)
from flaky_numeric.diagnosis.ledger import Entry, Role
from flaky_numeric.diagnosis.problems import Reason
from flaky_numeric.diagnosis.samples import (
    Sample,
    error_in_ci,
    error_varies_materially,
    has_error,
    is_same_sequence,
    measurements,
)
from flaky_numeric.model.measurement import Measurement, Severity, badness, worst_severity
from flaky_numeric.model.report import Mechanism, Verdict
from flaky_numeric.model.results import Kind
from flaky_numeric.probe.settings import ENVIRONMENT

# A test that fails this often is broken, whatever the base does. With no base to ask, half is enough.
MAX_FAILING_SHARE = 0.9
MAX_FAILING_SHARE_WITHOUT_BASE = 0.5
# Noise runs on across the bound. Failures this far above every pass are something else.
MAX_GAP = 4
# One step of a coarse rounding, as a share of the largest value.
MAX_ROUNDING_STEP = 0.25
# How near the reruns must come to a miss that they never reached.
MAX_SHORTFALL = 2


class Objection(Enum):
    # 1. A harmless mechanism is proven.
    NO_HARMLESS_MECHANISM = auto()
    WRITTEN_BY_LIBRARY = auto()
    MOSTLY_FAILS = auto()
    OUTLIERS = auto()
    # 2. It accounts for CI's miss.
    CI_MISS_UNEXPLAINED = auto()
    # 3. No failure, in CI or in any trial, speaks against it.
    CRASH = auto()
    GROSS_MISS = auto()
    SPARSE_MISS = auto()
    OTHER_FAILURE = auto()
    UNMEASURED = auto()
    WRONG_WHEN_REPEATED = auto()
    # 4. The reruns had CI's conditions.
    CONDITIONS_DIFFER = auto()
    # 5. The change is no worse than the base.
    NOT_CLEARED_BY_BASE = auto()


class Exemption(Enum):
    ARM = auto()
    BROKEN_BY_PROBE = auto()
    POLLUTES_ITSELF = auto()
    FOREIGN_SEED = auto()
    MEASURED_BY_RERUNS = auto()
    PROVEN_SETTING = auto()
    HARD_CODED_VALUES = auto()
    ROUNDING_TIE = auto()
    NEAR_MISS_ELSEWHERE = auto()
    PASSED_ON_RETRY = auto()
    CLOSE_IN_SAME_CONDITIONS = auto()
    EXACT_REPRODUCTION = auto()


@dataclass(frozen=True, slots=True)
class Miss:
    """One failure on the change. CI's own has no entry in the ledger."""

    kind: Kind
    measurement: Measurement | None
    entry: Entry | None = None
    is_like_cis: bool = True

    @property
    def severity(self) -> Severity:
        return worst_severity([self.measurement])


@dataclass(frozen=True, slots=True)
class Decision:
    verdict: Verdict
    flaky: bool
    introduced: bool | None
    mechanism: Mechanism | None
    severity: Severity
    objections: frozenset[Objection]
    exemptions: frozenset[Exemption]


def decide(evidence: Evidence) -> Decision:
    misses, exemptions = list(_misses(evidence)), set()

    def is_waived(objection: Objection | None, miss: Miss) -> bool:
        rows = (
            row
            for row, (waived, applies) in EXEMPTIONS.items()
            if objection in waived and applies(evidence, miss)
        )
        if row := next(rows, None):
            exemptions.add(row)
        return row is not None

    counted = [miss for miss in misses if not is_waived(None, miss)]
    raised = [(objection, misses[0]) for objection in _objections_to_the_whole(evidence, counted)]
    raised += [(objection, miss) for miss in counted if (objection := _objection_to(miss))]
    upheld = [(objection, miss) for objection, miss in raised if not is_waived(objection, miss)]

    objections = frozenset(objection for objection, _ in upheld)
    facts = _Facts(
        evidence, objections, [miss for objection, miss in upheld if objection in _BUGS and _is_own(miss)]
    )
    verdict = next(verdict for verdict, applies in VERDICTS if applies(facts))
    return Decision(
        verdict=verdict,
        flaky=not objections,
        introduced=_introduced(facts),
        mechanism=_mechanism(verdict, evidence.explanation),
        severity=worst_severity(miss.measurement for miss in counted),
        objections=objections,
        exemptions=frozenset(exemptions),
    )


def _misses(evidence: Evidence) -> Iterator[Miss]:
    """CI's comes first."""
    in_ci, is_trusted = evidence.case.failed, not evidence.is_mismeasured
    yield Miss(in_ci.failure.kind, in_ci.failure.measurement if is_trusted else None)
    yield from (Miss(each.kind, each.measurement, None, False) for each in in_ci.further_failures)
    for entry in evidence.ledger.on_change:
        for runs, is_like_cis in ((entry.sample.attempts, True), (entry.sample.other_failures, False)):
            for run in runs:
                if run.failure:
                    yield Miss(run.failure.kind, run.measurement if is_trusted else None, entry, is_like_cis)
                yield from (Miss(each.kind, each.measurement, entry, False) for each in run.further_failures)


# What objects to calling a failure flaky.


def _objections_to_the_whole(evidence: Evidence, misses: list[Miss]) -> list[Objection]:
    explanation, spread, base = evidence.explanation, evidence.spread, evidence.baseline.result
    is_noise = isinstance(explanation, RandomInputs | Nondeterminism | HashSeed | Unreproduced)
    settings = explanation.settings if isinstance(explanation, Leak) else ()
    most = MAX_FAILING_SHARE_WITHOUT_BASE if base is BaseResult.NO_BASE else MAX_FAILING_SHARE
    mostly_fails = (
        spread is None
        or len(spread.all_failures) >= most * len(spread.runs)
        or chance.fails_beyond_its_level(spread)
    )
    holds = {
        Objection.NO_HARMLESS_MECHANISM: not (is_noise or settings),
        Objection.WRITTEN_BY_LIBRARY: not all(setting.by_test_code for setting in settings),
        Objection.MOSTLY_FAILS: is_noise and (mostly_fails or bool(explanation.sweep_problem)),
        Objection.OUTLIERS: is_noise and _has_outliers(spread, misses),
        Objection.CI_MISS_UNEXPLAINED: not _accounts_for_ci(evidence),
        Objection.WRONG_WHEN_REPEATED: any(
            _is_wrong_when_repeated(evidence, each) for each in _misses(evidence)
        ),
        Objection.CONDITIONS_DIFFER: bool(differences(evidence.case.run, evidence.ledger)),
        Objection.NOT_CLEARED_BY_BASE: base not in (BaseResult.NO_BASE, BaseResult.NO_WORSE),
    }
    return [objection for objection, does_hold in holds.items() if does_hold]


def _objection_to(miss: Miss) -> Objection | None:
    if miss.kind in ("crash", "device-fault"):
        return Objection.CRASH
    if miss.severity in ("gross", "sparse"):
        return Objection.GROSS_MISS if miss.severity == "gross" else Objection.SPARSE_MISS
    if not miss.is_like_cis:
        return Objection.OTHER_FAILURE
    return Objection.UNMEASURED if miss.severity == "unmeasured" else None


def _is_wrong_when_repeated(evidence: Evidence, miss: Miss) -> bool:
    """A test that changes its own inputs looks the same as a kernel that keeps a stale buffer."""
    return miss.kind == "numeric" and miss.severity != "near" and _pollutes_itself(evidence, miss)


def _has_outliers(spread: Sample | None, misses: list[Miss]) -> bool:
    if spread and chance.is_statistical(spread):
        return chance.has_impossible_runs(spread)
    passes = measurements(each for each in spread.attempts if not each.failure) if spread else []
    near = [
        badness(miss.measurement)
        for miss in misses
        if miss.entry and miss.is_like_cis and miss.severity == "near"
    ]
    return bool(passes and near) and min(near) > MAX_GAP * max(map(badness, passes))


def _accounts_for_ci(evidence: Evidence) -> bool:
    explanation, in_ci = evidence.explanation, evidence.case.failure.measurement
    # With no explanation there is nothing to check against CI, and garbage in memory can give any error.
    if isinstance(explanation, NotRerun | Unknown | UninitialisedMemory):
        return True
    is_reached = any(
        runs is not None and reaches(runs, in_ci) for runs in (evidence.spread, explanation.failing)
    )
    if (in_ci is None or in_ci.error is None) and not explanation.failing:
        # With no error to match, only a failure in a rerun and a replay of CI's order tie the two together.
        is_replayed = any(entry.sample.trial.predecessors for entry in evidence.ledger.on_change)
        is_tied = not isinstance(explanation, Unreproduced) and (
            is_replayed or not evidence.case.earlier_tests
        )
        return is_tied and (is_reached or in_ci is None or in_ci.mismatched is None)
    return is_reached


# What is excused. Each function says where one row of `EXEMPTIONS` applies.


def _is_an_arm(evidence: Evidence, miss: Miss) -> bool:
    return miss.entry is not None and miss.entry.role is Role.ARM


def _is_broken_by_the_probe(evidence: Evidence, miss: Miss) -> bool:
    """Every run raised under one of the probe's stand-ins, so the inputs cannot be the reason."""
    if miss.entry is None or not miss.entry.sample.always_raises:
        return False
    if miss.entry.role is Role.FILLED_MEMORY:
        return any(
            each.always_raises and each.trial.fill == "zeros"
            for each in evidence.ledger.samples(Role.FILLED_MEMORY)
        )
    runs = evidence.ledger.runs_of(miss.entry.series) or miss.entry.sample
    if miss.entry.role is Role.PAIRED:
        # It may have been a single run, so a sweep must show it too.
        return any(each.always_raises for each in evidence.ledger.samples(Role.SERIES))
    return miss.entry.role in (Role.SAME_INPUTS, Role.SERIES, Role.DETERMINISTIC) and runs.always_raises


def _pollutes_itself(evidence: Evidence, miss: Miss) -> bool:
    """Repeats in one process went wrong in the same order twice, where fresh processes do not."""
    if (
        miss.entry is None
        or miss.entry.role is not Role.SAME_INPUTS
        or _objection_to(miss) is Objection.CRASH
    ):
        return False
    runs = miss.entry.sample
    twins = (
        each
        for each in evidence.ledger.samples(Role.SAME_INPUTS)
        if each is not runs and each.trial == runs.trial
    )
    return bool(runs.varies or runs.other_failures) and any(is_same_sequence(runs, twin) for twin in twins)


def _is_at_a_foreign_seed(evidence: Evidence, miss: Miss) -> bool:
    """Where nearly all other seeds fail, the expected values may simply belong to the test's own."""
    is_swept = (
        miss.entry is not None and bool(miss.entry.sample.trial.seeds) and miss.kind in ("numeric", "other")
    )
    return is_swept and _sweep_reason(evidence) in (
        Reason.EXPECTED_VALUES_TIED_TO_SEED,
        Reason.NEARLY_ALL_SEEDS_FAIL,
    )


def _is_measured_better_by_reruns(evidence: Evidence, miss: Miss) -> bool:
    """CI printed no figure or only an upper limit, and reruns that account for it were measured exactly."""
    is_rough = miss.severity == "unmeasured" or (miss.measurement is not None and not miss.measurement.exact)
    if miss.entry or not (is_rough and miss.is_like_cis) or miss.kind not in ("numeric", "other"):
        return False
    failed = (
        attempt
        for entry in evidence.ledger.on_change
        if entry.role is not Role.ARM
        for attempt in entry.sample.failed
    )
    return (
        any(badness(each.measurement) >= 0 for each in failed)
        and _accounts_for_ci(evidence)
        and not isinstance(evidence.explanation, Unknown)
    )


def _is_under_a_proven_setting(evidence: Evidence, miss: Miss) -> bool:
    names = (
        {each.name for each in evidence.explanation.settings}
        if isinstance(evidence.explanation, Leak)
        else set()
    )
    if miss.entry is None or not names:
        return bool(names)
    sample = miss.entry.sample
    if miss.entry.role is Role.RESET:
        return not names <= sample.trial.settings.keys()
    return not names.isdisjoint({*sample.trial.settings, *(change.name for change in sample.outcome.changes)})


def _is_a_rounding_tie(evidence: Evidence, miss: Miss) -> bool:
    measured = miss.measurement or Measurement()
    is_small = not measured.scale or (measured.max_abs or 0) <= MAX_ROUNDING_STEP * measured.scale
    # A helper's mask shows how many elements miss, and nothing of their values.
    is_only_a_mask = miss.entry is not None and measured.rule != "sum" and measured.scale is None
    is_one_step = is_small and not measured.off_grid and not is_only_a_mask
    return isinstance(evidence.explanation, RandomInputs) and miss.is_like_cis and is_one_step


def _has_hard_coded_values(evidence: Evidence, miss: Miss) -> bool:
    """Earlier tests move it off the one stream that its expected values were taken from."""
    is_moved = isinstance(evidence.explanation, RandomInputs) and evidence.explanation.stream_moved
    is_off_stream = miss.entry is None or miss.entry.role not in (
        Role.ALONE,
        Role.SAME_INPUTS,
        Role.FILLED_MEMORY,
    )
    is_finite = math.isfinite(badness(miss.measurement))
    return (
        is_moved
        and is_off_stream
        and is_finite
        and _sweep_reason(evidence) is Reason.EXPECTED_VALUES_TIED_TO_SEED
    )


def _is_a_near_miss_elsewhere(evidence: Evidence, miss: Miss) -> bool:
    return miss.severity == "near"


def _passed_on_retry(evidence: Evidence, miss: Miss) -> bool:
    return isinstance(evidence.explanation, NotRerun) and evidence.case.failed.passed_on_retry


def _is_close_in_cis_conditions(evidence: Evidence, miss: Miss) -> bool:
    run, ratios = evidence.case.run, evidence.spread.ratios if evidence.spread else ()
    is_close = 0 < badness(miss.measurement) <= MAX_SHORTFALL * max(ratios, default=0)
    is_same = run.conditions is not None and not differences(run, evidence.ledger)
    # Reruns that all give one error, and not CI's, show that something differs.
    is_noisy = error_varies_materially(evidence.spread)
    return isinstance(evidence.explanation, Unreproduced) and is_close and is_same and is_noisy


def _gave_cis_error_on_cis_inputs(evidence: Evidence, miss: Miss) -> bool:
    failing = evidence.explanation.failing
    return failing is not None and any(has_error(each, error_in_ci(evidence.case)) for each in failing.failed)


def _sweep_reason(evidence: Evidence) -> Reason | None:
    return evidence.explanation.sweep_problem.reason if evidence.explanation.sweep_problem else None


_WHOLE_MISS = {None}
_ANY_SIZE = {Objection.GROSS_MISS, Objection.SPARSE_MISS, Objection.UNMEASURED}

EXEMPTIONS: Mapping[Exemption, tuple[Collection[Objection | None], Callable[[Evidence, Miss], bool]]] = {
    Exemption.ARM: (_WHOLE_MISS, _is_an_arm),
    Exemption.BROKEN_BY_PROBE: (_WHOLE_MISS, _is_broken_by_the_probe),
    Exemption.POLLUTES_ITSELF: (_WHOLE_MISS, _pollutes_itself),
    Exemption.FOREIGN_SEED: (_WHOLE_MISS, _is_at_a_foreign_seed),
    Exemption.MEASURED_BY_RERUNS: (_WHOLE_MISS, _is_measured_better_by_reruns),
    Exemption.PROVEN_SETTING: ({*_ANY_SIZE, Objection.OTHER_FAILURE}, _is_under_a_proven_setting),
    Exemption.HARD_CODED_VALUES: (
        {*_ANY_SIZE, Objection.MOSTLY_FAILS, Objection.OUTLIERS},
        _has_hard_coded_values,
    ),
    Exemption.ROUNDING_TIE: ({Objection.SPARSE_MISS}, _is_a_rounding_tie),
    Exemption.NEAR_MISS_ELSEWHERE: ({Objection.OTHER_FAILURE}, _is_a_near_miss_elsewhere),
    Exemption.PASSED_ON_RETRY: ({Objection.NO_HARMLESS_MECHANISM}, _passed_on_retry),
    Exemption.CLOSE_IN_SAME_CONDITIONS: ({Objection.CI_MISS_UNEXPLAINED}, _is_close_in_cis_conditions),
    Exemption.EXACT_REPRODUCTION: ({Objection.CONDITIONS_DIFFER}, _gave_cis_error_on_cis_inputs),
}
"""For each, the objections that it waives and where. `_WHOLE_MISS` leaves a failure out altogether."""


# The verdict, and what goes with it.

_BUGS = (Objection.CRASH, Objection.GROSS_MISS, Objection.SPARSE_MISS)


@dataclass(frozen=True, slots=True)
class _Facts:
    evidence: Evidence
    objections: frozenset[Objection]
    bad_reruns: list[Miss]
    """Crashes and large misses that nothing excuses."""

    def is_a(self, *kinds: type[Explanation]) -> bool:
        return isinstance(self.evidence.explanation, kinds)


def _is_own(miss: Miss) -> bool:
    """Whether it is from a rerun in which no other failing test can have been the cause."""
    return miss.entry is not None and not miss.entry.is_shared


def _is_regression(facts: _Facts) -> bool:
    is_reproduced = facts.is_a(Constant, RandomInputs, Nondeterminism)
    is_within_reach = facts.is_a(Unreproduced) and Objection.CI_MISS_UNEXPLAINED not in facts.objections
    return facts.evidence.baseline.result is BaseResult.WORSE and (is_reproduced or is_within_reach)


def _is_intermittent_bug(facts: _Facts) -> bool:
    if not facts.is_a(Unknown):
        return facts.is_a(UninitialisedMemory) or (bool(facts.bad_reruns) and not facts.is_a(Constant))
    # With no cause found, a rerun shows a bug if it fails far worse than CI with no setting changed.
    samples = (miss.entry.sample for miss in facts.bad_reruns if miss.entry)
    is_unprovoked = any(not sample.trial.settings and not sample.outcome.changes for sample in samples)
    return is_unprovoked and worst_severity([facts.evidence.case.failure.measurement]) == "near"


def _is_inconclusive(facts: _Facts) -> bool:
    base, objections = facts.evidence.baseline, facts.objections
    if facts.is_a(Constant):
        return base.problem is not None and base.problem.reason is Reason.INPUTS_MAY_DIFFER
    if facts.is_a(RandomInputs, Nondeterminism, HashSeed) and not _has_moved_stream(facts):
        spread = facts.evidence.spread
        has_error_figure = spread and spread.worst and spread.worst.error is not None
        is_open = base.result in (BaseResult.UNDECIDED, BaseResult.NOT_COMPARED) and not base.is_new_test
        is_unjudged = Objection.UNMEASURED in objections and (
            facts.evidence.is_mismeasured or not has_error_figure
        )
        return (
            is_unjudged
            or Objection.CI_MISS_UNEXPLAINED in objections
            or (is_open and facts.is_a(RandomInputs))
        )
    return facts.is_a(Unknown)


def _has_moved_stream(facts: _Facts) -> bool:
    return isinstance(facts.evidence.explanation, RandomInputs) and facts.evidence.explanation.stream_moved


VERDICTS: tuple[tuple[Verdict, Callable[[_Facts], bool]], ...] = (
    ("not-rerun", lambda facts: facts.is_a(NotRerun)),
    ("collateral", lambda facts: facts.is_a(Collateral)),
    ("leaked-state", lambda facts: facts.is_a(Leak)),
    ("needs-predecessor", lambda facts: facts.is_a(NeedsPredecessor)),
    ("regression", _is_regression),
    ("intermittent-bug", _is_intermittent_bug),
    ("inconclusive", _is_inconclusive),
    ("reproducible", lambda facts: facts.is_a(Constant)),
    ("nondeterministic", lambda facts: facts.is_a(Nondeterminism, HashSeed)),
    ("rng-order", _has_moved_stream),
    ("seed-sensitive", lambda facts: facts.is_a(RandomInputs)),
    ("not-reproduced", lambda facts: facts.is_a(Unreproduced)),
)
"""The first that applies."""


def _introduced(facts: _Facts) -> bool | None:
    base = facts.evidence.baseline
    is_cis_failure = facts.objections.isdisjoint((Objection.CI_MISS_UNEXPLAINED, Objection.CONDITIONS_DIFFER))
    if (
        base.is_new_test
        or base.lacks_failure
        or (base.result is BaseResult.WORSE and (is_cis_failure or _is_regression(facts)))
    ):
        return True
    return False if base.result is BaseResult.NO_WORSE and is_cis_failure else None


def _mechanism(verdict: Verdict, explanation: Explanation) -> Mechanism | None:
    if verdict in ("regression", "inconclusive"):
        return "code-change" if verdict == "regression" else None
    if isinstance(explanation, OrderDependence) and explanation.settings:
        return "variable" if explanation.settings[0].name.startswith(ENVIRONMENT) else "setting"
    return _MECHANISMS.get(type(explanation))


_MECHANISMS: Mapping[type[Explanation], Mechanism] = {
    RandomInputs: "random-inputs",
    Nondeterminism: "nondeterminism",
    HashSeed: "hash-seed",
    UninitialisedMemory: "uninitialised-memory",
}
