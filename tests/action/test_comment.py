"""Tests the comment on a pull request."""

import pytest

from support.fake_github import BOT, PERSON
from support.rendering import assert_inert
from support.samples import HOSTILE, NEAR_MISS, bug, flake, junit, testcase, victim

RED, GREEN = junit(testcase("test_running_mean", NEAR_MISS)), junit(testcase("test_running_mean"))
LOOSENED = (
    "def test_a():\n    assert_close(a, b, atol=2e-2)\n",
    "def test_a():\n    assert_close(a, b, atol=1e-1)\n",
)


def only_comment(hub):
    (comment,) = hub.comments
    return comment["body"]


@pytest.mark.parametrize("hub", ["", "/api/v3"], ids=["github.com", "enterprise"], indirect=True)
def test_one_comment_is_edited_in_place(hub, action):
    action(xml=RED)
    assert "Not rerun" in only_comment(hub)
    action(victim())
    assert "`tests/test_half.py::test_half_layer`" in only_comment(hub)
    assert f"Known flake: #{hub.issues[0]['number']}" in only_comment(hub)


def test_a_green_run_posts_nothing_and_leaves_one_line_of_an_earlier_comment(hub, action):
    action(xml=GREEN)
    assert not hub.writes
    action(xml=RED)
    action(xml=GREEN)
    assert only_comment(hub).splitlines()[1:] == ["**No failures** commit `aaaaaaa`"]


def test_missing_results_never_read_as_green(hub, action):
    step = action(files="absent.xml")
    assert not step.failed and not hub.comments and "absent.xml: no file matches" in step.log
    action(xml=RED)
    assert action(files="absent.xml", fail_on="real").failed
    assert "Results missing" in only_comment(hub)


def test_a_run_of_an_older_commit_leaves_the_comment_alone(hub, action):
    action(bug())
    hub.head = "e" * 40
    action(xml=GREEN)
    assert "Regression" in only_comment(hub)


def test_the_stamp_stops_a_stale_run_that_could_not_see_the_new_head(hub, action):
    hub.head = "e" * 40
    newer = action.payload("pull_request")
    newer["pull_request"]["head"]["sha"] = hub.head
    action(bug(), payload=newer, env={"GITHUB_RUN_ID": "20"})
    hub.faults = dict.fromkeys(range(len(hub.traffic), len(hub.traffic) + 4), "5xx")
    action(xml=GREEN, env={"GITHUB_RUN_ID": "19"})
    assert "Regression" in only_comment(hub)


def test_a_later_attempt_wins_and_a_green_sibling_job_does_not(hub, action):
    def job(attempt, runner):
        return {"GITHUB_RUN_ID": "1", "GITHUB_RUN_ATTEMPT": str(attempt), "RUNNER_NAME": runner}

    action(bug(), env=job(2, "one"))
    action(xml=GREEN, env=job(1, "one"))
    action(xml=GREEN, env=job(2, "other"))
    assert "Regression" in only_comment(hub)
    action(xml=GREEN, env=job(3, "other"))
    assert "No failures" in only_comment(hub)


@pytest.mark.parametrize(
    "us", [BOT, PERSON, {"login": "our-app[bot]", "type": "Bot"}], ids=lambda us: us["login"]
)
def test_our_comment_is_found_past_pages_and_copies_of_it(hub, action, us):
    hub.user = us
    action(xml=RED)
    original = hub.comments.pop()["body"]
    copies = [hub.add_comment(original, {"login": "stranger", "type": kind}) for kind in ("User", "Bot")]
    for _ in range(220):
        hub.add_comment("Looks good.")
    ours, hub.traffic = hub.add_comment(original, us), []
    action(bug())
    assert "Regression" in ours["body"] and [copy["body"] for copy in copies] == [original] * 2
    assert [write.verb for write in hub.writes] == ["PATCH"]


def test_each_tag_has_its_own_comment(hub, action):
    for tag in ("cuda", "rocm --> x", "cuda"):
        action(xml=RED, comment_tag=tag)
    assert len(hub.comments) == 2


@pytest.mark.parametrize(
    ("mode", "finding", "posted"),
    [("off", bug(), 0), ("real", flake(), 0), ("real", bug(), 1), ("auto", flake(), 1)],
)
def test_comment_mode(hub, action, mode, finding, posted):
    action(finding, comment_mode=mode)
    assert len(hub.comments) == posted


def test_a_dry_run_writes_nothing(hub, action):
    step = action(flake(), dry_run="true")
    assert not hub.writes and "not sent: POST issues/7/comments" in step.log and "Flaky" in step.summary


def test_a_template_overrides_named_blocks(hub, action):
    (action.workspace / "ours.j2").write_text("{% block footer %}Ask in the kernels channel.{% endblock %}")
    action(bug(), template_path="ours.j2")
    assert "Regression" in only_comment(hub) and only_comment(hub).endswith("kernels channel.\n")


@pytest.mark.parametrize(
    "source",
    [
        "{{ report.__class__.__init__.__globals__ }}",
        "{% if",
        "{% block footer %}{{ run_url and typo }}{% endblock %}",
        None,
    ],
)
def test_a_bad_template_loses_nothing(hub, action, source):
    path = action.workspace / "ours.j2"
    path.write_text(source) if source else path.symlink_to(__file__)
    assert "built-in template is used" in action(bug(), template_path="ours.j2").log
    assert "Regression" in only_comment(hub)


@pytest.mark.parametrize("omits_patches", [False, True])
def test_a_loosened_bound_is_reason_enough_for_a_comment(hub, action, omits_patches):
    hub.files, hub.omits_patches = {"tests/test a.py": LOOSENED, "notes.md": LOOSENED}, omits_patches
    step = action(xml=GREEN)
    assert "`tests/test a.py:2`: `atol` goes from 0.02 to 0.1, 5.00× looser" in only_comment(hub)
    assert step.outputs["loosened"] == "1" and step.summary.count("loosens bounds") == 1
    assert "::warning title=Loosened bound,file=tests/test a.py,line=2::" in step.log


def test_a_file_whose_bounds_cannot_be_reviewed_is_named(hub, action):
    hub.files = {"tests/test_a.py": [text + "syntax of a later Python\n" for text in LOOSENED]}
    warning = "Bounds not reviewed in `tests/test_a.py`."
    assert warning in action(xml=GREEN).summary
    action.upload("gpu", xml=GREEN, warnings=(warning,))
    assert action().summary.count(warning) == 1


def test_a_merge_queue_comments_on_the_queued_pull_request(hub, action):
    action(bug(), event="merge_group", env={"GITHUB_RUN_ID": "20"})
    action(xml=GREEN, event="merge_group", env={"GITHUB_RUN_ID": "10", "GITHUB_SHA": "e" * 40})
    assert "Regression" in only_comment(hub)


@pytest.mark.parametrize("text", HOSTILE)
def test_hostile_names_and_messages_stay_text(hub, action, text):
    finding = victim(f"test_{text}", polluter=text, message=text, device=text, repro=text, notes=(text,))
    step = action(finding, xml=junit(testcase(text, text)))
    for markdown in (only_comment(hub), step.summary, hub.issues[0]["body"]):
        assert_inert(markdown)
    commands = [line for line in step.log.splitlines() if line.lstrip().startswith("::")]
    assert all(" title=" in line for line in commands) and "##[" not in step.log
    action(finding)
    assert len(hub.issues) == 1 and "Occurrences: 2." in hub.issues[0]["body"]
