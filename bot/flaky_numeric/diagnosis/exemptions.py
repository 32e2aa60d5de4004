"""The objections that are excused, and where. Each function says where one row of `EXEMPTIONS` applies."""

import math
from collections.abc import Callable, Collection, Mapping
from enum import Enum, auto

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import (
    Leak,
    RandomInputs,
    Unknown,
)
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.objections import Miss, Objection, accounts_for_ci, pollutes_itself
from flaky_numeric.diagnosis.problems import Reason
from flaky_numeric.diagnosis.samples import (
    predecessors_of,
)
from flaky_numeric.diagnosis.stored_files import why_not_cold
from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.results import module_of
from flaky_numeric.model.state import Survey
from flaky_numeric.model.trials import Trial

# One step of a coarse rounding, as a share of the largest value.
MAX_ROUNDING_STEP = 0.25


class Exemption(Enum):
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


def _is_an_arm(evidence: Evidence, miss: Miss) -> bool:
    return miss.entry is not None and miss.entry.role is Role.ARM


def _is_broken_by_the_probe(evidence: Evidence, miss: Miss) -> bool:
    """Every run raised under one of the probe's stand-ins, so the inputs cannot be the reason."""
    if miss.entry is None or not miss.entry.sample.always_raises:
        return False
    if miss.entry.role is Role.FILLED_MEMORY:
        return any(
            sample.always_raises and sample.trial.fill == "zeros"
            for sample in evidence.ledger.samples(Role.FILLED_MEMORY)
        )
    runs = evidence.ledger.runs_of(miss.entry.series) or miss.entry.sample
    if miss.entry.role is Role.PAIRED:
        # It may have been a single run, so a sweep must show it too.
        return any(sample.always_raises for sample in evidence.ledger.samples(Role.SERIES))
    return miss.entry.role in (Role.SAME_INPUTS, Role.SERIES, Role.DETERMINISTIC) and runs.always_raises


def _is_broken_by_tracing(evidence: Evidence, miss: Miss) -> bool:
    """Tracing takes time and memory, and some code refuses it. A wrong result or a crash still counts."""
    is_traced = miss.entry is not None and miss.entry.role is Role.TRACE
    return is_traced and not miss.is_like_cis and miss.kind in ("other", "timeout", "out-of-memory")


def _could_not_run_cold(evidence: Evidence, miss: Miss) -> bool:
    return miss.entry is not None and not miss.is_like_cis and why_not_cold(miss.entry.sample) is not None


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
    measured = miss.measurement or Measurement()
    # A NaN is no upper limit.
    is_rough = miss.severity == "unmeasured" or not (measured.exact or measured.is_non_finite)
    if miss.entry or not (is_rough and miss.is_like_cis) or miss.kind not in ("numeric", "other"):
        return False
    failed = (
        attempt
        for entry in evidence.ledger.on_change
        if entry.role is not Role.ARM
        for attempt in entry.sample.failed
    )
    return (
        any(badness(attempt.measurement) >= 0 for attempt in failed)
        and accounts_for_ci(evidence)
        and not isinstance(evidence.explanation, Unknown)
    )


def _is_under_a_proven_setting(evidence: Evidence, miss: Miss) -> bool:
    leak = evidence.explanation
    if not (isinstance(leak, Leak) and leak.settings):
        return False
    return any(_is_due_to(found, miss) and _had_its_state(found, miss) for found in (leak, *leak.others))


def _is_due_to(leak: Leak, miss: Miss) -> bool:
    """Tell whether the leak alone was seen to give such a failure. Any other may be a bug behind it."""
    runs = leak.failing.runs if leak.failing else ()
    seen = {(failure.kind, failure.exception) for run in runs for failure in run.further_failures}
    is_alone = miss.entry is not None and set(predecessors_of(miss.entry.sample)) <= set(leak.predecessors)
    # On other inputs, an earlier assertion may be the first to miss.
    return miss.is_like_cis or (miss.kind, miss.exception) in seen or (is_alone and miss.kind == "numeric")


def _had_its_state(leak: Leak, miss: Miss) -> bool:
    if miss.entry is None:
        return True
    names, sample = {setting.name for setting in leak.settings}, miss.entry.sample
    if leak.settings[0].kind != "setting":
        return _has_state(sample.trial, leak)
    if leak.undone and leak.undone.settings.items() <= sample.trial.settings.items():
        return False
    return not names.isdisjoint({*sample.trial.settings, *(change.name for change in sample.outcome.changes)})


def _has_state(trial: Trial, leak: Leak) -> bool:
    """Only a survey sees such state, so this goes by what ran. A file in the checkout is there for all."""
    names, survey = {change.name for change in leak.settings}, trial.survey or Survey()
    ran = {*trial.imports, *trial.predecessors, *map(module_of, trial.predecessors)}
    is_left = ran.issuperset(leak.predecessors) and not names <= {state.change.name for state in survey.reset}
    is_on_disk = leak.failing is not None and leak.failing.trial.variant is not None
    return is_left or is_on_disk or not names.isdisjoint(state.change.name for state in survey.force)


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


def _gave_cis_error_on_cis_inputs(evidence: Evidence, miss: Miss) -> bool:
    return evidence.has_cis_error


def _sweep_reason(evidence: Evidence) -> Reason | None:
    return evidence.explanation.sweep_problem.reason if evidence.explanation.sweep_problem else None


_WHOLE_MISS = {None}
_ANY_SIZE = {Objection.GROSS_MISS, Objection.SPARSE_MISS, Objection.UNMEASURED}

EXEMPTIONS: Mapping[Exemption, tuple[Collection[Objection | None], Callable[[Evidence, Miss], bool]]] = {
    Exemption.ARM: (_WHOLE_MISS, _is_an_arm),
    Exemption.BROKEN_BY_PROBE: (_WHOLE_MISS, _is_broken_by_the_probe),
    Exemption.BROKEN_BY_TRACING: (_WHOLE_MISS, _is_broken_by_tracing),
    Exemption.COLD_UNAVAILABLE: (_WHOLE_MISS, _could_not_run_cold),
    Exemption.POLLUTES_ITSELF: (_WHOLE_MISS, pollutes_itself),
    Exemption.FOREIGN_SEED: (_WHOLE_MISS, _is_at_a_foreign_seed),
    Exemption.MEASURED_BY_RERUNS: (_WHOLE_MISS, _is_measured_better_by_reruns),
    Exemption.PROVEN_SETTING: ({*_ANY_SIZE, Objection.OTHER_FAILURE}, _is_under_a_proven_setting),
    Exemption.HARD_CODED_VALUES: (
        {*_ANY_SIZE, Objection.MOSTLY_FAILS, Objection.OUTLIERS},
        _has_hard_coded_values,
    ),
    Exemption.ROUNDING_TIE: ({Objection.SPARSE_MISS}, _is_a_rounding_tie),
    Exemption.NEAR_MISS_ELSEWHERE: ({Objection.OTHER_FAILURE}, _is_a_near_miss_elsewhere),
    Exemption.EXACT_REPRODUCTION: ({Objection.CONDITIONS_DIFFER}, _gave_cis_error_on_cis_inputs),
}
"""For each, the objections that it waives and where. `_WHOLE_MISS` leaves a failure out altogether."""
