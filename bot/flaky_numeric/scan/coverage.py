"""Sums up what a scan has looked at, and the thinnest margins that it has seen."""

from statistics import median_low

from flaky_numeric.diagnosis.statistics import rate_interval
from flaky_numeric.model.report import Coverage, Margin
from flaky_numeric.model.trials import Attempt
from flaky_numeric.scan.context import ScanContext
from flaky_numeric.scan.copied_values import is_tied_to_seed
from flaky_numeric.scan.margins import thinnest_margin
from flaky_numeric.scan.scanned_test import ScannedTest, by_place

MAX_MARGINS = 20


def coverage_of(scan: ScanContext) -> Coverage:
    reached = [subject for subject in scan.subjects if subject.own]
    own = [subject.own for subject in reached if subject.own]
    searched = [subject for subject in reached if subject.is_searched and subject.is_green]
    swept = [
        subject
        for subject in searched
        if subject.is_random and subject.passes_with_some_seed and not subject.failed
    ]
    counts = [sum(run.status == "passed" for run in subject.seeded) for subject in swept] or [0]
    fewest, median = min(counts), median_low(counts)
    has_base = scan.triage.has_base
    compared = sum(
        bool(by_place(subject.on_base).keys() & by_place(subject.runs))
        for subject in reached
        if subject.on_base
    )
    return Coverage(
        tests=len(scan.subjects),
        ran=sum(attempt.status in ("passed", "failed") for attempt in own),
        skipped=sum(attempt.status == "skipped" for attempt in own),
        edited=sum(subject.is_edited for subject in scan.subjects) if has_base else None,
        swept=len(swept),
        fewest_seeds=fewest,
        rate_high=rate_interval(0, fewest)[1] if swept else None,
        median_seeds=median,
        median_rate_high=rate_interval(0, median)[1] if swept else None,
        tied_to_seed=tuple(
            subject.test for subject in searched if subject.is_random and is_tied_to_seed(subject)
        ),
        out_of_reach=tuple(subject.test for subject in searched if subject.is_out_of_reach),
        forced=tuple(dict.fromkeys(name for leak in scan.leaked if leak.tried for name, _ in leak.settings)),
        compared=compared if has_base else None,
        failing=tuple(subject.test for subject in reached if _is_red(subject)),
        timed_out=tuple(subject.test for subject in reached if any(map(_has_timed_out, subject.runs))),
        unconfirmed=tuple(subject.test for subject in _unconfirmed(scan, searched)),
        is_complete=not (scan.has_more_to_try or any(candidate.is_open for candidate in scan.candidates)),
        device=scan.device,
    )


def _is_red(subject: ScannedTest) -> bool:
    own = subject.own
    return own is not None and own.status == "failed" and not (subject.is_green or _has_timed_out(own))


def _has_timed_out(run: Attempt) -> bool:
    return run.has_died and run.failure is not None and run.failure.kind == "timeout"


def _unconfirmed(scan: ScanContext, searched: list[ScannedTest]) -> list[ScannedTest]:
    """Return the tests that failed or did worse in a batch, and that no fresh process has confirmed."""
    # With a base, an old test's failure is reported only once its diagnosis has tied it to the change.
    edited = {subject.test for subject in searched if subject.is_edited or not scan.triage.has_base}
    confirmed = {
        investigation.case.test
        for investigation in scan.investigations
        if investigation.evidence or investigation.case.test in edited
    }
    suspects = (
        *(subject for subject in searched if not subject.passes_on_own_inputs),
        *(
            subject
            for subject in searched
            if subject.is_random and subject.failed and not is_tied_to_seed(subject)
        ),
        *(victim for leak in scan.leaked for victim in leak.victims),
        *(candidate.subject for candidate in scan.candidates if candidate.is_open),
    )
    return [subject for subject in dict.fromkeys(suspects) if subject.test not in confirmed]


def margins_of(scan: ScanContext) -> tuple[Margin, ...]:
    """Return the thinnest margins, the thinnest first.

    A test that some seed fails has no margin, unless its expected values belong to its own seed.
    """
    passing = (subject for subject in scan.subjects if subject.passes_on_own_inputs)
    found = (
        thinnest_margin(subject, scan.device)
        for subject in passing
        if not subject.failed or is_tied_to_seed(subject)
    )
    thinnest_first = sorted(
        (margin for margin in found if margin and margin.worst), key=lambda margin: -margin.worst
    )
    return tuple(thinnest_first[:MAX_MARGINS])
