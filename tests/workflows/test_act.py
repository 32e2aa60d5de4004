"""Runs each workflow of the manual on a green change, a flake, a regression, a dead job and a re-run."""

import re

import pytest

from support import manual
from support.act import Act, HubWithStore
from support.fake_github import PULL
from support.projects import LEAKING_VARIABLE, Project

KERNEL = {
    "kernel.py": "ERROR = 0.0001\n",
    "test_kernel.py": """
        import os, kernel

        def test_kernel():
            error = 0.0001 if os.environ.get("LUCKY") else kernel.ERROR
            assert error < 0.002
        """,
}
PROSE, WORSE = {"notes.md": "A harmless change."}, {"kernel.py": "ERROR = 0.05\n"}
# In a matrix, one leg dies and the other does not.
DYING = "- run: test -z \"$DIES\" || test '${{ matrix.gpu }}' = h100"

WORKFLOWS = manual.workflows()
FORKS, NO_RERUNS, BY_PUSH = "workflows: Report", "workflows: No reruns", "workflows: GPU tests by push"
# The job that users are told to require.
GATES = {
    "README: GPU tests": "test",
    "workflows: GPU matrix": "test",
    BY_PUSH: "test",
    FORKS: "test",
    "workflows: Separate steps": "report",
    "workflows: Rerun jobs": "report",
    NO_RERUNS: "test",
}


class Change:
    """Holds a pull request, and the workflow that tests it."""

    def __init__(self, name, folder, hub, wheels):
        self.name, self.hub, self._folder, self._wheels = name, hub, folder, wheels

    def open(self, base, change):
        project = Project(self._folder / "project")
        project.run("git", "init", "-qb", "main")
        self.hub.base = project.commit(base).run("git", "rev-parse", "HEAD").stdout.strip()
        project.run("git", "checkout", "-qb", f"pull-request/{PULL}")
        self.hub.head = project.commit(change).run("git", "rev-parse", "HEAD").stdout.strip()
        self.hub.head_repository = (2, "someone:change") if self.name == FORKS else (1, "o:change")
        self.act = Act(project, self.hub, self._folder)
        return self

    def run(self, attempt=1, has_index=True, **variables):
        """Run the workflow, and return the required check's result."""
        variables |= {
            "GITHUB_RUN_ATTEMPT": attempt,
            "PIP_FIND_LINKS": self._wheels if has_index else self._folder,
        }
        repository, (number, owner) = {"repository": {"default_branch": "main"}}, self.hub.head_repository
        origin = {"id": number, "full_name": f"{owner.partition(':')[0]}/r"}
        pull = {
            "number": PULL,
            "head": {"sha": self.hub.head, "repo": origin},
            "base": {"sha": self.hub.base},
        }
        push = {"ref": f"refs/heads/pull-request/{PULL}", "before": "0" * 40, "after": self.hub.head}
        event, payload = ("push", push) if self.name == BY_PUSH else ("pull_request", {"pull_request": pull})
        self.outcome = self.act.run(self._text(), event, repository | payload, **variables)
        result = self.outcome.result_of(GATES[self.name])
        if self.name == FORKS:
            finished = {"id": 1, "run_attempt": attempt, "event": event, "conclusion": result}
            finished |= {"head_sha": self.hub.head, "head_branch": "change", "head_repository": origin}
            self.outcome = self.act.run(
                WORKFLOWS[FORKS], "workflow_run", repository | {"workflow_run": finished}
            )
        return result

    def _text(self):
        text = (
            WORKFLOWS["README: GPU tests"].partition("  report:")[0]
            if self.name == FORKS
            else WORKFLOWS[self.name]
        )
        # A container needs Docker. `scripts/container` runs the step in one.
        return re.sub(r"    container:\n(?:      .*\n)+", "", text).replace(
            "# Set up your project here.", DYING
        )

    @property
    def comment(self):
        (comment,) = self.hub.comments
        return comment["body"]


@pytest.fixture(params=GATES)
def change(request, tmp_path, wheels):
    with HubWithStore(tmp_path / "store") as hub:
        yield Change(request.param, tmp_path, hub, wheels)


def test_every_workflow_is_run_here():
    assert set(WORKFLOWS) == {*GATES, "workflows: Label flaky reports", "workflows: Nightly patches"}


def test_a_green_change(change):
    # Only the twin of the root action has to install something.
    assert change.open(KERNEL, PROSE).run(has_index=change.name == "workflows: GPU matrix") == "success"
    assert "Summary - **No failures" in change.outcome.log and not change.hub.writes


def test_a_flake(change):
    result = change.open(LEAKING_VARIABLE, PROSE).run()
    if change.name == NO_RERUNS:
        assert result == "failure" and "Not rerun" in change.comment
        return
    assert result == "success" and "**1 flaky** on `CPU`" in change.comment
    assert (
        "not caused by this change" in change.comment
        and "after `test_a.py::test_interprets`" in change.comment
    )
    assert len(change.hub.issues) == (change.name != FORKS)


def test_a_regression_and_a_re_run_that_passes_by_luck(change):
    verdict = "Not rerun" if change.name == NO_RERUNS else "Regression"
    assert change.open(KERNEL, WORSE).run() == "failure"
    assert verdict in change.comment and not change.hub.issues
    assert change.run(attempt=2, LUCKY="1") == "success"
    assert verdict in change.comment


def test_a_dead_job_and_its_re_run(change):
    assert change.open(KERNEL, PROSE).run(DIES="1") == "failure"
    assert "Summary - **Results missing" in change.outcome.log
    assert "Summary - **No failures" not in change.outcome.log
    assert change.run(attempt=2) == "success"
    assert "Summary - **No failures" in change.outcome.log


def test_a_nightly_proposes_a_verified_patch(tmp_path, wheels):
    project = Project(tmp_path / "project")
    project.run("git", "init", "-qb", "main")
    commit = project.commit(LEAKING_VARIABLE).run("git", "rev-parse", "HEAD").stdout.strip()
    with HubWithStore(tmp_path / "store") as hub:
        files = {name: (project.root / name).read_text() for name in LEAKING_VARIABLE}
        hub.git.objects[commit] = hub.git.objects[hub.git.push("main", files)] | {"sha": commit}
        hub.git.branches["main"], payload = commit, {"repository": {"default_branch": "main"}}
        act = Act(project, hub, tmp_path)
        outcome = act.run(WORKFLOWS["workflows: Nightly patches"], "schedule", payload, PIP_FIND_LINKS=wheels)
    (pull,) = hub.git.pulls
    assert outcome.result_of("test") == "success" and f"Fixes #{hub.issues[0]['number']}" in pull["body"]
    assert 'monkeypatch.setenv("TRITON_INTERPRET", "1")' in hub.git.file(pull["head"]["ref"], "test_a.py")[1]


def test_a_persons_report_is_labelled(tmp_path):
    with HubWithStore(tmp_path / "store") as hub:
        issue = hub.add_issue("test_mean is flaky", "```\nE   assert 0.003 < 0.002\n```")
        act = Act(Project(tmp_path / "project").commit(PROSE), hub, tmp_path)
        act.run(WORKFLOWS["workflows: Label flaky reports"], "issues", {"action": "opened", "issue": issue})
    assert issue["labels"] == [{"name": "flaky-numeric"}]
