"""Tests `--fix` and `flaky-numeric fix` in real processes."""

from support.projects import LEAKING_VARIABLE

LEAKS = """
    import os
    import unittest

    import solver


    class Fast(unittest.TestCase):
        def setUp(self):
            solver.options.refine = False

        def test_fast(self):
            self.assertFalse(solver.options.refine)


    def test_fast_too():
        solver.set_refine(0)
    """
SOLVER = """
    import types

    options = types.SimpleNamespace(refine=True)

    def set_refine(refine):
        options.refine = refine
    """
VICTIM = """
    import solver

    def test_error():
        error = 0.0001 if solver.options.refine else 0.003
        assert error < 0.002
    """
NOISE = """
    import random

    import pytest

    LIMIT = 0.001

    @pytest.mark.parametrize("mean", [0.1, 0.86, 0.87])
    def test_noise(mean):
        error = 0.001 * random.gauss(mean, mean / 9)
        assert error < LIMIT
    """


def test_two_writers_are_restored_in_a_project_below_the_top_of_its_checkout(project):
    files = {
        "solver.py": SOLVER,
        "tests/test_a.py": LEAKS,
        "tests/test_b.py": VICTIM,
        "pytest.ini": "[pytest]",
    }
    project.commit({f"python/{name}": text for name, text in files.items()})
    project.root /= "python"
    project.pytest()
    finding = project.with_simulated_repeats().only_finding("--fix")
    assert finding["patch"].startswith("diff --git a/python/tests/test_a.py"), finding["patch_note"]
    assert "self.addCleanup(" in finding["patch"] and "request.addfinalizer(" in finding["patch"]
    assert not project.run("git", "status", "--porcelain").stdout
    assert project.fix().returncode == project.pytest().returncode == 0


def test_a_conftests_fixture_is_mended_without_running_the_tests_that_ci_deselects(project):
    conftest = (
        "import os, pytest\n\n@pytest.fixture\ndef interpreted():\n    os.environ['TRITON_INTERPRET'] = '1'\n"
    )
    uses = "import pytest\ndef test_uses(interpreted): pass\n@pytest.mark.slow\ndef test_slow(): 1 / 0\n"
    project.write({**LEAKING_VARIABLE, "conftest.py": conftest, "test_a.py": uses})
    project.pytest("--flaky-numeric", "-m", "not slow")
    finding = project.commit({}).with_simulated_repeats().only_finding("--fix")
    assert "+def interpreted(monkeypatch):" in finding["patch"] and finding["patch_note"] is None
    assert finding["patch_trials"][-1]["runs"] == 1


def test_a_scan_widens_two_cases_in_one_patch(project):
    project.commit({"README.md": ""}).write({"test_a.py": NOISE})
    done = project.command("scan", "--fix")
    assert done.stdout.endswith("To apply the patches: flaky-numeric fix flaky-numeric-report.json\n")
    (project.root / "flaky-numeric-report.json").rename(project.root / "report.json")
    risk, other = project.report["risks"]
    assert risk["patch"] == other["patch"] and "mean == 0.86" in str(risk["patch"]), risk["patch_note"]
    assert "mean == 0.87" in risk["patch"] and "else LIMIT" in risk["patch"]
    assert project.commit({}).fix().returncode == project.pytest().returncode == 0
