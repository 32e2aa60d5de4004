"""Runs the first trials of every failure: the test alone, and again on the same inputs."""

from dataclasses import replace

from flaky_numeric.diagnosis.evidence.controls import Control
from flaky_numeric.diagnosis.evidence.explanations import Unknown
from flaky_numeric.diagnosis.evidence.ledger import Role, Series
from flaky_numeric.diagnosis.evidence.samples import Sample, fingerprint, is_same_sequence
from flaky_numeric.diagnosis.evidence.solo import MAX_REPEATS, SoloBehaviour
from flaky_numeric.diagnosis.experiments.replayed import needs_a_full_sweep, trials_after_sweep
from flaky_numeric.diagnosis.investigation import Investigation, Question, Steps, Stop
from flaky_numeric.diagnosis.locate.precision import float64_trial
from flaky_numeric.diagnosis.series import size_of, trial_for_runs
from flaky_numeric.model.results import is_test
from flaky_numeric.model.trials import Trial

ALONE_RUNS = 3


def study_alone(investigation: Investigation, max_repeats: int = MAX_REPEATS) -> Steps[SoloBehaviour]:
    """Run the test alone and then repeated on the same inputs. Raise `Stop` if its runs are no evidence."""
    in_first_round = [sample for sample in investigation.ledger.samples(Role.ALONE) if sample.trial.fresh]
    alone = next(iter(in_first_round), None) or (
        yield from investigation.run(Role.ALONE, replace(investigation.alone, fresh=True))
    )
    if investigation.abilities.hides_gpus and (yield from _needs_all_gpus(investigation, alone)):
        investigation.alone = replace(investigation.alone, all_gpus=True)
        alone = yield from investigation.run(Role.ALONE, replace(investigation.alone, fresh=True))
    command = alone.outcome.command
    suspects = investigation.case.recorded_suspects
    # A lone suspect is usually the polluter, and the fresh process that confirms it is slow to start.
    likely_next = (
        [replace(investigation.after(suspects), fresh=True)]
        if alone.always_passes and len(suspects) == 1
        else []
    )
    replayed = investigation.replayed
    # The memory control, if it is still due, needs inputs that pass.
    has_enough = alone.always_passes or Control.MEMORY in investigation.ledger.controls
    for _ in range(0 if replayed and has_enough and _shows_how_it_is_seeded(replayed) else ALONE_RUNS - 1):
        if not alone.invalid_reason:
            alone += yield from investigation.run(Role.ALONE, investigation.alone, followed_by=likely_next)
    if alone.invalid_reason:
        raise Stop(alone.invalid_reason)

    solo, case = (
        SoloBehaviour(replace(alone, trial=investigation.alone), command, replayed),
        investigation.case,
    )
    if not (
        alone.attempts
        and investigation.abilities.state
        and is_test(case.test)
        and case.failure.kind in ("numeric", "other")
    ):
        return solo
    repeated = replace((replayed or solo.alone).pinned, repeats=min(solo.repeats, max_repeats))
    investigation.solo = solo
    runs = yield from _repeats_and_more(investigation, repeated)
    # Chance does not repeat itself. A test that leaves something behind for its next run does.
    is_own_polluter = bool(runs.varies or runs.other_failures) and is_same_sequence(
        runs, (yield from investigation.run(Role.SAME_INPUTS, repeated))
    )
    if is_own_polluter or runs.invalid_reason or not runs.attempts:
        return replace(
            solo, same_input_runs=replace(runs, attempts=runs.attempts[:1]) if runs.attempts else None
        )
    return replace(solo, same_input_runs=runs, can_repeat=True)


def _shows_how_it_is_seeded(replayed: Sample) -> bool:
    """Return whether the test has CI's inputs by itself, or nothing at all was seen to seed it."""
    return not (
        replayed.trial.random_states and (replayed.outcome.seeds_on_import or replayed.runs[0].own_seeds)
    )


def _repeats_and_more(investigation: Investigation, repeated: Trial) -> Steps[Sample]:
    """Run the repeats. Where a sweep is sure to follow, their process goes on to that and to a trace."""
    replay, replayed = investigation.ledger.replay, investigation.replayed
    if not (replay and replayed and needs_a_full_sweep(investigation, replay.on_base)):
        return (yield from investigation.run(Role.SAME_INPUTS, repeated))
    sweep = Series(investigation.alone, over_seeds=True)
    then = [Question(Role.SERIES, trial_for_runs(sweep, range(size_of(investigation, sweep))), sweep)]
    # It comes last, since compiled code may stay uncompiled once it has been traced.
    if traced := float64_trial(replayed, replayed.pinned):
        then.append(Question(Role.TRACE, traced))
    following = trials_after_sweep(investigation, replay.on_base)
    return (yield from investigation.run(Role.SAME_INPUTS, repeated, followed_by=following, then=then))


def give_up_if_only_other_failures(investigation: Investigation) -> Steps[Unknown | None]:
    """End the experiments if no run alone passed or failed as CI did, since there is nothing to vary."""
    yield from ()
    alone = investigation.solo.alone
    return Unknown(problem=alone.problem) if alone.problem and not alone.attempts else None


def _needs_all_gpus(investigation: Investigation, on_one: Sample) -> Steps[bool]:
    """Return whether CI had more GPUs than `--devices` gave the trial, or more GPUs change the result."""
    if (investigation.case.run.gpu_count or 0) > (on_one.outcome.gpu_count or 1) or not on_one.attempts:
        return True
    if on_one.failed:
        return False
    on_all = yield from investigation.run(Role.CHECK, replace(on_one.pinned, all_gpus=True))
    return list(map(fingerprint, on_all.runs)) != list(map(fingerprint, on_one.runs))
