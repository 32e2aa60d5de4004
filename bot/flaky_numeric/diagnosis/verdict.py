"""The judge: the only place that decides a verdict, whether it is flaky, and whether the change brought it.

A failure is flaky if nothing objects. `objections.py` lists what can, and `exemptions.py` what is excused.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from flaky_numeric.diagnosis.comparison import reaches
from flaky_numeric.diagnosis.controls import Control, Status
from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.exemptions import EXEMPTIONS, Exemption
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
from flaky_numeric.diagnosis.objections import (
    Miss,
    Objection,
    misses_in,
    objection_to,
    objections_to_the_whole,
)
from flaky_numeric.diagnosis.problems import Reason
from flaky_numeric.diagnosis.samples import (
    is_outlier,
    without_rare_outliers,
)
from flaky_numeric.model.measurement import Severity, worst_severity
from flaky_numeric.model.report import Mechanism, Verdict
from flaky_numeric.probe.settings import ENVIRONMENT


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
    misses, exemptions = list(misses_in(evidence)), set()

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
    raised = [(objection, misses[0]) for objection in objections_to_the_whole(evidence, counted)]
    raised += [(objection, miss) for miss in counted if (objection := objection_to(miss))]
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
    is_worse = facts.evidence.baseline.result is BaseResult.WORSE and _may_accuse(facts.evidence)
    return is_worse and (is_reproduced or is_within_reach)


def _may_accuse(evidence: Evidence) -> bool:
    """Tell whether the controls ran that rule out other differences between the sides than the change."""
    results = map(evidence.ledger.controls.get, (Control.MEMORY, Control.OTHER_PROCESSES))
    return all(result is None or result.status is Status.PASSED for result in results)


def _may_clear(evidence: Evidence) -> bool:
    """Tell whether neither CI's run nor a control leaves room for a second failure that the base lacks."""
    # Garbage does not give CI's own error on both sides.
    is_replayed = evidence.has_cis_error and evidence.baseline.is_identical
    return not evidence.unseen_on_base and all(
        result.status is Status.PASSED or result.base_fails_too or (control is Control.MEMORY and is_replayed)
        for control, result in evidence.ledger.controls.items()
    )


def _is_noise_beside_outliers(facts: _Facts) -> bool:
    """The change has moved the test's inputs to an ordinary near miss, and a rare other seed is far worse.

    That seed keeps the failure from being flaky, but is not what CI met.
    """
    explanation, base, spread = facts.evidence.explanation, facts.evidence.baseline, facts.evidence.spread
    if not (isinstance(explanation, RandomInputs) and explanation.failing and spread and facts.bad_reruns):
        return False
    usual, own = without_rare_outliers(spread), explanation.failing.worst
    differs_by_outliers = base.problem is not None and base.problem.reason is Reason.ONLY_OUTLIERS_DIFFER
    return (
        base.lacks_failure
        and (base.result is BaseResult.NO_WORSE or differs_by_outliers)
        and usual != spread
        and all(is_outlier(miss.measurement) for miss in facts.bad_reruns)
        and worst_severity([own]) == "near"
        and reaches(usual, own)
    )


def _differs_only_at_ties(facts: _Facts) -> bool:
    """Indices can be any distance apart. It is not flaky: the test may be right to ask for one order."""
    are_alike = all(miss.is_like_cis and miss.kind in ("numeric", "other") for miss in facts.bad_reruns)
    return facts.evidence.explanation.tie is not None and are_alike


def _is_intermittent_bug(facts: _Facts) -> bool:
    if _is_noise_beside_outliers(facts) or _differs_only_at_ties(facts):
        return False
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
        is_unlike_ci = is_unjudged or Objection.CI_MISS_UNEXPLAINED in objections
        return (is_unlike_ci and not _differs_only_at_ties(facts)) or (
            is_open and facts.is_a(RandomInputs) and not _is_noise_beside_outliers(facts)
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
    is_worse = base.result is BaseResult.WORSE and (is_cis_failure or _is_regression(facts))
    if base.is_new_test or ((base.lacks_failure or is_worse) and _may_accuse(facts.evidence)):
        return True
    return False if base.clears and is_cis_failure and _may_clear(facts.evidence) else None


def _mechanism(verdict: Verdict, explanation: Explanation) -> Mechanism | None:
    if verdict in ("regression", "inconclusive"):
        return "code-change" if verdict == "regression" else None
    if isinstance(explanation, OrderDependence) and explanation.settings:
        state = explanation.settings[0]
        return (
            "variable"
            if state.name.startswith(ENVIRONMENT)
            else _BY_KIND_OF_STATE.get(state.kind, "attribute")
        )
    if isinstance(explanation, Constant) and explanation.files:
        return "files"
    return _MECHANISMS.get(type(explanation))


_BY_KIND_OF_STATE: Mapping[str, Mechanism] = {
    "setting": "setting",
    "compiler-cache": "compiler-cache",
    "file": "files",
}
_MECHANISMS: Mapping[type[Explanation], Mechanism] = {
    RandomInputs: "random-inputs",
    Nondeterminism: "nondeterminism",
    HashSeed: "hash-seed",
    UninitialisedMemory: "uninitialised-memory",
}
