"""What a scan has looked at, and the thinnest margins that it has seen."""

from statistics import median_low

from flaky_numeric.diagnosis.statistics import rate_interval
from flaky_numeric.model.report import Coverage, Margin
from flaky_numeric.scanning import seeds
from flaky_numeric.scanning.margins import thinnest_margin
from flaky_numeric.scanning.rounds import ScanContext
from flaky_numeric.scanning.subjects import Subject

MAX_MARGINS = 20


def coverage_of(scan: ScanContext) -> Coverage:
    reached = [each for each in scan.subjects if each.own]
    searched = [each for each in reached if each.is_searched and each.is_green]
    swept = [each for each in searched if each.is_random and each.can_run and each.seeded and not each.failed]
    counts = [len(each.seeded) for each in swept] or [0]
    fewest, median = min(counts), median_low(counts)
    has_base, blind = scan.triage.has_base, scan.blind_seeds
    return Coverage(
        tests=len(scan.subjects),
        ran=len(reached),
        edited=sum(each.is_edited for each in scan.subjects) if has_base else None,
        swept=len(swept),
        fewest_seeds=fewest,
        rate_high=rate_interval(0, fewest)[1] if swept else None,
        median_seeds=median,
        median_rate_high=rate_interval(0, median)[1] if swept else None,
        tied_to_seed=sum(each.is_random and seeds.is_tied_to_seed(each) for each in searched),
        forced=tuple(dict.fromkeys(name for leak in scan.leaked if leak.tried for name, _ in leak.settings)),
        compared=sum(bool(each.on_base) for each in reached) if has_base else None,
        failing=tuple(each.test for each in reached if each.own and each.own.failure and not each.is_green),
        unconfirmed=tuple(each.test for each in _unconfirmed(scan, searched)),
        is_complete=len(reached) == len(scan.subjects)
        and not any(seeds.promise_of(each, blind) for each in searched)
        and not any(leak.is_due(each) for leak in scan.leaked for each in reached)
        and not any(each.is_open for each in scan.candidates),
        device=scan.device,
    )


def _unconfirmed(scan: ScanContext, searched: list[Subject]) -> list[Subject]:
    confirmed = {each.case.test for each in scan.investigations}
    suspects = (
        *(each for each in searched if not each.passes_on_own_inputs),
        *(each for each in searched if each.is_random and each.failed and not seeds.is_tied_to_seed(each)),
        *(victim for leak in scan.leaked for victim in leak.victims),
        *(each.subject for each in scan.candidates if each.is_open),
    )
    return [each for each in dict.fromkeys(suspects) if each.test not in confirmed]


def margins_of(scan: ScanContext) -> tuple[Margin, ...]:
    found = (thinnest_margin(each, scan.device) for each in scan.subjects if each.passes_on_own_inputs)
    return tuple(sorted((each for each in found if each and each.worst), key=lambda each: -each.worst))[
        :MAX_MARGINS
    ]
