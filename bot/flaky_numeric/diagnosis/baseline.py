"""The same experiments on the base revision."""

from dataclasses import dataclass, replace
from typing import Literal

from flaky_numeric.diagnosis import comparison
from flaky_numeric.diagnosis.evidence import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.series import FIRST_LOOK, Series
from flaky_numeric.model.measurement import badness
from flaky_numeric.model.report import Prose
from flaky_numeric.model.trials import Trial

NEW_TEST = "The test is new in this change, so there is no base to compare with."
TELLING_SEEDS = 10


@dataclass(frozen=True, slots=True)
class Standing:
    """How the change's errors stand to the base's."""

    result: Literal["worse", "cleared", "open", "new"]
    reason: Prose
    sample: Sample | None = None


def repeat_on_base(investigation: Investigation, trial: Trial, label: Prose) -> Steps[Sample | None]:
    """Run a failing trial on the base, and state `introduced`. None where that showed nothing."""
    if not investigation.context.has_base:
        return None
    trial = replace(trial, on_base=True, fresh=False, locate=())
    sample = yield from investigation.run(trial)
    if sample.always_passes:
        sample += yield from investigation.run(trial)
    return sample if state_introduced(investigation, sample, label) else None


def state_introduced(investigation: Investigation, sample: Sample, label: Prose) -> bool:
    # The change's code can make the base fail, but cannot make it pass.
    if problem := _problem(sample, doubt_matters=not sample.always_passes):
        investigation.note(problem)
        return False
    investigation.show(label, sample)
    investigation.state(introduced=sample.always_passes)
    return True


def _problem(sample: Sample, doubt_matters: bool) -> Prose:
    if any(attempt.status == "missing" for attempt in sample.outcome.attempts):
        return NEW_TEST
    reasons = [sample.problem if sample.invalid_reason or not sample.attempts else ""]
    if doubt_matters or any(reasons):
        reasons.append(sample.outcome.contamination)
    return " ".join(["The base could not be compared.", *filter(None, reasons)]) if any(reasons) else ""


def compare_with_base(
    investigation: Investigation, series: Series, failing: Sample | None
) -> Steps[Standing]:
    """Looks at 25, 50 and 100 runs. `failing` is CI's own inputs, where they are known."""
    on_base = series.on_base()
    for look in (FIRST_LOOK, 50, 100):
        base = yield from on_base.extend_to(look)
        if problem := _problem(base, doubt_matters=False):
            return Standing("new" if problem == NEW_TEST else "open", problem)
        if comparison.is_worse(series.sample, base):
            return Standing("worse", "Over the same runs, the base's errors are smaller.", base)
        change = yield from series.extend_to(series.size)
        if problem := _problem(base, doubt_matters=True):
            return Standing("open", problem, base)
        if comparison.is_identical(change, base) and (
            yield from _agrees_where_it_fails(investigation, change, base)
        ):
            return (yield from _on_own_inputs(investigation, failing, base))
        if comparison.is_no_worse(change, base, failing.ratios if failing else ()):
            return Standing(
                "cleared", "The errors are no larger than the base's, in the mean or the tail.", base
            )
    if not comparison.has_same_bound(change, base):
        return Standing(
            "open", "The change edits the bound and moves the errors, so it is not cleared.", base
        )
    return Standing(
        "open", "The errors were shown neither to be worse than the base's nor to be no worse.", base
    )


def _agrees_where_it_fails(investigation: Investigation, change: Sample, base: Sample) -> Steps[bool]:
    """A change that hurts rare inputs shows at its worst seeds, which the base may not have run yet."""
    worst_first = sorted(
        change.attempts, key=lambda each: (each.status != "failed", -badness(each.measurement))
    )
    seen = {attempt.seed for attempt in base.attempts}
    seeds = [
        each.seed for each in worst_first[:TELLING_SEEDS] if each.seed is not None and each.seed not in seen
    ]
    if not seeds:
        return change.varies
    there = yield from investigation.run(replace(base.trial, seeds=tuple(seeds)))
    return not there.problem and comparison.is_identical(change, there)


def _on_own_inputs(investigation: Investigation, failing: Sample | None, base: Sample) -> Steps[Standing]:
    """If all other inputs agree and CI's do not, the change has broken those."""
    if failing and failing.always_fails:
        attempt = failing.attempts[0]
        pinned = replace(
            failing.trial, random_states={attempt.test: attempt.random_state}, on_base=True, fresh=False
        )
        there = yield from investigation.run(pinned)
        if there.always_passes and not comparison.agree(attempt, there.attempts[0]):
            return Standing(
                "worse", "Other seeds give the same errors on the base, but CI's inputs pass there.", base
            )
    return Standing("cleared", "At the same seeds, the base has exactly the same errors.", base)
