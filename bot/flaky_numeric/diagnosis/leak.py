"""Proves that a small company makes a test fail, and gives the verdict."""

from dataclasses import replace

from flaky_numeric.diagnosis.alone import ALONE, SoloBehaviour
from flaky_numeric.diagnosis.baseline import repeat_on_base
from flaky_numeric.diagnosis.evidence import failing_seeds
from flaky_numeric.diagnosis.investigation import Investigation, Predecessors, Steps
from flaky_numeric.diagnosis.search import Search
from flaky_numeric.diagnosis.settings import leads_of, prove_leads
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.model.results import name_of
from flaky_numeric.model.trials import Trial

# Without CI's exact error to go by. Chance gives so many failures with and passes without once in 8,000.
CAUTIOUS_RUNS = 5
SEEDS_TRIED = 10
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}


def after_label(company: Predecessors) -> Prose:
    if len(company) > 3:
        return f"After {len(company)} predecessors"
    shown = [("" if "::" in member else "importing ") + quoted(name_of(member)) for member in company]
    return "After " + " and ".join(shown)


def prove_leak(
    investigation: Investigation, solo: SoloBehaviour, search: Search, company: Predecessors
) -> Steps[bool]:
    """False where the reruns disagree among themselves: then nobody is blamed."""
    assert search.failing
    label, settings = after_label(company), solo.alone.attempts[0].settings
    changed = tuple(lead.name for lead in leads_of(search.failing.outcome.changes, settings))
    trial = investigation.after(company, search.pinned)
    with_them = yield from investigation.run(replace(trial, locate=changed))
    if not with_them.always_fails:
        return False
    confirmed = yield from investigation.run(
        replace((yield from _printable(investigation, solo, company)), fresh=True)
    )
    if not confirmed.always_fails:
        return False

    investigation.show(label, with_them + confirmed)
    leaked = yield from prove_leads(
        investigation,
        with_them,
        settings,
        lambda sample: sample.always_fails,
        lambda sample: sample.always_passes,
    )
    # Forcing and resetting a setting, or CI's exact error, already rule out chance.
    if not (
        leaked or search.is_exact or (yield from _holds_again(investigation, trial, search.pinned, label))
    ):
        return False
    investigation.failing = trial
    investigation.state(predecessors=company, suspects=(), repro=confirmed.outcome.command)
    return True


def _holds_again(investigation: Investigation, in_company: Trial, alone: Trial, label: Prose) -> Steps[bool]:
    if not (yield from investigation.run(in_company, label, CAUTIOUS_RUNS - 1)).always_fails:
        return False
    without = yield from investigation.run(alone, ALONE, CAUTIOUS_RUNS - 1)
    investigation.weigh(without)
    return without.always_passes


def _printable(investigation: Investigation, solo: SoloBehaviour, company: Predecessors) -> Steps[Trial]:
    """A command cannot hold a random state, so where the inputs matter too, it names a seed."""
    plain = investigation.after(company)
    if solo.can_repeat and not solo.own_seeds and (solo.draws or solo.uses_entropy):
        sweep = yield from investigation.run(replace(plain, seeds=tuple(range(SEEDS_TRIED))))
        if sweep.is_mixed:
            return replace(plain, seeds=tuple(failing_seeds(sweep.attempts)[:1]))
    return plain


def conclude_leak(investigation: Investigation) -> Steps[None]:
    assert investigation.failing
    yield from repeat_on_base(investigation, investigation.failing, "Base, in the same order")
    case, proven = investigation.case, investigation.finding()
    company, has_setting = proven.predecessors, bool(proven.leaked)
    faulted = {failed.test for failed in case.run.failures if failed.failure.kind == "device-fault"}
    if faulted.intersection(company) or (case.failure.kind == "device-fault" and not has_setting):
        if not faulted.intersection(company):
            yield from _find_late_fault(investigation, company)
        investigation.conclude("collateral")
        return
    if not has_setting:
        investigation.note(
            "No watched setting explains it. It may be a cache or a global in the code under test."
        )
    investigation.conclude("leaked-state", flaky=is_harmless(investigation, has_setting))


def is_harmless(investigation: Investigation, has_setting: bool) -> bool:
    """A crash is a bug whatever sets it off, and so is a cache that returns something quite wrong."""
    return investigation.case.failure.kind not in ("crash", "device-fault") and (
        has_setting or investigation.severity != "gross"
    )


def _find_late_fault(investigation: Investigation, company: Predecessors) -> Steps[None]:
    """Launches are asynchronous, so the test that faults can be green."""
    culprit = company[-1]
    outcome = yield Trial(
        victims=(culprit,), predecessors=investigation.after(company[:-1]).predecessors, environment=BLOCKING
    )
    if any(attempt.failure and attempt.failure.kind == "device-fault" for attempt in outcome.attempts):
        investigation.note(
            f"{quoted(culprit)} was green in CI, as faults arrive late. With blocking launches, it faults."
        )
    else:
        investigation.note(
            f"{quoted(culprit)} does not fault by itself, even with blocking launches. "
            "It may only move memory so that this test's own fault shows."
        )
