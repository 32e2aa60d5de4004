"""For a test that can fail alone: do seeds or chance decide, and is that noise or a bug?"""

from dataclasses import replace

from flaky_numeric.diagnosis.advice import advise
from flaky_numeric.diagnosis.base import Standing, compare_with_base, repeat_on_base
from flaky_numeric.diagnosis.constant import judge_constant
from flaky_numeric.diagnosis.evidence import Sample, failing_seeds
from flaky_numeric.diagnosis.inputs import Habits, repeats_for
from flaky_numeric.diagnosis.inquiry import Inconclusive, Inquiry, Steps
from flaky_numeric.diagnosis.series import FIRST_LOOK, GOLDEN, Series, why_sweep_is_idle
from flaky_numeric.model.measurement import Measurement, badness
from flaky_numeric.model.report import Prose, Suggestion, Verdict
from flaky_numeric.model.trials import as_in_ci

MOST_SEEDS = 10
CONFIRMATIONS = 3
# Of the bound. On a GPU the last bits often move, while the seed still decides.
MATERIAL_MOVE = 0.1
DETERMINISTIC = "Repeated, with deterministic algorithms"


def series_for(inquiry: Inquiry, habits: Habits) -> Series:
    """Over seeds, unless the test has one set of inputs and their result is what varies."""
    is_fixed = habits.is_seeded and (_wavers(habits.held) or habits.alone.is_mixed)
    is_swept = inquiry.abilities.seeds and habits.is_random and not is_fixed
    return Series(inquiry, habits, "seeds" if is_swept else "repeats")


def judge_chance(
    inquiry: Inquiry, habits: Habits, series: Series, failing: Sample | None, stream_moved: bool = False
) -> Steps[None]:
    """`failing` is the test alone on CI's own inputs, where those are known."""
    is_constant = habits.alone.always_fails and not (habits.held and habits.held.is_mixed)
    if is_constant and series.over == "repeats" and not habits.alone.varies:
        return (yield from judge_constant(inquiry, habits))
    sample = yield from series.extend_to(FIRST_LOOK)
    # An exact kernel's error is zero until a seed reaches its bug.
    if not (is_constant or sample.varies or sample.failed or sample.void):
        sample = yield from series.extend_to(series.size)
    idle = why_sweep_is_idle(sample, habits) if series.over == "seeds" else sample.void
    if idle:
        inquiry.note(idle)
    if is_constant and (idle or len(sample.failed) == len(sample.attempts)):
        return (yield from _judge_unaffected(inquiry, habits, series, is_idle=bool(idle)))
    if idle and not stream_moved:
        raise Inconclusive(
            "It fails on some runs and not on others, and neither seeds nor repeats explain that."
        )

    standing = (yield from compare_with_base(inquiry, series, failing)) if inquiry.docket.has_base else None
    if not idle:
        yield from _complete(inquiry, series, standing)
    wavers = yield from _reproduce(inquiry, habits, series, failing)
    if standing:
        yield from _state_introduced(inquiry, series, standing, failing)
    if wavers and inquiry.abilities.state:
        yield from _try_deterministic(inquiry, habits)
    verdict: Verdict = "nondeterministic" if wavers else "rng-order" if stream_moved else "seed-sensitive"
    _conclude(inquiry, verdict, series.sample, standing, idle)


def _judge_unaffected(inquiry: Inquiry, habits: Habits, series: Series, is_idle: bool) -> Steps[None]:
    yield from judge_constant(inquiry, habits)
    finding = inquiry.finding()
    if finding.verdict == "reproducible" and finding.introduced is False and not is_idle:
        series.size = FIRST_LOOK
        standing = yield from compare_with_base(inquiry, series, None)
        if standing.result == "worse":
            inquiry.note(standing.reason)
            inquiry.conclude("regression")


def _complete(inquiry: Inquiry, series: Series, standing: Standing | None) -> Steps[None]:
    inquiry.weigh(series.sample)
    is_settled = inquiry.severity == "gross" or (standing and standing.result == "worse")
    if not (is_settled and series.sample.failed):
        yield from series.extend_to(series.size)
        inquiry.weigh(series.sample)
    inquiry.state(spread=series.spread(standing.sample if standing else None))
    if seeds := failing_seeds(series.sample.attempts):
        inquiry.state(seeds=tuple(seeds[:MOST_SEEDS]))


def _wavers(sample: Sample | None) -> bool:
    """Whether the same inputs give results that differ enough to matter."""
    if sample is None or not sample.varies:
        return False
    return (
        sample.is_mixed or not sample.ratios or not max(sample.ratios) - min(sample.ratios) <= MATERIAL_MOVE
    )


def _reproduce(inquiry: Inquiry, habits: Habits, series: Series, failing: Sample | None) -> Steps[bool]:
    """Find a command that fails the test in a fresh process. Returns whether the same inputs waver."""
    like, wavers = series.sample.trial, series.over == "repeats" or _wavers(habits.held)
    if series.over == "repeats":
        candidates = [replace(like, repeats=series.size if habits.can_repeat else 1)] * CONFIRMATIONS
    else:
        worst_first = sorted(series.sample.failed, key=lambda attempt: -badness(attempt.measurement))
        candidates = [replace(like, seeds=(seed,)) for seed in failing_seeds(worst_first)[:CONFIRMATIONS]]
        if candidates and habits.can_repeat:
            repeated = [replace(trial, repeats=repeats_for(habits.alone)) for trial in candidates]
            again = yield from inquiry.run(repeated[0])
            if _wavers(again) or again.always_passes or wavers:
                inquiry.show(f"Seed {repeated[0].seeds[0]}, repeated", again)
                candidates, wavers = repeated, True
    if habits.alone.always_fails and habits.is_seeded:
        return wavers
    if not habits.can_repeat and series.over == "repeats":
        inquiry.failing = like
        inquiry.state(repro=inquiry.command_alone)
        return wavers
    for trial in [*candidates, *([as_in_ci(inquiry.case)] if failing else [])]:
        confirmed = yield from inquiry.run(replace(trial, fresh=True))
        if confirmed.failed:
            inquiry.failing = trial
            inquiry.state(repro=confirmed.outcome.command)
            return wavers
    raise Inconclusive("It failed in some reruns, but not again in a fresh process.")


def _state_introduced(
    inquiry: Inquiry, series: Series, standing: Standing, failing: Sample | None
) -> Steps[None]:
    if standing.sample is None:
        return
    if failing and failing.always_fails:
        yield from repeat_on_base(inquiry, failing.trial, "Base, as it failed here")
    elif standing.result == "worse":
        inquiry.state(introduced=True)
    elif standing.sample.failed:
        inquiry.state(introduced=None if standing.sample.outcome.doubt else False)
    elif inquiry.failing and series.over == "seeds":
        yield from repeat_on_base(inquiry, inquiry.failing, "Base, at a failing seed")


def _try_deterministic(inquiry: Inquiry, habits: Habits) -> Steps[None]:
    trial = replace(
        inquiry.failing or inquiry.alone,
        repeats=repeats_for(habits.alone),
        settings={"torch.deterministic_algorithms": "on"},
        environment={"CUBLAS_WORKSPACE_CONFIG": ":4096:8"},
    )
    if not habits.can_repeat or "torch" not in habits.alone.outcome.versions:
        return
    sample = yield from inquiry.run(trial, DETERMINISTIC)
    if not sample.problem:
        effect = "do not stop the error from moving" if sample.varies else "stop the error from moving"
        inquiry.note(f"Deterministic algorithms {effect}.")


def _conclude(
    inquiry: Inquiry, verdict: Verdict, sample: Sample, standing: Standing | None, idle: Prose
) -> None:
    severity, is_idle = inquiry.severity, bool(idle)
    if standing and standing.result == "worse":
        inquiry.note(standing.reason)
        return inquiry.conclude("regression")
    # Where the expected values belong to one seed, any other input is a gross miss.
    if idle != GOLDEN and (severity == "gross" or (severity == "sparse" and verdict == "nondeterministic")):
        return inquiry.conclude("intermittent-bug")
    # Where the moved stream is proven, another seed that trips another assertion does not undo that.
    is_odd = any(stray.failure and stray.failure.kind != "numeric" for stray in sample.strays)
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

    if sample.strays and not is_idle:
        inquiry.note(f"Some further runs are not counted. {sample.problem}")
    if is_unjudged:
        inquiry.note("There is no measured bound to judge the miss by, so noise cannot be told from a bug.")
    is_flaky = _is_cleared(inquiry, sample, standing, is_idle) and not is_unjudged
    inquiry.conclude(verdict, is_flaky)
    if is_flaky and not is_idle:
        _advise(inquiry, sample)
    return None


def _is_cleared(inquiry: Inquiry, sample: Sample, standing: Standing | None, is_idle: bool) -> bool:
    if standing:
        inquiry.note(standing.reason)
        return standing.result == "cleared"
    is_rare = is_idle or len(sample.failed) < len(sample.attempts) / 2
    inquiry.note(
        "No base was compared." if is_rare else "No base was compared, and half of the runs or more fail."
    )
    return is_rare


def _advise(inquiry: Inquiry, sample: Sample) -> None:
    in_ci = inquiry.case.failure.measurement
    measured = (sample.worst, in_ci if in_ci and in_ci.exact else None)
    worst = max(measured, key=badness) or Measurement()
    if inquiry.severity == "sparse":
        counted = worst if worst.mismatched and worst.total else in_ci or worst
        share = f"{counted.mismatched or 0:,} of {counted.total or 0:,}"
        inquiry.note(f"Only {share} elements miss. That looks like a rounding tie or an edge case.")
    elif inquiry.severity == "near" and sample.ratios:
        advice = advise(sample.ratios, replace(sample.worst or worst, ratio=worst.ratio))
        if isinstance(advice, Suggestion):
            inquiry.state(suggestion=advice)
        else:
            inquiry.note(advice)
