"""Tests that a command ends on time in every phase, and what it leaves when it is cut off."""

import functools
import signal
import sys
import time

import psutil
import pytest

from flaky_numeric.jobs import deadline
from support.forking import run_module
from support.hanging import hang_in
from support.projects import LEAKING_VARIABLE

RUN = ("run", "--json=report.json", "--base=HEAD~1", "--", sys.executable, "-m", "pytest")
TRIAGE = ("triage", "--json=report.json", "--base=HEAD~1", "--fail-on=real", "results.xml")


def cut_off(project, place, command, *options, number=signal.SIGTERM):
    (scratch := project.root.parent / "tmp").mkdir()
    prepare = functools.partial(hang_in, place, number)
    arguments = (command[0], *options, *command[1:])
    environment = project.environment | {"TMPDIR": str(scratch)}
    done = run_module("flaky_numeric", arguments, project.root, environment, prepare)
    assert "The time is up" in done.stderr
    hung = int((project.root / "results-hung").read_text())
    assert soon(lambda: not is_alive(hung) and not any(scratch.iterdir()))
    assert len(project.run("git", "worktree", "list").stdout.splitlines()) == 1
    assert not list(project.root.glob("flaky-numeric-results-*"))
    return done.returncode, project.report


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def soon(condition):
    return any(condition() or time.sleep(0.05) for _ in range(400))


@pytest.fixture
def flaky(project):
    project.commit(LEAKING_VARIABLE).commit({"notes.md": "Harmless."}).pytest()
    return project


@pytest.mark.parametrize(("command", "module"), [(RUN, "conclude"), (TRIAGE, "triage")])
def test_results_that_the_budget_leaves_unread_are_missing(flaky, command, module):
    code, report = cut_off(flaky, f"cli.{module}:load_results", command, "--budget=1", number=None)
    assert (code, report["unread"]) == (1, [deadline.OUT_OF_TIME])


def test_a_slow_search_for_the_base_loses_no_failure(flaky):
    code, report = cut_off(flaky, "cli.invocation:base_commit", TRIAGE)
    assert (code, [finding["verdict"] for finding in report["findings"]]) == (1, ["not-rerun"])


def test_a_flake_does_not_pass_the_gate_before_the_last_report(flaky):
    code, report = cut_off(flaky, "jobs.driver:Driver._finish", RUN)
    assert report["findings"][0]["flaky"] and (code, report["unread"]) == (1, [deadline.OUT_OF_TIME])


def test_slow_cleaning_up_changes_neither_the_report_nor_the_gate(flaky):
    code, report = cut_off(flaky, "runners.process.leftovers:_remove_folder", RUN)
    assert report["findings"][0]["flaky"] and (code, report["unread"]) == (0, [])


@pytest.mark.parametrize("place", ["cli.conclude:load_results", "cli.invocation:base_commit"])
def test_green_tests_stay_green(project, place):
    project.commit({"test_a.py": "def test_a():\n    pass"}).commit({"notes.md": "Harmless."})
    code, report = cut_off(project, place, RUN)
    assert (code, bool(report["unread"])) == (0, "load_results" in place)


def test_the_program_that_takes_the_output_is_left_alone(project):
    script = (
        "import time; from flaky_numeric.jobs import deadline; limit = deadline.Deadline()\n"
        "deadline.SECONDS_TO_SAVE = 10\n"
        "limit.start_budget(-deadline.SECONDS_AFTER_BUDGET)\n"
        "with limit.enforced(lambda _: False): time.sleep(30)"
    )
    done = project.run("bash", "-c", 'exec "$0" -c "$1" 2> >(sleep 1; cat)', sys.executable, script)
    assert done.returncode == 0 and "The time is up" in done.stdout
