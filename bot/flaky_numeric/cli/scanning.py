"""What `scan` and `run --scan` share: their options, and how a scan is set up."""

import os
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import click

from flaky_numeric.cli.examining import SECONDS, Examiner
from flaky_numeric.cli.options import together
from flaky_numeric.model.report import Report
from flaky_numeric.model.results import Run
from flaky_numeric.scan import Scan
from flaky_numeric.scanning.parts import in_shard
from flaky_numeric.trials.factory import RunnerFactory

# A scan of a large suite uses all the time that it is given.
SHARE_FOR_PATCHES = 1 / 4


@dataclass(frozen=True, slots=True)
class Shard:
    number: int = 1
    shards: int = 1

    def of_suite(self, suite: Run) -> Run:
        tests = in_shard(list(suite.tests), self.number, self.shards)
        return replace(suite, tests={test: suite.tests[test] for test in tests})


def shard_in(context: click.Context, parameter: click.Parameter, text: str | None) -> Shard:
    found = re.fullmatch(r"(\d{1,4})/(\d{1,4})", (text or "1/1").strip())
    if not (found and 1 <= int(found[1]) <= int(found[2])):
        raise click.BadParameter("it takes a shard's number, from 1, and how many there are, such as 2/4")
    return Shard(int(found[1]), int(found[2]))


@dataclass(frozen=True, slots=True)
class ScanAfter:
    """The scan that follows a run's own tests."""

    seconds: float
    shard: Shard
    is_whole: bool = False
    """Whether it takes the whole suite although the failures have a base."""


scan_after_options = together(
    click.option("--scan", type=SECONDS, metavar="SECONDS", help="Then scan the green tests, for this long."),
    click.option("--scan-shard", callback=shard_in, metavar="I/N", help="Scan the I-th of N parts of them."),
)


def with_scan(
    examiner: Examiner,
    factory: RunnerFactory,
    suite: Run,
    report: Report,
    budget: float,
    publish: Callable[[Report], object],
) -> Report:
    """Adds a scan of `suite` to the report and, if they are asked for, the patches for its risks."""
    deadline, options = time.monotonic() + budget, examiner.options
    run_number = os.environ.get("GITHUB_RUN_NUMBER", "")
    turn = int(run_number) if run_number.isdecimal() else int(time.time())
    seconds, stop = budget * (1 - SHARE_FOR_PATCHES * options.fix), examiner.stop.for_one_budget()
    scan = Scan(factory, seconds, examiner.show_progress, publish, turn, options.trial_timeout, stop)
    report, risks = scan.examine(suite, report)
    if not options.fix:
        return report
    publish(report)
    return examiner.with_patches(report, risks, factory, deadline - time.monotonic())
