"""Tests that the probe's own errors reach no test, and are listed under `--verbose`."""

import pytest

from flaky_numeric.model.trials import Trial
from flaky_numeric.probe import suppressed
from flaky_numeric.probe.suppressed import reported
from support.running import outcome_of


@pytest.fixture(autouse=True)
def no_earlier_errors(monkeypatch):
    monkeypatch.setattr(suppressed, "errors", {})


def test_only_the_first_error_of_an_activity_is_listed():
    for activity, message in (("reading", "first"), ("reading", "second"), ("writing", "x" * 1000)):
        with reported(activity):
            raise ValueError(message)
    reading, writing = suppressed.errors.values()
    assert reading == "reading (ValueError: first)"
    assert len(writing) == suppressed.MAX_LENGTH
    assert writing.endswith("…")


def test_an_expected_error_is_not_listed():
    with reported("reading", LookupError):
        raise KeyError
    assert not suppressed.errors


def test_an_interrupt_passes():
    with pytest.raises(KeyboardInterrupt), reported("reading"):
        raise KeyboardInterrupt


def test_an_error_whose_message_raises_is_listed_too():
    class Unprintable(Exception):
        def __str__(self):
            raise RuntimeError

    with reported("reading"):
        raise Unprintable
    assert suppressed.errors == {"reading": "reading (Unprintable: its message cannot be read)"}


def test_verbose_shows_the_errors_that_the_tests_and_the_report_do_not(project):
    source = """
        import sys, types

        sys.modules["jax._src.xla_bridge"] = types.SimpleNamespace(_backends=True, devices=lambda: 1 / 0)

        def test_a():
            raise ValueError
        """
    in_ci = project.write({"test_a.py": source}).pytest("--flaky-numeric")
    assert "1 failed" in in_ci.stdout
    assert "ZeroDivisionError" not in in_ci.stdout + in_ci.stderr
    shown = project.command("triage", "results.xml", "--json=report.json", "--verbose").stdout
    error = "naming jax's device (ZeroDivisionError: division by zero)"
    assert [line.strip() for line in shown.splitlines() if "probe error" in line] == [
        f"probe error in CI: {error}",
        f"probe error in a trial: {error}",
    ]
    assert "ZeroDivisionError" not in str(project.report)


def test_a_child_process_passes_its_errors_on(project):
    source = """
        import subprocess, sys

        def test_a():
            child = "import random, sys; sys.modules['torch'] = 'no library'"
            subprocess.run([sys.executable, "-c", child], check=True)
        """
    outcome = outcome_of(project.write({"test_a.py": source}), Trial(("test_a.py::test_a",)))
    assert any(error.startswith("reading torch's generators") for error in outcome.probe_errors)


def test_ordinary_assertions_cause_no_error(project):
    source = """
        import math, unittest

        import numpy as np
        import pytest

        def test_a():
            assert "a" < "b" and [1] != [2] and {1} <= {1, 2} and (1, 2) < (2, 3) and 0 < 1e-9 < 1
            assert np.allclose([1.0], [1.0]) and math.isclose(1, 1) and (np.ones(2) < 2).all()
            assert [1.0] == pytest.approx([1.0]) and {"a": 1} == pytest.approx({"a": 1})
            assert "a" == pytest.approx("a") and None != pytest.approx(1.0)
            np.testing.assert_array_equal(["a"], ["a"])
            np.testing.assert_array_less([1], [2])
            np.testing.assert_allclose([], [])
            np.testing.assert_almost_equal([1.0], [1.0])
            unittest.TestCase().assertAlmostEqual(1.0, 1.0)
        """
    outcome = outcome_of(project.write({"test_a.py": source}), Trial(("test_a.py::test_a",), seeds=(1, 2)))
    assert [attempt.status for attempt in outcome.attempts] == ["passed", "passed"]
    assert outcome.probe_errors == ()
