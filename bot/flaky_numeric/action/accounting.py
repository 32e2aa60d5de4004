"""Holds the test jobs' results against what they reported. A job that dies reports nothing."""

from collections.abc import Sequence

from flaky_numeric.model.report import Prose, Report
from flaky_numeric.report.gate import fails, is_the_changes

# A job has one of the first four. A whole run, which `workflow_run` tells of, can have the others too.
RESULTS = (
    *("success", "failure", "cancelled", "skipped"),
    *("neutral", "timed_out", "startup_failure", "action_required", "stale"),
)

_HARMLESS = ("success", "skipped", "neutral")


def fails_run_action(report: Report, fail_on: str) -> bool:
    """Tells whether its failures make the `run` action fail, which is taken to have this step's `fail_on`."""
    return fails(report, "real" if fail_on == "nothing" else fail_on)


def fails_own_step(report: Report, is_of_this_attempt: bool) -> bool:
    """Tells whether its failures make a plain test step fail, which a retry keeps green."""
    # An earlier attempt's flake says nothing of why the job is red now.
    return any(
        not finding.passed_on_retry and (is_of_this_attempt or is_the_changes(finding))
        for finding in report.findings
    )


def unaccounted(results: Sequence[str], red: int, missing: int) -> Prose | None:
    """`red` and `missing` are how many jobs are known to have failures, and to lack results."""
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
