"""Many runs of one test, over seeds or on the same inputs, taken in stages so that they can stop early."""

from dataclasses import replace
from statistics import median
from typing import Literal

from flaky_numeric.diagnosis.alone import SoloBehaviour
from flaky_numeric.diagnosis.evidence import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.statistics import rate_interval
from flaky_numeric.model.report import Prose, Spread
from flaky_numeric.model.trials import Outcome, Trial

Over = Literal["seeds", "repeats"]

FIRST_LOOK = 25
SIZES = (100, 50, FIRST_LOOK, 10, 5)
SHARE_OF_BUDGET = 1 / 6
GOLDEN = "Nothing is concluded from other seeds: the expected values seem to belong to its own seed."


class Series:
    def __init__(
        self, investigation: Investigation, solo: SoloBehaviour, over: Over, like: Trial | None = None
    ) -> None:
        self.over = over
        self.sample = Sample(like or investigation.alone, Outcome(()))
        self._investigation, self._solo = investigation, solo
        self._taken = 0
        in_process = min(attempt.seconds for attempt in solo.alone.attempts)
        seconds = in_process if solo.can_repeat else solo.alone.outcome.seconds
        allowed = investigation.context.budget * SHARE_OF_BUDGET
        self.size = next((size for size in SIZES if size * seconds <= allowed), SIZES[-1])
        self.expected_seconds = self.size * seconds

    @property
    def label(self) -> Prose:
        runs = "other seeds" if self.over == "seeds" else "repeated"
        return f"Base, {runs}" if self.sample.trial.on_base else f"Alone, {runs}"

    def on_base(self) -> "Series":
        return Series(self._investigation, self._solo, self.over, replace(self.sample.trial, on_base=True))

    def extend_to(self, count: int) -> Steps[Sample]:
        numbers = range(self._taken, min(count, self.size))
        latest = yield from self._take(numbers)
        # Our stand-in for `torch.Generator` breaks compiled code.
        if latest.has_raised and self.over == "seeds" and not self._taken and not latest.trial.on_base:
            self.sample = replace(self.sample, trial=replace(self.sample.trial, global_seeds_only=True))
            latest = yield from self._take(numbers)
        self._taken = max(self._taken, numbers.stop)
        self.sample += latest
        if numbers:
            self._investigation.show(self.label, latest)
        return self.sample

    def _take(self, numbers: range) -> Steps[Sample]:
        like = self.sample.trial
        taken = Sample(like, self.sample.outcome)
        batches = [numbers] if self._solo.can_repeat else [range(number, number + 1) for number in numbers]
        for batch in filter(None, batches):
            is_sweep = self.over == "seeds"
            trial = replace(like, seeds=tuple(batch)) if is_sweep else replace(like, repeats=len(batch))
            taken += yield from self._investigation.run(trial)
            if taken.invalid_reason:
                break
        return taken

    def spread(self, base: Sample | None = None) -> Spread:
        failed, runs = len(self.sample.failed), len(self.sample.attempts)
        return Spread(
            self.over,
            runs,
            failed,
            *rate_interval(failed, runs),
            self.sample.ratios,
            base.ratios if base else (),
        )


def why_sweep_is_idle(sweep: Sample, solo: SoloBehaviour) -> Prose:
    """A control must be able to fail, and to pass."""
    if sweep.invalid_reason or len(sweep.other_failures) >= len(sweep.attempts):
        return f"Nothing is concluded from other seeds. {sweep.problem}"
    if sweep.ratios and not sweep.varies:
        return "Nothing is concluded from other seeds: they did not change what the test compares."
    if solo.is_seeded and _is_golden(sweep, solo.alone):
        return GOLDEN
    return ""


def _is_golden(sweep: Sample, alone: Sample) -> bool:
    share = len(sweep.failed) / len(sweep.attempts)
    scales = {attempt.measurement.scale if attempt.measurement else None for attempt in sweep.attempts}
    if share >= 0.5 and len(scales) == 1 and None not in scales and alone.always_fails:
        return True
    is_far_off = bool(sweep.ratios and alone.ratios) and median(sweep.ratios) > 3 * max(alone.ratios)
    return share >= 0.95 and (alone.always_passes or is_far_off)
