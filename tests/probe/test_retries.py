"""Tests that retry plugins hide no attempt from the record, and add none to a trial."""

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
    assert [attempt.status for attempt in attempts_of(project, Trial(("test_a.py::test_a",)))["test_a"]] == [
        "failed"
    ]


def test_the_last_attempt_does_not_stand_for_the_earlier_ones(project):
    source = """
        import pytest

        attempts = {"red": [0.5, "no figure", 0.12], "skipped": [0.5, None]}

        @pytest.mark.parametrize("name", attempts)
        def test_a(name):
            error = attempts[name].pop(0) or pytest.skip("busy")
            assert error < 0.1
        """
    project.write({"test_a.py": source}).pytest("--flaky-numeric", "-p", "pytest_rerunfailures", "--reruns=2")
    red, skipped = (case.failed for case in load_results(["results.xml"], project.root, Config()).cases)
    assert (red.failure.measurement.value, skipped.failure.measurement.value) == (0.5, 0.5)
    assert [failure.exception for failure in red.further_failures] == ["TypeError"]
    assert (red.passed_on_retry, skipped.passed_on_retry) == (False, True)


def test_an_attempt_that_a_retry_hid_keeps_each_of_its_failures(project):
    source = """
        import pytest

        errors = [0.12, 0.01]

        @pytest.fixture
        def error():
            yield errors[0]
            if errors.pop(0) > 0.1:
                raise MemoryError

        def test_a(error):
            assert error < 0.1
        """
    project.write({"test_a.py": source}).pytest("--flaky-numeric", "-p", "pytest_rerunfailures", "--reruns=2")
    (case,) = load_results(["results.xml"], project.root, Config()).cases
    assert len(case.failed.in_one_attempt) == 2
    assert [failure.exception for failure in case.failed.further_failures] == ["MemoryError"]
