"""Lays out the table of experiments: CI's own results first, then each rerun."""

from dataclasses import dataclass

from flaky_numeric.model.report import Experiment, Finding, Prose, quoted
from flaky_numeric.model.results import name_of
from flaky_numeric.report.causes import Cause
from flaky_numeric.report.text.figures import error_of, ratio_of
from flaky_numeric.report.text.phrases import source_of_failure

MAX_FROM_CI = 6
MAX_EXPERIMENTS = 30


@dataclass(frozen=True, slots=True)
class Row:
    label: Prose
    failed: str
    error: Prose
    ratio: str


def rows_of(cause: Cause) -> list[Row]:
    """Return the table's rows. If several tests or devices share the cause, each has a row from CI."""
    has_many_devices = len({finding.device for finding in cause.findings}) > 1
    shown = cause.findings[:MAX_FROM_CI]
    in_ci = [_in_ci(finding, len(cause.tests) > 1, has_many_devices) for finding in shown]
    rerun = [
        _rerun(experiment, cause.finding)
        for experiment in cause.finding.trials[:MAX_EXPERIMENTS]
        if experiment.runs or experiment.note
    ]
    return in_ci + rerun


def _in_ci(finding: Finding, names_test: bool, names_device: bool) -> Row:
    measured = finding.measurement
    facts = [f"seed {seed}" for seed in finding.seeds_in_ci[:1]]
    if measured and measured.mismatched and measured.total:
        facts.append(f"{measured.mismatched:,} of {measured.total:,} elements out")
    label = "The scan" if finding.is_risk else "CI"
    label += f", {quoted(name_of(finding.test))}" if names_test else ""
    label += f" on {quoted(finding.device)}" if names_device and finding.device else ""
    label += f" ({', '.join(facts)})" if facts else ""
    return Row(label, "1/2" if finding.passed_on_retry else "1/1", error_of(measured), ratio_of(measured))


def _rerun(experiment: Experiment, finding: Finding) -> Row:
    is_elsewhere = experiment.device and finding.device != experiment.device
    label = experiment.label + (f", on {quoted(experiment.device)}" if is_elsewhere else "")
    error = error_of(experiment.measurement) + (
        f", as in {source_of_failure(finding)}" if experiment.as_in_ci else ""
    )
    note = "" if experiment.note in finding.notes else experiment.note
    failed = f"{experiment.failed}/{experiment.runs}" if experiment.runs else "no result"
    return Row(label, failed, ". ".join(filter(None, [error, note])), ratio_of(experiment.measurement))
