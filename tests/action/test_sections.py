"""Tests several jobs, attempts and runs that write one comment."""

from itertools import permutations

import pytest

from flaky_numeric.github import comment
from flaky_numeric.github.api import Api
from flaky_numeric.github.sections import SectionOrigin, merge_sections, section_of
from flaky_numeric.model.report import Report
from flaky_numeric.report.render.markdown import render_comment
from flaky_numeric.report.storage import read_report, to_json
from support.fake_github import BOT, HEAD, PULL, TOKEN
from support.rendering import assert_inert
from support.samples import HOSTILE, NEAR_MISS, bug, flake, junit, testcase

GREEN, RED = junit(testcase("test_running_mean")), junit(testcase("test_running_mean", NEAR_MISS))
RELEASED = (
    f'<!-- flaky-numeric:comment {{"version":1,"tag":"","commit":"{HEAD}","run":1,"attempt":1,'
    '"job":"test gpu-3"} -->\n**1 real failure**\n\n🔴 **Regression, caused by this change:** `test_old`.\n'
)


def job(attempt=1, name="test"):
    return {"GITHUB_RUN_ID": "1", "GITHUB_RUN_ATTEMPT": str(attempt), "GITHUB_JOB": name, "RUNNER_NAME": "a"}


def section(*findings, **writer):
    report = Report(findings=findings)
    return section_of(report, render_comment(report), SectionOrigin(**{"commit": HEAD, "run": 1, **writer}))


def shown_and_folded(hub):
    (only,) = hub.comments
    sections = comment.parse(only["body"])
    return [
        "".join(section.text for section in sections if section.origin.is_folded == is_folded)
        for is_folded in (False, True)
    ]


def test_jobs_with_one_name_and_runner_keep_one_anothers_text(hub, action):
    action(flake(), env=job(), issues="false")
    action(bug(), env=job())
    action(xml=GREEN, env=job())
    action(files="absent.xml", env=job())
    shown, _ = shown_and_folded(hub)
    assert shown.index("test_gemm") < shown.index("Results missing") < shown.index("test_running_mean")
    assert "No failures" not in shown


def test_a_green_re_run_folds_the_diagnosis_and_a_new_commit_drops_it(hub, action):
    action(flake(), env=job(), issues="false")
    for attempt in (2, 3):
        action(xml=GREEN, env=job(attempt))
    shown, folded = shown_and_folded(hub)
    assert "No failures" in shown and "depending on the seed" in folded
    assert "<details><summary>Attempt 1: 1 flaky</summary>" in hub.comments[0]["body"]
    newer = action.payload("pull_request")
    hub.head = newer["pull_request"]["head"]["sha"] = "e" * 40
    action(xml=GREEN, payload=newer)
    assert hub.comments[0]["body"].splitlines()[1:] == ["**No failures** commit `eeeeeee`"]


def test_a_re_run_folds_only_its_own_leg(hub, action):
    def leg(name, attempt, *findings):
        report = Report(findings=findings, job=f"test {name}", attempt=attempt)
        (action.workspace / "r.json").write_text(to_json(report))
        action(reports="r.json", env=job(attempt), issues="false")

    leg("h100", 1, bug(verdict="reproducible"))
    leg("mi300", 1, flake())
    leg("mi300", 2)
    assert "test_gemm" in shown_and_folded(hub)[0] and "test_running_mean" not in shown_and_folded(hub)[0]


def test_a_regression_stays_open_where_nothing_tells_which_leg_was_re_run():
    first = merge_sections([section(bug()), section(flake())])
    assert [kept.origin.is_folded for kept in merge_sections([*first, section(attempt=2)])] == [False]


def test_no_number_of_attempts_pushes_a_regression_out():
    sections = [section(bug())]
    for attempt in range(2, 12):
        sections = merge_sections(
            [*sections, section(bug(f"test_{attempt}", verdict="reproducible"), attempt=attempt)]
        )
    body = comment.render(sections)
    assert len(sections) == 5 and "test_gemm" in body and "**Attempt 1 had a proven bug" in body


def test_a_bug_that_is_proven_again_is_shown_once():
    assert len(merge_sections([section(bug()), section(bug(), flake(), attempt=2)])) == 1


def test_a_diagnosis_replaces_the_same_failure_shown_as_not_rerun(hub, action):
    step = action(xml=RED, env=job(name="plan"))
    (failure,) = read_report(action.workspace / step.outputs["report"]).findings
    action(flake(digest=failure.digest), xml=RED, env=job(name="report"), issues="false")
    assert "Not rerun" not in hub.comments[0]["body"]


def test_a_comment_of_the_first_release_is_edited_and_its_regression_kept(hub, action):
    hub.add_comment(RELEASED, BOT)
    action(xml=GREEN, env=job(2))
    shown, folded = shown_and_folded(hub)
    assert "No failures" in shown and "test_old" in folded and "had a proven bug" in hub.comments[0]["body"]


def test_the_order_of_the_jobs_makes_no_difference():
    sections = (
        section(bug()),
        section(flake(), job="b"),
        section(job="c"),
        section(flake("test_x"), run=0, commit=""),
    )
    results = set()
    for order in permutations(sections):
        body = comment.render(order[:1])
        for later in order[1:]:
            body = comment.render(merge_sections([*comment.parse(body), later]))
        results.add(body)
    assert len(results) == 1


def publish(hub, ours, sleep=lambda _: None):
    comment.publish(Api(hub.url, "o/r", TOKEN, sleep=sleep), PULL, ours, True, sleep)


def test_a_job_puts_back_what_a_racing_one_overwrote(hub):
    only = hub.add_comment(comment.render([section(run=0, commit="")]), BOT)
    late_writes = [comment.render([section(flake())])]
    publish(hub, section(bug()), lambda _: late_writes and only.update(body=late_writes.pop()))
    assert "test_gemm" in only["body"] and "test_running_mean" in only["body"]


def test_an_edit_that_is_tried_again_starts_from_a_new_reading(hub):
    only = hub.add_comment(comment.render([section(run=0, commit="")]), BOT)
    hub.faults, hub.before = {1: "429"}, {1: lambda: publish(hub, section(bug()))}
    publish(hub, section(flake()))
    assert "test_gemm" in only["body"] and "test_running_mean" in only["body"]


def test_comments_that_were_posted_at_once_become_one(hub):
    hub.before = {1: lambda: publish(hub, section(flake()))}
    publish(hub, section(bug()))
    assert all(name in shown_and_folded(hub)[0] for name in ("test_gemm", "test_running_mean"))


@pytest.mark.parametrize(("legs", "causes"), [(4, 12), (45, 1)])
def test_a_full_comment_keeps_every_regression_and_stays_inert(legs, causes):
    message = "\n".join(f"🔴 {text}" for text in HOSTILE) + "\n" + "x" * 3_000
    body = comment.render([section(*(bug(f"test_bug_{n}", message=message) for n in range(causes)))])
    for leg in range(legs):
        flakes = (flake(f"test_{leg}_{n}", message=message) for n in range(causes))
        body = comment.render(merge_sections([*comment.parse(body), section(*flakes)]))
        assert len(body) <= 65_536
    assert all(f"test_bug_{n}`" in body for n in range(causes)) and "for length" in body
    assert_inert(body)


def test_a_folded_regression_outlasts_the_flakes_of_too_many_jobs():
    flakes = (section(flake(f"test_{number}"), attempt=2) for number in range(comment.MAX_SECTIONS))
    assert "test_gemm" in comment.render(merge_sections([section(bug()), *flakes]))
