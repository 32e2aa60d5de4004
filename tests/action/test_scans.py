"""Tests what the report job makes of a scan."""

import json
import re

import pytest

from flaky_numeric.model.report import Coverage
from support.rendering import assert_inert
from support.samples import HOSTILE, drift, flake, junit, margin, risk, testcase

GREEN = junit(testcase("test_half_sum"))
COVERAGE = Coverage(tests=104, ran=104, swept=100, fewest_seeds=64, rate_high=0.046)
BUG = {"verdict": "intermittent-bug", "flaky": False}


def upload(action, job="h100", **found):
    action.upload(job, xml=GREEN, **{"scans": (COVERAGE,), **found})


def test_risks_and_drift_get_a_section_and_never_fail_the_gate(hub, action):
    upload(action, risks=(risk(introduced=True, **BUG),), drift=(drift(),))
    step = action(fail_on="any")
    assert not step.failed and (step.outputs["conclusion"], step.outputs["failures"]) == ("clean", "0")
    (comment,) = (comment["body"] for comment in hub.comments)
    assert "No failures, 1 risk, 1 less accurate" in comment and "under 4.6%" in comment
    assert "`sums.py:5`" in comment and "6e-3 against 6e-5" in comment and "test_half_sum" in comment
    assert not re.search(r"🔴|\bCI\b|mermaid", comment) and "::error" not in step.log
    assert "file=sums.py,line=5" in step.log


@pytest.mark.parametrize(
    ("found", "mode"), [({"margins": (margin(),)}, "auto"), ({"risks": (risk(),)}, "real")]
)
def test_a_scan_with_no_news_posts_no_comment(hub, action, found, mode):
    upload(action, **found)
    assert "104 of 104" in action(comment_mode=mode).summary and not hub.comments


def test_another_jobs_section_does_not_displace_a_scans(hub, action):
    same_run = {"GITHUB_RUN_ID": "5"}
    upload(action, drift=(drift(),))
    action(env=same_run | {"GITHUB_JOB": "scan"})
    action(flake(), env=same_run | {"GITHUB_JOB": "tests"})
    assert "test_rows" in hub.comments[0]["body"] and "test_running_mean" in hub.comments[0]["body"]


def test_the_summary_ranks_the_margins_of_all_shards_and_charts_them(action):
    upload(action, "1/2", margins=(margin("test_b", 0.5, base_mean=0.1),), drift=(drift(),))
    upload(action, "2/2", margins=(margin("test_a", 0.9),))
    summary = action().summary
    assert re.findall(r"^\| \d \| `.*?::(\w+)`", summary, re.M) == ["test_a", "test_b", "test_rows"]
    assert 'x-axis ["Row 1", "Row 2, change", "Row 2, base", "Row 3, change", "Row 3, base"]' in summary
    assert "bar [0.72, 0.4, 0.1, 0.3, 0.003]\nline [1, 1, 1, 1, 1]" in summary
    assert summary.count("104 of 104") == 2


def test_on_the_default_branch_a_flaky_risk_gets_an_issue_and_a_bug_or_a_lucky_seed_none(hub, action):
    upload(action, risks=(risk(), risk("test_gemm", **BUG), risk("test_seeded", has_lucky_seed=True)))
    action(event="schedule")
    (issue,) = hub.issues
    assert "test_half_sum" in issue["title"] and issue["labels"] == [{"name": "flaky-numeric"}]


def test_a_pull_requests_risk_gets_no_issue(hub, action):
    upload(action, risks=(risk(introduced=False),))
    action()
    assert hub.comments and not hub.issues


def test_paths_are_from_the_top_of_the_repository(action):
    upload(action, risks=(risk(),), drift=(drift(),), margins=(margin(),), directory="python")
    report = json.loads((action.workspace / action().outputs["report"]).read_text())
    places = [
        *(report[field][0]["location"] for field in ("risks", "drift", "margins")),
        *report["drift"][0]["edit"]["lines"],
    ]
    assert all(place["path"].startswith("python/") for place in places)


@pytest.mark.parametrize("text", HOSTILE)
def test_users_text_stays_text(action, text):
    coverage = Coverage(
        1, 1, tied_to_seed=(text,), forced=(text,), failing=(text,), unconfirmed=(text,), device=text
    )
    upload(action, risks=(risk(text),), drift=(drift(text),), margins=(margin(text),), scans=(coverage,))
    assert_inert(action().summary)


def test_figures_that_no_scan_gives_are_no_error(action):
    odd = [float("nan"), float("inf"), -1.0, 0.0]
    entries = tuple(drift(f"test_{a}_{b}", ratio=a, base_ratio=b) for a in odd for b in odd)
    upload(action, drift=entries, margins=tuple(margin(worst=value) for value in odd))
    assert "16 less accurate" in action().summary


def test_one_legs_flake_or_small_drift_does_not_replace_anothers_bug_or_large_one(action):
    upload(action, "a", risks=(risk(**BUG),), drift=(drift(ratio=0.9),), margins=(margin(),))
    upload(action, "b", risks=(risk(),), drift=(drift(ratio=0.02),), margins=(margin(),))
    report = json.loads((action.workspace / action().outputs["report"]).read_text())
    assert {risk["flaky"] for risk in report["risks"]} == {True, False}
    assert [entry["ratio"] for entry in report["drift"]] == [0.9] and len(report["margins"]) == 1
