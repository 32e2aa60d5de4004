"""For a test that can fail alone: do seeds or chance decide, and is that noise or a bug?"""

from dataclasses import replace

from flaky_numeric.diagnosis.advice import advise
from flaky_numeric.diagnosis.alone import SoloBehaviour, repeats_for
from flaky_numeric.diagnosis.always_failing import judge_constant
from flaky_numeric.diagnosis.baseline import Standing, compare_with_base, repeat_on_base
from flaky_numeric.diagnosis.evidence import Sample, failing_seeds
from flaky_numeric.diagnosis.investigation import Inconclusive, Investigation, Steps
from flaky_numeric.diagnosis.series import FIRST_LOOK, GOLDEN, Series, why_sweep_is_idle
from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.report import Prose, Suggestion, Verdict
from flaky_numeric.model.trials import as_in_ci

MAX_SEEDS = 10
CONFIRMATIONS = 3
# Of the bound. On a GPU the last bits often move, while the seed still decides.
MATERIAL_MOVE = 0.1
DETERMINISTIC = "Repeated, with deterministic algorithms"


def series_for(investigation: Investigation, solo: SoloBehaviour) -> Series:
    """Over seeds, unless the test has one set of inputs and their result is what varies."""
    is_fixed = solo.is_seeded and (_wavers(solo.held) or solo.alone.is_mixed)
    is_swept = investigation.abilities.seeds and solo.is_random and not is_fixed
    return Series(investigation, solo, "seeds" if is_swept else "repeats")


def judge_chance(
    investigation: Investigation,
    solo: SoloBehaviour,
    series: Series,
    failing: Sample | None,
    stream_moved: bool = False,
) -> Steps[None]:
    """`failing` is the test alone on CI's own inputs, where those are known."""
    is_constant = solo.alone.always_fails and not (solo.held and solo.held.is_mixed)
    if is_constant and series.over == "repeats" and not solo.alone.varies:
        return (yield from judge_constant(investigation, solo))
    sample = yield from series.extend_to(FIRST_LOOK)
    # An exact kernel's error is zero until a seed reaches its bug.
    if not (is_constant or sample.varies or sample.failed or sample.invalid_reason):
        sample = yield from series.extend_to(series.size)
    idle = why_sweep_is_idle(sample, solo) if series.over == "seeds" else sample.invalid_reason
    if idle:
        investigation.note(idle)
    if is_constant and (idle or len(sample.failed) == len(sample.attempts)):
        return (yield from _judge_unaffected(investigation, solo, series, is_idle=bool(idle)))
    if idle and not stream_moved:
        raise Inconclusive(
            "It fails on some runs and not on others, and neither seeds nor repeats explain that."
        )

    standing = (
        (yield from compare_with_base(investigation, series, failing))
        if investigation.context.has_base
        else None
    )
    if not idle:
        yield from _complete(investigation, series, standing)
    wavers = yield from _reproduce(investigation, solo, series, failing)
    if standing:
        yield from _state_introduced(investigation, series, standing, failing)
    if wavers and investigation.abilities.state:
        yield from _try_deterministic(investigation, solo)
    verdict: Verdict = "nondeterministic" if wavers else "rng-order" if stream_moved else "seed-sensitive"
    _conclude(investigation, verdict, series.sample, standing, idle)


def _judge_unaffected(
    investigation: Investigation, solo: SoloBehaviour, series: Series, is_idle: bool
) -> Steps[None]:
    yield from judge_constant(investigation, solo)
    finding = investigation.finding()
    if finding.verdict == "reproducible" and finding.introduced is False and not is_idle:
        series.size = FIRST_LOOK
        standing = yield from compare_with_base(investigation, series, None)
        if standing.result == "worse":
            investigation.note(standing.reason)
            investigation.conclude("regression")


def _complete(investigation: Investigation, series: Series, standing: Standing | None) -> Steps[None]:
    investigation.weigh(series.sample)
    is_settled = investigation.severity == "gross" or (standing and standing.result == "worse")
    if not (is_settled and series.sample.failed):
        yield from series.extend_to(series.size)
        investigation.weigh(series.sample)
    investigation.state(spread=series.spread(standing.sample if standing else None))
    if seeds := failing_seeds(series.sample.attempts):
        investigation.state(seeds=tuple(seeds[:MAX_SEEDS]))


def _wavers(sample: Sample | None) -> bool:
    """Whether the same inputs give results that differ enough to matter."""
    if sample is None or not sample.varies:
        return False
    return (
        sample.is_mixed or not sample.ratios or not max(sample.ratios) - min(sample.ratios) <= MATERIAL_MOVE
    )


def _reproduce(
    investigation: Investigation, solo: SoloBehaviour, series: Series, failing: Sample | None
) -> Steps[bool]:
    """Find a command that fails the test in a fresh process. Returns whether the same inputs waver."""
    like, wavers = series.sample.trial, series.over == "repeats" or _wavers(solo.held)
    if series.over == "repeats":
        candidates = [replace(like, repeats=series.size if solo.can_repeat else 1)] * CONFIRMATIONS
    else:
        worst_first = sorted(series.sample.failed, key=lambda attempt: -badness(attempt.measurement))
        candidates = [replace(like, seeds=(seed,)) for seed in failing_seeds(worst_first)[:CONFIRMATIONS]]
        if candidates and solo.can_repeat:
            repeated = [replace(trial, repeats=repeats_for(solo.alone)) for trial in candidates]
            again = yield from investigation.run(repeated[0])
            if _wavers(again) or again.always_passes or wavers:
                investigation.show(f"Seed {repeated[0].seeds[0]}, repeated", again)
                candidates, wavers = repeated, True
    if solo.alone.always_fails and solo.is_seeded:
        return wavers
    if not solo.can_repeat and series.over == "repeats":
        investigation.failing = like
        investigation.state(repro=investigation.command_alone)
        return wavers
    for trial in [*candidates, *([as_in_ci(investigation.case)] if failing else [])]:
        confirmed = yield from investigation.run(replace(trial, fresh=True))
        if confirmed.failed:
            investigation.failing = trial
            investigation.state(repro=confirmed.outcome.command)
            return wavers
    raise Inconclusive("It failed in some reruns, but not again in a fresh process.")


def _state_introduced(
    investigation: Investigation, series: Series, standing: Standing, failing: Sample | None
) -> Steps[None]:
    if standing.sample is None:
        return
    if failing and failing.always_fails:
        yield from repeat_on_base(investigation, failing.trial, "Base, as it failed here")
    elif standing.result == "worse":
        investigation.state(introduced=True)
    elif standing.sample.failed:
        investigation.state(introduced=None if standing.sample.outcome.contamination else False)
    elif investigation.failing and series.over == "seeds":
        yield from repeat_on_base(investigation, investigation.failing, "Base, at a failing seed")


def _try_deterministic(investigation: Investigation, solo: SoloBehaviour) -> Steps[None]:
    trial = replace(
        investigation.failing or investigation.alone,
        repeats=repeats_for(solo.alone),
        settings={"torch.deterministic_algorithms": "on"},
        environment={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
    )
    if not solo.can_repeat or "torch" not in solo.alone.outcome.versions:
        return
    sample = yield from investigation.run(trial, DETERMINISTIC)
    if not sample.problem:
        effect = "do not stop the error from moving" if sample.varies else "stop the error from moving"
        investigation.note(f"Deterministic algorithms {effect}.")


def _conclude(
    investigation: Investigation, verdict: Verdict, sample: Sample, standing: Standing | None, idle: Prose
) -> None:
    severity, is_idle = investigation.severity, bool(idle)
    if standing and standing.result == "worse":
        investigation.note(standing.reason)
        return investigation.conclude("regression")
    # Where the expected values belong to one seed, any other input is a gross miss.
    if idle != GOLDEN and (severity == "gross" or (severity == "sparse" and verdict == "nondeterministic")):
        return investigation.conclude("intermittent-bug")
    # Where the moved stream is proven, another seed that trips another assertion does not undo that.
    is_odd = any(stray.failure and stray.failure.kind != "numeric" for stray in sample.other_failures)
    if not is_idle and (sample.has_raised if verdict == "rng-order" else is_odd):
        raise Inconclusive(f"Only some runs fail, but not all in one way. {sample.problem}")
    is_unjudged = severity == "unmeasured" and idle != GOLDEN
    has_error = sample.worst is not None and sample.worst.error is not None
    if is_unjudged and not has_error and verdict != "rng-order":
        counts = f"{len(sample.failed)} of {len(sample.attempts)}"
        raise Inconclusive(
            f"It fails {counts} runs alone. With no error to measure, noise cannot be told from a bug."
        )
    if standing and standing.result == "open" and verdict == "seed-sensitive":
        raise Inconclusive(f"The seed decides, but the change is not cleared. {standing.reason}")

    if sample.other_failures and not is_idle:
        investigation.note(f"Some further runs are not counted. {sample.problem}")
    if is_unjudged:
        investigation.note(
            "There is no measured bound to judge the miss by, so noise cannot be told from a bug."
        )
    is_flaky = _is_cleared(investigation, sample, standing, is_idle) and not is_unjudged
    investigation.conclude(verdict, is_flaky)
    if is_flaky and not is_idle:
        _advise(investigation, sample)
    return None


def _is_cleared(
    investigation: Investigation, sample: Sample, standing: Standing | None, is_idle: bool
) -> bool:
    if standing:
        investigation.note(standing.reason)
        return standing.result == "cleared"
    is_rare = is_idle or len(sample.failed) < len(sample.attempts) / 2
    investigation.note(
        "No base was compared." if is_rare else "No base was compared, and half of the runs or more fail."
    )
    return is_rare


def _advise(investigation: Investigation, sample: Sample) -> None:
    in_ci = investigation.case.failure.measurement
    measured = (sample.worst, in_ci if in_ci and in_ci.exact else None)
    worst = max(measured, key=badness) or Measurement()
    if investigation.severity == "sparse":
        counted = worst if worst.mismatched and worst.total else in_ci or worst
        share = f"{counted.mismatched or 0:,} of {counted.total or 0:,}"
        investigation.note(f"Only {share} elements miss. That looks like a rounding tie or an edge case.")
    elif investigation.severity == "near" and sample.ratios:
        advice = advise(sample.ratios, replace(sample.worst or worst, ratio=worst.ratio))
        if isinstance(advice, Suggestion):
            investigation.state(suggestion=advice)
        else:
            investigation.note(advice)
