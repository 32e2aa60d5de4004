"""Tests the root action on a fork's artifacts, which are not to be trusted."""

import stat
import zipfile

import pytest

from flaky_numeric.github import artifacts
from flaky_numeric.model.report import Report
from flaky_numeric.report.storage import to_json
from support.fake_github import zipped
from support.samples import NEAR_MISS, flake, junit, testcase

RED = junit(testcase("test_red", NEAR_MISS))


def link(name):
    member = zipfile.ZipInfo(name)
    member.external_attr = stat.S_IFLNK << 16
    return member


@pytest.fixture
def finished(hub, action):
    hub.head_repository = (2, "fork:change")
    payload = action.payload("workflow_run", origin="fork/r")
    return lambda **inputs: action(
        event="workflow_run", payload=payload, files="*.xml", reports="*.json", **inputs
    )


def test_a_forks_results_reach_its_pull_request_and_nothing_else(hub, finished):
    hub.add_artifact("results", zipped({"results.xml": junit(testcase("test_superseded", "x"))}))
    hub.add_artifact("results", zipped({"results.xml": RED}))
    hub.add_artifact("report.json", to_json(Report(findings=(flake(),))).encode(), "application/json")
    step = finished()
    (comment,) = hub.comments
    assert "test_red" in comment["body"] and "test_running_mean" in comment["body"]
    assert "test_superseded" not in comment["body"] and not hub.issues and step.outputs["matrix"] == "[]"
    assert {request.token for request in hub.traffic if request.path.startswith("/storage")} == {""}


def test_a_run_of_the_repository_itself_may_open_issues(hub, action):
    hub.add_artifact("report", zipped({"report.json": to_json(Report(findings=(flake(),)))}))
    action(event="workflow_run", reports="*.json")
    assert len(hub.issues) == 1


@pytest.mark.parametrize("moved", [{"head": "e" * 40}, {"head_repository": (3, "fork:change")}])
def test_another_commit_or_repository_gets_no_comment(hub, finished, moved):
    hub.add_artifact("results", zipped({"results.xml": RED}))
    vars(hub).update(moved)
    assert "test_red" in finished().summary and not hub.comments


BAD_ARCHIVES = {
    "escape": zipped({"../../escaped.xml": RED}),
    "absolute": zipped({"/escaped.xml": RED}),
    "link": zipped({link("linked.xml"): "results.xml"}),
    "bomb": zipped({"bomb.xml": " " * 2**21}),
    "bzip2": zipped({"results.xml": RED}, zipfile.ZIP_BZIP2),
    "cut off": zipped({"results.xml": RED})[:60],
    "no report": zipped({"report.json": '{"schema": 1, "findings": [{"test": 1}]}'}),
    "deep report": zipped({"report.json": '{"schema": 1, "x": ' + "[" * 100_000}),
    "later schema": zipped({"report.json": '{"schema": 2}'}),
}


@pytest.mark.parametrize("kind", BAD_ARCHIVES)
def test_a_bad_artifact_is_a_missing_result_and_loses_no_other(hub, finished, monkeypatch, kind):
    monkeypatch.setattr(artifacts, "MAX_UNPACKED", 2**20)
    hub.add_artifact("../bad", BAD_ARCHIVES[kind])
    hub.add_artifact("good", zipped({"results.xml": RED}))
    finished()
    assert all(words in hub.comments[0]["body"] for words in ("test_red", "results missing", "was left out"))


def test_a_folder_stands_for_all_results_and_other_files_are_passed_over(hub, action):
    hub.add_artifact("build.log", b"Built.", "text/plain")
    hub.add_artifact("results", zipped({"results.xml": RED}))
    assert action(event="workflow_run", files="out/junit").summary.startswith(
        "**1 real failure (1 not rerun)**"
    )


def test_only_the_named_artifacts_are_fetched(hub, finished):
    hub.add_artifact("wheel", b"", size_in_bytes=2**32)
    hub.add_artifact("results", zipped({"results.xml": RED}))
    assert "narrow" not in finished(artifacts="results*").summary


@pytest.mark.parametrize(
    ("name", "pattern", "conclusion"),
    [("wheel-latest", "*", "clean"), ("results-h100", "*", "real"), ("wheel", "[rw]*", "real")],
)
def test_a_huge_artifact_is_missed_only_if_it_may_hold_results(hub, finished, name, pattern, conclusion):
    hub.add_artifact(name, b"", size_in_bytes=2**32)
    hub.add_artifact("results", zipped({"results.xml": junit(testcase("test_green"))}))
    step = finished(artifacts=pattern)
    assert step.outputs["conclusion"] == conclusion and f"`{name}`" in step.summary


def test_a_download_that_breaks_off_is_repeated(hub, finished):
    hub.add_artifact("results", zipped({"results.xml": RED}))
    hub.faults = {1: "5xx", 3: "dropped"}
    step = finished()
    assert "test_red" in hub.comments[0]["body"] and "signature" not in step.log + step.summary


def test_an_artifact_that_is_larger_than_it_is_listed_is_cut_off(hub, finished, monkeypatch):
    monkeypatch.setattr(artifacts, "MAX_ARCHIVE_SIZE", 100)
    hub.add_artifact("results", zipped({"results.xml": RED}), size_in_bytes=1)
    summary = finished().summary
    assert "over the limit" in summary
    assert "test_red" not in summary
