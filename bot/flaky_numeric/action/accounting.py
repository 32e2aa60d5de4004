"""Checks the test jobs' outcomes against what they reported. A job that dies reports nothing."""

from collections.abc import Sequence

from flaky_numeric.model.report import Prose, Report
from flaky_numeric.report.gate import counts_against_change, fails

# A job has one of the first four. A whole run, which `workflow_run` tells of, can have the others too.
RESULTS = (
    *("success", "failure", "cancelled", "skipped"),
    *("neutral", "timed_out", "startup_failure", "action_required", "stale"),
)

_HARMLESS = ("success", "skipped", "neutral")


def fails_run_action(report: Report, fail_on: str) -> bool:
    """Return whether the report's failures fail the `run` action, assuming it has this step's `fail_on`."""
    return fails(report, "real" if fail_on == "nothing" else fail_on)


def fails_own_step(report: Report, is_of_this_attempt: bool) -> bool:
    """Return whether the report's failures fail a plain test step, which a retry keeps green."""
    # An earlier attempt's flake says nothing of why the job is red now.
    return any(
        not finding.passed_on_retry and (is_of_this_attempt or counts_against_change(finding))
        for finding in report.findings
    )


def unaccounted(results: Sequence[str], red: int, missing: int) -> Prose | None:
    """Return a warning if the jobs' `results` show more trouble than the reports explain.

    `red` is the number of jobs known to have failures, and `missing` the number known to lack results.
    """
    ended_early = sum(result not in (*_HARMLESS, "failure") for result in results)
    # No failure of a test explains why its job did not run to the end.
    if ended_early > missing:
        return "A test job was cancelled or did not finish, so its results may be missing."
    if results.count("failure") > red + missing - ended_early:
        return (
            "A test job failed, and no reported failure accounts for that. "
            "It may have died before or after its tests: see its log."
        )
    return None
