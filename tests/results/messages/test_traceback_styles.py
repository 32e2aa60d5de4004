"""Tests that a rerun's failure is recognised as CI's, whichever `--tb` CI had. Reruns have `--tb=short`."""

import pytest

from flaky_numeric.config import Config
from flaky_numeric.diagnosis.evidence.samples import sample_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.results.load import load_results
from support.projects import Project
from support.running import outcome_of

TESTS = """
    import unittest
    import numpy

    ERROR = 0.5

    def check(error):
        __tracebackhide__ = True
        assert error < 1e-9

    class Tests(unittest.TestCase):
        def test_true(self):
            self.assertTrue(ERROR <= 1e-9)

        def test_over_two_lines(self):
            self.assertTrue(
                ERROR <= 1e-9)

        def test_subtest(self):
            with self.subTest(size=1):
                self.assertTrue(numpy.allclose(ERROR, 0))

        def test_timing(self):
            elapsed = ERROR
            self.assertLess(elapsed, 0.1)

    def test_numpy():
        numpy.testing.assert_allclose(ERROR, 0)

    def test_hidden_helper():
        check(ERROR)

    def test_two_assertions(request):
        is_ci = request.config.getoption("tbstyle") != "short"
        assert ERROR < (1e-9 if is_ci else 1)
        assert ERROR < 1e-9
    """
ELSEWHERE = "test_a.py::test_two_assertions"


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    pytest.importorskip("numpy")
    return Project(tmp_path_factory.mktemp("styles") / "project").write({"test_a.py": TESTS})


@pytest.fixture(scope="module")
def rerun(project):
    trial = Trial(tuple(line for line in project.pytest("--co", "-q").stdout.splitlines() if "::" in line))
    return trial, outcome_of(project, trial)


@pytest.mark.parametrize("style", ["line", "no", "native", "long"])
def test_the_same_failure_is_recognised(project, rerun, style):
    def cases():
        return {case.test: case for case in load_results(["results.xml"], project.root, Config()).cases}

    def unrecognised(cases):
        return {test for test, case in cases.items() if not sample_of(*rerun, case).always_fails}

    project.pytest("--flaky-numeric", f"--tb={style}")
    recorded = cases()
    assert len(recorded) == 7 and unrecognised(recorded) == {ELSEWHERE}
    assert recorded["test_a.py::Tests::test_true"].failure.kind == "numeric"
    assert recorded["test_a.py::Tests::test_timing"].failure.kind == "other"

    (project.root / "results.flaky-numeric.jsonl").unlink()
    assert unrecognised(cases()) <= {ELSEWHERE}
