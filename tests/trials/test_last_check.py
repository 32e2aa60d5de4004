"""Which failures are shown to come from a check, and with which frames. Each test's name has the answer."""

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
    "site-packages/conformance.py": "def check_estimator():\n    assert False\n",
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
        """,
}


def test_only_a_check_shows_where_the_test_stopped(project):
    lines = map(str.strip, FILES["test_a.py"].split("\n"))
    names = [line[4:].partition("(")[0] for line in lines if line.startswith("def test_")]
    attempts = attempts_of(project.write(FILES), Trial(tuple(f"test_a.py::{name}" for name in names)))
    stacks = {name: each.stopped_at for name, (each,) in attempts.items() if each.failure}
    assert {name: stack is not None for name, stack in stacks.items()} == {
        name: "shown" in name for name in names
    }
    assert list(map(str, stacks["test_shown_hidden_helper"])) == ["test_a.py:6", "k.py:10"]
