"""Runs the last experiments, for a test that has failed neither alone nor after any predecessors."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Explanation, Unknown, Unreproduced
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import predecessors_of, seeds_of
from flaky_numeric.diagnosis.experiments.leaked_settings import force, left_changed
from flaky_numeric.diagnosis.experiments.per_process import try_other_processes
from flaky_numeric.diagnosis.experiments.randomness import (
    explain_without_predecessors,
    knows_ci_inputs,
    series_for,
)
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.diagnosis.series import SHARE_OF_BUDGET, extend, repeats_of, sweep_problem, trial_for_runs
from flaky_numeric.model.trials import as_in_ci

FRESH_RUNS = 3
SEEDS_IN_A_BATCH = 1_000
MAX_SEEDS = 20_000


def try_rare_failure(investigation: Investigation) -> Steps[Explanation | None]:
    """Explain a test that fails alone on a rare seed, in a rare run, or in some processes."""
    series = yield from _series(investigation)
    runs = yield from extend(investigation, series)
    if runs.failed and not (series.over_seeds and sweep_problem(investigation, runs)):
        stream_moved = _is_stream_moved(investigation)
        return (yield from explain_without_predecessors(investigation, None, stream_moved, series))
    fixed = replace(series.template, seeds=(0,)) if series.over_seeds else series.template
    return (yield from try_other_processes(investigation, fixed))


def _series(investigation: Investigation) -> Steps[Series]:
    """Return a sweep, or repeats for a test that had its own seed in CI too, where seeds show nothing."""
    if investigation.solo.is_seeded and not _is_stream_moved(investigation):
        return repeats_of(investigation, investigation.alone)
    return (yield from series_for(investigation))


def _is_stream_moved(investigation: Investigation) -> bool:
    """Return whether CI's order gives the test other inputs than it has alone, and no record says which."""
    solo, replays = investigation.solo, investigation.ledger.samples(Role.CI_ORDER)
    is_moved = any(solo.moved(attempt.random_state) for replay in replays for attempt in replay.attempts)
    return is_moved and solo.is_seeded and not solo.own_seeds and not knows_ci_inputs(investigation)


def confirm_not_reproduced(investigation: Investigation) -> Steps[Unreproduced | Unknown]:
    """Check that no rerun has failed, and rule out the settings that CI's order left changed."""
    case, ledger = investigation.case, investigation.ledger
    replays = ledger.samples(Role.CI_ORDER)
    if failed := [sample for sample in ledger.samples(Role.SEARCH, Role.CI_ORDER) if sample.failed]:
        reason = Reason.RERUNS_DISAGREE if ledger.samples(Role.AFTER) else Reason.OTHER_ERROR_THAN_IN_CI
        return Unknown(problem=Problem(reason), suspects=min(map(predecessors_of, failed), key=len))
    if problem := next((replay.problem for replay in replays if replay.problem), None):
        return Unknown(problem=problem)
    # Forks share more than a hash seed, such as their addresses.
    yield from investigation.passes_every_time(
        Role.ALONE, replace(investigation.alone, fresh=True), FRESH_RUNS
    )
    if any(sample.failed for sample in ledger.samples(Role.ALONE, Role.RANDOM_STATE, Role.OTHER_PROCESS)):
        return Unknown(problem=Problem(Reason.RERUNS_DISAGREE))
    if problem := ledger.samples(Role.ALONE)[-1].invalid_reason:
        return Unknown(problem=problem)

    alone, ruled_out = replace(investigation.alone, random_states=as_in_ci(case).random_states), []
    changes = case.failed.changes or (replays[-1].outcome.changes if replays else ())
    for change in left_changed(investigation, changes):
        forced = yield from force(investigation, [change], alone)
        if forced.failed:
            problem = Problem(Reason.FAILS_ONLY_WHEN_FORCED, change.name)
            return Unknown(problem=problem, suspects=(change.set_by,) if change.set_by else ())
        ruled_out += [change] if forced.always_passes else []
    series = yield from _series(investigation)
    runs = yield from extend(investigation, series)
    problem = sweep_problem(investigation, runs) if runs.failed else None
    return Unreproduced(series=None if problem else series, sweep_problem=problem, ruled_out=tuple(ruled_out))


def find_failing_seed(investigation: Investigation, evidence: Evidence) -> Steps[Evidence | None]:
    """Sweep on until a seed fails, since a regression should come with a command that shows it."""
    if not isinstance(evidence.explanation, Unreproduced):
        return None
    series, seconds = evidence.explanation.series, investigation.context.budget * SHARE_OF_BUDGET
    taken = investigation.ledger.runs_of(series)
    if not (series and taken and series.over_seeds) or series.per_process:
        return None
    start, batch = len(taken.runs), len(taken.runs)
    while start < MAX_SEEDS and seconds > 0:
        runs = yield from investigation.run(Role.CHECK, trial_for_runs(series, range(start, start + batch)))
        if seeds := seeds_of(runs.failed):
            failing = replace(
                series.template, seeds=seeds[:1], fresh=True, all_gpus=investigation.alone.all_gpus
            )
            fresh = yield from investigation.run(Role.CHECK, failing)
            with_command = replace(evidence.explanation, command=fresh.outcome.command)
            return replace(evidence, explanation=with_command) if fresh.failed else None
        start += batch
        batch = min(2 * batch, SEEDS_IN_A_BATCH)
        seconds -= runs.outcome.seconds
    return None
