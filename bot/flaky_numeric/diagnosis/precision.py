"""Which side of the comparison is wrong? Each is held against the reference's calculation in float64."""

import math
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import Constant, Nondeterminism, RandomInputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.ledger import Role
from flaky_numeric.diagnosis.samples import SAME_ERROR, has_error, seeds_of, worst_first
from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.report import Precision, Reading
from flaky_numeric.model.traces import Sides, Trace
from flaky_numeric.model.trials import Attempt

# FlashAttention's rule: a kernel may be twice as far from the truth as a plain calculation is.
MAX_FACTOR = 2
# A narrow type's sums are taken in float32 and rounded once. Those of a wider type round at every step.
ROUNDINGS_OF_WIDE_TYPES = 16
# A smaller difference between the formulas is not what the miss comes from.
SHARE_OF_MISS = 1 / 4
# Where the same inputs give different errors, a run need only come this near to the bound.
NEAR_ENOUGH = 0.5


def which_side_is_wrong(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    explanation, series = evidence.explanation, evidence.explanation.series
    runs = explanation.failing or evidence.ledger.runs_of(series)
    is_noisy = isinstance(explanation, Nondeterminism)
    if not (isinstance(explanation, Constant | RandomInputs | Nondeterminism) and runs and runs.failed):
        return None
    worst = worst_first(runs.failed)[0]
    if not (
        investigation.abilities.state and "torch" in runs.outcome.versions and _is_a_size(worst.measurement)
    ):
        return None
    trial = (
        runs.pinned if explanation.failing or not series else replace(series.like, seeds=seeds_of([worst]))
    )
    trace = Trace("float64")
    # The first run finds the inputs that the two sides share. If they are rounded, the second starts there.
    for _ in range(2):
        traced = yield from investigation.run(Role.TRACE, replace(trial, trace=trace))
        run = next(iter(traced.attempts), None)
        if not (run and (sides := run.traced.sides) and _is_about_the_miss(sides, run)):
            return None
        if not (badness(run.measurement) >= NEAR_ENOUGH if is_noisy else _has_same_error(run, worst)):
            return None
        if not sides.rounded_inputs:
            return evidence.adding(precision=reading_of(sides))
        trace = replace(trace, inputs=sides.rounded_inputs)
    return None


def _is_a_size(miss: Measurement | None) -> bool:
    """A few elements that are far off are a tie or an edge case, on which the largest error misleads."""
    is_finite = miss is not None and miss.error is not None and math.isfinite(miss.error)
    return miss is not None and is_finite and not miss.statistic and miss.severity != "sparse"


def _has_same_error(run: Attempt, untraced: Attempt) -> bool:
    return bool(run.failure) and has_error(run, (untraced.measurement or Measurement()).error)


def _is_about_the_miss(sides: Sides, run: Attempt) -> bool:
    """Whether the two tensors are those that the assertion is about, and not a step in the reference."""
    error = run.measurement.error if run.measurement else None
    if error is not None and math.isclose(sides.miss, error, rel_tol=SAME_ERROR):
        return True
    frames, location = run.failure.frames if run.failure else (), sides.location
    is_on_failing_line = location is not None and any(map(location.is_same, frames))
    return is_on_failing_line and sides.first.by_library != sides.second.by_library


def reading_of(sides: Sides) -> Precision | None:
    """Tests often pass the reference first, so the kernel is the side that the library computed."""
    knows_sides, is_swapped = sides.first.by_library != sides.second.by_library, not sides.first.by_library
    kernel, reference = (sides.second, sides.first) if is_swapped else (sides.first, sides.second)
    if not (reference.is_followed and reference.has_arithmetic and (knows_sides or kernel.is_followed)):
        return None
    of_kernel, of_reference = (side.distances[0 if is_swapped else 1] for side in (kernel, reference))
    coarsest = kernel if knows_sides else max(kernel, reference, key=lambda side: side.rounding)
    # A test in float64 has no wider type to be held against.
    if coarsest.bits == 64:
        return None
    unavoidable = coarsest.rounding * (ROUNDINGS_OF_WIDE_TYPES if coarsest.bits >= 32 else 1)

    reading: Reading
    if kernel.has_steps and reference.has_steps:
        return None
    if kernel.is_followed and sides.gap > max(unavoidable, SHARE_OF_MISS * sides.miss):
        reading = "formula-differs"
    elif kernel.has_steps or reference.has_steps:
        return None
    elif of_kernel > MAX_FACTOR * max(of_reference, unavoidable):
        reading = "less-accurate"
    elif of_reference > MAX_FACTOR * max(of_kernel, unavoidable):
        reading = "reference-imprecise"
    else:
        reading = "within-rounding"
    worse = {"less-accurate": kernel, "reference-imprecise": reference}.get(reading)
    if worse and (not knows_sides or (worse is kernel and kernel.has_coarser_inputs)):
        return None
    return Precision(
        reading,
        of_kernel if knows_sides else None,
        of_reference if knows_sides else None,
        sides.gap if kernel.is_followed else None,
        worse.lossiest if worse and worse.is_followed else None,
    )
