"""Tests that a test can run on past a failed check, and that nothing else sees the difference."""

import pytest

from flaky_numeric.model.trials import Trial
from support.running import attempts_of

FILES = {
    "k.py": """
        def kernel(rows):
            assert rows % 16 == 0
            return rows
        """,
    "test_a.py": """
        import contextlib, unittest
        import numpy as np, pytest
        import k

        def check(a, b):
            np.testing.assert_allclose(a, b)
            np.testing.assert_allclose(a, b + 1)

        def test_two_misses():
            np.testing.assert_allclose(1.5, 1)
            assert abs(0.1) < 0.2
            np.testing.assert_allclose(9.0, 2)

        def test_loop():
            for error in (0.3, 0.1, 0.5):
                assert error < 0.2

        def test_helper():
            check(3.0, 1)

        def test_if_and_fail():
            if abs(0.3) > 0.2:
                pytest.fail("first")
            assert abs(0.5) < 0.2

        def test_exception_after_a_miss():
            assert abs(0.3) < 0.2
            raise ValueError

        def test_expected_failure():
            with pytest.raises(AssertionError):
                np.testing.assert_allclose(1.5, 1)
            try:
                assert abs(0.3) < 0.2
            except AssertionError:
                pass

        def test_librarys_own_check():
            k.kernel(3)
            assert abs(0.3) < 0.2

        def test_several_conditions():
            assert abs(0.3) < 0.2 and abs(0.5) < 0.2
            assert abs(0.3) < 0.2

        class TestCase(unittest.TestCase):
            def test_method(self):
                self.assertLess(0.3, 0.2)
                self.assertLess(0.5, 0.2)
        """,
}
# For each test, whether each of its stretches failed.
STRETCHES = {
    "test_two_misses": [True, True, False],
    "test_loop": [True, True, False],
    "test_helper": [True, True, False],
    "test_if_and_fail": [True, True, False],
    "test_exception_after_a_miss": [True, True],
    "test_expected_failure": [],
    "test_librarys_own_check": [],
    "test_several_conditions": [],
    "TestCase::test_method": [True, True, False],
}


def test_each_later_check_is_seen_and_the_first_failure_stays_the_result(project):
    project.write(FILES)
    tests = tuple(f"test_a.py::{name}" for name in STRETCHES)
    helpers = (*tests, "check")
    going_on, stopping = (attempts_of(project, Trial(tests, goes_on=on), helpers) for on in (True, False))

    for name, expected in STRETCHES.items():
        (run,), (usual,) = (attempts[name.rpartition("::")[2]] for attempts in (going_on, stopping))
        assert [bool(stretch.failure) for stretch in run.stretches] == expected, name
        assert (run.status, run.measurement) == (usual.status, usual.measurement), name
        assert not usual.stretches
    errors = [stretch.measurement.error for stretch in going_on["test_two_misses"][0].stretches[:2]]
    assert errors == pytest.approx([0.5, 7])
