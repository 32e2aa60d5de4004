"""Tests the GPU job's actions on runners that are not as they should be."""

import contextlib
import json

import psutil
import pytest
import yaml

from support import manual
from support.act import Act, HubWithStore
from support.projects import LEAKING_VARIABLE, Project

PASSING = {"test_a.py": "def test_a():\n    pass\n"}
OLD_PYTHON = manual.ROOT / ".tools/old-python/bin/python"
LEFT_BEHIND = (
    'test -z "$(ls -d flaky-numeric-* "$RUNNER_TEMP"/flaky-numeric.* 2>/dev/null)" && echo "Nothing is left."'
)


def use(action, **inputs):
    return {"uses": f"your-org/flaky-numeric/{action}@main", "with": inputs}


class Job:
    def __init__(self, folder, hub, wheels):
        self.project, self._folder, self._hub, self._wheels = Project(folder / "project"), folder, hub, wheels

    def run(self, files, *steps, has_index=True, **variables):
        base = self.project.commit(files).run("git", "rev-parse", "HEAD").stdout.strip()
        payload = {"pull_request": {"head": {"sha": "a" * 40}, "base": {"sha": variables.pop("base", base)}}}
        steps = [{"uses": "actions/checkout@v6"}, *steps]
        workflow = {
            "name": "W",
            "on": "pull_request",
            "jobs": {"test": {"runs-on": "self-hosted", "steps": steps}},
        }
        act = Act(self.project.commit({"notes.md": "Prose."}), self._hub, self._folder)
        links = self._wheels if has_index else self._folder
        outcome = act.run(
            yaml.safe_dump(workflow), "pull_request", payload, PIP_FIND_LINKS=links, **variables
        )
        self.log = outcome.log
        return outcome.result_of("test")

    @property
    def uploads(self):
        return {file.name: file.read_text() for file in self._hub.store.glob("*/*")}

    @property
    def report(self):
        return json.loads(self.uploads["flaky-numeric-report.json"])


@pytest.fixture
def job(tmp_path, wheels):
    with HubWithStore(tmp_path / "store") as hub:
        yield Job(tmp_path, hub, wheels)


def test_an_install_that_fails_leaves_the_result_and_the_files_without_secrets(job):
    test = "import os\ndef test_a():\n    assert 0.2 < 0.1, os.environ['UPLOAD_TOKEN']\n"
    step = use("run", run="UPLOAD_TOKEN=made-up-value-4711 python -m pytest")
    assert (
        job.run({"test_a.py": test}, step, {"if": "always()", "run": LEFT_BEHIND}, has_index=False)
        == "failure"
    )
    assert "could not be installed" in job.log and "| Nothing is left." in job.log
    assert set(job.uploads) == {"flaky-numeric-report.json", "results-1.xml", "results-1.flaky-numeric.jsonl"}
    assert job.report["unread"] and "made-up" not in str(job.uploads)


def test_the_steps_own_variables_reach_the_trials_despite_an_images_constraints(job, tmp_path):
    (tmp_path / "constraints.txt").write_text("click==7.0\n")
    test = "import os\ndef test_a():\n    assert float(os.environ['ERROR']) < 0.001\n"
    steps = (
        use("run", run="python -m pytest") | {"env": {"ERROR": "0.002"}},
        {"if": "always()", "run": LEFT_BEHIND},
    )
    assert job.run({"test_a.py": test}, *steps, PIP_CONSTRAINT=tmp_path / "constraints.txt") == "failure"
    assert job.report["findings"][0]["verdict"] == "reproducible" and "| Nothing is left." in job.log


def test_a_hang_is_named_and_its_worker_ended(job, tmp_path):
    test = f"""
        import subprocess

        def test_waits():
            worker = "trap '' INT; sleep 100 >{tmp_path}/lock & echo $! >{tmp_path}/worker; wait"
            subprocess.run(worker, shell=True, start_new_session=True)
        """
    assert job.run({"test_a.py": test}, use("run", run="python -m pytest", timeout=10)) == "failure"
    assert "`test_a.py::test_waits` may have hung" in job.report["warnings"][0]
    assert "test_a.py::test_waits may have hung" in job.log
    assert not (tmp_path / "lock").exists()
    with contextlib.suppress(psutil.NoSuchProcess):
        assert psutil.Process(int((tmp_path / "worker").read_text())).status() == psutil.STATUS_ZOMBIE


def test_the_commands_outputs_do_not_choose_what_is_uploaded_and_removed(job):
    step = use(
        "run",
        run='echo "results=$PWD/data" >>"$GITHUB_OUTPUT"; python -m pytest',
        shell='bash -c "source {0}"',
    )
    assert job.run({**PASSING, "data/kept": ""}, step, {"run": "test -f data/kept"}) == "success"
    assert "results-1.xml" in job.uploads


def test_a_flake_does_not_hide_the_rest_of_the_command(job):
    assert job.run(LEAKING_VARIABLE, use("run", run="python -m pytest\nruff check")) == "failure"
    assert job.report["findings"][0]["flaky"] and "more to do" in job.report["warnings"][0]


def test_a_change_whose_base_cannot_be_had_is_not_let_through(job):
    assert job.run(LEAKING_VARIABLE, use("run", run="python -m pytest"), base="e" * 40) == "failure"
    assert "the base cannot be had" in job.log and job.report["unread"]


def test_an_old_python_runs_the_tests_and_reads_their_results(job):
    step = use("run", run="python -m pytest") | {"env": {"PATH": f"{OLD_PYTHON.parent}:/usr/bin:/bin"}}
    assert job.run(PASSING, step, has_index=False) == "success"
    assert "Python 3.8" in job.log and "test_a" in job.uploads["results-1.xml"] and not job.report["unread"]


def test_record_never_keeps_pytest_from_starting(job):
    commands = (
        f"{OLD_PYTHON} -m pytest --junitxml=old.xml",
        "PYTHONPATH=src python -m pytest --junitxml=new.xml",
    )
    assert job.run(PASSING, use("record"), *({"run": command} for command in commands)) == "success"


@pytest.mark.parametrize(("files", "result"), [(PASSING, "success"), (LEAKING_VARIABLE, "failure")])
def test_rerun_that_cannot_be_installed_fails_no_green_job(job, files, result):
    tests = {"run": "python -m pytest --junitxml=results.xml", "continue-on-error": True}
    upload = {"if": "always()", "uses": "actions/upload-artifact@v7", "with": {"name": "r", "path": "*.json"}}
    assert job.run(files, tests, use("rerun", files="results.xml"), upload, has_index=False) == result
    assert bool(job.report["unread"]) == (result == "failure")


def test_a_scan_reports_a_risk_and_leaves_green_tests_green(job):
    victim_first = {"test_a.py": LEAKING_VARIABLE["test_b.py"], "test_b.py": LEAKING_VARIABLE["test_a.py"]}
    step = use("run", run="python -m pytest", scan=120, base="none", fail_on="any")
    assert job.run(victim_first, step, {"if": "always()", "run": LEFT_BEHIND}) == "success"
    assert [risk["verdict"] for risk in job.report["risks"]] == ["leaked-state"]
    assert job.report["job"] and not job.report["unread"] and "| Nothing is left." in job.log
