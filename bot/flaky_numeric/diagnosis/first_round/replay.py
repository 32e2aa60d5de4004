"""Answers the author's question first: gives CI's own inputs to both sides, for all failures at once.

If both fail as CI did, to the last digit, and the rest of the test is no worse, the change did not do it.
That needs no theory of the failure. Whatever this leaves open is compared once its mechanism is known.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.base.paired import IDENTICAL, fails_alike
from flaky_numeric.diagnosis.base.rest_of_test import has_same_rest, is_whole, shows_the_rest
from flaky_numeric.diagnosis.batch import run_for_each, run_in_ci_order, shared_trial
from flaky_numeric.diagnosis.controls.final import check_orders, replay_for_all
from flaky_numeric.diagnosis.controls.skipped_tests import skipped_after
from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.comparison import is_same_in_full, is_small_miss
from flaky_numeric.diagnosis.evidence.controls import PASSED, Control, ControlResult, Status
from flaky_numeric.diagnosis.evidence.differences import differences
from flaky_numeric.diagnosis.evidence.explanations import Constant
from flaky_numeric.diagnosis.evidence.later_failures import new_later_failures
from flaky_numeric.diagnosis.evidence.ledger import Replay, Role
from flaky_numeric.diagnosis.evidence.problems import Problem, Reason
from flaky_numeric.diagnosis.evidence.samples import Sample, error_in_ci, is_ci_failure
from flaky_numeric.diagnosis.evidence.stored_files import may_be_the_changes
from flaky_numeric.diagnosis.evidence.whole_result import hides_other_elements
from flaky_numeric.diagnosis.experiments.replayed import trials_after_replay
from flaky_numeric.diagnosis.investigation import CHEAP_REPLAY_SECONDS, Investigation, Steps
from flaky_numeric.model.trials import Revision, Trial, as_in_ci
from flaky_numeric.probe.protocol.events import ENTROPY
from flaky_numeric.probe.protocol.measurement import Measurement

Members = Sequence[Investigation]


def expected_replays(members: Members) -> list[Trial]:
    """Return the trials that are likely to follow the members' first run, so that they can start ahead."""
    template = _template(members)
    trials = [replace(template, victims=(member.case.test,)) for member in members]
    on_base = shared_trial([replace(trial, revision=Revision.BASE) for trial in reversed(trials)])
    in_ci = members[0].case.failure
    return [on_base, *([shared_trial(trials)] if is_small_miss(in_ci.kind, in_ci.measurement) else [])]


def replay_ci(members: Members) -> Steps[None]:
    """Replay failures of one CI run that have each run once alone, and note the result in their ledgers."""
    template = _template(members)
    trials = {
        member: replace(template, victims=(member.case.test,), random_states=states)
        for member in members
        if (states := _states_to_restore(member)) or _alone(member).always_fails
    }
    to_restore = [trial for trial in trials.values() if trial.random_states]
    # In reverse, so that a test which fails only after another failing one disagrees with the change.
    on_base = yield from run_for_each(
        Role.REPLAY,
        {member: replace(trials[member], revision=Revision.BASE) for member in reversed(trials)},
        [shared_trial(to_restore)] if to_restore and any(map(_may_be_noise, trials)) else [],
    )
    old = [member for member in trials if is_ci_failure(on_base[member], member.case)]
    restored = {member: trials[member] for member in old if trials[member].random_states}
    on_change = {member: _alone(member) for member in old}
    on_change |= yield from run_for_each(
        Role.RANDOM_STATE, restored, trials_after_replay(old[0], on_base[old[0]]) if len(old) == 1 else ()
    )
    replays = {
        member: replay
        for member in old
        if _sides_agree(member, replay := Replay(on_change[member], on_base[member]))
    }
    replays = yield from _that_hold_in_both_orders(replays, trials)
    rests = yield from _compare_the_rest(replays, template)
    for member, replay in replays.items():
        member.ledger.replay = replay
    candidates = [member for member in replays if _shows_enough(member, replays[member], member in rests)]
    for member in (
        yield from _that_fail_in_the_bases_order({member: replays[member] for member in candidates})
    ):
        member.ledger.replay = replace(replays[member], clears=True)


def _template(members: Members) -> Trial:
    return Trial((), fresh=True, notes_draws=True, goes_on=any(member.has_later_checks for member in members))


def _alone(member: Investigation) -> Sample:
    return member.ledger.samples(Role.ALONE)[0]


def _states_to_restore(member: Investigation) -> Mapping[str, Mapping[str, str]]:
    """Return CI's random state, if it is known and the test draws other inputs when left to itself."""
    alone, in_ci = _alone(member), member.case.failure.measurement or Measurement()
    measured = alone.worst or Measurement()
    has_ci_inputs = in_ci.error is not None and (measured.error, measured.scale) == (in_ci.error, in_ci.scale)
    return as_in_ci(member.case).random_states if _draws(alone) and not has_ci_inputs else {}


def _draws(sample: Sample) -> bool:
    return any(run.drew or run.random_state.get(ENTROPY) for run in sample.runs)


def _sides_agree(member: Investigation, replay: Replay) -> bool:
    """Return whether both sides have CI's failure on the same inputs, and shared nothing of the change's."""
    change, base = replay.on_change, replay.on_base
    if not (is_ci_failure(change, member.case) and fails_alike(change, base)):
        return False
    if may_be_the_changes(change.outcome.stored) or not is_same_in_full(change, base):
        return False
    if not replay.is_restored:
        # A failure without figures looks the same on any inputs.
        return error_in_ci(member.case) is not None or not (_draws(change) or change.outcome.drew_on_import)
    # CI's state overrides a seed that the change has added, removed or used for other numbers.
    on_change, on_base = (
        (side.outcome.seeds_on_import, side.runs[0].own_seeds, side.runs[0].draws) for side in (change, base)
    )
    return on_change == on_base


def _that_hold_in_both_orders(
    replays: Mapping[Investigation, Replay], trials: Mapping[Investigation, Trial]
) -> Steps[dict[Investigation, Replay]]:
    """Drop each replay that fails on the base only after the failing tests that come later in CI."""
    shared = [member for member, replay in replays.items() if replay.on_base.outcome.is_shared]
    forward = yield from run_for_each(
        Role.CHECK, {member: replace(trials[member], revision=Revision.BASE) for member in shared}
    )
    return {
        member: replay
        for member, replay in replays.items()
        if member not in forward or _is_the_same_again(member, replay, forward[member])
    }


def _is_the_same_again(member: Investigation, replay: Replay, on_base: Sample) -> bool:
    is_unseen = not shows_the_rest(member, replay.on_base.runs[0])
    has_the_rest = is_unseen or has_same_rest(member, replay.on_base, on_base)
    return has_the_rest and _sides_agree(member, replace(replay, on_base=on_base))


def _compare_the_rest(replays: Mapping[Investigation, Replay], template: Trial) -> Steps[set[Investigation]]:
    """Return the members whose whole test ran on both sides, and is no worse after CI's earlier tests."""
    whole = {member for member, replay in replays.items() if is_whole(member, replay.on_base.runs[0])}
    went_on = {
        member: replay
        for member, replay in replays.items()
        if member in whole and replay.on_base.runs[0].stretches
    }
    # CI did not reach the later checks, so nothing shows yet how they do after its earlier tests.
    in_order = {
        member: member.after(
            member.predecessors_in_ci,
            replace(replay.on_change.trial, goes_on=True, notes_draws=True, fresh=True),
        )
        for member, replay in went_on.items()
    }
    on_change = {
        member: replay.on_change
        for member, replay in went_on.items()
        if replay.is_restored and not member.predecessors_in_ci
    }
    on_change |= yield from _in_ci_order(
        {member: in_order[member] for member in went_on if member not in on_change}
    )
    differing = {}
    for member, sample in on_change.items():
        if not has_same_rest(member, sample, replays[member].on_base):
            differing[member] = replays[member].on_base
        elif not differences(member.case, member.ledger):
            member.ledger.controls[Control.LATER_CHECKS] = PASSED
    differing |= yield from _in_ci_order(
        {member: member.on_base(in_order[member]) for member in differing if member.predecessors_in_ci}
    )
    for member, on_base in differing.items():
        if not has_same_rest(member, on_change[member], on_base):
            whole.remove(member)
        new = [failed for run in on_change[member].runs for failed in new_later_failures(run, on_base.runs)]
        if new and (failure := new[0].failure):
            problem = Problem(Reason.LATER_CHECK_FAILS, failure.message.partition("\n")[0])
            member.ledger.controls[Control.LATER_CHECKS] = ControlResult(Status.FAILED, problem)
    return whole - (went_on.keys() - on_change.keys())


def _in_ci_order(trials: Mapping[Investigation, Trial]) -> Steps[dict[Investigation, Sample]]:
    shares = (yield from run_in_ci_order(trials)) if trials else {}
    return {member: member.record(Role.CHECK, trials[member], share) for member, share in shares.items()}


def _shows_enough(member: Investigation, replay: Replay, is_rest_no_worse: bool) -> bool:
    """Return whether nothing that the change broke can hide behind the failure that the sides share."""
    case, run = member.case, replay.on_base.runs[0]
    # Hypothesis's simplest example is no fair sample, and a flake may have made CI skip a broken test.
    if case.failure.examples or (_may_be_noise(member) and skipped_after(case)):
        return False
    if member.context.changes_only_prose:
        return True
    passes_alone = _alone(member).always_passes
    if any(map(hides_other_elements, run.stretches or [run])) and not passes_alone:
        return False
    # CI's own error vouches for other conditions only as far as CI got.
    if (run.stretches or not is_whole(member, run)) and differences(case, member.ledger):
        return False
    return is_rest_no_worse or (passes_alone and not (run.stretches or member.predecessors_in_ci))


def _may_be_noise(member: Investigation) -> bool:
    alone = _alone(member)
    is_random = _draws(alone) or bool(alone.outcome.drew_on_import)
    return alone.always_passes or (is_random and is_small_miss(member.case.failure.kind, alone.worst))


def _that_fail_in_the_bases_order(replays: Mapping[Investigation, Replay]) -> Steps[list[Investigation]]:
    """Return the members for which the base's earlier tests make no difference, or are shown to make none.

    They might set up what the test needs, or leave a seeded stream elsewhere.
    """
    cleared, pending = [], {}
    for member, replay in replays.items():
        has_seeded_stream = replay.is_restored and bool(replay.on_base.outcome.seeds_on_import)
        if _alone(member).always_passes and not has_seeded_stream:
            cleared.append(member)
        elif has_seeded_stream and not member.case.earlier_tests:
            continue
        # Noise may turn out not to need this control, so it gets only a quick one.
        elif member.case.earlier_seconds <= CHEAP_REPLAY_SECONDS or not _may_be_noise(member):
            pending[member] = Evidence(
                member.case, Constant(failing=replay.on_change), IDENTICAL, member.ledger
            )
    yield from replay_for_all(pending)
    for member, evidence in pending.items():
        baseline, controls = (yield from check_orders(member, evidence)).baseline, member.ledger.controls
        if baseline.clears and controls.get(Control.BASE_IN_CI_ORDER, PASSED) == PASSED:
            cleared.append(member)
        else:
            controls.pop(Control.BASE_IN_CI_ORDER, None)
    return cleared
