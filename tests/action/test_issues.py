"""Tests how the issues of flakes are opened, updated and closed."""

from dataclasses import replace

import pytest

from flaky_numeric.github import issues
from support.fake_github import BOT
from support.samples import GROSS_MISS, NEAR_MISS, bug, flake, junit, testcase, victim

LABEL = {"name": "flaky-numeric"}
PASSING = junit(testcase("test_running_mean"))
VERSION_1 = (
    '<!-- flaky-numeric:history {"version":1,"tests":["tests/test_mean.py::test_running_mean"],"occurrences":'
    '[{"date":"2026-01-05","commit":"4f2a9c1","device":"MI300X","ratio":"1.2×","run":900,"attempt":1}],'
    '"count":41} -->'
)


def test_a_flake_has_one_labelled_issue_that_later_runs_edit(hub, action):
    for day in range(25):
        action(flake(), event="schedule", day=day)
    (issue,) = hub.issues
    assert issue["labels"] == [LABEL] and hub.labels == {"flaky-numeric"} and not hub.comments
    assert (
        "Occurrences: 25." in issue["body"]
        and issue["body"].count("| `ddddddd` | `NVIDIA H100` | 1.55× |") == 20
    )


def test_a_known_flake_costs_at_most_twelve_requests(hub, action):
    action(flake(), event="push")
    hub.traffic.clear()
    action(flake())
    assert len(hub.comments) == 1 and len(hub.traffic) <= 12


def test_a_run_that_is_reported_twice_counts_once(hub, action):
    for _ in range(2):
        action(flake(), event="push", env={"GITHUB_RUN_ID": "5"})
    assert "Occurrences: 1." in hub.issues[0]["body"]


def test_parameters_and_victims_of_one_polluter_share_an_issue(hub, action):
    action(flake("test_a[1]"), flake("test_a[2]"), victim("test_b"), victim("test_c"), event="push")
    action(flake("test_a[3]"), victim("test_d"), event="push")
    assert len(hub.issues) == 2


def test_a_test_is_known_with_and_without_a_checkout(hub, action):
    action(flake(), event="push")
    action(flake(test="tests.test_mean::test_running_mean"), event="push")
    assert len(hub.issues) == 1


def test_beyond_five_new_flakes_the_rest_share_an_issue(hub, action):
    for _ in range(2):
        action(*(flake(f"test_{number}") for number in range(400)), event="push")
    assert len(hub.issues) == 6 and "test_399" in hub.issues[-1]["body"]


@pytest.mark.parametrize(
    "finding",
    [
        bug(),
        flake(introduced=True),
        victim(kind="other", leaked=()),
        flake(verdict="inconclusive", flaky=False),
    ],
    ids=["bug", "introduced", "not numeric", "inconclusive"],
)
def test_these_open_no_issue_from_a_pull_request(hub, action, finding):
    action(finding)
    assert not hub.issues


@pytest.mark.parametrize(
    ("path", "opened"), [("tests/test_half.py", 0), ("src/kernel.cu", 0), ("README.md", 1)]
)
def test_with_no_base_only_a_change_to_prose_opens_one(hub, action, path, opened):
    hub.files = {path: ("", "x")}
    action(victim(introduced=None))
    assert len(hub.issues) == opened


def test_with_no_base_a_known_flake_is_still_recorded(hub, action):
    action(flake(), event="push")
    hub.files = {"src/kernel.cu": ("", "x")}
    action(flake(introduced=None))
    assert "Occurrences: 2." in hub.issues[0]["body"]


def test_another_parameter_or_victim_passing_closes_nothing(hub, action):
    action(flake("test_mm[cuda]"), victim("test_a"), victim("test_b"), event="push")
    action(xml=junit(testcase("test_mm[cpu]"), testcase("test_a")), event="push", day=20)
    assert len(hub.open_issues) == 2
    action(xml=junit(*map(testcase, ("test_mm[cuda]", "test_a", "test_b"))), event="push", day=20)
    assert not hub.open_issues


def test_it_closes_when_quiet_and_passing_and_reopens_on_a_relapse(hub, action):
    action(flake(), event="push")
    (issue,) = hub.issues
    action(xml=PASSING, event="push", day=13)
    action(xml=junit(testcase("test_other")), event="push", day=20)
    action(xml=junit(testcase("test_running_mean", inside="<skipped/>")), event="push", day=20)
    action(
        xml=junit(testcase("test_running_mean[a]"), testcase("test_running_mean[b]", "x")),
        event="push",
        day=20,
    )
    action(xml=PASSING, event="pull_request", day=20)
    assert issue["state"] == "open"
    action(xml=PASSING, event="push", day=20)
    assert issue["state"] == "closed"
    action(flake(), event="push", day=21)
    assert hub.open_issues == [issue] and "Closed on" not in issue["body"]


def test_an_issue_that_a_person_reopened_stays_open(hub, action):
    action(flake(), event="push")
    action(xml=PASSING, event="push", day=20)
    hub.issues[0]["state"] = "open"
    action(xml=PASSING, event="push", day=21)
    assert hub.open_issues


def test_peoples_edits_and_labels_are_kept(hub, action):
    action(flake(), event="push")
    (issue,) = hub.issues
    edited = f"Mine above.\n\n{issue['body'].replace('Reproduce', 'Try this')}\n\nMine below.".replace(
        "\n", "\r\n"
    )
    issue.update(title="Renamed", body=edited, labels=[{"name": "p1"}])
    action(flake(), event="push")
    assert len(hub.issues) == 1 and (issue["title"], issue["labels"]) == ("Renamed", [{"name": "p1"}])
    assert all(
        words in issue["body"] for words in ("Mine above.", "Try this", "Mine below.", "Occurrences: 2.")
    )


def test_unedited_evidence_is_refreshed(hub, action):
    action(flake(), event="push")
    action(victim(), event="push")
    assert "test_half_layer" in hub.issues[0]["body"] and "depending on the seed" not in hub.issues[0]["body"]


@pytest.mark.parametrize("labels", [[LABEL], []])
def test_closed_as_not_planned_stays_closed(hub, action, labels):
    action(flake(), event="push")
    hub.issues[0].update(state="closed", state_reason="not_planned", labels=labels)
    hub.traffic.clear()
    action(flake(), event="push")
    assert not hub.writes


def test_a_persons_issue_is_used_and_never_closed(hub, action):
    theirs = hub.add_issue("test_running_mean fails now and then", "Seen on Monday.", labels=["bug"])
    action(flake(), event="push")
    action(flake(), event="push")
    action(xml=PASSING, event="push", day=50)
    assert hub.open_issues == [theirs] and theirs["labels"] == [{"name": "bug"}, LABEL]
    assert theirs["body"].startswith("Seen on Monday.") and "Occurrences: 2." in theirs["body"]


@pytest.mark.parametrize(
    "other",
    [
        {"title": "test_running_mean_fp8 is flaky"},
        {"title": "tests/test_other.py::test_running_mean is flaky"},
        {"title": "A log", "body": "tests/test_mean.py::test_running_mean PASSED"},
        {"title": "Fix test_running_mean", "pull_request": {"url": None}},
        {"title": "test_running_mean", "state": "closed", "state_reason": "not_planned", "body": VERSION_1},
    ],
)
def test_these_are_not_about_the_test(hub, action, other):
    theirs = dict(hub.add_issue(**other))
    action(flake(), event="push")
    assert len(hub.issues) == 2 and hub.issues[0] == theirs


def test_a_history_of_version_1_is_continued(hub, action):
    issue = hub.add_issue("Old", VERSION_1, BOT, ["flaky-numeric"])
    action(flake(), event="push")
    assert "`MI300X`" in issue["body"] and "Occurrences: 42." in issue["body"]


def test_a_later_versions_history_is_left_whole(hub, action):
    hub.add_issue("New", VERSION_1.replace('"version":1', '"version":2'), BOT, ["flaky-numeric"])
    action(flake(), event="push")
    assert not hub.writes


def test_issues_switched_off_do_not_stop_the_comment(hub, action):
    hub.has_issues = False
    assert "title=flaky-numeric" not in action(flake()).log and not hub.labels
    payload = action.payload("pull_request") | {"repository": {}}
    assert "Issues are disabled" in action(flake(), payload=payload).log and len(hub.comments) == 1


def test_a_report_that_later_attempts_post_again_counts_once(hub, action):
    for attempt in "123":
        action(flake(), event="push", env={"GITHUB_RUN_ID": "5", "GITHUB_RUN_ATTEMPT": attempt})
    assert "Occurrences: 1." in hub.issues[0]["body"]


@pytest.mark.parametrize(
    ("branch", "status", "state"),
    [
        ("release", "diverged", "closed"),
        ("main", "behind", "closed"),
        ("release", "ahead", "open"),
        ("release", None, "closed"),
    ],
)
def test_only_code_that_has_the_fix_reopens_an_issue(hub, action, branch, status, state):
    issue = hub.add_issue("Fixed", VERSION_1, BOT, ["flaky-numeric"], closed_at="2026-02-02T00:00:00Z")
    issue["state"], fix = "closed", "f" * 40
    hub.mainline = [("2026-02-03T00:00:00Z", "e" * 40), ("2026-02-01T00:00:00Z", fix)] if status else []
    hub.comparisons = {f"{fix}...{'d' * 40}": status}
    action(flake(), event="push", env={"GITHUB_REF": f"refs/heads/{branch}"})
    assert (issue["state"], len(hub.issues)) == (state, 1)


def test_the_search_for_peoples_issues_is_bounded(hub, action, monkeypatch):
    monkeypatch.setattr(issues, "MAX_UNLABELLED", 3)
    hub.add_issue("test_running_mean, too far down")
    for number in range(3):
        hub.add_issue(f"Unrelated {number}")
    hub.add_issue("test_running_mean, long ago", updated_at="2024-01-01T00:00:00Z")
    action(flake(), event="push")
    assert len(hub.issues) == 6


def test_each_device_is_an_occurrence(hub, action):
    action(flake(), replace(flake(), device="MI300X"), event="push")
    assert "`MI300X`" in hub.issues[0]["body"] and "Occurrences: 2." in hub.issues[0]["body"]


@pytest.mark.parametrize(
    ("title", "text", "labelled"),
    [
        ("test_running_mean is red", "", True),
        ("Intermittent failure", f"```\n{NEAR_MISS}\n```", True),
        ("Flaky", "Seen:\n```text\nFAILED t.py::test_q - assert 0.1556 < 0.15\n```\nThanks.", True),
        ("Wrong result", NEAR_MISS, False),
        ("Flaky?", GROSS_MISS, False),
        ("The network is flaky", None, False),
    ],
)
def test_a_new_report_gets_the_label(hub, action, title, text, labelled):
    action(flake(), event="push")
    issue = hub.add_issue(title, text)
    action(event="issues", payload={"action": "opened", "issue": issue})
    assert (LABEL in issue["labels"]) == labelled
