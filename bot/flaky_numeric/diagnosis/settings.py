"""Settings that were left changed before a test. One is a cause only if it suffices and is needed."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.evidence import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.report import Prose, SettingChange, quoted
from flaky_numeric.model.results import Change, Settings
from flaky_numeric.model.trials import Trial

MAX_LEADS = 8


def leads_of(changes: Iterable[Change], alone: Settings) -> tuple[SettingChange, ...]:
    """The nearest first."""
    last = {change.name: (index, change) for index, change in enumerate(changes)}
    nearest_first = (change for _, change in sorted(last.values(), key=lambda entry: -entry[0]))
    return tuple(
        SettingChange(change.name, change.value, change.by, change.location)
        for change in nearest_first
        if change.value != alone.get(change.name)
    )


def forcing(leads: Sequence[SettingChange], alone: Trial) -> tuple[Trial, Prose]:
    shown = ", ".join(f"{quoted(lead.name)} at {quoted(lead.value or 'default')}" for lead in leads)
    return replace(alone, settings={lead.name: lead.value for lead in leads}), f"Alone, with {shown}"


def resetting(leads: Sequence[SettingChange], company: Trial, alone: Settings) -> tuple[Trial, Prose]:
    trial = replace(company, settings={lead.name: alone.get(lead.name) for lead in leads}, locate=())
    them = "it" if len(company.predecessors + company.imports) == 1 else "them"
    return trial, f"After {them}, with {', '.join(quoted(lead.name) for lead in leads)} reset"


def prove_leads(
    investigation: Investigation,
    in_company: Sample,
    alone: Settings,
    has_effect: Callable[[Sample], bool],
    lacks_effect: Callable[[Sample], bool],
) -> Steps[tuple[SettingChange, ...]]:
    """Force each lead alone, and reset it in company. Failing that, all together."""
    leads = leads_of(in_company.outcome.changes, alone)[:MAX_LEADS]
    company = replace(in_company.trial, set_before_import=_is_set_by_an_earlier_import(investigation, leads))
    solitary = investigation.after((), replace(company, locate=()))
    proven: tuple[SettingChange, ...] = ()
    ruled_out: tuple[SettingChange, ...] = ()
    for group in [*((lead,) for lead in leads), *([leads] if len(leads) > 1 else [])]:
        if len(group) > 1 and proven:
            break
        forced = yield from investigation.run(*forcing(group, solitary))
        if has_effect(forced) and lacks_effect(
            (yield from investigation.run(*resetting(group, company, alone)))
        ):
            proven += (
                group
                if len(group) == 1
                else (yield from _needed(investigation, group, company, alone, lacks_effect))
            )
        elif len(group) == 1 and lacks_effect(forced):
            ruled_out += group
    investigation.state(leaked=proven, ruled_out=tuple(lead for lead in ruled_out if lead not in proven))
    return proven


def _needed(
    investigation: Investigation,
    leads: Sequence[SettingChange],
    company: Trial,
    alone: Settings,
    lacks_effect: Callable[[Sample], bool],
) -> Steps[tuple[SettingChange, ...]]:
    needed = []
    for lead in leads:
        if lacks_effect((yield from investigation.run(*resetting([lead], company, alone)))):
            needed.append(lead)
    return tuple(needed or leads)


def _is_set_by_an_earlier_import(investigation: Investigation, leads: Sequence[SettingChange]) -> bool:
    """Then it also shaped the tensors that the victim's module makes when it is imported."""
    modules = investigation.case.modules
    own = investigation.case.test.partition("::")[0]
    earlier = modules[: modules.index(own)] if own in modules else ()
    return bool(leads) and all(lead.set_by in earlier for lead in leads)


def rule_out(
    investigation: Investigation, leads: Sequence[SettingChange], alone: Trial
) -> Steps[tuple[SettingChange, ...]]:
    """For a failure that no company reproduced. Returns the leads under which it does fail."""
    harmless, harmful = [], []
    for lead in leads[:MAX_LEADS]:
        forced = yield from investigation.run(*forcing([lead], alone))
        harmless += [lead] if forced.always_passes else []
        harmful += [lead] if forced.failed else []
    investigation.state(ruled_out=tuple(harmless))
    return tuple(harmful)
