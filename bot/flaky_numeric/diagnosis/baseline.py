"""The one comparison with the base, whatever the explanation."""

from dataclasses import dataclass, replace

from flaky_numeric.diagnosis import comparison
from flaky_numeric.diagnosis.evidence import Baseline, BaseResult
from flaky_numeric.diagnosis.explanations import Explanation, HashSeed, RandomInputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.ledger import Role, Series
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.diagnosis.samples import SAME_ERROR, Sample, measurements, worst_first
from flaky_numeric.diagnosis.series import FIRST_LOOK, FULL_SIZE, extend, size_of, sweep_of, sweep_problem
from flaky_numeric.model.trials import Revision, Trial

# If each process tosses a coin, all of one side lose to all of the other once in 1,024 tries.
PROCESSES = 5
# On one input, a smaller rise than this may be only another order of rounding.
CLEARLY_WORSE = 1.1
TELLING_SEEDS = 10


def compare_with_base(investigation: Investigation, explanation: Explanation) -> Steps[Baseline]:
    if not investigation.context.has_base:
        return Baseline(BaseResult.NO_BASE)
    if not (explanation.failing or explanation.series):
        return Baseline(BaseResult.NOT_COMPARED)
    baseline = None
    try:
        baseline = yield from _Comparison(investigation, explanation, Revision.CHANGE, Revision.BASE).run()
        on_base = [
            entry.sample.outcome
            for entry in investigation.ledger
            if entry.sample.trial.revision is Revision.BASE
        ]
        if baseline.result is not BaseResult.NO_WORSE and (
            baseline.is_new_test or on_base[0].has_edited_tests
        ):
            baseline = yield from _crossed(investigation, explanation, baseline)
        if baseline.result is BaseResult.NO_WORSE and _has_read_copied_files(investigation):
            # Those files may be a cache that the change's code has filled.
            clean = yield from _Comparison(
                investigation, explanation, Revision.CLEAN_CHANGE, Revision.CLEAN_BASE
            ).run()
            if clean.result in (BaseResult.WORSE, BaseResult.UNDECIDED):
                return clean
    except Stop as stop:
        lacks_failure = bool(baseline and baseline.lacks_failure)
        return Baseline(BaseResult.NOT_COMPARED, stop.problem, lacks_failure=lacks_failure)
    return baseline


def _crossed(investigation: Investigation, explanation: Explanation, plain: Baseline) -> Steps[Baseline]:
    """The change's tests on the base's library tell a worse library from an edit to the tests."""
    crossed = yield from _Comparison(investigation, explanation, Revision.CHANGE, Revision.BASE_LIBRARY).run()
    if crossed.result not in (BaseResult.WORSE, BaseResult.NO_WORSE):
        return plain
    lacks_failure = plain.lacks_failure or crossed.lacks_failure or plain.result is BaseResult.WORSE
    return replace(crossed, is_crossed=True, is_new_test=plain.is_new_test, lacks_failure=lacks_failure)


def _has_read_copied_files(investigation: Investigation) -> bool:
    return any(entry.sample.outcome.copied_files_used for entry in investigation.ledger)


@dataclass(frozen=True, slots=True)
class _Comparison:
    investigation: Investigation
    explanation: Explanation
    change: Revision
    base: Revision

    def run(self) -> Steps[Baseline]:
        """First on the test's own inputs, and then over seeds unless that has settled it."""
        explanation, series, own = self.explanation, self.explanation.series, None
        if explanation.failing:
            own = yield from self._on_same_trial(explanation.failing)
        elif series and not series.over_seeds:
            own = yield from self._over_series(series)
        if own and self._is_settled(own):
            return own
        if not (sweep := (yield from self._sweep())):
            own = own or Baseline(BaseResult.NOT_COMPARED, explanation.sweep_problem)
            if own.result is BaseResult.WORSE and self._inputs_may_differ():
                return Baseline(BaseResult.UNDECIDED, Problem(Reason.INPUTS_MAY_DIFFER), lacks_failure=True)
            return own

        spread = yield from self._over_series(sweep)
        if not own or own.result is not BaseResult.WORSE:
            return spread
        # The other seeds show that the sides draw the same inputs, so the change has broken CI's.
        if spread.is_identical:
            return replace(own, series=spread.series)
        # An unseeded test has no inputs of its own, on which the base could be luckier.
        is_unseeded = isinstance(explanation, RandomInputs) and not explanation.is_seeded
        return replace(spread, lacks_failure=spread.lacks_failure or not is_unseeded)

    def _is_settled(self, own: Baseline) -> bool:
        explanation = self.explanation
        if own.result is BaseResult.NOT_COMPARED:
            return True
        if isinstance(explanation, RandomInputs):
            return False
        if own.result is BaseResult.WORSE:
            # Other inputs move a near miss across its bound. They do not explain a gross one.
            worst = explanation.failing.worst if explanation.failing else None
            is_gross = explanation.failing is not None and (worst is None or worst.severity == "gross")
            return is_gross and not isinstance(explanation, HashSeed) and not self._inputs_may_differ()
        return own.result is BaseResult.NO_WORSE

    def _sweep(self) -> Steps[Series | None]:
        investigation, series, failing = self.investigation, self.explanation.series, self.explanation.failing
        if series and (series.over_seeds or series.over_hash_seeds):
            return series
        if self.explanation.sweep_problem or not (
            investigation.abilities.seeds and investigation.solo.is_random
        ):
            return None
        sweep = yield from sweep_of(investigation, failing.trial if failing else investigation.alone)
        runs = yield from extend(investigation, sweep, FIRST_LOOK)
        return (
            sweep
            if runs.varies and not runs.invalid_reason and (failing or not sweep_problem(investigation, runs))
            else None
        )

    def _inputs_may_differ(self) -> bool:
        """For a miss that is not gross: whether the test may draw inputs that no sweep reaches."""
        failing, case = self.explanation.failing, self.investigation.case
        ours = (failing.worst if failing else None) or case.failure.measurement
        if case.failure.kind != "numeric" or (ours and ours.severity == "gross"):
            return False
        entries = list(self.investigation.ledger)
        if any(each.has_unswept_randomness for entry in entries for each in entry.sample.runs):
            return True
        on_base = [
            entry.sample
            for entry in entries
            if entry.role is Role.REPLAY and entry.sample.trial.revision is self.base
        ]
        its = on_base[0].worst if on_base else None
        if not (ours and its and ours.scale and its.scale):
            return False
        return abs(ours.scale - its.scale) > (ours.max_abs or 0) + (its.max_abs or 0)

    def _on_same_trial(self, failing: Sample) -> Steps[Baseline]:
        trial = replace(failing.trial, fresh=False, locate=())
        change, base = yield from self._in_processes(trial, 1)
        if not comparison.is_identical(change[0], base[0]) and not _unusable(base[0], change[0]):
            change, base = yield from self._in_processes(trial, PROCESSES)
        ours, its = sum(change[1:], change[0]), sum(base[1:], base[0])
        if unusable := _unusable(its, ours) or _unusable(ours, failing):
            return unusable
        if len(ours.all_failures) == len(ours.runs) and not its.all_failures:
            return Baseline(BaseResult.WORSE, lacks_failure=True)
        if comparison.is_identical(ours, its) or not ours.all_failures:
            return _unless_contaminated(its, Baseline(BaseResult.NO_WORSE, is_identical=True))
        if len(its.all_failures) < len(its.runs) or not comparison.has_same_bound(ours, its):
            return _undecided(ours, its)
        rise = max(
            min(comparison.level(each.runs) for each in change)
            / max(comparison.level(each.runs) for each in base),
            min(_mismatches(ours)) / max(_mismatches(its)),
        )
        if rise > CLEARLY_WORSE:
            return Baseline(BaseResult.WORSE)
        return (
            _unless_contaminated(its, Baseline(BaseResult.NO_WORSE))
            if rise <= 1 + SAME_ERROR
            else _undecided(ours, its)
        )

    def _in_processes(self, trial: Trial, count: int) -> Steps[tuple[list[Sample], list[Sample]]]:
        """At least `count` results of one trial on each side, counting those that the ledger has."""
        sides = []
        for revision in (self.change, self.base):
            wanted = replace(trial, revision=revision)
            samples = self.investigation.ledger.results_of(wanted)
            while len(samples) < count and all(each.runs for each in samples):
                samples.append((yield from self.investigation.run(Role.REPLAY, wanted)))
            sides.append(samples)
        return sides[0], sides[1]

    def _over_series(self, series: Series) -> Steps[Baseline]:
        """Looks at the base's first 25, 50 and 100 runs."""
        investigation = self.investigation
        ours, its = (
            replace(series, like=replace(series.like, revision=side)) for side in (self.change, self.base)
        )
        for look in (FIRST_LOOK, 50, FULL_SIZE):
            change, base = (
                (yield from extend(investigation, ours, look)),
                (yield from extend(investigation, its, look)),
            )
            if unusable := _unusable(base, change) or _unusable(change, base):
                return unusable
            if not comparison.is_worse(change, base) and not base.outcome.contamination:
                change = yield from extend(investigation, ours)
            if comparison.is_worse(change, base):
                if series.per_process or (yield from self._is_worse_in_every_process(series, change)):
                    return Baseline(BaseResult.WORSE, series=its)
                return (yield from self._over_series(replace(series, per_process=True)))
            if comparison.is_identical(change, base) and (
                pairs := (yield from self._identical_pairs(change, base))
            ):
                # Under a bound that the change has tightened, the same errors pass on the base.
                lacks_failure = any(one.failure and not other.failure for one, other in pairs)
                return _unless_contaminated(
                    base, Baseline(BaseResult.NO_WORSE, None, True, lacks_failure, series=its)
                )
            if base.outcome.contamination or (
                comparison.is_no_worse(change, base) and self._is_within_tail(base)
            ):
                return _unless_contaminated(base, Baseline(BaseResult.NO_WORSE, series=its))
        return replace(_undecided(change, base), series=its)

    def _is_within_tail(self, base: Sample) -> bool:
        failing = self.explanation.failing
        return failing is None or comparison.reaches(base, failing.worst)

    def _is_worse_in_every_process(self, series: Series, change: Sample) -> Steps[bool]:
        """A series in one process is one observation of what that process has decided, such as a tuning."""
        count = max(2, size_of(self.investigation, series) // 10)
        telling = (
            each.seed for each in (*worst_first(change.runs)[:2], *change.runs) if each.seed is not None
        )
        seeds = tuple(dict.fromkeys(telling))[:count]
        trial = replace(series.like, seeds=seeds) if seeds else replace(series.like, repeats=2 * count + 1)
        ours, its = yield from self._in_processes(trial, PROCESSES)
        levels = [[comparison.level(each.runs) for each in side if each.runs] for side in (ours, its)]
        return all(len(side) >= PROCESSES for side in levels) and min(levels[0]) > max(levels[1])

    def _identical_pairs(self, change: Sample, base: Sample) -> Steps[list[comparison.Pair]]:
        """A change that hurts rare inputs shows at its worst seeds, which the base may not have run yet."""
        seen = {attempt.seed for attempt in base.runs}
        seeds = tuple(
            each.seed
            for each in worst_first(change.runs)[:TELLING_SEEDS]
            if each.seed not in seen and each.seed is not None
        )
        series = self.explanation.series
        for batch in [(seed,) for seed in seeds] if series and series.per_process else filter(None, [seeds]):
            base += yield from self.investigation.run(Role.CHECK, replace(base.trial, seeds=batch))
        if base.invalid_reason or not comparison.is_identical(change, base):
            return []
        return comparison.at_same_seeds(change, base) or [(change.runs[0], base.runs[0])]


def _unusable(side: Sample, other: Sample) -> Baseline | None:
    if not side.invalid_reason and (side.attempts or not other.attempts):
        return None
    if side.invalid_reason and side.invalid_reason.reason is Reason.MISSING:
        return Baseline(BaseResult.NOT_COMPARED, is_new_test=True)
    return Baseline(BaseResult.NOT_COMPARED, side.invalid_reason or side.problem)


def _unless_contaminated(base: Sample, baseline: Baseline) -> Baseline:
    """The change's code can make the base fail, but not pass. So it spoils only a finding of no worse."""
    if base.outcome.contamination:
        return Baseline(BaseResult.NOT_COMPARED, Problem(Reason.CONTAMINATED))
    return baseline


def _undecided(change: Sample, base: Sample) -> Baseline:
    reason = Reason.TOO_CLOSE_TO_CALL if comparison.has_same_bound(change, base) else Reason.BOUND_EDITED
    return Baseline(BaseResult.UNDECIDED, Problem(reason))


def _mismatches(sample: Sample) -> list[int]:
    """How many elements missed in each run, plus an allowance for those that lie right at the bound."""
    return [(each.mismatched or 0) + 20 for each in measurements(sample.runs)] or [20]
