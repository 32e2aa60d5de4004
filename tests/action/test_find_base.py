"""Tests how the GPU job's actions find their base, in checkouts as actions/checkout leaves them."""

import json
import os

import pytest

from flaky_numeric.action.find_base import find_base
from flaky_numeric.errors import UnusableInput
from flaky_numeric.git import fetch
from flaky_numeric.git.fetch import Remote, base_commit
from flaky_numeric.git.repo import git
from support.fake_github import PULL, TOKEN, FakeGitHub
from support.projects import Project


@pytest.fixture(scope="module")
def origin(tmp_path_factory):
    """`change` left main at `first`, and `backport` left `release`. `merge` is GitHub's of `change`."""
    project = Project(tmp_path_factory.mktemp("remote") / "origin")
    project.run("git", "init", "-qb", "main")
    project.run("git", "config", "uploadpack.allowFilter", "true")
    project.commits = {}
    for name, branch, start in (
        ("root", "main", None),
        ("first", "main", "root"),
        ("pushed", "change", "first"),
        ("change", "change", "pushed"),
        ("release", "release", "root"),
        ("backport", "backport", "release"),
        ("third", "busy", "first"),
        ("fourth", "busy", "third"),
        ("fifth", "busy", "fourth"),
        ("sixth", "busy", "fifth"),
        ("second", "main", "first"),
    ):
        if start:
            project.run("git", "checkout", "-qB", branch, project.commits[start])
        project.commit({"shared" if branch == "main" else name: name})
        project.commits[name] = git(project.root, "rev-parse", "HEAD").strip()
    for branch, start, merged in (("busy", "busy", "release"), ("merge", "main", "change")):
        git(project.root, "checkout", "-qB", branch, start)
        git(project.root, "-c", "user.name=Test", "-c", "user.email=test@example.com", "merge", merged)
    project.commits["merge"] = git(project.root, "rev-parse", "HEAD").strip()
    return project


@pytest.fixture(scope="module")
def server():
    with FakeGitHub() as hub:
        yield hub


class Job:
    def __init__(self, origin, hub, folder):
        self.origin, self.hub, self.folder, self.warnings = origin, hub, folder / "clone", []
        hub.head, hub.base_ref, hub.workflow_runs, hub.can_read_actions = "", "main", [], True
        self.folder.mkdir()

    def check_out(self, name, *options):
        git(self.folder, "init", "-q")
        git(self.folder, "remote", "add", "origin", self.origin.root.as_uri())
        git(self.folder, "fetch", "-q", "--depth=1", *options, "origin", self.origin.commits[name])
        git(self.folder, "checkout", "-q", "FETCH_HEAD")
        self.name = name
        return self

    def base(self, event, branch="main", payload=(), **variables):
        text = json.dumps({"repository": {"default_branch": "main"}, **dict(payload)})
        for name, commit in self.origin.commits.items():
            text = text.replace(f'"{name}"', f'"{commit}"')
        (path := self.folder.parent / "event.json").write_text(text)
        environment = {
            "INPUT_BASE": "auto",
            "INPUT_GITHUB_TOKEN": TOKEN,
            "GITHUB_API_URL": self.hub.url,
            "GITHUB_REPOSITORY": "o/r",
            "GITHUB_WORKFLOW_REF": "o/r/.github/workflows/gpu.yml@refs/heads/main",
            "GITHUB_EVENT_NAME": event,
            "GITHUB_EVENT_PATH": str(path),
            "GITHUB_REF": f"refs/heads/{branch}",
            "GITHUB_SHA": self.origin.commits[self.name],
        }
        found = find_base(self.folder, environment | variables, self.warnings.append)
        # The command must arrive at the same commit, with no further fetch.
        git(self.folder, "remote", "set-url", "origin", "nowhere") if (
            self.folder / ".git"
        ).exists() else None
        assert found is None or base_commit(self.folder, found) == found
        return next((name for name, commit in self.origin.commits.items() if commit == found), None)


@pytest.fixture
def job(origin, server, tmp_path):
    return Job(origin, server, tmp_path)


def pull(base):
    return {"pull_request": {"head": {"sha": "change"}, "base": {"sha": base}}}


@pytest.mark.parametrize(
    ("checked_out", "event", "branch", "payload", "expected"),
    [
        ("merge", "pull_request", "", pull("first"), "second"),
        ("change", "pull_request", "", pull("second"), "first"),
        ("merge", "merge_group", "", {"merge_group": {"base_sha": "second"}}, "second"),
        ("second", "push", "main", {"before": "root"}, "root"),
        ("second", "push", "main", {"before": "0" * 40}, None),
        ("change", "push", "feature", {"before": "0" * 40}, "first"),
        ("change", "push", f"pull-request/{PULL}", {"before": "pushed"}, "first"),
        ("change", "workflow_dispatch", "feature", {}, "first"),
        ("first", "push", "just-branched", {"before": "0" * 40}, None),
        ("second", "schedule", "main", {}, None),
    ],
)
def test_the_base_of_an_event(job, checked_out, event, branch, payload, expected):
    assert job.check_out(checked_out).base(event, branch, payload) == expected
    assert not job.warnings


@pytest.mark.parametrize("how", ["by its branch", "by its commit", "by a comment"])
def test_a_pull_request_that_is_tested_otherwise_is_compared_with_its_own_target(job, how):
    commits, job.hub.base_ref = job.origin.commits, "release"
    job.check_out("backport")
    if how == "by a comment":
        payload = {"issue": {"number": PULL, "pull_request": {"url": ""}}}
        found = job.base("issue_comment", "main", payload, GITHUB_SHA=commits["second"])
    else:
        job.hub.head = commits["backport"] if how == "by its commit" else ""
        branch = "feature" if job.hub.head else f"pull-request/{PULL}"
        found = job.base("push", branch)
    assert found == "release"


def test_a_commit_is_not_compared_with_itself(job):
    assert (
        job.check_out("second").base("push", payload={"before": "first"}, INPUT_BASE="origin/main") == "first"
    )


def test_an_older_merge_base_that_comes_into_sight_first_is_not_taken(job, monkeypatch):
    """`busy` reaches `root` through a side branch in two steps, and `first` only in five."""
    monkeypatch.setattr(fetch, "DEPTHS", (3, 30))
    assert job.check_out("pushed").base("push", "feature", INPUT_BASE="busy") == "first"


def test_a_nightly_is_compared_with_its_last_green_commit(job):
    runs = [
        ("second", "schedule", "failure", "gpu.yml"),
        ("second", "schedule", "success", "lint.yml"),
        ("change", "pull_request", "success", "gpu.yml"),
        ("root", "schedule", "success", "gpu.yml"),
    ]
    job.hub.workflow_runs = [
        {
            "head_sha": job.origin.commits[name],
            "event": event,
            "conclusion": end,
            "path": path,
            "head_branch": "main",
        }
        for name, event, end, path in runs
    ]
    assert job.check_out("second").base("schedule", payload={"repository": {}}) == "root"


def test_a_lookup_that_fails_costs_a_warning(job):
    assert job.check_out("second").base("schedule", INPUT_GITHUB_TOKEN="refused") is None
    assert "last green run was not looked up" in job.warnings[0]


def test_only_the_default_branch_goes_on_without_its_base(job):
    assert job.check_out("second").base("push", payload={"before": "e" * 40}) is None and job.warnings
    with pytest.raises(UnusableInput, match="the base cannot be had"):
        job.base("pull_request", payload=pull("e" * 40))
    assert job.base("pull_request", payload=pull("e" * 40), INPUT_BASE="none") is None


def test_a_workspace_without_history_is_named(job):
    job.name = "change"
    with pytest.raises(UnusableInput, match="no git history"):
        job.base("pull_request", payload=pull("first"))


def test_a_partial_clone_has_the_bases_files_when_the_token_is_gone(job):
    assert job.check_out("second", "--filter=blob:none").base("push", payload={"before": "first"}) == "first"
    assert git(job.folder, "show", f"{job.origin.commits['first']}:shared") == "first"


def test_the_command_never_takes_a_branchs_tip_for_the_branch_point(job):
    git(job.check_out("change").folder, "fetch", "-q", "--depth=1", "origin", "main:main")
    git(job.folder, "remote", "set-url", "origin", "nowhere")
    with pytest.raises(UnusableInput, match="does not show where the change left main"):
        base_commit(job.folder, "main")
    git(job.folder, "remote", "set-url", "origin", job.origin.root.as_uri())
    assert base_commit(job.folder, "main") == job.origin.commits["first"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a folder away")
def test_a_checkout_of_another_user_works_and_stays_that_users(job, monkeypatch):
    job.check_out("change")
    for path in (job.folder, *job.folder.rglob("*")):
        os.chown(path, 1001, 1001)
    with pytest.raises(UnusableInput, match="dubious ownership"):
        git(job.folder, "status")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(job.folder))
    Remote(job.folder).branch_point(Remote(job.folder).fetched("main"))
    assert {path.stat().st_uid for path in job.folder.rglob("*")} == {1001}


def test_the_token_is_sent_once_and_stored_nowhere(job):
    job.check_out("change")
    git(job.folder, "remote", "set-url", "origin", f"{job.hub.origin}/o/r")
    git(job.folder, "config", f"http.{job.hub.origin}/.extraheader", "Authorization: Basic persisted")
    with pytest.raises(UnusableInput):
        Remote(job.folder, job.hub.origin, "secret").fetched("main")
    assert job.hub.traffic[-1].token == "eC1hY2Nlc3MtdG9rZW46c2VjcmV0"
    assert "eC1hY2" not in (job.folder / ".git/config").read_text()
