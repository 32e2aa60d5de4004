"""The order of the experiments for one failure: the cheapest and most telling first."""

import contextlib
import math
from dataclasses import replace

from flaky_numeric.diagnosis.alone import (
    ALONE,
    ALONE_RUNS,
    REPEATS,
    RESTORED,
    SoloBehaviour,
    from_state,
    study_alone,
)
from flaky_numeric.diagnosis.arms import measure_arms
from flaky_numeric.diagnosis.evidence import Sample, error_in_ci, has_error
from flaky_numeric.diagnosis.from_ci import MAX_SUSPECTS
from flaky_numeric.diagnosis.intermittent import judge_chance, series_for
from flaky_numeric.diagnosis.investigation import Inconclusive, Investigation, Steps, TriageContext
from flaky_numeric.diagnosis.leak import conclude_leak, prove_leak
from flaky_numeric.diagnosis.other_victims import check_other_victims
from flaky_numeric.diagnosis.search import CHEAP_REPLAY_SECONDS, Search
from flaky_numeric.diagnosis.series import FIRST_LOOK, Series, why_sweep_is_idle
from flaky_numeric.diagnosis.settings import leads_of, rule_out
from flaky_numeric.model.report import quoted
from flaky_numeric.model.results import Case, RandomState
from flaky_numeric.model.trials import Abilities


def diagnose(case: Case, abilities: Abilities, context: TriageContext) -> Steps[None]:
    """File a finding for `case`, and for other victims of its cause. Throw in `Inconclusive` to stop."""
    investigation = Investigation(case, abilities, context)
    context.opened.add(case.identity)
    try:
        solo = yield from study_alone(investigation)
        yield from _explain(investigation, solo)
    except Inconclusive as reason:
        investigation.give_up(str(reason))
        solo = None
    with contextlib.suppress(Inconclusive):
        finding = investigation.finding()
        if solo and finding.verdict in ("leaked-state", "collateral"):
            context.proven.append(finding.predecessors)
            yield from check_other_victims(investigation, solo.alone.attempts[0].settings)
        if any(row.runs for row in finding.trials):
            yield from measure_arms(investigation)
    context.findings[case.identity] = investigation.finding()


def _explain(investigation: Investigation, solo: SoloBehaviour) -> Steps[None]:
    series = series_for(investigation, solo)
    if investigation.has_failed:
        investigation.state(suspects=())
        own_inputs = solo.alone if solo.alone.always_fails and solo.is_seeded else None
        return (yield from judge_chance(investigation, solo, series, own_inputs))

    recorded = investigation.case.failed.random_state
    if recorded and (yield from _is_down_to_inputs(investigation, solo, series, recorded)):
        return None
    knows_inputs = bool(recorded) and not solo.uses_entropy
    sweeps_first = (
        not solo.is_seeded and not knows_inputs and _is_cheaper_than_replay(series, investigation.case)
    )
    if sweeps_first and (yield from _fails_as_in_ci(investigation, solo, series)):
        return (yield from judge_chance(investigation, solo, series, None))

    search = Search(investigation, solo)
    if company := (yield from search.find()):
        state = search.pinned.random_states.get(investigation.case.test)
        if state and not recorded and (yield from _is_down_to_inputs(investigation, solo, series, state)):
            return None
        if (yield from prove_leak(investigation, solo, search, (yield from search.narrow(company)))):
            is_stream = yield from _is_down_to_own_generator(investigation, solo, search)
            return None if is_stream else (yield from conclude_leak(investigation))
    return (yield from _without_a_culprit(investigation, solo, series, search, knows_inputs))


def _is_cheaper_than_replay(series: Series, case: Case) -> bool:
    replay = sum(case.run.tests[test] for test in case.earlier_tests)
    return series.expected_seconds <= max(replay, CHEAP_REPLAY_SECONDS)


def _is_down_to_inputs(
    investigation: Investigation, solo: SoloBehaviour, series: Series, state: RandomState
) -> Steps[bool]:
    """If a random state alone fails it, no test is to blame for having drawn numbers."""
    if not solo.draws or not solo.moved(state):
        return False
    restored = yield from investigation.run(from_state(investigation, state))
    if not restored.failed:
        return False
    restored += yield from investigation.run(restored.trial, times=ALONE_RUNS - 1)
    error = error_in_ci(investigation.case)
    is_cis = error is None or restored.varies or has_error(restored.attempts[0], error)
    # Those inputs fail it, yet something else added to CI's error.
    if not is_cis and investigation.case.failed.random_state:
        return False
    investigation.show(RESTORED if is_cis else "Alone, from a failing random state", restored)
    investigation.weigh(restored)
    investigation.state(suspects=())
    yield from judge_chance(investigation, solo, series, restored, stream_moved=solo.is_seeded)
    return True


def _is_down_to_own_generator(
    investigation: Investigation, solo: SoloBehaviour, search: Search
) -> Steps[bool]:
    """The predecessors may only have drawn from a generator that the test's module keeps.

    No trial can restore such a generator, but a sweep seeds it. Then they are not to blame either.
    """
    company = search.failing
    if investigation.finding().leaked or not (company and solo.held and _may_change_inputs(solo, company)):
        return False
    series = Series(investigation, solo, "seeds")
    first = yield from series.extend_to(FIRST_LOOK)
    if why_sweep_is_idle(first, solo) or not (first.varies or first.failed):
        investigation.forget(series.label)
        return False
    if not (yield from _fails_as_in_ci(investigation, solo, series)):
        return False
    investigation.state(predecessors=(), ruled_out=())
    yield from judge_chance(investigation, solo, series, company, stream_moved=True)
    return True


def _may_change_inputs(solo: SoloBehaviour, company: Sample) -> bool:
    """Expected values of another size show it. A test that seeds itself has the same inputs anywhere."""
    alone, there = (sample.worst.scale if sample.worst else None for sample in (solo.alone, company))
    return alone != there if alone and there else not (solo.own_seeds or solo.draws)


def _fails_as_in_ci(investigation: Investigation, solo: SoloBehaviour, series: Series) -> Steps[bool]:
    """Whether seeds alone give misses like CI's. A far larger miss has some other cause."""
    sweep = yield from series.extend_to(series.size)
    if not sweep.failed or why_sweep_is_idle(sweep, solo):
        return False
    in_ci, worst = error_in_ci(investigation.case), sweep.worst.error if sweep.worst else None
    return in_ci is None or worst is None or math.isnan(worst) or abs(in_ci) <= 2 * abs(worst)


def _without_a_culprit(
    investigation: Investigation, solo: SoloBehaviour, series: Series, search: Search, knows_inputs: bool
) -> Steps[None]:
    replay = search.replay
    if search.failed_with_other_error:
        investigation.state(suspects=min(search.failed_with_other_error, key=len)[-MAX_SUSPECTS:])
        raise Inconclusive("It passes alone and fails after the suspects, but with another error than CI's.")
    if replay and replay.problem:
        raise Inconclusive(f"It passes alone, and CI's order could not be replayed. {replay.problem}")

    stream_moved = _follows_a_moved_stream(solo, replay) and not knows_inputs
    if solo.wavers or investigation.has_failed or stream_moved or not solo.is_seeded or not solo.held:
        if not solo.held:
            series.size = min(series.size, REPEATS)
        sample = yield from series.extend_to(series.size)
        if sample.failed and not (series.over == "seeds" and why_sweep_is_idle(sample, solo)):
            investigation.state(suspects=())
            return (yield from judge_chance(investigation, solo, series, None, stream_moved))
    if investigation.has_failed:
        raise Inconclusive("Reruns in the same order disagree with one another, so no predecessor is blamed.")

    # Forks share what a process draws as it starts, such as its hash seed and its addresses.
    if (yield from investigation.observe(replace(investigation.alone, fresh=True), ALONE, ALONE_RUNS)).failed:
        investigation.state(suspects=(), repro=investigation.command_alone)
        raise Inconclusive("It fails alone in some fresh processes, and seeds do not explain that.")

    changes = investigation.case.failed.changes or (replay.outcome.changes if replay else ())
    leads = leads_of(changes, solo.alone.attempts[0].settings)
    if harmful := (yield from rule_out(investigation, leads, search.pinned)):
        investigation.state(suspects=tuple(dict.fromkeys(lead.set_by for lead in harmful if lead.set_by)))
        raise Inconclusive(f"It fails with {quoted(harmful[0].name)} forced, but not in CI's order.")
    investigation.state(suspects=())
    return investigation.conclude("not-reproduced", flaky=investigation.severity == "near")


def _follows_a_moved_stream(solo: SoloBehaviour, replay: Sample | None) -> bool:
    is_on_stream = solo.is_seeded and not solo.own_seeds
    return is_on_stream and bool(replay and replay.attempts and solo.moved(replay.attempts[0].random_state))
