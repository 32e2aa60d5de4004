"""Finds out whether inputs or chance decide the result of a test that can fail with no predecessor."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.comparison import mean_ratio
from flaky_numeric.diagnosis.evidence.explanations import Constant, Explanation, Nondeterminism, RandomInputs
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.reach import reaches
from flaky_numeric.diagnosis.evidence.samples import (
    MATERIAL_MOVE,
    Sample,
    error_in_ci,
    error_varies_materially,
    has_error,
    seeds_of,
    worst_first,
)
from flaky_numeric.diagnosis.experiments.alone import ALONE_RUNS
from flaky_numeric.diagnosis.experiments.per_process import MAX_PROCESSES_IF_DIFFERING, try_other_processes
from flaky_numeric.diagnosis.investigation import CHEAP_REPLAY_SECONDS, Investigation, Steps, Stop
from flaky_numeric.diagnosis.series import (
    FIRST_LOOK,
    FULL_SIZE,
    extend,
    repeats_of,
    seconds_per_run,
    size_of,
    sweep_of,
    sweep_problem,
    with_seeded_imports,
)
from flaky_numeric.model.trials import Trial, as_in_ci
from flaky_numeric.probe.protocol.records import RandomState

CONFIRMATIONS = 3
DETERMINISTIC = {"torch.deterministic_algorithms": "on"}
FIXED_WORKSPACE = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def try_scanned_seeds(investigation: Investigation) -> Steps[Explanation | None]:
    """Sweep the seeds with which a scan made the test fail, even if the test sets a seed of its own."""
    if not (seeds := investigation.case.scanned_seeds):
        return None
    series = yield from sweep_of(investigation, investigation.alone)
    runs = yield from extend(investigation, series, max(FULL_SIZE, len(seeds)))
    if not runs.failed:
        raise Stop(runs.problem or Problem(Reason.ONLY_IN_THE_SCAN))
    return (yield from explain_without_predecessors(investigation, None, series=series))


def explain_failure_alone(investigation: Investigation) -> Steps[Explanation | None]:
    """Explain a test that has failed in its first trials, with no predecessor."""
    solo = investigation.solo
    if not solo.has_failed:
        return None
    if solo.is_seeded and solo.alone.always_fails:
        return (yield from explain_without_predecessors(investigation, solo.alone))
    stream_moved = bool(solo.replayed) and solo.is_seeded
    return (yield from explain_without_predecessors(investigation, solo.replayed, stream_moved))


def try_recorded_random_state(investigation: Investigation) -> Steps[Explanation | None]:
    """Explain a test that fails alone from the random state that it had in CI."""
    state = investigation.case.failed.random_state
    return (yield from try_random_state(investigation, state)) if state else None


def try_quick_sweep(investigation: Investigation) -> Steps[Explanation | None]:
    """Explain an unseeded test whose other seeds give misses like CI's.

    This comes before the search for predecessors only if it costs less than a replay of CI's order.
    """
    case, solo = investigation.case, investigation.solo
    series = repeats_of(investigation, investigation.alone)
    replay = max(CHEAP_REPLAY_SECONDS, case.earlier_seconds)
    is_quick = size_of(investigation, series) * seconds_per_run(investigation, series) <= replay
    if solo.is_seeded or knows_ci_inputs(investigation) or not (is_quick and investigation.abilities.seeds):
        return None
    runs = yield from extend(investigation, (yield from sweep_of(investigation, investigation.alone)))
    is_like_ci = runs.failed and reaches(runs, case.failure.measurement)
    return (yield from explain_without_predecessors(investigation, None)) if is_like_ci else None


def knows_ci_inputs(investigation: Investigation) -> bool:
    """Return whether a record has all the random state that an unseeded test draws its inputs from."""
    solo = investigation.solo
    return bool(investigation.case.failed.random_state) and not (solo.uses_entropy or solo.draws_on_import)


def try_random_state(investigation: Investigation, state: RandomState) -> Steps[Explanation | None]:
    """Explain a test that fails alone from that random state, so that no test is blamed for its draws."""
    case, solo = investigation.case, investigation.solo
    if not (solo.has_entropy_in(state) or (solo.draws and solo.moved(state))):
        return None
    restored = yield from investigation.run_once(
        Role.RANDOM_STATE, replace(investigation.alone, random_states={case.test: state})
    )
    if not restored.failed:
        return None
    for _ in range(ALONE_RUNS - 1):
        restored += yield from investigation.run(Role.RANDOM_STATE, restored.trial)
    error = error_in_ci(case)
    may_be_ci_error = error is None or restored.varies or has_error(restored.failed[0], error)
    if knows_ci_inputs(investigation) and not may_be_ci_error:
        # CI's inputs fail the test, yet something else added to CI's error.
        return None
    return (yield from explain_without_predecessors(investigation, restored, stream_moved=solo.is_seeded))


def series_for(investigation: Investigation) -> Steps[Series]:
    """Return a sweep, or repeats if no seed reaches the test or its fixed inputs give varying results."""
    solo = investigation.solo
    is_fixed = solo.is_seeded and error_varies_materially(solo.same_input_runs)
    if investigation.abilities.seeds and solo.is_random and not is_fixed:
        return (yield from sweep_of(investigation, investigation.alone))
    return repeats_of(investigation, investigation.alone)


def explain_without_predecessors(
    investigation: Investigation,
    on_ci_inputs: Sample | None,
    stream_moved: bool = False,
    series: Series | None = None,
) -> Steps[Explanation]:
    """Explain a failure by random inputs, by nondeterminism or as constant, or else raise `Stop`.

    `on_ci_inputs` has the test's failing runs on CI's own inputs, where those are known.
    """
    solo = investigation.solo
    series = series or (yield from series_for(investigation))
    is_noisy = error_varies_materially(solo.same_input_runs)
    runs, problem = solo.alone, None
    if series.over_seeds or is_noisy or not solo.alone.always_fails or not investigation.abilities.state:
        runs = yield from extend(investigation, series, FIRST_LOOK)
        runs = runs if runs.always_fails else (yield from extend(investigation, series))
        problem = sweep_problem(investigation, runs) if series.over_seeds else runs.invalid_reason
    seeds = () if problem else seeds_of(worst_first(runs.failed))
    if seeds and not on_ci_inputs and solo.can_repeat:
        repeated = replace(series.template, seeds=seeds[:1], repeats=solo.repeats)
        again = yield from investigation.run(Role.SAME_INPUTS, repeated)
        is_noisy = is_noisy or error_varies_materially(again)
    if seeds and not (is_noisy or series.per_process or solo.alone.always_fails):
        yield from _check_sweep(investigation, series, runs)

    # Several processes have repeated CI's error, which leaves only the seed to tell passes from failures.
    is_same_in_any_process = bool(solo.replayed) and series.over_seeds and not runs.always_fails
    if not (is_noisy or is_same_in_any_process) and (
        per_process := (yield from _in_other_processes(investigation, series, runs, on_ci_inputs))
    ):
        return per_process
    failing = on_ci_inputs if on_ci_inputs and on_ci_inputs.always_fails else None
    if solo.alone.always_fails and (problem or runs.always_fails):
        pinned = failing or replace(solo.alone, trial=solo.alone.pinned)
        return Constant(failing=pinned, command=solo.command, sweep_problem=problem)
    if problem and not stream_moved:
        raise Stop(problem)
    if is_noisy or not series.over_seeds:
        return (yield from _nondeterminism(investigation, series, runs))
    candidates = [replace(series.template, seeds=(seed,)) for seed in seeds[:CONFIRMATIONS]]
    if solo.alone.always_fails and solo.is_seeded:
        command = solo.command
    else:
        command = yield from _confirmed_command(
            investigation, [*candidates, *([as_in_ci(investigation.case)] if on_ci_inputs else [])]
        )
    return RandomInputs(
        failing=failing,
        series=None if problem else series,
        sweep_problem=problem,
        command=command,
        stream_moved=stream_moved,
        is_seeded=solo.is_seeded,
        has_unseeded_child=solo.has_unseeded_child,
    )


def _in_other_processes(
    investigation: Investigation, series: Series, runs: Sample, on_ci_inputs: Sample | None
) -> Steps[Explanation | None]:
    """Return an explanation if the same inputs give other results in other processes.

    Many runs in one process are only one observation of whatever that process has decided.
    """
    solo = investigation.solo
    if on_ci_inputs or not series.over_seeds or (not runs.varies and solo.is_seeded):
        seen = on_ci_inputs or solo.alone
        return (yield from try_other_processes(investigation, seen.trial, seen))
    worst = worst_first(runs.attempts)[:1]
    trial = replace(series.template, seeds=seeds_of(worst))
    found = yield from try_other_processes(investigation, trial, replace(runs, attempts=tuple(worst)))
    if isinstance(found, Nondeterminism) and solo.draws_on_import and not series.template.seed_imports:
        # It may only be that a conftest draws some of the inputs, unseeded.
        with_imports = with_seeded_imports(series)
        runs = yield from extend(investigation, with_imports)
        if runs.failed and not (yield from _in_other_processes(investigation, with_imports, runs, None)):
            seeds = seeds_of(runs.failed)[:CONFIRMATIONS]
            failing = [replace(with_imports.template, seeds=(seed,)) for seed in seeds]
            command = yield from _confirmed_command(investigation, failing)
            return RandomInputs(series=with_imports, command=command)
    return found


def _check_sweep(investigation: Investigation, sweep: Series, runs: Sample) -> Steps[None]:
    """Raise `Stop` unless the sweep's worst seed does as badly in a process of its own.

    If it does not, the runs before it in the sweep were the cause.
    """
    worst = replace(runs, attempts=tuple(worst_first(runs.attempts)[:1]), other_failures=())
    # An autotuner may take many processes to make the sweep's choice again.
    for turn in range(MAX_PROCESSES_IF_DIFFERING):
        # The first is fresh, and so also confirms the command that will be printed.
        trial = replace(sweep.template, seeds=seeds_of(worst.attempts), fresh=not turn)
        by_itself = yield from investigation.run(Role.CHECK, trial)
        if by_itself.runs and mean_ratio(by_itself) >= mean_ratio(worst) - MATERIAL_MOVE:
            return
    raise Stop(Problem(Reason.WORSE_WHEN_REPEATED))


def _nondeterminism(investigation: Investigation, series: Series, runs: Sample) -> Steps[Nondeterminism]:
    """Return the explanation with a confirmed command, after trying torch's deterministic algorithms."""
    solo = investigation.solo
    if not solo.can_repeat:
        return Nondeterminism(series=series, command=solo.command)
    seeds = seeds_of(worst_first(runs.failed))[:1]
    repeated = replace(series.template, seeds=seeds, repeats=size_of(investigation, series))
    command = yield from _confirmed_command(investigation, [repeated] * CONFIRMATIONS)
    if "torch" in solo.alone.outcome.versions:
        trial = replace(repeated, repeats=solo.repeats, settings=DETERMINISTIC, environment=FIXED_WORKSPACE)
        yield from investigation.run(Role.DETERMINISTIC, trial)
    return Nondeterminism(series=series, command=command)


def _confirmed_command(investigation: Investigation, candidates: list[Trial]) -> Steps[str | None]:
    """Return the command of the first candidate that fails the test in a fresh process, or raise `Stop`."""
    for trial in candidates:
        wanted = replace(trial, fresh=True, all_gpus=investigation.alone.all_gpus)
        fresh = investigation.ledger.latest(Role.CHECK, wanted)
        if (fresh and fresh.failed) or (fresh := (yield from investigation.run(Role.CHECK, wanted))).failed:
            return fresh.outcome.command
    raise Stop(Problem(Reason.NOT_CONFIRMED))
