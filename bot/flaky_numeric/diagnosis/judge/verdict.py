"""Decides a failure's verdict, whether it is flaky, and whether the change brought it. Nothing else does.

A failure is flaky if no objection is left after these steps:

1. Every failure on the change, in CI or in a rerun, is a `Miss`. Some exemptions remove a miss altogether.
2. The evidence as a whole, and each remaining miss, may raise an `Objection`.
3. The other exemptions waive certain objections.

To learn why a failure was not flaky, run `triage --verbose`. It prints the objections that were left, such as
`mostly-fails`. Look that up as `MOSTLY_FAILS` in `objections.py`, and in `exemptions.py` for what waives it.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

from flaky_numeric.diagnosis.evidence import BaseResult, Evidence
from flaky_numeric.diagnosis.evidence.controls import Control, Status
from flaky_numeric.diagnosis.evidence.explanations import (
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
from flaky_numeric.diagnosis.evidence.problems import Reason
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import is_outlier, without_rare_outliers
from flaky_numeric.diagnosis.judge.exemptions import Exemption, waiver_of, why_no_evidence
from flaky_numeric.diagnosis.judge.first_answer import replay_stands
from flaky_numeric.diagnosis.judge.objections import (
    Miss,
    Objection,
    misses_in,
    objection_to_miss,
    objections_to_evidence,
)
from flaky_numeric.model.report import Mechanism, Verdict
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.measurement import Severity, worst_severity
from flaky_numeric.probe.settings import ENVIRONMENT


@dataclass(frozen=True, slots=True)
class Decision:
    """Holds the judge's answers about one failure, and the reasons for them."""

    verdict: Verdict
    flaky: bool
    """True exactly if `objections` is empty."""
    introduced: bool | None
    """Whether the change brought the failure. None if neither answer was shown."""
    mechanism: Mechanism | None
    severity: Severity
    """The severity of the worst miss that counts as evidence."""
    objections: frozenset[Objection]
    """Why the failure is not flaky: the objections that were raised and not waived."""
    exemptions: frozenset[Exemption]
    """The exemptions that waived an objection, or removed a miss from the evidence."""


def decide(evidence: Evidence) -> Decision:
    """Judge one failure."""
    misses, exemptions = list(misses_in(evidence)), set()
    in_ci = misses[0]

    def is_exempt(exemption: Exemption | None) -> bool:
        if exemption:
            exemptions.add(exemption)
        return exemption is not None

    counted = [miss for miss in misses if not is_exempt(why_no_evidence(evidence, miss))]
    raised = [(objection, in_ci) for objection in objections_to_evidence(evidence, counted)]
    raised += [(objection, miss) for miss in counted if (objection := objection_to_miss(miss))]
    upheld = [
        (objection, miss) for objection, miss in raised if not is_exempt(waiver_of(objection, evidence, miss))
    ]

    objections = frozenset(objection for objection, _ in upheld)
    bad_reruns = [miss for objection, miss in upheld if objection in _SIGNS_OF_A_BUG and _ran_unshared(miss)]
    facts = _Facts(evidence, objections, bad_reruns)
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


_SIGNS_OF_A_BUG = (Objection.CRASH, Objection.GROSS_MISS, Objection.SPARSE_MISS)


@dataclass(frozen=True, slots=True)
class _Facts:
    """Holds what the rules for the verdict and for `introduced` may look at."""

    evidence: Evidence
    objections: frozenset[Objection]
    bad_reruns: list[Miss]
    """The reruns' crashes and large misses that no exemption waives."""

    def explained_by(self, *kinds: type[Explanation]) -> bool:
        return isinstance(self.evidence.explanation, kinds)


def _ran_unshared(miss: Miss) -> bool:
    """Return whether the miss is from a rerun in which no other failing test can have been the cause."""
    return miss.entry is not None and not miss.entry.is_shared


def _is_regression(facts: _Facts) -> bool:
    """Return whether the base is measurably better, and the reruns gave CI's failure or came close to it."""
    is_reproduced = facts.explained_by(Constant, RandomInputs, Nondeterminism)
    came_close = facts.explained_by(Unreproduced) and Objection.CI_MISS_UNEXPLAINED not in facts.objections
    is_worse = facts.evidence.baseline.result is BaseResult.WORSE and _may_accuse(facts.evidence)
    return is_worse and (is_reproduced or came_close)


def _is_intermittent_bug(facts: _Facts) -> bool:
    """Return whether the test reads uninitialised memory, or crashes or misses by far in only some reruns."""
    if _is_noise_beside_outliers(facts) or _differs_only_at_ties(facts):
        return False
    if facts.explained_by(UninitialisedMemory):
        return True
    if not facts.explained_by(Unknown):
        return bool(facts.bad_reruns) and not facts.explained_by(Constant)
    # With no cause found, a rerun shows a bug if it fails far worse than CI with no setting changed.
    samples = (miss.entry.sample for miss in facts.bad_reruns if miss.entry)
    had_default_settings = any(not sample.trial.settings and not sample.outcome.changes for sample in samples)
    return had_default_settings and worst_severity([facts.evidence.case.failure.measurement]) == "near"


def _is_inconclusive(facts: _Facts) -> bool:
    """Return whether no cause was found, or the one that was found cannot be told from another."""
    baseline = facts.evidence.baseline
    if facts.explained_by(Constant):
        return baseline.problem is not None and baseline.problem.reason is Reason.INPUTS_MAY_DIFFER
    if facts.explained_by(RandomInputs, Nondeterminism, HashSeed) and not _has_moved_stream(facts):
        return _noise_is_unlike_ci(facts) or _seeds_may_hide_a_regression(facts)
    return facts.explained_by(Unknown)


def _noise_is_unlike_ci(facts: _Facts) -> bool:
    """Return whether the reruns' noise does not reach CI's miss, or has no figure to compare with it."""
    evidence, spread = facts.evidence, facts.evidence.spread
    has_error_figure = spread and spread.worst and spread.worst.error is not None
    has_no_size = Objection.UNMEASURED in facts.objections and (
        evidence.is_mismeasured or not has_error_figure
    )
    is_unexplained = Objection.CI_MISS_UNEXPLAINED in facts.objections
    return (has_no_size or is_unexplained) and not _differs_only_at_ties(facts)


def _seeds_may_hide_a_regression(facts: _Facts) -> bool:
    """Return whether the inputs decide the result, and the comparison with the base gave no answer."""
    baseline = facts.evidence.baseline
    is_open = baseline.result in (BaseResult.UNDECIDED, BaseResult.NOT_COMPARED) and not baseline.is_new_test
    return is_open and facts.explained_by(RandomInputs) and not _is_noise_beside_outliers(facts)


def _is_noise_beside_outliers(facts: _Facts) -> bool:
    """Return whether CI met an ordinary near miss, although a rare other seed is far worse.

    That happens when the change gives a seeded test other inputs. The rare seed keeps the failure from being
    flaky, but the verdict describes what CI met.
    """
    evidence = facts.evidence
    explanation, baseline, spread = evidence.explanation, evidence.baseline, evidence.spread
    if not (isinstance(explanation, RandomInputs) and explanation.failing and spread and facts.bad_reruns):
        return False
    usual_runs, on_ci_inputs = without_rare_outliers(spread), explanation.failing.worst
    only_outliers_differ = (
        baseline.problem is not None and baseline.problem.reason is Reason.ONLY_OUTLIERS_DIFFER
    )
    return (
        baseline.base_does_better
        and (baseline.result is BaseResult.NO_WORSE or only_outliers_differ)
        and usual_runs != spread
        and all(is_outlier(miss.measurement) for miss in facts.bad_reruns)
        and worst_severity([on_ci_inputs]) == "near"
        and reaches(usual_runs, on_ci_inputs)
    )


def _differs_only_at_ties(facts: _Facts) -> bool:
    """Return whether every large miss is of indices that were chosen among equal scores.

    Such indices can be any distance apart, so the size of the miss shows no bug. The failure is not flaky
    either, since the test may be right to ask for one order.
    """
    are_like_ci = all(miss.is_like_ci and miss.kind in ("numeric", "other") for miss in facts.bad_reruns)
    return facts.evidence.explanation.tie is not None and are_like_ci


def _has_moved_stream(facts: _Facts) -> bool:
    return isinstance(facts.evidence.explanation, RandomInputs) and facts.evidence.explanation.stream_moved


VERDICTS: tuple[tuple[Verdict, Callable[[_Facts], bool]], ...] = (
    ("not-rerun", lambda facts: facts.explained_by(NotRerun)),
    ("collateral", lambda facts: facts.explained_by(Collateral)),
    ("leaked-state", lambda facts: facts.explained_by(Leak)),
    ("needs-predecessor", lambda facts: facts.explained_by(NeedsPredecessor)),
    ("regression", _is_regression),
    ("intermittent-bug", _is_intermittent_bug),
    ("inconclusive", _is_inconclusive),
    ("reproducible", lambda facts: facts.explained_by(Constant)),
    ("nondeterministic", lambda facts: facts.explained_by(Nondeterminism, HashSeed)),
    ("rng-order", _has_moved_stream),
    ("seed-sensitive", lambda facts: facts.explained_by(RandomInputs)),
    ("not-reproduced", lambda facts: facts.explained_by(Unreproduced)),
)
"""Each verdict with its rule. A failure gets the first verdict whose rule applies."""


def _introduced(facts: _Facts) -> bool | None:
    """Return whether the change brought the failure, or None if the base has shown neither."""
    baseline = facts.evidence.baseline
    # Otherwise the sides were compared on something else than what failed in CI.
    matches_ci = facts.objections.isdisjoint((Objection.CI_MISS_UNEXPLAINED, Objection.CONDITIONS_DIFFER))
    is_worse = baseline.result is BaseResult.WORSE and (matches_ci or _is_regression(facts))
    if baseline.is_new_test or ((baseline.base_does_better or is_worse) and _may_accuse(facts.evidence)):
        return True
    is_cleared = (
        baseline.clears
        and matches_ci
        and _may_clear(facts.evidence)
        and not _only_the_change_has_a_bug(facts)
    )
    return False if is_cleared or replay_stands(facts.evidence) else None


def _only_the_change_has_a_bug(facts: _Facts) -> bool:
    """Return whether a rerun crashed or missed by far, while the base has had only near misses."""
    on_base = (
        entry.sample for entry in facts.evidence.ledger if entry.sample.trial.revision is not Revision.CHANGE
    )
    failures = (
        later for sample in on_base for run in sample.all_failures for later in run.stretches or [run]
    )
    return bool(facts.bad_reruns) and all(
        worst_severity([run.measurement]) == "near" and not run.further_failures
        for run in failures
        if run.failure
    )


def _may_accuse(evidence: Evidence) -> bool:
    """Return whether the controls rule out that memory or a process's own choices made the sides differ."""
    results = map(evidence.ledger.controls.get, (Control.MEMORY, Control.OTHER_PROCESSES))
    return all(result is None or result.status is Status.PASSED for result in results)


def _may_clear(evidence: Evidence) -> bool:
    """Return whether neither CI's run nor a control leaves room for a second failure that the base lacks."""
    # Uninitialised memory does not give CI's own error on both sides, so its control is then needless.
    both_have_ci_error = evidence.has_ci_error and evidence.baseline.is_identical
    runs = (run for entry in evidence.ledger.on_change for run in entry.sample.all_failures)
    return not (evidence.unseen_on_base or any(map(evidence.new_past_the_miss, runs))) and all(
        result.status is Status.PASSED
        or result.base_fails_too
        or (control is Control.MEMORY and both_have_ci_error)
        for control, result in evidence.ledger.controls.items()
    )


def _mechanism(verdict: Verdict, explanation: Explanation) -> Mechanism | None:
    """Return the report's name for the mechanism that was proven, if one was."""
    if verdict in ("regression", "inconclusive"):
        return "code-change" if verdict == "regression" else None
    if isinstance(explanation, OrderDependence) and explanation.settings:
        state = explanation.settings[0]
        if state.name.startswith(ENVIRONMENT):
            return "variable"
        return _MECHANISM_BY_KIND_OF_STATE.get(state.kind, "attribute")
    if isinstance(explanation, Constant) and explanation.files:
        return "files"
    return _MECHANISM_BY_EXPLANATION.get(type(explanation))


_MECHANISM_BY_KIND_OF_STATE: Mapping[str, Mechanism] = {
    "setting": "setting",
    "compiler-cache": "compiler-cache",
    "file": "files",
}
_MECHANISM_BY_EXPLANATION: Mapping[type[Explanation], Mechanism] = {
    RandomInputs: "random-inputs",
    Nondeterminism: "nondeterminism",
    HashSeed: "hash-seed",
    UninitialisedMemory: "uninitialised-memory",
}
