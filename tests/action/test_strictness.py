"""Tests that `fail_on: introduced` never shows a broken default branch green."""

import json
import re

import pytest

from support import manual
from support.fake_github import HEAD
from support.samples import bug

OLD_BUG = bug(verdict="reproducible", introduced=False)


@pytest.mark.parametrize(
    ("event", "ref", "is_red"),
    [
        ("push", "refs/heads/main", True),
        ("schedule", "refs/heads/main", True),
        ("workflow_dispatch", "refs/heads/main", True),
        ("push", "refs/heads/topic", False),
        ("push", "refs/tags/main", False),
        ("workflow_dispatch", "refs/heads/topic", False),
        ("pull_request", "refs/heads/main", False),
        ("pull_request_target", "refs/heads/main", False),
        ("merge_group", "refs/heads/main", False),
    ],
)
def test_an_old_bug_is_red_only_on_the_default_branch(action, event, ref, is_red):
    payload = action.payload("pull_request" if event == "pull_request_target" else event)
    inputs = {"fail_on": "introduced", "github_token": ""}
    assert action(OLD_BUG, event=event, payload=payload, env={"GITHUB_REF": ref}, **inputs).failed is is_red


@pytest.mark.parametrize(
    ("event", "origin", "is_red"),
    [("push", "o/r", True), ("pull_request", "o/r", False), ("push", "f/r", False)],
)
def test_a_workflow_run_goes_by_the_finished_run(action, event, origin, is_red):
    payload = action.payload("workflow_run", origin)
    payload["workflow_run"] |= {"event": event, "head_branch": "main", "head_sha": HEAD}
    step = action(OLD_BUG, event="workflow_run", payload=payload, fail_on="introduced", github_token="")
    assert step.failed is is_red


def test_an_old_bug_accounts_for_a_red_job_of_the_default_branch(action):
    action.upload("h100", OLD_BUG)
    step = action(event="push", tests_result="failure", fail_on="introduced", issues="false")
    assert step.failed and "results missing" not in step.summary


@pytest.mark.parametrize(
    ("branch", "given", "holds"),
    [("main", "introduced", "real"), ("topic", "introduced", "introduced"), ("main", "nothing", "nothing")],
)
def test_the_test_jobs_actions_are_told_what_holds(project, branch, given, holds):
    project.write({"event.json": json.dumps({"repository": {"default_branch": "main"}}), "outputs": ""})
    project.environment |= {
        "GITHUB_EVENT_NAME": "push",
        "GITHUB_EVENT_PATH": "event.json",
        "GITHUB_REF": f"refs/heads/{branch}",
        "GITHUB_OUTPUT": "outputs",
        "INPUT_FAIL_ON": given,
    }
    assert project.command("find-base").returncode == 0
    assert re.search(rf"^fail_on<<\w+\n{holds}$", (project.root / "outputs").read_text(), re.M)


@pytest.mark.parametrize("path", ["run/action.yml", "rerun/action.yml"])
def test_their_reruns_are_gated_by_that(path):
    steps = manual.action(path)["runs"]["steps"]
    given, used = filter(None, (step.get("env", {}).get("INPUT_FAIL_ON") for step in steps))
    assert given == "${{ inputs.fail_on }}" and used.startswith("${{ steps.prepare.outputs.fail_on ")
