"""What a scan has looked at, and the thinnest margins that it has seen."""

from statistics import median_low

from flaky_numeric.diagnosis.statistics import rate_interval
from flaky_numeric.model.report import Coverage, Margin
from flaky_numeric.model.trials import Attempt
from flaky_numeric.scanning.context import ScanContext
from flaky_numeric.scanning.copied_values import is_tied_to_seed
from flaky_numeric.scanning.margins import thinnest_margin
from flaky_numeric.scanning.subjects import Subject, by_place

MAX_MARGINS = 20


def coverage_of(scan: ScanContext) -> Coverage:
    reached = [each for each in scan.subjects if each.own]
    own = [each.own for each in reached if each.own]
    searched = [each for each in reached if each.is_searched and each.is_green]
    swept = [each for each in searched if each.is_random and each.passes_with_some_seed and not each.failed]
    counts = [sum(run.status == "passed" for run in each.seeded) for each in swept] or [0]
    fewest, median = min(counts), median_low(counts)
    has_base = scan.triage.has_base
    compared = sum(
        bool(by_place(each.on_base).keys() & by_place(each.runs)) for each in reached if each.on_base
    )
    return Coverage(
        tests=len(scan.subjects),
        ran=sum(each.status in ("passed", "failed") for each in own),
        skipped=sum(each.status == "skipped" for each in own),
        edited=sum(each.is_edited for each in scan.subjects) if has_base else None,
        swept=len(swept),
        fewest_seeds=fewest,
        rate_high=rate_interval(0, fewest)[1] if swept else None,
        median_seeds=median,
        median_rate_high=rate_interval(0, median)[1] if swept else None,
        tied_to_seed=tuple(each.test for each in searched if each.is_random and is_tied_to_seed(each)),
        out_of_reach=tuple(each.test for each in searched if each.is_out_of_reach),
        forced=tuple(dict.fromkeys(name for leak in scan.leaked if leak.tried for name, _ in leak.settings)),
        compared=compared if has_base else None,
        failing=tuple(each.test for each in reached if _is_red(each)),
        timed_out=tuple(each.test for each in reached if any(map(_has_timed_out, each.runs))),
        unconfirmed=tuple(each.test for each in _unconfirmed(scan, searched)),
        is_complete=not (scan.has_more_to_try or any(each.is_open for each in scan.candidates)),
        device=scan.device,
    )


def _is_red(subject: Subject) -> bool:
    own = subject.own
    return own is not None and own.status == "failed" and not (subject.is_green or _has_timed_out(own))


def _has_timed_out(run: Attempt) -> bool:
    return run.has_died and run.failure is not None and run.failure.kind == "timeout"


def _unconfirmed(scan: ScanContext, searched: list[Subject]) -> list[Subject]:
    # With a base, an old test's failure is reported only once its diagnosis has tied it to the change.
    edited = {each.test for each in searched if each.is_edited or not scan.triage.has_base}
    confirmed = {each.case.test for each in scan.investigations if each.evidence or each.case.test in edited}
    suspects = (
        *(each for each in searched if not each.passes_on_own_inputs),
        *(each for each in searched if each.is_random and each.failed and not is_tied_to_seed(each)),
        *(victim for leak in scan.leaked for victim in leak.victims),
        *(each.subject for each in scan.candidates if each.is_open),
    )
    return [each for each in dict.fromkeys(suspects) if each.test not in confirmed]


def margins_of(scan: ScanContext) -> tuple[Margin, ...]:
    """A test that some seed fails has none, unless its expected values are those of its own."""
    passing = (each for each in scan.subjects if each.passes_on_own_inputs)
    found = (
        thinnest_margin(each, scan.device) for each in passing if not each.failed or is_tied_to_seed(each)
    )
    thinnest_first = sorted((each for each in found if each and each.worst), key=lambda each: -each.worst)
    return tuple(thinnest_first[:MAX_MARGINS])
