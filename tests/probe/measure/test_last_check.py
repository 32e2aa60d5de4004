"""Tests which failures are shown to come from a check, and with which frames. The name of each inner test has
the answer.
"""

import pytest

from flaky_numeric.model.trials import Trial
from support.running import attempts_of

FILES = {
    "k.py": """
        def kernel(rows):
            assert rows % 16 == 0
            return rows

        def assert_same(a, b):
            assert a == b

        def agrees(a, b):
            __tracebackhide__ = True
            assert a == b

        def check_rows(rows):
            raise ValueError(rows)
        """,
    "site-packages/conformance.py": """
        def check_estimator():
            assert False

        def once(test):
            def wrapper():
                return test()
            return wrapper

        def for_dtypes(test):
            def wrapper():
                for _ in "fd":
                    test()
            return wrapper
        """,
    "conftest.py": """
        import sys, pytest
        sys.path.append("site-packages")

        @pytest.hookimpl(wrapper=True)
        def pytest_runtest_call():
            return (yield)
        """,
    "test_a.py": """
        import contextlib, subprocess, sys, unittest
        import numpy as np, pytest
        import conformance, k

        def test_shown_hidden_helper():
            k.agrees(1, 2)

        def test_shown_named_helper():
            k.assert_same(1, 2)

        def test_shown_numpy():
            np.testing.assert_allclose([1.0, 2.0], 1)

        def test_shown_own_raise():
            raise RuntimeError("differs")

        def test_shown_fail():
            pytest.fail("differs")

        def test_shown_unittest():
            unittest.TestCase().assertEqual(1, 2)

        def test_shown_miss_after_a_child():
            subprocess.run(["true"])
            np.testing.assert_allclose([1.0, 2.0], 1)

        def test_unseen_exit_status():
            assert subprocess.run(["false"]).returncode == 0

        def test_unseen_library_at_work():
            assert k.kernel(3) == 3

        def test_unseen_exception_of_a_helper():
            k.check_rows(3)

        def test_unseen_exception_in_the_test():
            assert 1 / 0

        def test_unseen_installed_suite():
            conformance.check_estimator()

        def test_unseen_replaced_exception():
            try:
                k.kernel(3)
            except AssertionError:
                pytest.fail("no result")

        def test_unseen_caught_miss():
            results = []
            with contextlib.suppress(AssertionError):
                results.append(np.testing.assert_allclose([1.0, 2.0], 1))
            assert results

        @pytest.fixture
        def bad_teardown():
            yield
            k.kernel(3)

        def test_unseen_second_failure(bad_teardown):
            assert 1 == 2

        @conformance.once
        def test_shown_decorator():
            assert 1 == 2

        @conformance.for_dtypes
        def test_unseen_decorator_with_a_loop():
            assert 1 == 2

        def test_unseen_several_results():
            np.testing.assert_equal({"out": 1, "lse": 2}, {"out": 0, "lse": 2})

        def test_unseen_subtest_that_stops_the_test():
            with unittest.TestCase().subTest():
                assert 1 == 2
        """,
}


def test_only_a_check_shows_where_the_test_stopped(project):
    lines = map(str.strip, FILES["test_a.py"].split("\n"))
    names = [line[4:].partition("(")[0] for line in lines if line.startswith("def test_")]
    attempts = attempts_of(project.write(FILES), Trial(tuple(f"test_a.py::{name}" for name in names)))
    stacks = {name: attempt.stopped_at for name, (attempt,) in attempts.items() if attempt.failure}
    assert {name: stack is not None for name, stack in stacks.items()} == {
        name: "shown" in name for name in names
    }
    assert list(map(str, stacks["test_shown_hidden_helper"])) == ["test_a.py:6", "k.py:10"]


def test_a_helper_that_returns_false_counts_from_its_first_line(project):
    source = """
        import numpy as np

        def all_close(results):
            for result in results:
                if not np.allclose(result, 1):
                    return False
            return True

        def test_a():
            assert all_close([np.zeros(2), np.ones(2)])
        """
    (attempt,) = attempts_of(project.write({"test_a.py": source}), Trial(("test_a.py::test_a",)))["test_a"]
    assert list(map(str, attempt.stopped_at)) == ["test_a.py:10", "test_a.py:4"]


@pytest.mark.skipif(pytest.version_tuple < (9,), reason="needs the `subtests` fixture of pytest 9")
def test_failing_subtests_are_named_and_too_many_to_keep_show_no_end(project):
    source = """
        import pytest

        @pytest.mark.parametrize("count", [2, 21])
        def test_a(subtests, count):
            for size in range(count + 1):
                with subtests.test(size=size):
                    assert size == 1
        """
    trial = Trial(("test_a.py::test_a[2]", "test_a.py::test_a[21]"))
    (few,), (many,) = attempts_of(project.write({"test_a.py": source}), trial).values()
    assert [name.rpartition(" ")[2] for name in few.failed_subtests] == ["(size=0)", "(size=2)"]
    assert few.stopped_at and many.stopped_at is None
