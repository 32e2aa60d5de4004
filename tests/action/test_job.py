"""Tests the job's own summary, annotations, outputs and gate."""

import json
import os
from dataclasses import replace

import pytest

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.report import Edit, Lines, Origin, Report, ToleranceChange
from flaky_numeric.report.storage import read_report, to_json
from support.fake_github import TOKEN
from support.samples import NEAR_MISS, bug, flake, junit, testcase


@pytest.mark.parametrize(
    ("finding", "conclusion", "failing"),
    [
        (flake(), "flaky", {"any"}),
        (flake(introduced=True), "real", {"real", "any"}),
        (flake(verdict="inconclusive", flaky=False), "real", {"real", "any"}),
        (bug(), "real", {"real", "any"}),
    ],
)
def test_the_gate(action, finding, conclusion, failing):
    for fail_on in ("nothing", "real", "any"):
        step = action(finding, fail_on=fail_on, github_token="")
        assert (step.failed, step.outputs["conclusion"]) == (fail_on in failing, conclusion)


def test_outputs_and_annotations(hub, action):
    step = action(flake(), *(bug(f"test_{number}") for number in range(12)), github_token="")
    assert [step.outputs[name] for name in ("failures", "real", "flaky")] == ["13", "12", "1"]
    assert len(read_report(action.workspace / step.outputs["report"]).findings) == 13
    assert (
        step.log.count("::error title=Regression%2C caused by this change,file=tests/test_mean.py,line=9::")
        == 10
    )
    assert not hub.traffic


def test_the_matrix_shares_out_the_failures_and_is_empty_when_green(action):
    red = junit(*(testcase("test_a", NEAR_MISS, f"tests.test_{number}") for number in range(5)))
    matrix = json.loads(
        action(xml=red, runner_labels="self-hosted, gpu", jobs_per_runner="2").outputs["matrix"]
    )
    assert [(job["id"], job["runs_on"], len(job["share"].split(","))) for job in matrix] == [
        (1, ["self-hosted", "gpu"], 3),
        (2, ["self-hosted", "gpu"], 2),
    ]
    assert action(xml=junit(testcase("test_a"))).outputs["matrix"] == "[]"


def test_a_later_attempt_replaces_an_earlier_one(action):
    old = bug("test_old", verdict="reproducible")
    reports = [("h100", 1, old), ("h100", 2, flake("test_new")), ("mi300", 1, bug("test_other"))]
    for job, attempt, finding in reports:
        report = Report(findings=(finding,), job=job, attempt=attempt)
        (action.workspace / f"{job}-{attempt}.json").write_text(to_json(report))
    for _ in range(2):
        summary = action(reports="*.json").summary
        assert "test_new" in summary and "test_other" in summary and "test_old" not in summary


def write_report(action, name, *findings, **fields):
    (action.workspace / name).write_text(to_json(Report(findings=findings, **fields)))


def test_a_later_report_of_other_tests_settles_nothing(action):
    red = junit(testcase("test_gemm", NEAR_MISS))
    merged = read_report(action.workspace / action(xml=red).outputs["report"])
    write_report(action, "1.json", *merged.findings, job="rerun", attempt=1)
    write_report(action, "2.json", job="rerun", attempt=2)
    assert action(xml=red, reports="*.json").outputs["conclusion"] == "real"


@pytest.mark.parametrize(("verdict", "later"), [("reproducible", "clean"), ("regression", "real")])
def test_once_its_test_passes_only_a_proven_bug_of_an_earlier_attempt_stays(action, verdict, later):
    for attempt, conclusion in (("1", "real"), ("2", later)):
        finding, green = bug(verdict=verdict), junit(testcase("test_gemm"))
        step = action(finding, xml=green, env={"GITHUB_RUN_ATTEMPT": attempt}, github_token="")
        assert step.outputs["conclusion"] == conclusion
    assert ("This is from attempt 1." in step.summary) == (later == "real")


def test_a_quiet_step_only_sets_its_outputs(hub, action):
    step = action(flake(), bug(), files="absent.xml", quiet="true", template_path="absent.j2")
    assert step.outputs["failures"] == "2" and not (step.summary or hub.writes)
    assert not [line for line in step.log.splitlines() if line.startswith("::")]


@pytest.mark.parametrize(("directory", "folder"), [("libs/gemm", "libs/gemm/"), ("../x", ""), ("/x", "")])
def test_annotations_have_paths_from_the_repositorys_top(action, directory, folder):
    loosened = ToleranceChange("tests/test_a.py", 2, "atol", 1, 2)
    write_report(action, "r.json", bug(), directory=directory, tolerance_changes=(loosened,))
    log = action(reports="r.json", github_token="").log
    assert f"file={folder}tests/test_mean.py,line=9" in log and f"file={folder}tests/test_a.py,line=2" in log


def test_a_report_with_rocms_longer_name_is_about_the_files_failure(action):
    device = '<properties><property name="device" value="AMD Instinct MI300X"/></properties><failure'
    red = junit(testcase("test_gemm", NEAR_MISS)).replace("<failure", device)
    (found,) = read_report(action.workspace / action(xml=red).outputs["report"]).findings
    rerun = replace(found, device=f"{found.device} (gfx942, 304 CUs)", verdict="seed-sensitive", flaky=True)
    assert found.device == "AMD Instinct MI300X" and action(rerun, xml=red).outputs["conclusion"] == "flaky"


def test_one_missing_report_of_two_is_a_missing_result(action):
    write_report(action, "h100.json")
    assert action(reports="h100.json\nmi300.json").outputs["conclusion"] == "real"


@pytest.mark.parametrize("order", [1, -1])
def test_of_two_jobs_that_disagree_the_graver_counts(action, order):
    for name, introduced in zip("ab"[::order], (True, False), strict=True):
        write_report(action, f"{name}.json", flake(introduced=introduced))
    assert action(reports="*.json").outputs["conclusion"] == "real"


def test_the_token_reaches_nothing(hub, action):
    step = action(flake(message=TOKEN, repro=TOKEN), xml=junit(testcase("test_a", f"got {TOKEN}")))
    report = (action.workspace / step.outputs["report"]).read_text()
    assert "***" in report and TOKEN not in repr([step, report, hub.comments, hub.issues])


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_the_report_belongs_to_the_workspaces_owner(action):
    os.chown(action.workspace, 1234, 5678)
    written = (action.workspace / action(flake()).outputs["report"]).stat()
    assert (written.st_uid, written.st_gid) == (1234, 5678)


def test_a_link_in_the_reports_place_is_not_followed(action):
    (target := action.folder / "precious").write_text("kept")
    (action.workspace / "flaky-numeric-merged.json").symlink_to(target)
    action(flake())
    assert target.read_text() == "kept"


@pytest.mark.parametrize(
    ("inputs", "said"),
    [
        ({"github_token": ""}, "files is empty"),
        ({"tests_result": "failed"}, "tests_result cannot hold 'failed'"),
        ({"commit": "../main"}, "commit cannot be"),
        ({"pull_request": "0"}, "pull_request cannot be"),
        ({"fail_on": "some"}, "fail_on cannot be 'some': expected one of nothing, introduced, real, any"),
        ({"quiet_days": "0"}, "quiet_days cannot be '0'"),
        ({"dry_run": "perhaps"}, "dry_run cannot be"),
        ({"github_token": "two\nlines"}, "github_token is no token"),
    ],
)
def test_a_bad_input_is_named(action, inputs, said):
    with pytest.raises(UnusableInput, match=said):
        action(**inputs)


def test_the_origin_is_annotated_and_linked_at_the_commit_that_was_tested(action):
    finding = bug(origin=Origin("k.py", 7), edit=Edit((Lines("k.py", 7, 7),)))
    report = Report(findings=(finding,), commit="d" * 40, directory="pkg")
    (action.workspace / "report.json").write_text(to_json(report))
    step = action(reports="report.json")
    assert step.log.index("file=pkg/k.py,line=7::") < step.log.index("file=pkg/tests/test_mean.py,line=9::")
    assert f"[`pkg/k.py:7`](https://github.com/o/r/blob/{'d' * 40}/pkg/k.py#L7)" in step.summary
