"""Runs one failure on the change and on the base, first on the same inputs and then over seeds."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from flaky_numeric.diagnosis.base import own_inputs
from flaky_numeric.diagnosis.base.paired import IDENTICAL, ONLY_THE_CHANGE_FAILS, PROCESSES, paired
from flaky_numeric.diagnosis.evidence import BaseAdvantage, Baseline, BaseResult, comparison
from flaky_numeric.diagnosis.evidence.explanations import Explanation, HashSeed, OrderDependence, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import (
    SAME_ERROR,
    Sample,
    joined,
    seeds_of,
    without_rare_outliers,
    worst_first,
)
from flaky_numeric.diagnosis.investigation import Investigation, Question, Steps
from flaky_numeric.diagnosis.series import (
    FIRST_LOOK,
    FULL_SIZE,
    extend,
    size_of,
    sweep_of,
    sweep_problem,
)
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.shared.conditions import HASH_SEED

# On one input, a smaller rise than this may be only another order of rounding.
CLEARLY_WORSE = 1.1
WORST_SEEDS_TO_MATCH = 10
"""How many of the change's worst seeds the base must run too, before the sides count as identical."""
SEED_OVERRIDDEN = Problem(Reason.SEED_OVERRIDDEN)


@dataclass(frozen=True, slots=True)
class BothSides:
    """Compares the change with one form of the base."""

    investigation: Investigation
    explanation: Explanation
    base: Revision = Revision.BASE
    """The base as it is, or the base's library with the change's tests."""
    cold: bool = False
    """Whether both sides run without stored files."""

    def run(self) -> Steps[Baseline]:
        """Compare the sides, and withdraw or check again an answer that may be misleading."""
        investigation = self.investigation
        baseline = yield from self._compare()
        if investigation.case.failed.repeatable_examples:
            baseline = yield from self._with_new_examples(baseline)
        if baseline.result is BaseResult.NO_WORSE and self._is_contaminated():
            return Baseline(BaseResult.NOT_COMPARED, Problem(Reason.CONTAMINATED))
        if baseline.result is BaseResult.WORSE and self._inputs_may_differ(baseline.series):
            return replace(baseline, result=BaseResult.UNDECIDED, problem=Problem(Reason.INPUTS_MAY_DIFFER))
        if baseline.clears and self._has_pinned_hash_seed():
            pinned = yield from self._on_same_trial(investigation.solo.alone)
            return baseline if pinned.clears else pinned
        rests_on_sweep = baseline.clears or baseline.problem == Problem(Reason.ONLY_CIS_INPUTS_DIFFER)
        return (yield from self._under_own_seeds(baseline)) if rests_on_sweep else baseline

    def _under_own_seeds(self, swept: Baseline) -> Steps[Baseline]:
        """Check a sweep's answer in processes that seed themselves, as CI's do."""
        investigation, ledger, base_alone = self.investigation, self.investigation.ledger, None
        if isinstance(self.explanation, OrderDependence | HashSeed) or investigation.solo.is_seeded:
            return swept
        if own_inputs.may_have_lost_its_seed(ledger, swept):
            alone = replace(investigation.alone, revision=self.base, cold=self.cold)
            base_alone = yield from own_inputs.base_on_own_inputs(investigation, alone, PROCESSES)
        if (base_alone and base_alone.accuses) or not own_inputs.sweep_overrode_a_seed(ledger, swept):
            return base_alone or swept
        with_own_seeds = yield from self._over_series(
            Series(investigation.alone, over_seeds=False, per_process=True)
        )
        if with_own_seeds.accuses:
            return replace(with_own_seeds, base_does_better=True, advantage=BaseAdvantage.OWN_SEEDS)
        if with_own_seeds.clears:
            return swept
        return base_alone or Baseline(BaseResult.UNDECIDED, SEED_OVERRIDDEN, series=swept.series)

    def _has_pinned_hash_seed(self) -> bool:
        """Return whether the hash seed decides, and CI always has one that fails."""
        if not isinstance(self.explanation, HashSeed):
            return False
        alone = self.investigation.solo.alone
        variables = alone.outcome.conditions.variables if alone.outcome.conditions else {}
        return variables.get(HASH_SEED, "").isdecimal() and alone.always_fails

    def _is_contaminated(self) -> bool:
        """Return whether a run of the base may have used the change's code.

        That can make the base fail, but not pass.
        """
        samples = (entry.sample for entry in self.investigation.ledger.in_study)
        return any(
            sample.outcome.contamination and sample.runs
            for sample in samples
            if sample.trial.revision is self.base
        )

    def _compare(self) -> Steps[Baseline]:
        """Compare on the test's own inputs, and then over seeds unless the first answer is final."""
        explanation, series, on_own_inputs = self.explanation, self.explanation.series, None
        if explanation.failing:
            on_own_inputs = yield from self._on_same_trial(explanation.failing)
        elif series and not series.over_seeds:
            on_own_inputs = yield from self._over_series(series)
        if on_own_inputs and self._is_settled(on_own_inputs):
            return on_own_inputs
        if not (sweep := (yield from self._sweep())):
            return on_own_inputs or Baseline(BaseResult.NOT_COMPARED, explanation.sweep_problem)
        over_seeds = yield from self._over_series(sweep)
        if not on_own_inputs or on_own_inputs.result is not BaseResult.WORSE:
            has_new_seed = (
                on_own_inputs
                and over_seeds.clears
                and not on_own_inputs.clears
                and self.may_have_gained_a_seed()
            )
            return on_own_inputs if on_own_inputs and has_new_seed else over_seeds
        is_unseeded = isinstance(explanation, RandomInputs) and not explanation.is_seeded
        if is_unseeded and (by_sweep := self._overruled_by_sweep(over_seeds)):
            return by_sweep
        if over_seeds.result is not BaseResult.WORSE and (
            yield from self._inputs_may_follow_folder(over_seeds)
        ):
            problem = Problem(Reason.INPUTS_MAY_FOLLOW_FOLDER)
            return Baseline(BaseResult.UNDECIDED, problem, series=over_seeds.series)
        # Where the other seeds show that the sides draw the same inputs, the change has broken CI's.
        if over_seeds.is_identical:
            return replace(on_own_inputs, series=over_seeds.series)
        return replace(over_seeds, base_does_better=True)

    def may_have_gained_a_seed(self) -> bool:
        ledger = self.investigation.ledger
        return own_inputs.may_have_gained_a_seed(ledger, self.explanation, self.base, self.cold)

    def _overruled_by_sweep(self, over_seeds: Baseline) -> Baseline | None:
        """Return the answer for an unseeded test on which the base did better from CI's random state.

        Return None if both sides are shown to draw the same inputs, so that the sweep overrules nothing.
        """
        change, base = self._replays()
        if over_seeds.is_identical and not own_inputs.took_other_entropy(change, base):
            return None
        if not over_seeds.clears or self._base_passed_by_luck(over_seeds, change, base):
            return over_seeds
        # On the same inputs, the change may be unlucky in its rounding, or wrong where few inputs reach.
        return Baseline(
            BaseResult.UNDECIDED, Problem(Reason.ONLY_CIS_INPUTS_DIFFER), series=over_seeds.series
        )

    def _base_passed_by_luck(self, over_seeds: Baseline, change: Sample, base: Sample) -> bool:
        """Return whether the base passed only by having other inputs than CI, and can miss by as much."""
        ledger = self.investigation.ledger
        # Identical sides share one spread, of which the change has more runs.
        runs = ledger.runs_of(over_seeds.series and over_seeds.series.on(Revision.CHANGE))
        is_within_tail = runs is None or not over_seeds.is_identical or reaches(runs, change.worst)
        return is_within_tail and not own_inputs.base_had_ci_inputs(ledger, change, base, over_seeds.series)

    def _replays(self) -> tuple[Sample, Sample]:
        """Return the change's and the base's results of the failing trial."""
        ledger, failing = self.investigation.ledger, self.explanation.failing
        assert failing
        trial = replace(failing.trial, fresh=False, locate=(), cold=self.cold)
        change, base = (
            joined(ledger.results_of(replace(trial, revision=side))) for side in (Revision.CHANGE, self.base)
        )
        return change, base

    def _inputs_may_follow_folder(self, over_seeds: Baseline) -> Steps[bool]:
        """Return whether the base may have other inputs only because it lies in another folder.

        That happens under a seed that is made from a path. If the change itself gave the test its inputs, a
        copy of the change in another folder has them too.
        """
        investigation, failing = self.investigation, self.explanation.failing
        if not (failing and (sides := investigation.ledger.sides_of(over_seeds.series))):
            return False
        change_sweep, base_sweep = sides
        trial = replace(failing.trial, fresh=False, locate=())
        change, base = map(joined, (yield from self._paired(trial, 1)))
        # Other values from the same seeds show that the change has moved the stream.
        may_have_moved = any(run.own_seeds for run in change_sweep.runs) and not over_seeds.is_identical
        has_other_values = comparison.has_other_expected_values(change, base) and not may_have_moved
        if not (has_other_values or comparison.has_other_own_seeds(change_sweep, base_sweep)):
            return False
        if not investigation.context.history:
            return True
        copy = yield from investigation.run(Role.CHECK, trial.on(Variant()))
        return not (copy.always_fails and (change.varies or comparison.is_identical(change, copy)))

    def _with_new_examples(self, on_example: Baseline) -> Steps[Baseline]:
        """Check the answer from CI's Hypothesis example on new examples.

        Hypothesis chose CI's example as the simplest that the change fails, so it is no fair sample. A near
        miss there may be the change's bad luck, and a failure that the base shares may hide a worse one.
        """
        is_worse, failing = on_example.result is BaseResult.WORSE, self.explanation.failing
        if not (on_example.result is BaseResult.NO_WORSE or (is_worse and self._is_small_miss())):
            return on_example
        template = failing.trial if failing else self.investigation.alone
        sweep = yield from sweep_of(self.investigation, replace(template, new_examples=True))
        on_new_examples = yield from self._over_series(sweep)
        if on_new_examples.result is not BaseResult.NO_WORSE:
            return on_new_examples
        if is_worse and not on_new_examples.is_identical:
            return Baseline(
                BaseResult.UNDECIDED, Problem(Reason.ONLY_EXAMPLE_DIFFERS), series=on_new_examples.series
            )
        return on_example

    def _is_settled(self, on_own_inputs: Baseline) -> bool:
        """Return whether the answer on the test's own inputs is final, so that no sweep could change it."""
        if isinstance(self.explanation, RandomInputs) or on_own_inputs.result is BaseResult.UNDECIDED:
            return on_own_inputs.result is BaseResult.NOT_COMPARED
        # Other inputs can move a near miss across its bound, and another order of a set can move any.
        may_be_bad_luck = isinstance(self.explanation, HashSeed) or self._is_small_miss()
        return on_own_inputs.result is not BaseResult.WORSE or not may_be_bad_luck

    def _is_small_miss(self) -> bool:
        failing, in_ci = self.explanation.failing, self.investigation.case.failure
        return comparison.is_small_miss(in_ci.kind, failing.worst if failing else in_ci.measurement)

    def _sweep(self) -> Steps[Series | None]:
        """Return the series to compare the sides over, or None if no sweep reaches the test's inputs."""
        investigation, series, failing = self.investigation, self.explanation.series, self.explanation.failing
        if series and (series.over_seeds or series.over_hash_seeds):
            return series
        if self.explanation.sweep_problem or not (
            investigation.abilities.seeds and investigation.solo.is_random
        ):
            return None
        sweep = yield from sweep_of(investigation, failing.trial if failing else investigation.alone)
        runs = yield from extend(investigation, sweep, FIRST_LOOK)
        # After a polluter, all seeds may well fail.
        problem = runs.invalid_reason if failing else sweep_problem(investigation, runs)
        return sweep if runs.varies and not problem else None

    def _inputs_may_differ(self, on_base: Series | None) -> bool:
        """Return whether the sides may have other inputs that no sweep reaches, and the miss is small.

        The expected values show in some cases whether the inputs differ.
        """
        ledger, failing = self.investigation.ledger, self.explanation.failing
        may_draw_unseen = any(
            attempt.has_unswept_randomness for entry in ledger for attempt in entry.sample.runs
        )
        if not self._is_small_miss():
            return False
        if on_base and on_base.over_seeds:
            sides = ledger.sides_of(on_base)
            return may_draw_unseen and not (sides and comparison.has_same_expected_values(*sides))
        replays = (
            ledger.results_of(replace(failing.trial, revision=self.base, cold=self.cold)) if failing else []
        )
        return may_draw_unseen or any(
            comparison.has_other_expected_values(failing, sample) for sample in replays if failing
        )

    def _on_same_trial(self, failing: Sample) -> Steps[Baseline]:
        """Compare the sides on a failing trial: in one process each if they agree, and else in several."""
        trial = replace(failing.trial, fresh=False, locate=())
        change_samples, base_samples = yield from self._paired(trial, 1)
        if not comparison.is_identical(change_samples[0], base_samples[0]) and not _unusable(
            base_samples[0], change_samples[0]
        ):
            change_samples, base_samples = yield from self._paired(trial, PROCESSES)
        change, base = joined(change_samples), joined(base_samples)
        if unusable := _unusable(base, change) or _unusable(change, failing):
            return unusable
        if len(change.all_failures) == len(change.runs) and not base.all_failures:
            return ONLY_THE_CHANGE_FAILS
        if comparison.is_identical(change, base) or not change.all_failures:
            return _unless_it_fails_differently(change, base, IDENTICAL)
        if len(base.all_failures) < len(base.runs) or not comparison.has_same_bound(change, base):
            return _undecided(change, base)
        rise = comparison.rise(change_samples, base_samples)
        if rise <= 1 + SAME_ERROR:
            return _unless_it_fails_differently(change, base, Baseline(BaseResult.NO_WORSE))
        return Baseline(BaseResult.WORSE) if rise > CLEARLY_WORSE else _undecided(change, base)

    def _paired(self, trial: Trial, processes: int) -> Steps[tuple[list[Sample], list[Sample]]]:
        return paired(self.investigation, replace(trial, cold=self.cold), processes, self.base)

    def _over_series(self, series: Series) -> Steps[Baseline]:
        """Compare the sides over a series, after the base's first 25, 50 and 100 runs."""
        investigation, failing = self.investigation, self.explanation.failing
        series = replace(series, template=replace(series.template, cold=self.cold))
        on_change, on_base = series.on(Revision.CHANGE), series.on(self.base)
        for look in (FIRST_LOOK, 50, FULL_SIZE):
            change = yield from extend(investigation, on_change, look)
            base = yield from extend(investigation, on_base, look, self._at_worst_seeds(on_base, change))
            if unusable := _unusable(base, change) or _unusable(change, base):
                return unusable
            if not comparison.is_worse(change, base) and not base.outcome.contamination:
                change = yield from extend(investigation, on_change)
            if comparison.is_worse(change, base):
                if series.per_process or (yield from self._is_worse_in_every_process(series, change)):
                    return Baseline(BaseResult.WORSE, series=on_base)
                return (yield from self._over_series(replace(series, per_process=True)))
            if pairs := (yield from self._identical_pairs(series, change, base)):
                # Under a bound that the change has tightened, the same errors pass on the base.
                base_does_better = any(one.failure and not other.failure for one, other in pairs)
                in_ci = investigation.case.failure.measurement
                base_does_better = base_does_better or comparison.passes_under_bases_bound(in_ci, pairs)
                same = Baseline(
                    BaseResult.NO_WORSE, is_identical=True, base_does_better=base_does_better, series=on_base
                )
                return _unless_it_fails_differently(change, base, same)
            is_within_tail = failing is None or reaches(base, failing.worst)
            if base.outcome.contamination or (is_within_tail and comparison.is_no_worse(change, base)):
                return _unless_it_fails_differently(
                    change, base, Baseline(BaseResult.NO_WORSE, series=on_base)
                )
        return replace(_undecided(change, base), series=on_base)

    def _at_worst_seeds(self, on_base: Series, change: Sample) -> list[Question]:
        """Return what `_identical_pairs` will ask of the base, if the sides are expected to be identical."""
        seeds = _worst_seeds(change, without=seeds_of(change.runs)[:FIRST_LOOK])
        is_wanted = seeds and self.investigation.replayed and not on_base.per_process
        return [Question(Role.CHECK, replace(on_base.template, seeds=seeds))] if is_wanted else []

    def _is_worse_in_every_process(self, series: Series, change: Sample) -> Steps[bool]:
        """Return whether each of several processes on the change does worse than all of those on the base.

        A series in one process is only one observation of what that process has decided, such as a tuning.
        """
        count = max(2, size_of(self.investigation, series) // 10)
        seeds = seeds_of([*worst_first(change.runs)[:2], *change.runs])[:count]
        trial = (
            replace(series.template, seeds=seeds)
            if seeds
            else replace(series.template, repeats=2 * count + 1)
        )
        on_change, on_base = yield from self._paired(trial, PROCESSES)
        means = [
            [comparison.mean_ratio(sample) for sample in side if sample.runs] for side in (on_change, on_base)
        ]
        return all(len(side) >= PROCESSES for side in means) and min(means[0]) > max(means[1])

    def _identical_pairs(self, series: Series, change: Sample, base: Sample) -> Steps[list[comparison.Pair]]:
        """Return the sides' runs in pairs if all of them are identical, and otherwise an empty list.

        A change that hurts rare inputs shows at its worst seeds, so the base runs those too if it has not
        yet.
        """
        if not comparison.is_identical(change, base):
            return []
        seeds = _worst_seeds(change, without=seeds_of(base.runs))
        batches = [(seed,) for seed in seeds] if series.per_process else [seeds]
        for batch in filter(None, batches):
            base += yield from self.investigation.run_once(Role.CHECK, replace(base.trial, seeds=batch))
        if base.invalid_reason or not comparison.is_identical(change, base):
            return []
        return comparison.at_same_seeds(change, base) or [(change.runs[0], base.runs[0])]


def _worst_seeds(change: Sample, without: Collection[int]) -> tuple[int, ...]:
    return tuple(
        seed for seed in seeds_of(worst_first(change.runs)[:WORST_SEEDS_TO_MATCH]) if seed not in without
    )


def _unusable(side: Sample, other: Sample) -> Baseline | None:
    """Return a result without an answer if `side` has no runs that can be compared with those of `other`."""
    if not side.invalid_reason and (side.attempts or not other.attempts):
        return None
    if side.invalid_reason and side.invalid_reason.reason is Reason.MISSING:
        return Baseline(BaseResult.NOT_COMPARED, is_new_test=True)
    return Baseline(BaseResult.NOT_COMPARED, side.invalid_reason or side.problem)


def _unless_it_fails_differently(change: Sample, base: Sample, no_worse: Baseline) -> Baseline:
    """Return `no_worse`, unless the change has other symptoms or other mismatches than the base."""
    if comparison.has_new_symptoms(change, base):
        return Baseline(BaseResult.UNDECIDED, Problem(Reason.FAILS_DIFFERENTLY))
    if comparison.has_larger_misses(change, base):
        return Baseline(BaseResult.UNDECIDED, Problem(Reason.OTHER_ELEMENTS_WORSE))
    if comparison.has_other_mismatches(change, base):
        return Baseline(BaseResult.UNDECIDED, Problem(Reason.OTHER_ELEMENTS_MISS))
    return no_worse


def _undecided(change: Sample, base: Sample) -> Baseline:
    """Return an undecided result, with the reason that fits the runs."""
    usual = without_rare_outliers(change)
    if usual != change and comparison.is_no_worse(usual, without_rare_outliers(base)):
        return Baseline(BaseResult.UNDECIDED, Problem(Reason.ONLY_OUTLIERS_DIFFER))
    reason = Reason.TOO_CLOSE_TO_CALL if comparison.has_same_bound(change, base) else Reason.BOUND_EDITED
    return Baseline(BaseResult.UNDECIDED, Problem(reason))
