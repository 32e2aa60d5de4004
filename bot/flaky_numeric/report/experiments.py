"""The ledger as the rows of a finding's table."""

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.explanations import Constant, OrderDependence
from flaky_numeric.diagnosis.ledger import Entry, Role, Series
from flaky_numeric.diagnosis.samples import Sample, error_in_ci, fingerprint, has_error, predecessors_of
from flaky_numeric.diagnosis.stored_files import why_not_cold
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.measurement import worst_severity
from flaky_numeric.model.report import Experiment, Prose, quoted
from flaky_numeric.model.results import is_test, name_of
from flaky_numeric.model.trials import Revision
from flaky_numeric.report.figures import as_reported
from flaky_numeric.report.notes import problem_text
from flaky_numeric.report.phrases import listed

_SIDES = {
    Revision.BASE: "Base",
    Revision.BASE_LIBRARY: "Base with this change's tests",
}
_FILLS = {"nan": "NaN", "large": "large numbers", "zeros": "zeros"}


def experiments_of(evidence: Evidence) -> tuple[Experiment, ...]:
    rows: dict[Prose, Sample] = {}
    for entry in evidence.ledger:
        if _is_shown(entry, evidence):
            label = label_of(entry, evidence)
            rows[label] = rows[label] + entry.sample if label in rows else entry.sample
    return tuple(_row(label, sample, evidence) for label, sample in rows.items())


def _is_shown(entry: Entry, evidence: Evidence) -> bool:
    """Searches and controls have a row only where they found something that no other row shows."""
    sample = entry.sample
    if sample.trial.variant:
        return _shows_the_cause(entry, evidence)
    if sample.trial.revision is not Revision.CHANGE:
        return entry.role is not Role.CHECK and bool(sample.runs)
    if entry.role is Role.ARM:
        return bool(entry.arm)
    if entry.role is Role.FILLED_MEMORY:
        return any(
            sample.all_failures for sample in evidence.ledger.samples(Role.FILLED_MEMORY)
        ) and _fill_matters(evidence)
    if entry.role is Role.OTHER_PROCESS:
        return evidence.explanation.series is not None and evidence.explanation.series.over_hash_seeds
    if entry.role is Role.WITHOUT_CAUSE or sample.trial.cold:
        return not why_not_cold(sample)
    if sample.trial.survey or entry.role is Role.TRACE:
        is_gross = worst_severity(attempt.measurement for attempt in sample.failed) == "gross"
        is_news = is_gross and not evidence.explanation.command
        return _shows_the_cause(entry, evidence) or is_news
    if entry.role in (Role.SEARCH, Role.CHECK, Role.REPLAY):
        is_gross = worst_severity(attempt.measurement for attempt in sample.failed) == "gross"
        return bool(sample.other_failures) or (is_gross and not evidence.explanation.command)
    return True


def _shows_the_cause(entry: Entry, evidence: Evidence) -> bool:
    """Of the trials that change the tree or the project's state, only the proof of what was named."""
    explanation = evidence.explanation
    variant = entry.sample.trial.variant
    if entry.role is Role.PAIRED:
        return explanation.edit is not None
    if variant and variant.start != CHECKOUT:
        return bool(explanation.edit and explanation.edit.lines) and entry.role in (Role.FORCED, Role.RESET)
    is_named = (isinstance(explanation, OrderDependence) and explanation.settings) or (
        isinstance(explanation, Constant) and explanation.files
    )
    return bool(is_named) and entry.role in (Role.AFTER, Role.FORCED, Role.RESET, Role.WITHOUT_CAUSE)


def _fill_matters(evidence: Evidence) -> bool:
    results = {tuple(map(fingerprint, sample.runs)) for sample in evidence.ledger.samples(Role.FILLED_MEMORY)}
    return len(results) > 1 and not all(
        sample.failed for sample in evidence.ledger.samples(Role.FILLED_MEMORY)
    )


def label_of(entry: Entry, evidence: Evidence) -> Prose:
    trial = entry.sample.trial
    if entry.arm:
        return f"Arm {quoted(entry.arm)}"
    if evidence.case.test not in trial.victims:
        return f"{listed(trial.victims)} without this test, with {listed(list(trial.environment))} set"
    if trial.variant:
        parts = [_of_variant(entry, trial.variant, evidence)]
    elif trial.revision is Revision.CHANGE:
        parts = [_order(entry), *_conditions(entry, evidence)]
    else:
        conditions = _conditions(entry, evidence)
        order = ["in the same order"] if predecessors_of(entry.sample) else [] if conditions else ["alone"]
        parts = [_SIDES[trial.revision], *order, *conditions]
    parts += ["without stored files"] if trial.cold else []
    return ", ".join(parts) + (" (with other failing tests)" if entry.is_shared else "")


def _of_variant(entry: Entry, variant: Variant, evidence: Evidence) -> Prose:
    if entry.role is Role.PAIRED:
        return "With only that edit" if entry.sample.failed else "Without that edit"
    if evidence.explanation.edit and variant.start != CHECKOUT:
        return "With only that edit" if entry.role is Role.FORCED else "With all the other edits"
    order = _order(entry) if predecessors_of(entry.sample) else "Alone"
    return f"{order}, in a copy of the checkout" + (
        f" without {listed(variant.without)}" if variant.without else ""
    )


def _order(entry: Entry) -> Prose:
    predecessors = predecessors_of(entry.sample)
    if entry.role in (Role.CI_ORDER, Role.WITHOUT_CAUSE):
        return "In CI's order"
    if entry.role is Role.RESET:
        return "After it" if len(predecessors) == 1 else "After them"
    if len(predecessors) > 3:
        return f"After {len(predecessors)} predecessors"
    shown = [("" if is_test(member) else "importing ") + quoted(name_of(member)) for member in predecessors]
    return "After " + " and ".join(shown) if shown else "Alone"


def _conditions(entry: Entry, evidence: Evidence) -> list[Prose]:
    trial, series = entry.sample.trial, entry.series
    if series:
        return [_what_varies(series), *(["one process each"] if series.per_process else [])]
    if entry.role is Role.PAIRED:
        return ["other seeds in several processes"]
    if entry.role is Role.OTHER_PROCESS:
        return ["other hash seeds"]
    if entry.role is Role.DETERMINISTIC:
        return ["repeated with deterministic algorithms"]
    if entry.role is Role.WITHOUT_CAUSE:
        return ["with the leak taken away"]
    if entry.role is Role.RESET:
        names = [state.change.name for state in trial.survey.reset] if trial.survey else list(trial.settings)
        return [f"with {listed(names, most=8)} reset"]
    if trial.survey and (trial.survey.force or trial.survey.reset):
        forced = listed([state.change.name for state in trial.survey.force])
        return [f"with {forced} as it was left" if forced else "with other state reset"]
    is_cis_state = trial.random_states == {evidence.case.test: evidence.case.failed.random_state}
    is_restored = (
        bool(trial.random_states)
        and not predecessors_of(entry.sample)
        and any(
            sample.trial.random_states == trial.random_states
            for sample in evidence.ledger.samples(Role.RANDOM_STATE)
        )
    )
    defaults = {
        change.name: change.default for each in evidence.ledger for change in each.sample.outcome.changes
    }
    conditions = {
        "from CI's random state" if is_cis_state else "from a failing random state": is_restored
        and entry.role in (Role.RANDOM_STATE, Role.REPLAY),
        "with "
        + ", ".join(
            f"{quoted(name)} at {quoted(value or defaults.get(name) or 'default')}"
            for name, value in trial.settings.items()
        ): trial.settings,
        f"with uninitialised memory holding {_FILLS.get(trial.fill or '')}": trial.fill,
        f"with {quoted(f'PYTHONHASHSEED={trial.hash_seed}')}": trial.hash_seed is not None,
        f"seed {trial.seeds[0] if trial.seeds else ''}": len(trial.seeds) == 1
        and entry.role is not Role.AFTER,
        "new examples": trial.new_examples,
        "the same seeds in several processes": len(trial.seeds) > 1,
        "one input repeated": trial.repeats > 1,
    }
    return [words for words, holds in conditions.items() if holds]


def _what_varies(series: Series) -> Prose:
    if series.like.new_examples:
        return "new examples"
    if series.over_seeds:
        return "other seeds"
    return "other hash seeds" if series.over_hash_seeds else "repeated"


def _row(label: Prose, sample: Sample, evidence: Evidence) -> Experiment:
    note = problem_text(sample.problem, evidence) if sample.problem else ""
    if sample.other_failures and sample.attempts:
        note = f"{len(sample.other_failures)} more failed in another way."
    elif label.startswith("Arm ") and not note:
        control = evidence.ledger.samples(Role.ARM)[0]
        note = (
            "No difference."
            if set(map(fingerprint, sample.runs)) == set(map(fingerprint, control.runs))
            else ""
        )
    return Experiment(
        label=label,
        runs=len(sample.attempts),
        failed=len(sample.failed),
        measurement=None if evidence.is_mismeasured else as_reported(sample.worst),
        as_in_ci=bool(sample.failed)
        and all(has_error(attempt, error_in_ci(evidence.case)) for attempt in sample.failed),
        device=sample.outcome.device,
        note=note,
    )
