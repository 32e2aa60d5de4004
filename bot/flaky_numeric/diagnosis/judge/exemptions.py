"""Lists the situations in which an objection is waived, or a failed run is no evidence.

`NO_EVIDENCE` and `WAIVERS`, at the end, have them all. The tables in `docs/verdicts.md` have the same rows.
"""

import math
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Leak, RandomInputs, Unknown
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Reason
from flaky_numeric.diagnosis.evidence.samples import predecessors_of
from flaky_numeric.diagnosis.evidence.stored_files import why_not_cold
from flaky_numeric.diagnosis.judge.objections import Miss, Objection, accounts_for_ci, pollutes_itself
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.measurement import Measurement, badness
from flaky_numeric.probe.protocol.plan import Survey

# The most that one step of a coarse rounding can be, as a share of the largest expected value.
MAX_ROUNDING_STEP = 0.25

Applies = Callable[[Evidence, Miss], bool]


class Exemption(Enum):
    """Names one row of `NO_EVIDENCE` or `WAIVERS`. The row's function says where it applies, and why."""

    ARM = auto()
    BROKEN_BY_PROBE = auto()
    BROKEN_BY_TRACING = auto()
    COLD_UNAVAILABLE = auto()
    POLLUTES_ITSELF = auto()
    FOREIGN_SEED = auto()
    MEASURED_BY_RERUNS = auto()
    PROVEN_SETTING = auto()
    HARD_CODED_VALUES = auto()
    ROUNDING_TIE = auto()
    NEAR_MISS_ELSEWHERE = auto()
    EXACT_REPRODUCTION = auto()


def why_no_evidence(evidence: Evidence, miss: Miss) -> Exemption | None:
    """Return the first exemption that removes the miss from the evidence, if any does."""
    return next((exemption for exemption, applies in NO_EVIDENCE.items() if applies(evidence, miss)), None)


def waiver_of(objection: Objection, evidence: Evidence, miss: Miss) -> Exemption | None:
    """Return the first exemption that waives the objection for this miss, if any does."""
    rows = WAIVERS.items()
    return next(
        (row for row, (waived, applies) in rows if objection in waived and applies(evidence, miss)), None
    )


def _is_an_arm(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the miss is from an arm, whose conditions the user has varied on purpose."""
    return miss.entry is not None and miss.entry.role is Role.ARM


def _is_broken_by_the_probe(evidence: Evidence, miss: Miss) -> bool:
    """Return whether every run raised under one of the probe's interventions.

    The intervention is then the reason, and the inputs cannot be.
    """
    if miss.entry is None or not miss.entry.sample.always_raises:
        return False
    if miss.entry.sample.trial.fill:
        # A test that raises only with poison in its memory does read that memory.
        filled = evidence.ledger.samples(Role.FILLED_MEMORY)
        return any(sample.always_raises and sample.trial.fill == "zeros" for sample in filled)
    if miss.entry.role is Role.PAIRED:
        # The first round may have had a single run, so a sweep must show the same.
        return any(sample.always_raises for sample in evidence.ledger.samples(Role.SERIES))
    runs = evidence.ledger.runs_of(miss.entry.series) or miss.entry.sample
    return miss.entry.role in (Role.SAME_INPUTS, Role.SERIES, Role.DETERMINISTIC) and runs.always_raises


def _is_broken_by_tracing(evidence: Evidence, miss: Miss) -> bool:
    """Return whether a traced run raised another exception, timed out or ran out of memory.

    Tracing takes time and memory, and some code refuses it. A wrong result or a crash still counts.
    """
    is_traced = miss.entry is not None and miss.entry.role is Role.TRACE
    return is_traced and not miss.is_like_ci and miss.kind in ("other", "timeout", "out-of-memory")


def _could_not_run_cold(evidence: Evidence, miss: Miss) -> bool:
    """Return whether a cold run failed unlike CI's, and needed the stored files or could still see them."""
    return miss.entry is not None and not miss.is_like_ci and why_not_cold(miss.entry.sample) is not None


def _is_at_a_foreign_seed(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the miss is from a sweep in which nearly all seeds fail.

    The expected values may then simply belong to the test's own seed.
    """
    is_swept = miss.entry is not None and bool(miss.entry.sample.trial.seeds)
    reasons = (Reason.EXPECTED_VALUES_TIED_TO_SEED, Reason.NEARLY_ALL_SEEDS_FAIL)
    return is_swept and miss.kind in ("numeric", "other") and _sweep_reason(evidence) in reasons


def _is_measured_better_by_reruns(evidence: Evidence, miss: Miss) -> bool:
    """Return whether CI printed no ratio or only an upper limit, and measured reruns account for it."""
    measured = miss.measurement or Measurement()
    # A NaN is no upper limit.
    is_rough = miss.severity == "unmeasured" or not (measured.exact or measured.is_non_finite)
    if miss.entry or not (is_rough and miss.is_like_ci) or miss.kind not in ("numeric", "other"):
        return False
    failed_reruns = (
        attempt
        for entry in evidence.ledger.on_change
        if entry.role is not Role.ARM
        for attempt in entry.sample.failed
    )
    has_measured_rerun = any(badness(attempt.measurement) >= 0 for attempt in failed_reruns)
    return has_measured_rerun and accounts_for_ci(evidence) and not isinstance(evidence.explanation, Unknown)


def _is_under_a_proven_setting(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the run had the state that was proven to be the cause, and failed as that makes it."""
    main_leak = evidence.explanation
    if not (isinstance(main_leak, Leak) and main_leak.settings):
        return False
    leaks = (main_leak, *main_leak.others)
    return any(_leak_gives_such_a_miss(leak, miss) and _had_leaked_state(leak, miss) for leak in leaks)


def _leak_gives_such_a_miss(leak: Leak, miss: Miss) -> bool:
    """Return whether the leak alone was seen to give such a failure. Any other may be a bug behind it."""
    runs = leak.failing.runs if leak.failing else ()
    seen = {(failure.kind, failure.exception) for run in runs for failure in run.further_failures}
    if miss.is_like_ci or (miss.kind, miss.exception) in seen:
        return True
    # On other inputs, an earlier assertion may be the first to miss.
    only_polluters_ran = miss.entry is not None and {*predecessors_of(miss.entry.sample)} <= {
        *leak.predecessors
    }
    return only_polluters_ran and miss.kind == "numeric"


def _had_leaked_state(leak: Leak, miss: Miss) -> bool:
    """Return whether the leak's state was present in the run that missed, as it was in CI."""
    if miss.entry is None:
        return True
    names, sample = {setting.name for setting in leak.settings}, miss.entry.sample
    if leak.settings[0].kind != "setting":
        return _had_unwatched_state(leak, sample.trial)
    if leak.undone and leak.undone.settings.items() <= sample.trial.settings.items():
        return False
    return not names.isdisjoint({*sample.trial.settings, *(change.name for change in sample.outcome.changes)})


def _had_unwatched_state(leak: Leak, trial: Trial) -> bool:
    """Return whether a trial had leaked state that is no watched setting.

    Only a survey sees such state, so this goes by what the trial ran, reset and forced.
    """
    names, survey = {change.name for change in leak.settings}, trial.survey or Survey()
    ran = {*trial.imports, *trial.predecessors, *map(module_of, trial.predecessors)}
    is_left = ran.issuperset(leak.predecessors) and not names <= {state.change.name for state in survey.reset}
    is_forced = not names.isdisjoint(state.change.name for state in survey.force)
    # A file in the checkout is there for every trial.
    is_on_disk = leak.failing is not None and leak.failing.trial.variant is not None
    return is_left or is_forced or is_on_disk


def _has_hard_coded_values(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the run was moved off the one random stream that its expected values were taken from.

    This applies only where earlier tests did that in CI, and never to NaN or infinity.
    """
    was_moved_in_ci = isinstance(evidence.explanation, RandomInputs) and evidence.explanation.stream_moved
    roles_on_own_stream = (Role.ALONE, Role.SAME_INPUTS, Role.FILLED_MEMORY)
    return (
        was_moved_in_ci
        and (miss.entry is None or miss.entry.role not in roles_on_own_stream)
        and math.isfinite(badness(miss.measurement))
        and _sweep_reason(evidence) is Reason.EXPECTED_VALUES_TIED_TO_SEED
    )


def _is_a_rounding_tie(evidence: Evidence, miss: Miss) -> bool:
    """Return whether the seed decides, and the miss is one step of a coarse rounding, as in a quantiser."""
    measured = miss.measurement or Measurement()
    is_small = not measured.scale or (measured.max_abs or 0) <= MAX_ROUNDING_STEP * measured.scale
    # A helper's mask shows how many elements miss, and nothing of their values.
    is_only_a_mask = miss.entry is not None and measured.rule != "sum" and measured.scale is None
    is_one_step = is_small and not measured.off_grid and not is_only_a_mask
    return isinstance(evidence.explanation, RandomInputs) and miss.is_like_ci and is_one_step


def _is_a_near_miss_elsewhere(evidence: Evidence, miss: Miss) -> bool:
    """Return whether a failure at another of the test's assertions is a near miss too."""
    return miss.severity == "near"


def _gave_ci_error_on_ci_inputs(evidence: Evidence, miss: Miss) -> bool:
    """Return whether CI's error came again, which shows that the other conditions made no difference."""
    return evidence.has_ci_error


def _sweep_reason(evidence: Evidence) -> Reason | None:
    return evidence.explanation.sweep_problem.reason if evidence.explanation.sweep_problem else None


_ANY_SIZE = {Objection.GROSS_MISS, Objection.SPARSE_MISS, Objection.UNMEASURED}

NO_EVIDENCE: Mapping[Exemption, Applies] = {
    Exemption.ARM: _is_an_arm,
    Exemption.BROKEN_BY_PROBE: _is_broken_by_the_probe,
    Exemption.BROKEN_BY_TRACING: _is_broken_by_tracing,
    Exemption.COLD_UNAVAILABLE: _could_not_run_cold,
    Exemption.POLLUTES_ITSELF: pollutes_itself,
    Exemption.FOREIGN_SEED: _is_at_a_foreign_seed,
    Exemption.MEASURED_BY_RERUNS: _is_measured_better_by_reruns,
}
"""The exemptions under which a failed run says nothing about the test."""

WAIVERS: Mapping[Exemption, tuple[Collection[Objection], Applies]] = {
    Exemption.PROVEN_SETTING: ({*_ANY_SIZE, Objection.OTHER_FAILURE}, _is_under_a_proven_setting),
    Exemption.HARD_CODED_VALUES: (
        {*_ANY_SIZE, Objection.MOSTLY_FAILS, Objection.OUTLIERS},
        _has_hard_coded_values,
    ),
    Exemption.ROUNDING_TIE: ({Objection.SPARSE_MISS}, _is_a_rounding_tie),
    Exemption.NEAR_MISS_ELSEWHERE: ({Objection.OTHER_FAILURE}, _is_a_near_miss_elsewhere),
    Exemption.EXACT_REPRODUCTION: ({Objection.CONDITIONS_DIFFER}, _gave_ci_error_on_ci_inputs),
}
"""For each other exemption: the objections that it waives, and the function that says where it applies."""
