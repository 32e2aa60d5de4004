"""Decides what a report means for the job."""

from typing import Literal, get_args

from flaky_numeric.model.report import Finding, Report

FailOn = Literal["nothing", "introduced", "real", "any"]
FAIL_ON: tuple[str, ...] = get_args(FailOn)

Conclusion = Literal["clean", "flaky", "real"]


def is_real(finding: Finding) -> bool:
    """Return whether the failure has not been shown to be harmless, or the change brought it."""
    return not finding.flaky or bool(finding.introduced)


def conclusion_of(report: Report) -> Conclusion:
    if report.unread or any(map(is_real, report.findings)):
        return "real"
    return "flaky" if report.findings else "clean"


def counts_against_change(finding: Finding) -> bool:
    """Return whether the failure is real, and the base was not shown to have it too and no worse."""
    return is_real(finding) and finding.introduced is not False


def fails(report: Report, fail_on: str) -> bool:
    """Return whether the report fails a job with this `fail_on`."""
    if fail_on == "introduced":
        return bool(report.unread) or any(map(counts_against_change, report.findings))
    return conclusion_of(report) in {"nothing": (), "real": ("real",), "any": ("real", "flaky")}[fail_on]


def earns_label(finding: Finding) -> bool:
    """Return whether the finding is a numeric flake.

    A leaked dtype counts, though it often shows as a `RuntimeError`.
    """
    # Seeding a test is one way to close its issue, so a lucky seed must not open that again.
    return (
        finding.flaky
        and not finding.has_lucky_seed
        and (finding.kind == "numeric" or bool(finding.leaked) or finding.verdict == "rng-order")
    )
