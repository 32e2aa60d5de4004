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
    reached = [test for test in scan.tests if test.own]
    own = [test.own for test in reached if test.own]
    searched = [test for test in reached if test.is_searched and test.is_green]
    swept = [test for test in searched if test.is_random and test.passes_with_some_seed and not test.failed]
    counts = [sum(run.status == "passed" for run in test.seeded) for test in swept] or [0]
    fewest, median = min(counts), median_low(counts)
    has_base = scan.triage.has_base
    compared = sum(
        bool(by_place(test.on_base).keys() & by_place(test.runs)) for test in reached if test.on_base
    )
    return Coverage(
        tests=len(scan.tests),
        ran=sum(attempt.status in ("passed", "failed") for attempt in own),
        skipped=sum(attempt.status == "skipped" for attempt in own),
        edited=sum(test.is_edited for test in scan.tests) if has_base else None,
        swept=len(swept),
        fewest_seeds=fewest,
        rate_high=rate_interval(0, fewest)[1] if swept else None,
        median_seeds=median,
        median_rate_high=rate_interval(0, median)[1] if swept else None,
        tied_to_seed=tuple(test.id for test in searched if test.is_random and is_tied_to_seed(test)),
        out_of_reach=tuple(test.id for test in searched if test.is_out_of_reach),
        forced=tuple(dict.fromkeys(name for leak in scan.leaked if leak.tried for name, _ in leak.settings)),
        compared=compared if has_base else None,
        failing=tuple(test.id for test in reached if _is_red(test)),
        timed_out=tuple(test.id for test in reached if any(map(_has_timed_out, test.runs))),
        unconfirmed=tuple(test.id for test in _unconfirmed(scan, searched)),
        is_complete=not (scan.has_more_to_try or any(candidate.is_open for candidate in scan.candidates)),
        device=scan.device,
    )


def _is_red(test: ScannedTest) -> bool:
    own = test.own
    return own is not None and own.status == "failed" and not (test.is_green or _has_timed_out(own))


def _has_timed_out(run: Attempt) -> bool:
    return run.has_died and run.failure is not None and run.failure.kind == "timeout"


def _unconfirmed(scan: ScanContext, searched: list[ScannedTest]) -> list[ScannedTest]:
    """Return the tests that failed or did worse in a batch, and that no fresh process has confirmed."""
    # With a base, an old test's failure is reported only once its diagnosis has tied it to the change.
    edited = {test.id for test in searched if test.is_edited or not scan.triage.has_base}
    confirmed = {
        investigation.case.test
        for investigation in scan.investigations
        if investigation.evidence or investigation.case.test in edited
    }
    suspects = (
        *(test for test in searched if not test.passes_on_own_inputs),
        *(test for test in searched if test.is_random and test.failed and not is_tied_to_seed(test)),
        *(victim for leak in scan.leaked for victim in leak.victims),
        *(candidate.test for candidate in scan.candidates if candidate.is_open),
    )
    return [test for test in dict.fromkeys(suspects) if test.id not in confirmed]


def margins_of(scan: ScanContext) -> tuple[Margin, ...]:
    """Return the thinnest margins, the thinnest first.

    A test that some seed fails has no margin, unless its expected values belong to its own seed.
    """
    passing = (test for test in scan.tests if test.passes_on_own_inputs)
    found = (
        thinnest_margin(test, scan.device) for test in passing if not test.failed or is_tied_to_seed(test)
    )
    thinnest_first = sorted(
        (margin for margin in found if margin and margin.worst), key=lambda margin: -margin.worst
    )
    return tuple(thinnest_first[:MAX_MARGINS])
