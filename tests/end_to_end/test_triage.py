"""Tests the parts of a triage that only real processes can show, on projects that need no library."""

import os
import shlex
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from support.projects import LEAKING_CACHE, TRIAGE

POLLUTER = "test_a.py::test_fills_cache"


def is_running(pid):
    for _ in range(100):
        if (
            subprocess.run(["ps", "-o", "stat=", "-p", pid], capture_output=True, check=False).stdout[:1]
            in b"Z"
        ):
            return False
        time.sleep(0.05)
    return True


def test_the_polluter_is_named_and_the_checkout_is_left_as_it_was(project):
    project.commit(LEAKING_CACHE | {"test_a.py": "def test_innocent(): pass"}).commit(LEAKING_CACHE).pytest()
    junit = (project.root / "results.xml").read_bytes()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["verdict"], finding["predecessors"], finding["introduced"]) == (
        "leaked-state",
        [POLLUTER],
        True,
    )
    assert project.reproduces(finding) and (project.root / "results.xml").read_bytes() == junit
    assert project.run("git", "status", "--porcelain").stdout == ""
    assert len(project.run("git", "worktree", "list").stdout.splitlines()) == 1


def test_the_projects_own_options_and_rootdir_do_not_derail_a_trial(project):
    options = "[pytest]\naddopts = -n 2 -m fast --reruns 1 -x --junitxml=results.xml\nmarkers = fast\n"
    project.write(
        {f"packages/core/{name}": text for name, text in {**LEAKING_CACHE, "pytest.ini": options}.items()}
    )
    project.with_all_plugins().pytest("packages/core", "-n0", "-m", "")
    finding = project.only_finding()
    assert finding["predecessors"] == [f"packages/core/{POLLUTER}"] and project.reproduces(finding)


def test_a_cache_that_breaks_an_exact_comparison_is_a_bug(project):
    pytest.importorskip("numpy")
    source = """
        import numpy, scales

        def test_equal():
            assert numpy.array_equal(numpy.ones(3) * len(scales.cache), numpy.zeros(3))
        """
    project.write(LEAKING_CACHE | {"test_b.py": source}).pytest()
    finding = project.with_simulated_repeats().only_finding()
    assert (finding["verdict"], finding["severity"], finding["flaky"]) == ("leaked-state", "gross", False)


def test_a_hostile_parameter_stays_one_argument(project):
    source = """
        import pytest

        @pytest.mark.parametrize("text", ["$(touch injected); `touch injected` ' ::error::x"])
        def test_a(text):
            assert 0.3 < 0.1
        """
    project.write({"test_a.py": source}).pytest()
    finding = project.with_simulated_repeats().only_finding()
    assert finding["verdict"] == "reproducible" and project.reproduces(finding)
    assert not (project.root / "injected").exists()


def test_a_subtest_is_rerun_through_its_test(project):
    source = """
        import unittest

        class TestA(unittest.TestCase):
            def test_a(self):
                for error in (0.01, 0.3):
                    with self.subTest(error=error):
                        self.assertLess(error, 0.1)
        """
    project.write({"test_a.py": source}).pytest()
    finding = project.with_simulated_repeats().only_finding()
    assert (finding["test"], finding["verdict"]) == ("test_a.py::TestA::test_a", "reproducible")


HANGS_IN_RERUNS = """
    import os, pathlib, subprocess, time

    def test_a():
        if os.path.exists("results.xml"):
            pathlib.Path("worker.new").write_text(str(subprocess.Popen(["sleep", "600"]).pid))
            os.rename("worker.new", "../worker")
            time.sleep(600)
        assert 0.3 < 0.1
    """


@pytest.mark.parametrize("limit", ["--trial-timeout=3", "--budget=3"])
def test_a_hang_costs_only_its_time_and_leaves_no_process(project, limit):
    project.write({"test_a.py": HANGS_IN_RERUNS}).pytest()
    # Every further trial would wait as long, and the first two show both a new process and a fork.
    assert project.only_finding("--budget=8", limit)["verdict"] == "inconclusive"
    assert bool(project.report["cost"]["processes"]) == limit.startswith("--trial-timeout")
    assert not is_running((project.root.parent / "worker").read_text())


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_still_gives_a_report(project, number):
    project.write({"test_a.py": HANGS_IN_RERUNS}).pytest()
    with subprocess.Popen([*TRIAGE, "results.xml", "--json=report.json"], cwd=project.root) as triage:
        while not (project.root.parent / "worker").exists() and triage.poll() is None:
            time.sleep(0.05)
        triage.send_signal(number)
    assert triage.returncode == 0 and "interrupted" in project.report["findings"][0]["notes"][0]
    assert not is_running((project.root.parent / "worker").read_text())


def test_the_base_runs_its_own_code_where_the_checkout_is_installed(project):
    test = "from kernel import error\ndef test_a():\n    assert error < 0.1\n"
    project.commit({"src/kernel.py": "error = 0.01", "tests/test_a.py": test}).commit(
        {"src/kernel.py": "error = 0.3"}
    )
    project.environment["PYTHONPATH"] = str(project.root / "src")
    project.pytest()
    assert project.only_finding("--base=HEAD~1")["verdict"] == "regression"


def test_a_loosened_bound_comes_with_what_the_test_needs(project):
    test = "def test_a():\n    error = 0.023\n    assert error < BOUND\n"
    project.commit({"test_a.py": test.replace("BOUND", "0.02")}).commit(
        {"test_a.py": test.replace("BOUND", "0.1")}
    )
    project.pytest()
    (change,) = project.triage("--base=HEAD~1")["tolerance_changes"]
    assert (change["line"], change["factor"], change["needed"]) == (3, pytest.approx(5), pytest.approx(0.023))


def test_a_file_whose_bounds_cannot_be_reviewed_is_named(project):
    project.commit({"test_a.py": "def test_a(): pass", "limits.py": "ATOL = 0.02"})
    project.commit({"limits.py": "ATOL = 0.1\nsyntax of a later Python"}).pytest()
    assert project.triage("--base=HEAD~1")["warnings"] == ["Bounds not reviewed in `limits.py`."]


def test_trials_get_one_of_the_runners_devices_each_and_no_token(project):
    source = """
        import os

        def test_a(error=ValueError):
            seen = os.environ["CUDA_VISIBLE_DEVICES"], os.environ.get("GITHUB_TOKEN")
            print(*seen, file=open("../seen", "a"))
            raise error

        def test_b():
            test_a(KeyError)
        """
    project.environment |= {"CUDA_VISIBLE_DEVICES": "5,7,2", "GITHUB_TOKEN": "private"}
    project.write({"test_a.py": source}).pytest()
    (project.root.parent / "seen").unlink()
    project.triage("--devices=2")
    assert set((project.root.parent / "seen").read_text().splitlines()) == {"5 None", "7 None"}


def test_an_arm_runs_in_its_own_process(project):
    source = "import os\nERROR = float(os.environ.get('STEP', 0.3))\ndef test_a():\n    assert ERROR < 0.1\n"
    project.write(
        {"test_a.py": source, "pyproject.toml": "[tool.flaky-numeric.arms.fine]\nenv = {STEP = '0.05'}"}
    )
    project.pytest()
    rows = {
        row["label"]: row
        for row in project.with_simulated_repeats().only_finding(f"--arm=same:python={sys.executable}")[
            "trials"
        ]
    }
    assert rows["Arm `fine`"]["measurement"]["ratio"] == pytest.approx(0.5)
    assert rows["Arm `same`"]["note"] == "No difference."


def test_a_generator_that_a_library_makes_on_import_is_no_input_of_the_test(project):
    library = {"site-packages/lazy.py": "import random\ngenerator = random.Random()\n"}
    project.environment["PYTHONPATH"] = str(project.root / "site-packages")
    project.write({**library, "test_a.py": "def test_a():\n    import lazy\n    assert 0.3 < 0.1\n"}).pytest()
    assert not [row for row in project.only_finding()["trials"] if "seeds" in row["label"]]


def test_a_launcher_that_passes_on_no_environment(project):
    project.commit(LEAKING_CACHE).commit({"a.md": ""}).pytest()
    launcher = shlex.join(["env", "-i", f"PATH={os.defpath}", "PYTEST_DISABLE_PLUGIN_AUTOLOAD=1"])
    finding = project.only_finding(f"--launcher={launcher}", f"--python={sys.executable}", "--base=HEAD~1")
    assert (finding["predecessors"], finding["introduced"]) == ([POLLUTER], False) and project.reproduces(
        finding
    )
    assert not list(Path(project.root).glob(".flaky-numeric-*"))


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["absent.xml"], "absent.xml: no file matches"),
        (["results.xml", "--python=/no/python"], "the interpreter /no/python does not exist"),
        (["results.xml", "--base=nowhere"], "--base nowhere is no commit"),
        (["results.xml", "--json=results.xml"], "would be overwritten"),
        (["results.xml", "--runner=gtest"], "needs --command"),
    ],
)
def test_unusable_input_is_one_line(project, arguments, said):
    project.write(
        {"results.xml": '<testsuite><testcase classname="a" name="b"><failure/></testcase></testsuite>'}
    )
    done = project.command("triage", *arguments)
    assert done.returncode == 2 and said in done.stderr and len(done.stderr.splitlines()) == 1


def test_only_the_gate_exits_with_1(project):
    project.write(LEAKING_CACHE).pytest()
    codes = [
        project.command("triage", "results.xml", "--no-rerun", *gate).returncode
        for gate in ([], ["--fail-on=real"])
    ]
    assert codes == [0, 1]
