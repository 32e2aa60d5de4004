"""Tests the line that the log shows for each trial."""

import pytest

from flaky_numeric.model.trials import Attempt, Outcome, Trial
from flaky_numeric.report.render.terminal import progress


@pytest.mark.parametrize(
    ("predecessors", "condition"),
    [((), "alone"), (("a.py::test_a",), "after test_a"), (("a.py::test_a", "a.py::test_b"), "after 2 tests")],
)
def test_a_single_predecessor_is_named_and_several_are_counted(predecessors, condition):
    outcome = Outcome((Attempt("z.py::test_z", "failed"),))
    line = progress(Trial(("z.py::test_z",), predecessors), outcome, "0 of 1 settled", 60)
    assert line.endswith(f"  test_z {condition}: failed")
