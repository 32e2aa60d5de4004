"""Finds out which side of the assertion is wrong, by comparing each with the reference in float64."""

import math
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Constant, Nondeterminism, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import SAME_ERROR, Sample, has_error, seeds_of, worst_first
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.report import Precision, Reading
from flaky_numeric.model.trials import Attempt, Trial
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.traces import Errors, Side, Sides, Trace

# FlashAttention's rule: a kernel may be twice as far from the truth as a plain calculation is.
MAX_FACTOR = 2
# Among fewer elements, one side is often several times as far off as the other by luck.
MIN_ELEMENTS = 16
# A narrow type's sums are taken in float32 and rounded once. Those of a wider type round at every step.
ROUNDINGS_OF_WIDE_TYPES = 16
# Beside a more exact reference, right float32 code may be this far off, where its input is ill-conditioned.
ROUNDINGS_WITHOUT_PEER = 1_000
# Where the same inputs give different errors, this many runs are traced, and the worst is read if it fails.
NOISY_RUNS = 10


def compare_in_float64(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Trace the worst failing run in float64. Return evidence with the reading, if the miss came again."""
    explanation, series = evidence.explanation, evidence.explanation.series
    runs = explanation.failing or evidence.ledger.runs_of(series)
    is_noisy = isinstance(explanation, Nondeterminism)
    if not (isinstance(explanation, Constant | RandomInputs | Nondeterminism) and runs and runs.failed):
        return None
    worst = worst_first(runs.failed)[0]
    template = (
        runs.pinned
        if explanation.failing or not series
        else replace(series.template, seeds=seeds_of([worst]))
    )
    repeats = NOISY_RUNS if is_noisy and not (series and series.per_process) else 1
    trial = float64_trial(runs, replace(template, repeats=repeats))
    if explanation.precision or not (investigation.abilities.state and trial and (trace := trial.trace)):
        return None
    # The first run finds the inputs that the two sides share. If they are rounded, the second starts from
    # them.
    for _ in range(2):
        traced = yield from investigation.run_once(Role.TRACE, replace(trial, trace=trace))
        # The runs before it in its process may have used up what an import had drawn.
        if traced.outcome.is_later_part and not any(_has_same_error(run, worst) for run in traced.attempts):
            traced = yield from investigation.run(Role.TRACE, traced.trial)
        run = next(iter(worst_first(traced.attempts)), None)
        if not (run and (sides := run.traced.sides) and _is_about_the_miss(sides, run)):
            return None
        if not (run.failure if is_noisy else _has_same_error(run, worst)):
            return None
        if not sides.rounded_inputs:
            return replace(evidence, explanation=replace(explanation, precision=reading_of(sides)))
        trace = replace(trace, inputs=sides.rounded_inputs)
    return None


def float64_trial(runs: Sample, template: Trial) -> Trial | None:
    """Return the template with a trace in float64, or None if it can show nothing of the worst miss."""
    if not ("torch" in runs.outcome.versions and (miss := runs.worst) and _measures_accuracy(miss)):
        return None
    return replace(template, trace=Trace("float64", atol=miss.atol or 0, rtol=miss.rtol or 0))


def _measures_accuracy(miss: Measurement | None) -> bool:
    """Return whether the miss's largest error says how accurate the result is.

    A few elements that are far off are a tie or an edge case, on which the largest error misleads.
    """
    is_finite = miss is not None and miss.error is not None and math.isfinite(miss.error)
    return miss is not None and is_finite and not miss.statistic and miss.severity != "sparse"


def _has_same_error(run: Attempt, untraced: Attempt) -> bool:
    return bool(run.failure) and has_error(run, (untraced.measurement or Measurement()).error)


def _is_about_the_miss(sides: Sides, run: Attempt) -> bool:
    """Return whether the two tensors are those of the assertion, and not a step in the reference."""
    error = run.measurement.error if run.measurement else None
    if error is not None and math.isclose(sides.first.overall.miss, error, rel_tol=SAME_ERROR):
        return True
    frames, location = run.failure.frames if run.failure else (), sides.location
    is_on_failing_line = location is not None and any(map(location.is_same, frames))
    return is_on_failing_line and sides.first.by_library != sides.second.by_library


def reading_of(sides: Sides) -> Precision | None:
    """Return what the two sides' distances from float64 show, or None if they show nothing for sure.

    Tests often pass the reference first, so the kernel is the side that the library computed.
    """
    knows_sides, is_swapped = sides.first.by_library != sides.second.by_library, not sides.first.by_library
    kernel, reference = (sides.second, sides.first) if is_swapped else (sides.first, sides.second)
    if not (reference.is_followed and reference.has_arithmetic and (knows_sides or kernel.is_followed)):
        return None
    coarsest = kernel if knows_sides else max(kernel, reference, key=lambda side: side.overall.rounding)
    # A test in float64 has no wider type to be held against.
    if coarsest.bits == 64 or (kernel.has_steps and reference.has_steps):
        return None
    truth = 0 if is_swapped else 1
    reading: Reading | None = "formula-differs"
    if not (kernel.is_followed and any(map(_has_gap, (coarsest.overall, coarsest.at_miss)))):
        is_quantised = kernel.has_steps or reference.has_steps
        reading = None if is_quantised else _by_distance(kernel, reference, coarsest, truth, sides.elements)
    worse = {"less-accurate": kernel, "reference-imprecise": reference}.get(reading or "")
    if not reading or (worse and not knows_sides):
        return None
    return Precision(
        reading,
        kernel.overall.distances[truth] if knows_sides else None,
        reference.overall.distances[truth] if knows_sides else None,
        kernel.overall.gap if kernel.is_followed else None,
        worse.lossiest if worse and worse.is_followed else None,
    )


def _has_gap(errors: Errors) -> bool:
    """Return whether the difference between the formulas is a good part of the miss."""
    return errors.gap > errors.miss / (4 if errors.gap > errors.rounding else 2)


def _by_distance(kernel: Side, reference: Side, coarsest: Side, truth: int, elements: int) -> Reading | None:
    """Return which side is clearly further from the truth, or that both are within rounding, or None.

    `truth` is the index in `distances` of the reference's float64 result.
    """
    roundings = ROUNDINGS_OF_WIDE_TYPES if coarsest.bits >= 32 else 1

    def times_worse(one: Errors, other: Errors, unavoidable: Errors) -> float:
        return one.distances[truth] / max(other.distances[truth], roundings * unavoidable.rounding)

    of_kernel = times_worse(kernel.overall, reference.overall, coarsest.overall)
    of_reference = times_worse(reference.overall, kernel.overall, coarsest.overall)
    clearly = MAX_FACTOR * max(1, MIN_ELEMENTS / elements)
    if of_kernel > clearly:
        has_no_peer = min(kernel.bits, kernel.working_bits) >= 32 and reference.working_bits > 32
        may_be_right = has_no_peer and (kernel.is_followed or of_kernel * roundings < ROUNDINGS_WITHOUT_PEER)
        return None if may_be_right or kernel.has_coarser_inputs else "less-accurate"
    if of_reference > clearly:
        return "reference-imprecise"
    # An unseen kernel may be wrong in its small values, which the largest error does not show.
    at_miss = 0 if kernel.is_followed else times_worse(kernel.at_miss, reference.at_miss, coarsest.at_miss)
    return "within-rounding" if max(of_kernel, of_reference, at_miss) <= MAX_FACTOR else None
