"""Proves which of the settings that earlier tests left changed is a cause: it must suffice, and be needed."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from flaky_numeric.diagnosis.evidence.ledger import Role
from flaky_numeric.diagnosis.evidence.samples import Sample
from flaky_numeric.diagnosis.investigation import Investigation, Steps
from flaky_numeric.model.results import module_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.records import StateChange

MAX_CANDIDATES = 8

SettingChanges = tuple[StateChange, ...]


def left_changed(investigation: Investigation, changes: Iterable[StateChange]) -> SettingChanges:
    """Return the settings that end at other values than in a run alone, the most recently changed first."""
    last = {change.name: (index, change) for index, change in enumerate(changes)}
    recent_first = (change for _, change in sorted(last.values(), key=lambda entry: -entry[0]))
    return tuple(
        replace(change, before=before)
        for change in recent_first
        if change.value != (before := investigation.solo.settings.get(change.name))
    )[:MAX_CANDIDATES]


def locating(investigation: Investigation, trial: Trial, changes: Iterable[StateChange]) -> Trial:
    """Return the trial with a request to trace each setting that the changes left changed to its line."""
    return replace(trial, locate=tuple(change.name for change in left_changed(investigation, changes)))


def force(investigation: Investigation, group: Sequence[StateChange], alone: Trial) -> Steps[Sample]:
    """Run the trial `alone` with a group of settings at their changed values."""
    return investigation.run(
        Role.FORCED, replace(alone, settings={change.name: change.value for change in group})
    )


def prove_settings(
    investigation: Investigation, after: Sample
) -> Steps[tuple[SettingChanges, SettingChanges]]:
    """Return the settings that give the result of `after`, and those that were ruled out.

    Each is forced with no predecessors, and reset after them. If none does it alone, all are tried together.
    """
    candidates = left_changed(investigation, after.outcome.changes)
    in_order = replace(
        after.trial, locate=(), set_before_import=_is_set_by_earlier_imports(investigation, candidates)
    )
    alone = investigation.after((), in_order)

    def has_effect(sample: Sample) -> bool:
        return sample.always_fails if after.always_fails else sample.always_passes

    def lacks_effect(sample: Sample) -> bool:
        return sample.always_passes if after.always_fails else sample.always_fails

    def is_needed(*group: StateChange) -> Steps[bool]:
        settings = {change.name: investigation.solo.settings.get(change.name) for change in group}
        return lacks_effect((yield from investigation.run(Role.RESET, replace(in_order, settings=settings))))

    proven, ruled_out = [], []
    for candidate in candidates:
        forced = yield from force(investigation, [candidate], alone)
        if has_effect(forced) and (yield from is_needed(candidate)):
            proven.append(candidate)
        elif lacks_effect(forced):
            ruled_out.append(candidate)
    is_joint = (
        len(candidates) > 1
        and not proven
        and has_effect((yield from force(investigation, candidates, alone)))
    )
    if is_joint and (yield from is_needed(*candidates)):
        for candidate in candidates:
            if (yield from is_needed(candidate)):
                proven.append(candidate)
        proven = proven or list(candidates)
    return tuple(proven), tuple(change for change in ruled_out if change not in proven)


def _is_set_by_earlier_imports(investigation: Investigation, changes: SettingChanges) -> bool:
    """Return whether modules that were imported before the victim's made all the changes.

    The changes then also shaped the tensors that the victim's module makes when it is imported.
    """
    modules, own = investigation.case.modules, module_of(investigation.case.test)
    earlier = modules[: modules.index(own)] if own in modules else ()
    return bool(changes) and all(change.set_by in earlier for change in changes)
