"""The finding that CI's files alone support."""

import hashlib

from flaky_numeric.model.measurement import worst_severity
from flaky_numeric.model.report import Finding
from flaky_numeric.model.results import Case

MAX_SUSPECTS = 200


def unexamined(case: Case) -> Finding:
    failed, failure = case.failed, case.failure
    severity = worst_severity([failure.measurement])
    return Finding(
        test=case.test,
        kind=failure.kind,
        verdict="not-rerun",
        flaky=failed.passed_on_retry and severity == "near",
        key=failed.key,
        digest=hashlib.sha256(failure.message.encode(errors="replace")).hexdigest()[:12],
        source=case.run.source,
        message=failure.message,
        location=case.location,
        measurement=failure.measurement,
        severity=severity,
        device=case.device,
        passed_on=case.passed_on,
        passed_on_retry=failed.passed_on_retry,
        seeds_in_ci=failure.seeds,
        seeds=failure.seeds,
        suspects=recorded_suspects(case),
    )


def recorded_suspects(case: Case) -> tuple[str, ...]:
    """The test that first met a device fault, for a later one; else those that left a setting changed."""
    if case.failure.kind == "device-fault":
        first = next(failed for failed in case.run.failures if failed.failure.kind == "device-fault")
        if first.test != case.test and case.run.framework not in ("ctest", "nextest"):
            return (first.test,)
    return tuple(dict.fromkeys(change.by for change in case.failed.changes if change.value is not None))
