"""Holds the test jobs' results against what they reported. A job that dies reports nothing."""

from collections.abc import Sequence

from flaky_numeric.model.report import Prose, Report
from flaky_numeric.report.gate import is_real, is_the_changes

# A job has one of the first four. A whole run, which `workflow_run` tells of, can have the others too.
RESULTS = (
    *("success", "failure", "cancelled", "skipped"),
    *("neutral", "timed_out", "startup_failure", "action_required", "stale"),
)

_HARMLESS = ("success", "skipped", "neutral")


def is_red(report: Report, flakes_are_red: bool, fail_on: str) -> bool:
    """Whether its failures make a job fail. The `run` action is taken to have this step's `fail_on`."""
    flakes_are_red |= fail_on == "any"
    counts = is_the_changes if fail_on == "introduced" else is_real
    return any(not each.passed_on_retry and (flakes_are_red or counts(each)) for each in report.findings)


def unaccounted(results: Sequence[str], red: int, missing: int) -> Prose | None:
    """`red` and `missing` are how many jobs are known to have failures, and to lack results."""
    ended_early = sum(each not in (*_HARMLESS, "failure") for each in results)
    # No failure of a test explains why its job did not run to the end.
    if ended_early > missing:
        return "A test job was cancelled or did not finish, so its results may be missing."
    if results.count("failure") > red + missing - ended_early:
        return (
            "A test job failed, and no reported failure accounts for that. "
            "It may have died before or after its tests: see its log."
        )
    return None
