"""Tests the reports on pull requests that another event than their own has tested."""

import pytest

from support.fake_github import BASE, HEAD, PULL
from support.samples import bug, flake, junit, testcase

MAIN, MERGE, OTHER = "d" * 40, "e" * 40, "f" * 40
# The event, its branch and commit, and what the tests checked out.
WAYS = {
    "copy": ("push", f"pull-request/{PULL}", HEAD, HEAD),
    "push": ("push", "change", HEAD, HEAD),
    "dispatch on the branch": ("workflow_dispatch", "change", HEAD, HEAD),
    "dispatch on main": ("workflow_dispatch", "main", MAIN, HEAD),
    "comment": ("issue_comment", "main", MAIN, HEAD),
    "comment, merged": ("issue_comment", "main", MAIN, MERGE),
}


@pytest.fixture
def tested(hub, action):
    hub.parents = {MERGE: (BASE, HEAD)}

    def report(event, branch, sha, checked_out, *findings, is_relayed=False, **inputs):
        hub.artifacts.clear()
        action.upload("test", *findings, xml=junit(testcase("test_running_mean")), commit=checked_out)
        payload = action.payload("workflow_run" if is_relayed else event)
        if is_relayed:
            payload["workflow_run"] |= {"event": event, "head_branch": branch, "head_sha": sha}
            return action(event="workflow_run", payload=payload, **inputs)
        if event == "issue_comment":
            payload["issue"] = {"number": PULL, "pull_request": {"url": "pulls/7"}}
        env = {"GITHUB_REF": f"refs/heads/{branch}", "GITHUB_SHA": sha}
        return action(event=event, payload=payload, env=env, **inputs)

    return report


@pytest.mark.parametrize("is_relayed", [False, True], ids=["itself", "workflow_run"])
@pytest.mark.parametrize("way", WAYS)
def test_it_gets_its_comment_and_the_rules_of_a_pull_request(hub, tested, way, is_relayed):
    hub.files = {"src/kernel.cu": ("", "x")}
    tested(*WAYS[way], flake("test_old"), flake("test_new", introduced=None), is_relayed=is_relayed)
    assert "commit `aaaaaaa`" in hub.comments[0]["body"]
    assert ["test_old" in issue["title"] for issue in hub.issues] == [True]


@pytest.mark.parametrize("way", ["copy", "dispatch on main", "comment"])
def test_one_from_a_fork_writes_no_issue(hub, tested, way):
    hub.head_repository = (2, "fork:change")
    tested(*WAYS[way], flake())
    assert len(hub.comments) == 1 and not hub.issues


@pytest.mark.parametrize("way", ["copy", "push", "dispatch on main", "comment, merged"])
def test_one_that_has_moved_on_gets_no_comment(hub, tested, way):
    hub.head = OTHER
    tested(*WAYS[way], bug())
    assert not hub.comments


def test_a_closed_one_gets_no_comment(hub, tested):
    hub.pull_state = "closed"
    tested(*WAYS["push"], bug())
    assert not hub.comments


def test_one_of_the_repository_that_this_was_forked_from_gets_no_comment(hub, tested):
    hub.base_repository = "upstream/r"
    tested(*WAYS["push"], bug())
    assert not hub.comments


def test_what_is_no_commit_reaches_no_request(hub, tested):
    tested("workflow_dispatch", "main", MAIN, "../../hooks", bug())
    assert not [request for request in hub.traffic if "hooks" in request.path]


def test_code_of_unknown_origin_writes_no_issue(hub, tested):
    tested("workflow_dispatch", "main", MAIN, OTHER, flake())
    tested("issue_comment", "main", MAIN, None, flake(), is_relayed=True)
    hub.faults = dict.fromkeys(range(len(hub.traffic) + 3, len(hub.traffic) + 7), "5xx")
    assert "not looked up" in tested(*WAYS["copy"], flake()).log and not hub.issues


@pytest.mark.parametrize(
    ("event", "checked_out", "inputs", "closes"),
    [
        ("schedule", MAIN, {}, True),
        ("workflow_dispatch", MAIN, {}, True),
        ("schedule", OTHER, {}, False),
        ("workflow_dispatch", OTHER, {}, False),
        ("workflow_dispatch", None, {}, False),
        ("release", MAIN, {}, False),
        ("push", MAIN, {"pull_request": str(PULL)}, False),
        ("push", OTHER, {"commit": OTHER}, False),
    ],
)
def test_only_the_default_branchs_code_closes_an_issue(
    hub, action, tested, event, checked_out, inputs, closes
):
    action(flake(), event="push")
    tested(event, "main", MAIN, checked_out, day=20, **inputs)
    assert bool(hub.open_issues) != closes


@pytest.mark.parametrize("inputs", [{"pull_request": str(PULL)}, {"commit": HEAD}])
def test_the_inputs_name_it_where_no_report_does(hub, action, inputs):
    hub.head_repository = (2, "fork:change")
    step = action(xml=junit(testcase("test_a", "x")), event="repository_dispatch", **inputs)
    assert "commit `aaaaaaa`" in hub.comments[0]["body"] and step.outputs["matrix"] == "[]"


def test_a_forks_branch_cannot_pass_for_a_copy(hub, action):
    action.upload("test", bug())
    payload = action.payload("workflow_run", origin="fork/r")
    payload["workflow_run"] |= {"event": "push", "head_branch": f"pull-request/{PULL}"}
    action(event="workflow_run", payload=payload)
    assert not hub.comments
