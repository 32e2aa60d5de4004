"""Checks that the whole test passes in CI's order on inputs that pass alone. A flake excuses only itself."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import cycle, islice, permutations

from flaky_numeric.diagnosis.base.paired import PROCESSES, fails_alike_on_base
from flaky_numeric.diagnosis.base.rest_of_test import may_stop_early
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.comparison import has_larger_error, is_small_miss
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status, not_run
from flaky_numeric.diagnosis.evidence.explanations import NOISE, Constant, Nondeterminism, Unreproduced
from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import SAME_ERROR, Sample, predecessors_of
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.trials import Attempt, Trial
from flaky_numeric.probe.protocol.measurement import badness

# Where no input decides, a test that fails half of its runs fails this many in a row once in 1,024 tries.
MAX_TRIES = 10


def needs_a_pass_in_order(investigation: Investigation, evidence: Evidence) -> bool:
    """Return whether CI's earlier tests may fail the test in a way that no trial could have shown."""
    explanation, predecessors = evidence.explanation, investigation.predecessors_in_ci
    passes = [run for _, run in passes_alone(evidence)]
    # A test that never passes is not flaky, and the comparison with the base knows what that hides.
    if not (isinstance(explanation, (*NOISE, Constant)) and predecessors and passes):
        return False
    replays = evidence.ledger.samples(Role.CI_ORDER, Role.SERIES)
    if evidence.ledger.controls.get(Control.NOISE_IN_CI_ORDER, PASSED) != PASSED or any(
        _is_a_pass_after(predecessors, sample) and not has_larger_error(sample.runs[0], passes)
        for sample in replays
    ):
        return False
    # CI's own error, or a series in CI's order, accounts for the check at which CI stopped and for no other.
    has_no_series = not explanation.series or explanation.series.over_hash_seeds
    is_open = isinstance(explanation, NOISE) and has_no_series and not evidence.has_ci_error
    has_gone_on = evidence.ledger.controls.get(Control.LATER_CHECKS) == PASSED and evidence.has_ci_error
    return is_open or (had_more_to_check(investigation, evidence) and not has_gone_on)


def _is_a_pass_after(predecessors: tuple[str, ...], sample: Sample) -> bool:
    """Return whether the sample's first run passed after the predecessors, with its module as they left it.

    A later run, or one in a module that was imported again, finds less of what they left.
    """
    is_as_left = sample.trial.seed_imports or not sample.trial.seeds
    has_passed = bool(sample.attempts) and sample.outcome.attempts[0].status == "passed"
    return has_passed and is_as_left and set(predecessors) <= set(predecessors_of(sample))


def had_more_to_check(investigation: Investigation, evidence: Evidence) -> bool:
    """Return whether the test has checks for which CI's own error does not account."""
    if evidence.case.failed.in_one_attempt:
        return True
    # CI's traceback may lack frames, so it counts only where no rerun has failed.
    if reruns := [run for entry in evidence.ledger.on_change for run in entry.sample.failed]:
        return may_stop_early(investigation, reruns[:1])
    return investigation.has_later_checks


def check_passing_inputs(investigation: Investigation, evidence: Evidence) -> Steps[ControlResult]:
    """Run the control, on the safest inputs first. Only a small miss that may be noise gets another try."""
    predecessors = investigation.predecessors_in_ci
    is_up_to_chance = isinstance(evidence.explanation, Nondeterminism | Unreproduced)
    passes = passes_alone(evidence)
    for alone, run_alone in islice(cycle(passes), MAX_TRIES):
        trial = investigation.after(predecessors, alone)
        if not investigation.has_time_for(trial):
            return not_run(Problem(Reason.TOO_SLOW))
        in_order = yield from investigation.run(Role.CHECK, trial)
        if in_order.always_passes:
            usual = [run for _, run in passes] if is_up_to_chance else [run_alone]
            return (yield from _check_errors(investigation, in_order, alone, usual))
        if not in_order.all_failures:
            return not_run(in_order.problem)
        if not _may_be_noise(in_order.all_failures[0]):
            break
        # A seed that governs the imports too may give other inputs than it did in the sweep.
        if not is_up_to_chance and (yield from investigation.passes_every_time(Role.CHECK, alone, 1)):
            break
    return ControlResult(
        Status.FAILED, in_order.problem, (yield from fails_alike_on_base(investigation, in_order))
    )


def _check_errors(
    investigation: Investigation, in_order: Sample, alone: Trial, usual: Sequence[Attempt]
) -> Steps[ControlResult]:
    """Accept a pass in CI's order only if errors of its size also come alone or on the base.

    Safe inputs still pass when precision is lost, but others may then fail.
    """
    run, others = in_order.runs[0], list(usual)
    runs_alone: list[Attempt] = []
    on_base = [investigation.on_base(in_order.trial)] if investigation.context.has_base else []
    # The test runs alone again, since a seed that governs the imports too may give other inputs than in the
    # sweep.
    for trial in (alone, *on_base, *[alone] * (PROCESSES - 1), *[in_order.trial] * (PROCESSES - 1)):
        # Only noise earns another try in CI's order. A rise that comes and goes would be tried away.
        if not has_larger_error(run, others) or (trial is in_order.trial and not _is_noisy(runs_alone)):
            break
        if not investigation.has_time_for(trial):
            return not_run(Problem(Reason.TOO_SLOW))
        sample = yield from investigation.run(Role.CHECK, trial)
        if trial is in_order.trial:
            run = sample.runs[0] if sample.always_passes else run
        elif not sample.outcome.contamination:
            others += sample.runs
            runs_alone += sample.runs if trial is alone else ()
    return (
        ControlResult(Status.FAILED, Problem(Reason.ERROR_GROWS)) if has_larger_error(run, others) else PASSED
    )


def _is_noisy(runs: Sequence[Attempt]) -> bool:
    """Return whether an error moves by more than its last digits between runs on the same inputs."""
    return any(has_larger_error(one, [other], by=SAME_ERROR) for one, other in permutations(runs, 2))


def _may_be_noise(run: Attempt) -> bool:
    return run.failure is not None and is_small_miss(run.failure.kind, run.measurement)


def passes_alone(evidence: Evidence) -> list[tuple[Trial, Attempt]]:
    """Return the runs that passed alone, the safest first, each after a trial that has its inputs."""
    series = evidence.explanation.series
    passes = [
        (entry, run)
        for entry in evidence.ledger.on_change
        if entry.role in (Role.ALONE, Role.SERIES, Role.HASH_SEED) and not predecessors_of(entry.sample)
        for run in entry.sample.attempts
        if not run.failure
    ]
    of_the_series = [
        (entry, run) for entry, run in passes if entry.role is Role.HASH_SEED or entry.series == series
    ]
    safest_first = sorted(of_the_series or passes, key=lambda candidate: badness(candidate[1].measurement))
    return [(_on_inputs_of(run, entry.sample.trial), run) for entry, run in safest_first]


def _on_inputs_of(run: Attempt, template: Trial) -> Trial:
    """Return the template as a trial of one run, with the seed or the random state of `run`."""
    trial = replace(template, repeats=1, fresh=False, cold=False, locate=())
    if run.seed is None:
        return replace(trial, random_states={run.test: run.random_state} if run.random_state else {})
    # Without `seed_imports` the test's module is imported again, and loses what the earlier tests left in it.
    return replace(trial, seeds=(run.seed,), seed_imports=True)
