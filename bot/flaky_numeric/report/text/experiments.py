"""Sums the ledger's entries into the rows of a finding's table."""

from flaky_numeric.diagnosis.evidence import Evidence
from flaky_numeric.diagnosis.evidence.explanations import Constant, OrderDependence
from flaky_numeric.diagnosis.evidence.ledger import Entry, Role
from flaky_numeric.diagnosis.evidence.samples import Sample, error_in_ci, fingerprint, has_error
from flaky_numeric.diagnosis.evidence.stored_files import why_not_cold
from flaky_numeric.model.edits import CHECKOUT
from flaky_numeric.model.report import Experiment, Prose
from flaky_numeric.model.trials import Revision
from flaky_numeric.probe.protocol.measurement import worst_severity
from flaky_numeric.report.text.figures import as_reported
from flaky_numeric.report.text.phrases import source_of_failure
from flaky_numeric.report.text.reasons import problem_text
from flaky_numeric.report.text.row_keys import RowKey, key_of, label_of


def experiments_of(evidence: Evidence) -> tuple[Experiment, ...]:
    """Return the table's rows, each the sum of the entries that ran under the same conditions."""
    rows: dict[RowKey, Sample] = {}
    for entry in evidence.ledger:
        if _is_shown(entry, evidence):
            key = key_of(entry, evidence)
            rows[key] = rows[key] + entry.sample if key in rows else entry.sample
    return tuple(_row(key, sample, evidence) for key, sample in rows.items())


def _is_shown(entry: Entry, evidence: Evidence) -> bool:
    """Return whether the entry gets a row. A search or a control does only if it adds something."""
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
    """Return whether a trial that changes the tree or the project's state is part of the proof."""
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
    """Return whether the test's result depends on what uninitialised memory holds."""
    results = {tuple(map(fingerprint, sample.runs)) for sample in evidence.ledger.samples(Role.FILLED_MEMORY)}
    return len(results) > 1 and not all(
        sample.failed for sample in evidence.ledger.samples(Role.FILLED_MEMORY)
    )


def _note(key: RowKey, sample: Sample, evidence: Evidence) -> Prose:
    if sample.other_failures and sample.attempts:
        return f"{len(sample.other_failures)} more failed in another way."
    if sample.problem and (text := problem_text(sample.problem, evidence)):
        return text
    if key.is_arm:
        control = evidence.ledger.samples(Role.ARM)[0]
        if set(map(fingerprint, sample.runs)) == set(map(fingerprint, control.runs)):
            return "No difference."
    return ""


def _row(key: RowKey, sample: Sample, evidence: Evidence) -> Experiment:
    return Experiment(
        label=label_of(key, source_of_failure(evidence.case)),
        runs=len(sample.attempts),
        failed=len(sample.failed),
        measurement=None if evidence.is_mismeasured else as_reported(sample.worst),
        as_in_ci=bool(sample.failed)
        and all(has_error(attempt, error_in_ci(evidence.case)) for attempt in sample.failed),
        device=sample.outcome.device,
        note=_note(key, sample, evidence),
    )
