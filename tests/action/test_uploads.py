"""Tests the root action with no `files` or `reports`, and what it makes of the test jobs' results."""

import pytest

from flaky_numeric.model.report import Report
from flaky_numeric.report.storage import to_json
from support.fake_github import HEAD
from support.samples import GROSS_MISS, NEAR_MISS, bug, flake, junit, testcase

GREEN, RED = junit(testcase("test_running_mean")), junit(testcase("test_running_mean", NEAR_MISS))
RETRIED = junit(testcase("test_a", inside='<flakyFailure message="assert False"/>'))
SECOND_ATTEMPT = {"GITHUB_RUN_ATTEMPT": "2"}


def conclusion(action, *findings, **inputs):
    return action(*findings, quiet="true", **inputs).outputs["conclusion"]


@pytest.mark.parametrize(("event", "run"), [("pull_request", 1), ("workflow_run", 55)])
def test_it_finds_the_reports_of_its_run_and_fetches_nothing_else(hub, action, event, run):
    hub.add_artifact("wheel", b"", size_in_bytes=2**32)
    hub.add_artifact("results", {"results-1.xml": RED})
    hub.add_artifact("flaky-numeric-of-another-run", {"results-1.xml": RED}, run=99)
    action.upload("h100", flake(), xml=RED, run=run)
    action.upload("mi300", xml=GREEN, run=run)
    assert action(event=event).summary.startswith("**1 flaky**") and len(hub.comments) == 1
    assert sum(request.path.endswith("/zip") for request in hub.traffic) == 2


def test_no_artifact_and_no_permission_are_missing_results(hub, action):
    step = action(fail_on="real")
    assert step.failed and "no such artifact" in step.summary
    hub.can_read_actions = False
    step = action(fail_on="real", payload=action.payload("pull_request", origin="fork/r"))
    assert step.failed and "actions: read" in step.summary and "needs `actions: read`" in step.log


@pytest.mark.parametrize(
    "content",
    [
        b"PK cut off",
        {"results-1.xml": GREEN},
        {"flaky-numeric-report.json": to_json(Report())},
        {"flaky-numeric-report.json": to_json(Report(run=99)), "results-1.xml": GREEN},
        {"flaky-numeric-report.json": to_json(Report()), "results-1.xml": "<testsu"},
        {"flaky-numeric-report.json": to_json(Report(unread=("abort",))), "results-1.xml": GREEN},
    ],
    ids=["no zip", "no report", "no results", "another run", "bad results", "abort"],
)
def test_a_bad_upload_beside_a_green_one_is_a_missing_result(hub, action, content):
    action.upload("h100", xml=GREEN)
    hub.add_artifact("flaky-numeric-bad", content)
    assert conclusion(action) == "real"


def test_one_legs_flake_does_not_cover_anothers_failure(action):
    action.upload("h100", flake(), xml=RED)
    action.upload("mi300", xml=RED)
    assert action().summary.startswith("**1 real failure (1 not rerun), 1 flaky**")


def test_one_finding_does_not_cover_two_failures_of_its_test(hub, action):
    files = {"results-1.xml": RED, "results-2.xml": junit(testcase("test_running_mean", GROSS_MISS))}
    report = to_json(Report(findings=(flake(),)))
    hub.add_artifact("flaky-numeric-a", files | {"flaky-numeric-report.json": report})
    assert conclusion(action) == "real"


def test_a_later_attempt_replaces_the_files_too_and_its_passes_close_an_issue(hub, action):
    action(flake(), event="push")
    action.upload("h100", xml=RED, unread=("hang",))
    action.upload("h100", xml=GREEN, attempt=2)
    step = action(event="push", env=SECOND_ATTEMPT, day=20)
    assert (step.outputs["conclusion"], step.outputs["matrix"], hub.open_issues) == ("clean", "[]", [])


def test_a_green_attempt_does_not_clear_a_regression(action):
    action.upload("h100", bug())
    action.upload("h100", xml=GREEN, attempt=2)
    action.upload("mi300", xml=GREEN)
    step = action(env=SECOND_ATTEMPT, fail_on="introduced")
    assert step.failed and "This is from attempt 1." in step.summary
    assert "the latest report of `mi300` is from an earlier one" in step.summary


@pytest.mark.parametrize(
    ("finding", "inputs", "is_missing"),
    [
        (flake(), {"tests_result": "success, skipped"}, False),
        (flake(), {"tests_result": "failure"}, True),
        (bug(), {"tests_result": "success failure"}, False),
        (bug(), {"tests_result": "failure,failure"}, True),
        (bug(), {"tests_result": "cancelled"}, True),
        (bug(passed_on_retry=True), {"tests_result": "failure"}, False),
        (bug(verdict="reproducible", introduced=False), {"tests_result": "failure"}, False),
        (
            bug(verdict="reproducible", introduced=False),
            {"tests_result": "failure", "fail_on": "introduced"},
            True,
        ),
        (flake(), {"tests_result": "failure", "fail_on": "any"}, False),
    ],
)
def test_what_accounts_for_a_red_job_of_the_run_action(action, finding, inputs, is_missing):
    action.upload("h100", finding)
    assert ("results missing" in action(comment_mode="off", issues="false", **inputs).summary) == is_missing


@pytest.mark.parametrize(
    ("findings", "inputs", "is_missing"),
    [
        ((flake(),), {}, False),
        ((flake(),), {"env": SECOND_ATTEMPT}, True),
        ((flake(passed_on_retry=True),), {}, True),
        ((), {"xml": RED}, False),
        ((), {"xml": GREEN}, True),
        ((), {"xml": RETRIED}, True),
    ],
)
def test_what_accounts_for_a_red_job_that_ran_the_tests_itself(action, findings, inputs, is_missing):
    step = action(*findings, tests_result="failure", github_token="", **inputs)
    assert ("no reported failure accounts" in step.summary) == is_missing


def test_a_dead_leg_beside_a_green_one_neither_posts_nor_wipes_a_comment(hub, action):
    action.upload("h100", xml=GREEN)
    assert action(tests_result="failure", fail_on="real").failed and not hub.comments
    action(bug())
    hub.head = "e" * 40
    newer = action.payload("pull_request")
    newer["pull_request"]["head"]["sha"] = hub.head
    action(tests_result="failure", payload=newer)
    shown, _, folded = hub.comments[0]["body"].partition("<details>")
    assert "**Results missing**" in shown and "test_gemm" in folded and "An earlier commit" in folded


@pytest.mark.parametrize(
    ("event", "fields", "inputs", "expected"),
    [
        ("pull_request", {"run": 1, "commit": "d" * 40}, {}, "flaky"),
        ("pull_request", {"commit": HEAD}, {}, "flaky"),
        ("pull_request", {"commit": "e" * 40}, {}, "real"),
        ("pull_request", {"commit": "e" * 40}, {"commit": "e" * 40}, "flaky"),
        ("pull_request", {"run": 99}, {}, "real"),
        ("pull_request", {"run": 1, "commit": "e" * 40}, {}, "flaky"),
        ("push", {"commit": "e" * 40}, {}, "real"),
        ("workflow_dispatch", {"commit": "e" * 40}, {"commit": "f" * 40}, "real"),
        ("workflow_run", {"run": 55, "commit": "e" * 40}, {}, "flaky"),
        ("workflow_run", {"run": 1}, {}, "flaky"),
        ("push", {"run": 1, "findings": ()}, {}, "real"),
    ],
)
def test_which_reports_are_taken(action, event, fields, inputs, expected):
    (action.workspace / "r.json").write_text(to_json(Report(**{"findings": (flake(),), **fields})))
    assert conclusion(action, event=event, reports="r.json", github_token="", **inputs) == expected


def test_a_push_that_tested_a_commit_of_its_own_says_so_and_opens_no_issue(hub, action):
    action.upload("h100", flake(introduced=None), run=1, commit="e" * 40)
    assert "The tests ran on `eeeeeee`" in action(event="push").summary and not hub.issues
