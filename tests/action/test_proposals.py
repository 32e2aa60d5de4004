"""Tests the pull requests that propose verified patches."""

import copy

import pytest

from flaky_numeric.git.patches import diff_of
from flaky_numeric.model.report import Experiment, Report
from flaky_numeric.report.storage import to_json
from support.fake_git import FakeGit
from support.fake_github import FAULTS, PERSON
from support.samples import HOSTILE, flake

PATH, OLD = "tests/test_mean.py", "def test_running_mean():\n    assert error < 0.1\n"


def patched(bound="0.2", name="test_running_mean", path=PATH):
    diff = diff_of(path, OLD, OLD.replace("0.1", bound))
    return flake(name, patch=diff, patch_trials=(Experiment("With it", 100, 0),))


@pytest.fixture
def nightly(hub, action):
    hub.git.push("main", {PATH: OLD, "kernels.py": OLD}, mode="100755")

    def run(*findings, commit=None, tested=None, env=(), **inputs):
        commit = commit or hub.git.branches["main"]
        report = Report(
            findings=findings or (patched(),), commit=commit if tested is None else tested or None
        )
        (action.workspace / "report.json").write_text(to_json(report))
        inputs = {"event": "schedule", "reports": "report.json", "fix_pull_requests": "true", **inputs}
        return action(env={"GITHUB_SHA": commit, **dict(env)}, **inputs)

    return run


def proposed(hub):
    (pull,) = (pull for pull in hub.git.pulls if pull["state"] == "open")
    return hub.git.file(pull["head"]["ref"], PATH)[1].split()[-1]


def test_one_is_opened_for_the_issue_and_then_only_updated(hub, nightly):
    nightly()
    (pull,), (issue,) = hub.git.pulls, hub.issues
    assert pull["body"].startswith(f"Fixes #{issue['number']}.") and "| With it | 0/100 |" in pull["body"]
    assert "+    assert error < 0.2" in issue["body"] and pull["base"]["ref"] == "main"
    assert hub.git.file(pull["head"]["ref"], PATH) == ("100755", OLD.replace("0.1", "0.2"))
    hub.traffic.clear()
    nightly()
    assert not [write for write in hub.writes if "/issues" not in write.path]
    hub.git.push("main", {"kernels.py": "# Faster."})
    nightly(patched("0.3"))
    assert proposed(hub) == "0.3" and "+    assert error < 0.3" in pull["body"] and len(hub.git.pulls) == 1
    assert hub.git.status_of(hub.git.branches["main"], hub.git.branches[pull["head"]["ref"]]) == "ahead"


TOUCHES = {
    "closed": lambda git, pull: pull.update(state="closed"),
    "closed, and its branch deleted": lambda git, pull: (
        pull.update(state="closed"),
        git.branches.pop(pull["head"]["ref"]),
    ),
    "title": lambda git, pull: pull.update(title="Mine"),
    "text": lambda git, pull: pull.update(body=pull["body"] + "\r\nLooks good."),
    "base": lambda git, pull: pull["base"].update(ref="release"),
    "another's": lambda git, pull: pull.update(user=PERSON),
    "pushed to": lambda git, pull: git.push(pull["head"]["ref"], {PATH: "Mine"}),
    "amended": lambda git, pull: git.push(pull["head"]["ref"], {PATH: "Mine"}, amend=True),
}


@pytest.mark.parametrize("touch", TOUCHES.values(), ids=TOUCHES)
def test_one_that_a_person_has_touched_is_left_alone(hub, nightly, touch):
    nightly()
    touch(hub.git, hub.git.pulls[0])
    hub.traffic.clear()
    assert "Nothing is proposed" in nightly(patched("0.3")).log
    assert not [write for write in hub.writes if "/issues" not in write.path]


def test_after_a_merge_only_another_patch_gets_a_new_one(hub, nightly):
    nightly()
    hub.git.pulls[0].update(state="closed", merged_at="2026-03-02T00:00:00Z")
    nightly()
    assert len(hub.git.pulls) == 1
    nightly(patched("0.3"))
    assert len(hub.git.pulls) == 2 and proposed(hub) == "0.3"


@pytest.mark.parametrize(
    "how",
    [
        {"fix_pull_requests": ""},
        {"dry_run": "true"},
        {"issues": "false"},
        {"event": "pull_request"},
        {"event": "push", "env": {"GITHUB_REF": "refs/heads/topic"}},
        {"tested": "e" * 40},
        {"tested": ""},
        {"commit": "e" * 40},
    ],
    ids=[
        "off",
        "dry run",
        "no issues",
        "a pull request",
        "a branch",
        "other code",
        "unnamed code",
        "a tag named main",
    ],
)
def test_only_the_default_branchs_own_runs_open_one(hub, nightly, how):
    nightly(flake())
    nightly(**how)
    assert list(hub.git.branches) == ["main"] and not hub.git.pulls


def test_a_dismissed_issue_gets_none(hub, nightly):
    nightly(flake())
    hub.issues[0].update(state="closed", state_reason="not_planned")
    nightly()
    assert not hub.git.pulls


@pytest.mark.parametrize(
    ("path", "on_main", "why"),
    [
        ("kernels.py", {}, "not test code"),
        (PATH, {"files": {PATH: OLD + "# More.\n"}}, "has changed since"),
        (PATH, {"files": {PATH: OLD}, "mode": "120000"}, "no ordinary file"),
        ("tests/test_gone.py", {}, "no ordinary file"),
    ],
)
def test_its_paths_and_files_are_checked_again(hub, nightly, path, on_main, why):
    hub.git.push("main", **{"files": {}, **on_main})
    assert why in nightly(patched(path=path)).log and list(hub.git.branches) == ["main"]


@pytest.mark.parametrize("permission", ["can_push", "can_open_pulls"])
def test_without_the_permission_it_warns_and_the_issue_has_the_diff(hub, nightly, permission):
    setattr(hub.git, permission, False)
    step = nightly()
    assert not step.failed and "::warning" in step.log and "`contents: write`" in step.log
    assert "+    assert error < 0.2" in hub.issues[0]["body"]
    setattr(hub.git, permission, True)
    nightly()
    assert proposed(hub) == "0.2"


def test_each_flake_has_its_own_and_a_run_opens_five(hub, nightly):
    flakes = [patched(f"0.{number + 2}", f"test_{number}") for number in range(7)]
    nightly(*flakes)
    assert len(hub.git.pulls) == 5
    nightly(*flakes)
    assert len({pull["head"]["ref"] for pull in hub.git.pulls}) == 7 and hub.git.pulls[-1]["body"].startswith(
        "Part of"
    )


def test_of_two_devices_bounds_for_one_line_the_first_is_proposed(hub, nightly):
    nightly(patched("0.2", "test_running_mean[a]"), patched("0.3", "test_running_mean[b]"))
    assert proposed(hub) == "0.2"


def test_a_persons_issue_about_two_tests_gets_two_and_is_not_closed_by_them(hub, nightly):
    hub.add_issue("test_first_sum and test_second_sum are flaky")
    nightly(patched("0.2", "test_first_sum"), patched("0.3", "test_second_sum"))
    assert [pull["body"][:7] for pull in hub.git.pulls] == ["Part of"] * 2


def test_an_update_does_not_drop_another_cases_bound(hub, nightly):
    nightly(patched("0.2", "test_running_mean[a]"))
    nightly(patched("0.3", "test_running_mean[b]"))
    assert proposed(hub) == "0.2"


def test_a_tests_name_reaches_no_commit_or_branch(hub, nightly):
    nightly(patched(name=f"test_a_{HOSTILE[0]}"))
    branch = hub.git.pulls[0]["head"]["ref"]
    assert "everyone" not in branch + hub.git.objects[hub.git.branches[branch]]["message"]


def pull_request_calls(hub, nightly, is_update):
    """Yield the number of each request about the pull request, with the server as before the run."""
    hub.issues, hub.git = [], FakeGit(hub)
    hub.git.push("main", {PATH: OLD})
    nightly(patched("0.15") if is_update else flake())
    hub.traffic.clear()
    before = copy.deepcopy((hub.issues, hub.git), {id(hub): hub})
    nightly()
    for number in [number for number, request in enumerate(hub.traffic) if "/issues" not in request.path]:
        hub.issues, hub.git = copy.deepcopy(before, {id(hub): hub})
        hub.faults, hub.before = {}, {}
        hub.traffic.clear()
        yield number


@pytest.mark.parametrize("is_update", [False, True], ids=["new", "known"])
@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_at_any_request_ends_in_one_pull_request(hub, nightly, fault, is_update):
    for number in pull_request_calls(hub, nightly, is_update):
        hub.faults = {number: fault}
        assert "title=flaky-numeric" not in nightly().log, hub.traffic[number]
        assert len(hub.git.pulls) == 1 and proposed(hub) == "0.2" and "< 0.2" in hub.git.pulls[0]["body"]


@pytest.mark.parametrize("is_update", [False, True], ids=["new", "known"])
def test_another_job_that_runs_between_any_two_requests(hub, nightly, is_update):
    for number in pull_request_calls(hub, nightly, is_update):
        hub.before = {number: nightly}
        assert "title=flaky-numeric" not in nightly().log, hub.traffic[number]
        assert len(hub.git.pulls) == 1 and proposed(hub) == "0.2"


def test_a_push_between_any_two_requests_is_not_lost(hub, nightly):
    for number in pull_request_calls(hub, nightly, is_update=True):
        branch, pushed = hub.git.pulls[0]["head"]["ref"], []
        hub.before = {number: lambda: pushed.append(hub.git.push(branch, {"tests/mine.py": ""}))}  # noqa: B023
        nightly()
        assert [hub.git.branches[branch]] == pushed
