"""Retry plugins hide no attempt from the record, and make none in a trial."""

import pytest

from flaky_numeric.config import Config
from flaky_numeric.model.trials import Trial
from flaky_numeric.results.load import load_results
from support.projects import RETRYING_IN_PLACE
from support.running import attempts_of

MARKED = """
    import pytest

    errors = {errors}

    @pytest.mark.flaky(reruns=2)
    def test_a():
        error = errors.pop(0)
        assert error < 0.1
    """


@pytest.mark.parametrize("errors", ["[0.5, 0.12, 0.01]", "[0.12, 0.5, 0.01]"])
def test_attempts_that_end_with_no_report_are_recorded(project, errors):
    project.write({"conftest.py": RETRYING_IN_PLACE, "test_a.py": MARKED.format(errors=errors)})
    assert project.pytest("--flaky-numeric").returncode == 0
    (case,) = load_results(["results.xml"], project.root, Config()).cases
    assert case.failed.passed_on_retry and case.failure.measurement.value == 0.5


def test_a_trial_makes_one_attempt(project):
    project.write({"conftest.py": RETRYING_IN_PLACE, "test_a.py": MARKED.format(errors=[0.5, 0.01])})
    assert [each.status for each in attempts_of(project, Trial(("test_a.py::test_a",)))["test_a"]] == [
        "failed"
    ]
