"""Tests `flaky-numeric scan` and `run --scan` in real processes."""

import pytest

from flaky_numeric.model.trials import Trial
from support.projects import LEAKING_VARIABLE
from support.running import outcome_of

RANDOM = {
    "test_c.py": """
        import random

        def test_sometimes():
            error = 0.001 * random.Random().gauss(0.85, 0.1)
            assert error < 0.001

        def test_copied():
            random.seed(0)
            assert abs(random.random() - 0.844422) < 1e-6

        def test_not_chosen():
            assert random.random() < 0.5
        """
}
KERNEL = "def third(x):\n    return round(x / 3, {digits})\n"
THIRDS = """
import random
from kernel import third

def test_third():
    x = random.random()
    assert abs(third(x) - x / 3) < 0.01
"""


def scan(project, *arguments):
    return project.command("scan", "--json=report.json", *arguments)


def test_a_seed_and_an_order_that_fail_green_tests_are_found_with_their_commands(project):
    victim_first = {"test_a.py": LEAKING_VARIABLE["test_b.py"], "test_b.py": LEAKING_VARIABLE["test_a.py"]}
    project.write({**victim_first, **RANDOM, "test_d.py": "import no_such_module"})
    done = scan(project, "--", "-k", "not not_chosen")
    assert done.returncode == 0, done.stderr
    risks = {risk["test"]: risk for risk in project.report["risks"]}
    assert {test: risk["verdict"] for test, risk in risks.items()} == {
        "test_a.py::test_error": "leaked-state",
        "test_c.py::test_sometimes": "seed-sensitive",
    }
    assert all(map(project.reproduces, risks.values()))
    (coverage,) = project.report["scans"]
    assert (coverage["tests"], coverage["tied_to_seed"]) == (5, ["test_c.py::test_copied"])
    assert "`test_d.py` was not scanned" in project.report["warnings"][0]


def test_a_green_run_goes_on_to_find_the_edit_that_loses_accuracy_and_stays_green(project):
    project.commit({"kernel.py": KERNEL.format(digits=9), "test_a.py": THIRDS})
    added = "\n\n".join(["from kernel import half", "def test_half():\n    assert half(2) == 1", THIRDS])
    project.commit(
        {"kernel.py": "def half(x):\n    return x / 2\n\n" + KERNEL.format(digits=2), "test_a.py": added}
    )
    arguments = ("run", "--base=HEAD~1", "--scan=300", "--json=report.json", "--fail-on=any")
    done = project.command(*arguments, "--", "python", "-m", "pytest")
    assert done.returncode == 0, done.stderr
    (entry,) = project.report["drift"]
    assert (entry["test"], entry["edit"]["lines"][0]["line"]) == ("test_a.py::test_third", 5)
    assert entry["error"] > 1e-3 > 1e-8 > entry["base_error"] and project.report["scans"][0]["edited"] == 1


def test_a_module_that_is_moved_among_the_tests_is_an_edit_of_the_library(project):
    kernel = KERNEL.format(digits=9)
    project.commit({"kernel.py": kernel, "fast.py": kernel, "test_a.py": THIRDS})
    (project.root / "fast.py").unlink()
    scan(project.commit({"tests/old.py": kernel}), "--base=HEAD~1")
    assert project.report["scans"][0]["compared"] == 1


def test_a_scan_names_the_file_whose_bounds_cannot_be_reviewed(project):
    project.commit({"test_a.py": "def test_a(): pass", "limits.py": "syntax of a later Python"})
    project.commit({"limits.py": "syntax of a later Python  \n"})
    assert scan(project, "--base=HEAD~1").returncode == 0
    assert project.report["warnings"] == ["Bounds not reviewed in `limits.py`."]


def test_a_change_of_prose_runs_no_test(project):
    project.commit(RANDOM).commit({"notes.md": "Prose."})
    assert (
        "edits no code" in scan(project, "--base=HEAD~1").stdout and not project.report["cost"]["processes"]
    )


@pytest.mark.parametrize(
    ("arguments", "said"),
    [
        (["--", "--no-such-option"], "--no-such-option"),
        (["--", "missing.py"], "missing.py"),
        (["--shard=3/2"], "such as 2/4"),
    ],
)
def test_bad_input_is_named(project, arguments, said):
    done = scan(project.write(RANDOM), *arguments)
    assert done.returncode == 2 and said in done.stderr


def test_a_trial_begins_no_test_after_its_time_limit(project):
    project.write(
        {"test_a.py": "import time\ndef test_a():\n    time.sleep(0.05)\ndef test_b():\n    pass\n"}
    )
    trial = Trial(("test_a.py::test_a", "test_a.py::test_b"), seeds=(1, 2), time_limit=0)
    assert [attempt.status for attempt in outcome_of(project, trial).attempts] == ["passed", "missing"]


def test_a_forced_setting_outlasts_a_fixture_that_resets_it(project):
    module = """
        import os, pytest

        @pytest.fixture
        def tidy():
            yield
            os.environ.pop("TRITON_INTERPRET")

        def test_a(tidy):
            pass

        def test_b():
            assert os.environ["TRITON_INTERPRET"]
        """
    tests, forced = ("test_a.py::test_a", "test_a.py::test_b"), {"env.TRITON_INTERPRET": "1"}
    outcome = outcome_of(project.write({"test_a.py": module}), Trial(tests, settings=forced, same_start=True))
    assert [attempt.status for attempt in outcome.attempts] == ["passed", "passed"]


def test_a_triage_that_uses_up_its_budget_leaves_the_scan_its_own(project):
    module = """
        import os, time

        def test_red():
            time.sleep(60 * ("FLAKY_NUMERIC_TRIAL" in os.environ))
            assert False

        def test_green():
            pass
        """
    project.write({"test_a.py": module})
    arguments = ("run", "--budget=0.5", "--scan=60", "--json=report.json", "--", "python", "-m", "pytest")
    assert project.command(*arguments).returncode == 1
    assert [(scan["ran"], scan["is_complete"]) for scan in project.report["scans"]] == [(1, True)]


def test_seeds_reach_what_a_test_module_draws_on_import_and_not_what_its_helper_does(project):
    draws, test = "import random\nX = random.random()\n", "def test_it():\n    pass\n"
    project.write({"test_a.py": draws + test, "inputs.py": draws, "test_b.py": "import inputs\n" + test})
    outcome = outcome_of(project, Trial(("test_a.py::test_it", "test_b.py::test_it"), seeds=(1,)))
    assert [attempt.module_drew for attempt in outcome.attempts] == [True, False]


def test_a_secret_option_reaches_no_report(project):
    conftest = "def pytest_addoption(parser):\n    parser.addoption('--api-token')\n"
    module = (
        "import pytest\n@pytest.mark.parametrize('_', ['made-up-value-4711'])\ndef test_a(_):\n    1 / 0\n"
    )
    done = scan(
        project.write({"conftest.py": conftest, "test_a.py": module}), "--", "--api-token=made-up-value-4711"
    )
    assert project.report["scans"][0]["failing"] == ["test_a.py::test_a[***]"]
    assert "made-up" not in done.stdout + done.stderr


def test_a_scan_stores_no_example_for_the_next_run_to_fail_with(project):
    project.environment.pop("CI", None)
    module = """
        from hypothesis import given, settings, strategies
        from hypothesis.database import DirectoryBasedExampleDatabase

        @settings(database=DirectoryBasedExampleDatabase("stored"), derandomize=False)
        @given(strategies.integers())
        def test_a(number):
            assert number < 5
        """
    scan(project.write({"test_a.py": module}))
    assert project.report["scans"][0]["failing"] and not (project.root / "stored").exists()


def test_no_leak_is_sought_between_two_pytests_of_one_command(project):
    command = "python -m pytest test_a.py && python -m pytest test_b.py"
    arguments = ("run", "--scan=100", "--json=report.json", "--", "sh", "-c", command)
    assert project.write(LEAKING_VARIABLE).command(*arguments).returncode == 0
    assert len(project.report["scans"]) == 2 and not project.report["risks"]
