"""The order of the experiments for one failure: the cheapest and most telling first."""

import contextlib
import math
from dataclasses import replace

from flaky_numeric.diagnosis.arms import measure_arms
from flaky_numeric.diagnosis.chance import judge_chance, series_for
from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, has_error
from flaky_numeric.diagnosis.inputs import (
    ALONE,
    ALONE_RUNS,
    REPEATS,
    RESTORED,
    Habits,
    from_state,
    study_alone,
)
from flaky_numeric.diagnosis.inquiry import Docket, Inconclusive, Inquiry, Steps
from flaky_numeric.diagnosis.leads import leads_of, rule_out
from flaky_numeric.diagnosis.leak import conclude_leak, prove_leak
from flaky_numeric.diagnosis.peers import fold_peers
from flaky_numeric.diagnosis.search import CHEAP_REPLAY_SECONDS, Search
from flaky_numeric.diagnosis.series import FIRST_LOOK, Series, why_sweep_is_idle
from flaky_numeric.diagnosis.unexamined import MOST_SUSPECTS
from flaky_numeric.model.report import quoted
from flaky_numeric.model.results import Case, RandomState
from flaky_numeric.model.trials import Abilities


def diagnose(case: Case, abilities: Abilities, docket: Docket) -> Steps[None]:
    """File a finding for `case`, and for other victims of its cause. Throw in `Inconclusive` to stop."""
    inquiry = Inquiry(case, abilities, docket)
    docket.opened.add(case.identity)
    try:
        habits = yield from study_alone(inquiry)
        yield from _explain(inquiry, habits)
    except Inconclusive as reason:
        inquiry.give_up(str(reason))
        habits = None
    with contextlib.suppress(Inconclusive):
        finding = inquiry.finding()
        if habits and finding.verdict in ("leaked-state", "collateral"):
            docket.proven.append(finding.predecessors)
            yield from fold_peers(inquiry, habits.alone.attempts[0].settings)
        if any(row.runs for row in finding.trials):
            yield from measure_arms(inquiry)
    docket.findings[case.identity] = inquiry.finding()


def _explain(inquiry: Inquiry, habits: Habits) -> Steps[None]:
    series = series_for(inquiry, habits)
    if inquiry.has_failed:
        inquiry.state(suspects=())
        own_inputs = habits.alone if habits.alone.always_fails and habits.is_seeded else None
        return (yield from judge_chance(inquiry, habits, series, own_inputs))

    recorded = inquiry.case.failed.random_state
    if recorded and (yield from _is_down_to_inputs(inquiry, habits, series, recorded)):
        return None
    knows_inputs = bool(recorded) and not habits.uses_entropy
    sweeps_first = not habits.is_seeded and not knows_inputs and _is_cheaper_than_replay(series, inquiry.case)
    if sweeps_first and (yield from _fails_as_in_ci(inquiry, habits, series)):
        return (yield from judge_chance(inquiry, habits, series, None))

    search = Search(inquiry, habits)
    if company := (yield from search.find()):
        state = search.pinned.random_states.get(inquiry.case.test)
        if state and not recorded and (yield from _is_down_to_inputs(inquiry, habits, series, state)):
            return None
        if (yield from prove_leak(inquiry, habits, search, (yield from search.narrow(company)))):
            is_stream = yield from _is_down_to_own_generator(inquiry, habits, search)
            return None if is_stream else (yield from conclude_leak(inquiry))
    return (yield from _without_a_culprit(inquiry, habits, series, search, knows_inputs))


def _is_cheaper_than_replay(series: Series, case: Case) -> bool:
    replay = sum(case.run.tests[test] for test in case.earlier_tests)
    return series.expected_seconds <= max(replay, CHEAP_REPLAY_SECONDS)


def _is_down_to_inputs(inquiry: Inquiry, habits: Habits, series: Series, state: RandomState) -> Steps[bool]:
    """If a random state alone fails it, no test is to blame for having drawn numbers."""
    if not habits.draws or not habits.moved(state):
        return False
    restored = yield from inquiry.run(from_state(inquiry, state))
    if not restored.failed:
        return False
    restored += yield from inquiry.run(restored.trial, times=ALONE_RUNS - 1)
    error = error_in_ci(inquiry.case)
    is_cis = error is None or restored.varies or has_error(restored.attempts[0], error)
    # Those inputs fail it, yet something else added to CI's error.
    if not is_cis and inquiry.case.failed.random_state:
        return False
    inquiry.show(RESTORED if is_cis else "Alone, from a failing random state", restored)
    inquiry.weigh(restored)
    inquiry.state(suspects=())
    yield from judge_chance(inquiry, habits, series, restored, stream_moved=habits.is_seeded)
    return True


def _is_down_to_own_generator(inquiry: Inquiry, habits: Habits, search: Search) -> Steps[bool]:
    """The predecessors may only have drawn from a generator that the test's module keeps.

    No trial can restore such a generator, but a sweep seeds it. Then they are not to blame either.
    """
    company = search.failing
    if inquiry.finding().leaked or not (company and habits.held and _may_change_inputs(habits, company)):
        return False
    series = Series(inquiry, habits, "seeds")
    first = yield from series.extend_to(FIRST_LOOK)
    if why_sweep_is_idle(first, habits) or not (first.varies or first.failed):
        inquiry.forget(series.label)
        return False
    if not (yield from _fails_as_in_ci(inquiry, habits, series)):
        return False
    inquiry.state(predecessors=(), ruled_out=())
    yield from judge_chance(inquiry, habits, series, company, stream_moved=True)
    return True


def _may_change_inputs(habits: Habits, company: Sample) -> bool:
    """Expected values of another size show it. A test that seeds itself has the same inputs anywhere."""
    alone, there = (sample.worst.scale if sample.worst else None for sample in (habits.alone, company))
    return alone != there if alone and there else not (habits.own_seeds or habits.draws)


def _fails_as_in_ci(inquiry: Inquiry, habits: Habits, series: Series) -> Steps[bool]:
    """Whether seeds alone give misses like CI's. A far larger miss has some other cause."""
    sweep = yield from series.extend_to(series.size)
    if not sweep.failed or why_sweep_is_idle(sweep, habits):
        return False
    in_ci, worst = error_in_ci(inquiry.case), sweep.worst.error if sweep.worst else None
    return in_ci is None or worst is None or math.isnan(worst) or abs(in_ci) <= 2 * abs(worst)


def _without_a_culprit(
    inquiry: Inquiry, habits: Habits, series: Series, search: Search, knows_inputs: bool
) -> Steps[None]:
    replay = search.replay
    if search.misfits:
        inquiry.state(suspects=min(search.misfits, key=len)[-MOST_SUSPECTS:])
        raise Inconclusive("It passes alone and fails after the suspects, but with another error than CI's.")
    if replay and replay.problem:
        raise Inconclusive(f"It passes alone, and CI's order could not be replayed. {replay.problem}")

    stream_moved = _follows_a_moved_stream(habits, replay) and not knows_inputs
    if habits.wavers or inquiry.has_failed or stream_moved or not habits.is_seeded or not habits.held:
        if not habits.held:
            series.size = min(series.size, REPEATS)
        sample = yield from series.extend_to(series.size)
        if sample.failed and not (series.over == "seeds" and why_sweep_is_idle(sample, habits)):
            inquiry.state(suspects=())
            return (yield from judge_chance(inquiry, habits, series, None, stream_moved))
    if inquiry.has_failed:
        raise Inconclusive("Reruns in the same order disagree with one another, so no predecessor is blamed.")

    # Forks share what a process draws as it starts, such as its hash seed and its addresses.
    if (yield from inquiry.observe(replace(inquiry.alone, fresh=True), ALONE, ALONE_RUNS)).failed:
        inquiry.state(suspects=(), repro=inquiry.command_alone)
        raise Inconclusive("It fails alone in some fresh processes, and seeds do not explain that.")

    changes = inquiry.case.failed.changes or (replay.outcome.changes if replay else ())
    leads = leads_of(changes, habits.alone.attempts[0].settings)
    if harmful := (yield from rule_out(inquiry, leads, search.pinned)):
        inquiry.state(suspects=tuple(dict.fromkeys(lead.set_by for lead in harmful if lead.set_by)))
        raise Inconclusive(f"It fails with {quoted(harmful[0].name)} forced, but not in CI's order.")
    inquiry.state(suspects=())
    return inquiry.conclude("not-reproduced", flaky=inquiry.severity == "near")


def _follows_a_moved_stream(habits: Habits, replay: Sample | None) -> bool:
    is_on_stream = habits.is_seeded and not habits.own_seeds
    return is_on_stream and bool(replay and replay.attempts and habits.moved(replay.attempts[0].random_state))
