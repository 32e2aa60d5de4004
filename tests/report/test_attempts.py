"""Tests which reports count after a job was re-run."""

import pytest

from flaky_numeric.model.report import Report
from flaky_numeric.model.results import NearMiss
from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.report.merge import merge, settle
from support.samples import bug, flake


@pytest.mark.parametrize(
    ("attempts", "current", "warns"),
    [
        ((1, 2), (1,), False),
        ((1, 1, 2, 2), (2, 3), False),
        ((1, 2, 2), (1, 2), False),
        ((1, 1, 2), (0, 1, 2), True),
        ((1, 1, 2, 3), (0, 1, 2, 3), True),
        ((1, 1, 2, 3, 3), (3, 4), False),
    ],
)
def test_only_an_attempt_with_as_many_reports_replaces_another(attempts, current, warns):
    settled = settle([Report(job="test", attempt=attempt) for attempt in attempts])
    assert (settled.current, bool(settled.warnings)) == (current, warns)


def test_other_jobs_and_reports_with_no_job_are_not_replaced():
    reports = [Report(job="a"), Report(job="b", attempt=2), Report(), Report(attempt=2)]
    assert settle(reports).current == (0, 1, 2, 3)


@pytest.mark.parametrize(
    ("earlier", "later", "stays"),
    [
        (bug(), flake("test_gemm"), True),
        (bug(verdict="intermittent-bug"), flake(), True),
        (bug(verdict="intermittent-bug"), bug(verdict="intermittent-bug", introduced=False), True),
        (bug(), bug(digest="another message"), False),
        (bug(verdict="inconclusive"), flake(), False),
    ],
)
def test_a_proven_bug_outlasts_its_attempt_unless_it_is_proven_again(earlier, later, stays):
    reports = [
        Report(findings=(finding,), job="test", attempt=n) for n, finding in ((1, earlier), (2, later))
    ]
    assert ["attempt 1" in bug.notes[0] for bug in settle(reports).earlier_bugs] == [True] * stays


def test_a_thin_margin_is_merged_whatever_folder_its_path_starts_from():
    files, report = (
        Report(near_misses=(NearMiss("t::test_a", flake().measurement, Location(path, 3)),))
        for path in ("tests/test_a.py", "libs/gemm/tests/test_a.py")
    )
    assert merge(files, [report]).near_misses == report.near_misses
