"""Proves that a small company makes a test fail, and gives the verdict."""

from dataclasses import replace

from flaky_numeric.diagnosis.base import repeat_on_base
from flaky_numeric.diagnosis.evidence import failing_seeds
from flaky_numeric.diagnosis.inputs import ALONE, Habits
from flaky_numeric.diagnosis.inquiry import Company, Inquiry, Steps
from flaky_numeric.diagnosis.leads import leads_of, prove_leads
from flaky_numeric.diagnosis.search import Search
from flaky_numeric.model.report import Prose, quoted
from flaky_numeric.model.results import name_of
from flaky_numeric.model.trials import Trial

# Without CI's exact error to go by. Chance gives so many failures with and passes without once in 8,000.
CAUTIOUS_RUNS = 5
SEEDS_TRIED = 10
BLOCKING = {"CUDA_LAUNCH_BLOCKING": "1", "HIP_LAUNCH_BLOCKING": "1"}


def after_label(company: Company) -> Prose:
    if len(company) > 3:
        return f"After {len(company)} predecessors"
    shown = [("" if "::" in member else "importing ") + quoted(name_of(member)) for member in company]
    return "After " + " and ".join(shown)


def prove_leak(inquiry: Inquiry, habits: Habits, search: Search, company: Company) -> Steps[bool]:
    """False where the reruns disagree among themselves: then nobody is blamed."""
    assert search.failing
    label, settings = after_label(company), habits.alone.attempts[0].settings
    changed = tuple(lead.name for lead in leads_of(search.failing.outcome.changes, settings))
    trial = inquiry.after(company, search.pinned)
    with_them = yield from inquiry.run(replace(trial, locate=changed))
    if not with_them.always_fails:
        return False
    confirmed = yield from inquiry.run(replace((yield from _printable(inquiry, habits, company)), fresh=True))
    if not confirmed.always_fails:
        return False

    inquiry.show(label, with_them + confirmed)
    leaked = yield from prove_leads(
        inquiry, with_them, settings, lambda sample: sample.always_fails, lambda sample: sample.always_passes
    )
    # Forcing and resetting a setting, or CI's exact error, already rule out chance.
    if not (leaked or search.is_exact or (yield from _holds_again(inquiry, trial, search.pinned, label))):
        return False
    inquiry.failing = trial
    inquiry.state(predecessors=company, suspects=(), repro=confirmed.outcome.command)
    return True


def _holds_again(inquiry: Inquiry, in_company: Trial, alone: Trial, label: Prose) -> Steps[bool]:
    if not (yield from inquiry.run(in_company, label, CAUTIOUS_RUNS - 1)).always_fails:
        return False
    without = yield from inquiry.run(alone, ALONE, CAUTIOUS_RUNS - 1)
    inquiry.weigh(without)
    return without.always_passes


def _printable(inquiry: Inquiry, habits: Habits, company: Company) -> Steps[Trial]:
    """A command cannot hold a random state, so where the inputs matter too, it names a seed."""
    plain = inquiry.after(company)
    if habits.can_repeat and not habits.own_seeds and (habits.draws or habits.uses_entropy):
        sweep = yield from inquiry.run(replace(plain, seeds=tuple(range(SEEDS_TRIED))))
        if sweep.is_mixed:
            return replace(plain, seeds=tuple(failing_seeds(sweep.attempts)[:1]))
    return plain


def conclude_leak(inquiry: Inquiry) -> Steps[None]:
    assert inquiry.failing
    yield from repeat_on_base(inquiry, inquiry.failing, "Base, in the same order")
    case, proven = inquiry.case, inquiry.finding()
    company, has_setting = proven.predecessors, bool(proven.leaked)
    faulted = {failed.test for failed in case.run.failures if failed.failure.kind == "device-fault"}
    if faulted.intersection(company) or (case.failure.kind == "device-fault" and not has_setting):
        if not faulted.intersection(company):
            yield from _find_late_fault(inquiry, company)
        inquiry.conclude("collateral")
        return
    if not has_setting:
        inquiry.note("No watched setting explains it. It may be a cache or a global in the code under test.")
    inquiry.conclude("leaked-state", flaky=is_harmless(inquiry, has_setting))


def is_harmless(inquiry: Inquiry, has_setting: bool) -> bool:
    """A crash is a bug whatever sets it off, and so is a cache that returns something quite wrong."""
    return inquiry.case.failure.kind not in ("crash", "device-fault") and (
        has_setting or inquiry.severity != "gross"
    )


def _find_late_fault(inquiry: Inquiry, company: Company) -> Steps[None]:
    """Launches are asynchronous, so the test that faults can be green."""
    culprit = company[-1]
    outcome = yield Trial(
        victims=(culprit,), predecessors=inquiry.after(company[:-1]).predecessors, environment=BLOCKING
    )
    if any(attempt.failure and attempt.failure.kind == "device-fault" for attempt in outcome.attempts):
        inquiry.note(
            f"{quoted(culprit)} was green in CI, as faults arrive late. With blocking launches, it faults."
        )
    else:
        inquiry.note(
            f"{quoted(culprit)} does not fault by itself, even with blocking launches. "
            "It may only move memory so that this test's own fault shows."
        )
