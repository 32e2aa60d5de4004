"""For a test that can fail with no predecessor: is it the inputs that decide, or chance, or nothing?"""

from dataclasses import replace

from flaky_numeric.diagnosis.alone import ALONE_RUNS
from flaky_numeric.diagnosis.comparison import level, reaches
from flaky_numeric.diagnosis.explanations import Constant, Explanation, Nondeterminism, RandomInputs
from flaky_numeric.diagnosis.investigation import Investigation, Steps, Stop
from flaky_numeric.diagnosis.ledger import Role, Series
from flaky_numeric.diagnosis.per_process import MAX_PROCESSES_IF_DIFFERING, decided_per_process
from flaky_numeric.diagnosis.problems import Problem, Reason
from flaky_numeric.diagnosis.samples import (
    MATERIAL_MOVE,
    Sample,
    error_in_ci,
    error_varies_materially,
    has_error,
    seeds_of,
    worst_first,
)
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
from flaky_numeric.model.results import RandomState
from flaky_numeric.model.trials import Trial, as_in_ci

CONFIRMATIONS = 3
# Below this, guessing costs more than replaying CI's order.
CHEAP_REPLAY_SECONDS = 5
DETERMINISTIC = {"torch.deterministic_algorithms": "on"}
FIXED_WORKSPACE = {"CUBLAS_WORKSPACE_CONFIG": ":4096:8"}


def seed_of_a_scan(investigation: Investigation) -> Steps[Explanation | None]:
    """A scan made it fail with a seed, so the sweep goes over that scan's seeds, even if it has its own."""
    if not (seeds := investigation.case.scanned_seeds):
        return None
    series = yield from sweep_of(investigation, investigation.alone)
    runs = yield from extend(investigation, series, max(FULL_SIZE, len(seeds)))
    if not runs.failed:
        raise Stop(runs.problem or Problem(Reason.ONLY_IN_THE_SCAN))
    return (yield from explain_without_predecessors(investigation, None, series=series))


def failure_alone(investigation: Investigation) -> Steps[Explanation | None]:
    """It failed in the first trials."""
    solo = investigation.solo
    if not solo.has_failed:
        return None
    has_own_inputs = solo.is_seeded and solo.alone.always_fails
    return (yield from explain_without_predecessors(investigation, solo.alone if has_own_inputs else None))


def recorded_random_state(investigation: Investigation) -> Steps[Explanation | None]:
    """It fails alone from the random state that it had in CI."""
    state = investigation.case.failed.random_state
    return (yield from from_random_state(investigation, state)) if state else None


def quick_sweep(investigation: Investigation) -> Steps[Explanation | None]:
    """It is unseeded, and other seeds give misses like CI's. Asked early if that costs less than a replay."""
    case, solo = investigation.case, investigation.solo
    series = repeats_of(investigation, investigation.alone)
    replay = max(CHEAP_REPLAY_SECONDS, case.earlier_seconds)
    is_quick = size_of(investigation, series) * seconds_per_run(investigation, series) <= replay
    if solo.is_seeded or knows_cis_inputs(investigation) or not (is_quick and investigation.abilities.seeds):
        return None
    runs = yield from extend(investigation, (yield from sweep_of(investigation, investigation.alone)))
    is_like_ci = runs.failed and reaches(runs, case.failure.measurement)
    return (yield from explain_without_predecessors(investigation, None)) if is_like_ci else None


def knows_cis_inputs(investigation: Investigation) -> bool:
    """Whether a record has all the random state that an unseeded test draws its inputs from."""
    solo = investigation.solo
    return bool(investigation.case.failed.random_state) and not (solo.uses_entropy or solo.draws_on_import)


def from_random_state(investigation: Investigation, state: RandomState) -> Steps[Explanation | None]:
    """If a random state alone fails it, no test is to blame for having drawn numbers."""
    case, solo = investigation.case, investigation.solo
    if not (solo.has_entropy_in(state) or (solo.draws and solo.moved(state))):
        return None
    restored = yield from investigation.run(
        Role.RANDOM_STATE, replace(investigation.alone, random_states={case.test: state})
    )
    if not restored.failed:
        return None
    for _ in range(ALONE_RUNS - 1):
        restored += yield from investigation.run(Role.RANDOM_STATE, restored.trial)
    error = error_in_ci(case)
    # CI's inputs fail it, yet something else added to CI's error.
    if knows_cis_inputs(investigation) and not (
        error is None or restored.varies or has_error(restored.failed[0], error)
    ):
        return None
    return (yield from explain_without_predecessors(investigation, restored, stream_moved=solo.is_seeded))


def series_for(investigation: Investigation) -> Steps[Series]:
    """Over seeds, unless the test has one set of inputs and their result is what varies."""
    solo = investigation.solo
    is_fixed = solo.is_seeded and error_varies_materially(solo.same_input_runs)
    if investigation.abilities.seeds and solo.is_random and not is_fixed:
        return (yield from sweep_of(investigation, investigation.alone))
    return repeats_of(investigation, investigation.alone)


def explain_without_predecessors(
    investigation: Investigation, own: Sample | None, stream_moved: bool = False, series: Series | None = None
) -> Steps[Explanation]:
    """`own` is the test failing on CI's own inputs, where those are known."""
    solo = investigation.solo
    series = series or (yield from series_for(investigation))
    is_noisy = error_varies_materially(solo.same_input_runs)
    runs, problem = solo.alone, None
    if series.over_seeds or is_noisy or not solo.alone.always_fails or not investigation.abilities.state:
        runs = yield from extend(investigation, series, FIRST_LOOK)
        runs = runs if runs.always_fails else (yield from extend(investigation, series))
        problem = sweep_problem(investigation, runs) if series.over_seeds else runs.invalid_reason
    seeds = () if problem else seeds_of(worst_first(runs.failed))
    if seeds and not own and solo.can_repeat:
        repeated = replace(series.like, seeds=seeds[:1], repeats=solo.repeats)
        again = yield from investigation.run(Role.SAME_INPUTS, repeated)
        is_noisy = is_noisy or error_varies_materially(again)
    if seeds and not (is_noisy or series.per_process or solo.alone.always_fails):
        yield from _check_sweep(investigation, series, runs)

    if not is_noisy and (per_process := (yield from _in_other_processes(investigation, series, runs, own))):
        return per_process
    failing = own if own and own.always_fails else None
    if solo.alone.always_fails and (problem or runs.always_fails):
        pinned = failing or replace(solo.alone, trial=solo.alone.pinned)
        return Constant(failing=pinned, command=solo.command, sweep_problem=problem)
    if problem and not stream_moved:
        raise Stop(problem)
    if is_noisy or not series.over_seeds:
        return (yield from _nondeterminism(investigation, series, runs))
    candidates = [replace(series.like, seeds=(seed,)) for seed in seeds[:CONFIRMATIONS]]
    if solo.alone.always_fails and solo.is_seeded:
        command = solo.command
    else:
        command = yield from confirmed(
            investigation, [*candidates, *([as_in_ci(investigation.case)] if own else [])]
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
    investigation: Investigation, series: Series, runs: Sample, own: Sample | None
) -> Steps[Explanation | None]:
    """Many runs in one process are one observation of whatever that process has decided."""
    solo = investigation.solo
    if own or not series.over_seeds or (not runs.varies and solo.is_seeded):
        return (yield from decided_per_process(investigation, (own or solo.alone).trial, own or solo.alone))
    worst = worst_first(runs.attempts)[:1]
    trial = replace(series.like, seeds=seeds_of(worst))
    found = yield from decided_per_process(investigation, trial, replace(runs, attempts=tuple(worst)))
    if isinstance(found, Nondeterminism) and solo.draws_on_import and not series.like.seed_imports:
        # It may only be that a conftest draws some of the inputs, unseeded.
        whole = with_seeded_imports(series)
        runs = yield from extend(investigation, whole)
        if runs.failed and not (yield from _in_other_processes(investigation, whole, runs, None)):
            failing = [replace(whole.like, seeds=(seed,)) for seed in seeds_of(runs.failed)[:CONFIRMATIONS]]
            return RandomInputs(series=whole, command=(yield from confirmed(investigation, failing)))
    return found


def _check_sweep(investigation: Investigation, sweep: Series, runs: Sample) -> Steps[None]:
    """Its worst seed must do as badly in a process of its own. If not, the runs before it were the cause."""
    worst = replace(runs, attempts=tuple(worst_first(runs.attempts)[:1]), other_failures=())
    # An autotuner may take many processes to make the sweep's choice again.
    for _ in range(MAX_PROCESSES_IF_DIFFERING):
        own = yield from investigation.run(Role.CHECK, replace(sweep.like, seeds=seeds_of(worst.attempts)))
        if own.runs and level(own) >= level(worst) - MATERIAL_MOVE:
            return
    raise Stop(Problem(Reason.WORSE_WHEN_REPEATED))


def _nondeterminism(investigation: Investigation, series: Series, runs: Sample) -> Steps[Nondeterminism]:
    solo = investigation.solo
    if not solo.can_repeat:
        return Nondeterminism(series=series, command=solo.command)
    seeds = seeds_of(worst_first(runs.failed))[:1]
    repeated = replace(series.like, seeds=seeds, repeats=size_of(investigation, series))
    command = yield from confirmed(investigation, [repeated] * CONFIRMATIONS)
    if "torch" in solo.alone.outcome.versions:
        trial = replace(repeated, repeats=solo.repeats, settings=DETERMINISTIC, environment=FIXED_WORKSPACE)
        yield from investigation.run(Role.DETERMINISTIC, trial)
    return Nondeterminism(series=series, command=command)


def confirmed(investigation: Investigation, candidates: list[Trial]) -> Steps[str | None]:
    """The command of the first candidate that fails the test in a fresh process."""
    for trial in candidates:
        fresh = yield from investigation.run(
            Role.CHECK, replace(trial, fresh=True, all_gpus=investigation.alone.all_gpus)
        )
        if fresh.failed:
            return fresh.outcome.command
    raise Stop(Problem(Reason.NOT_CONFIRMED))
