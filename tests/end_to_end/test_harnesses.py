"""Triages tests as real libraries write them: with helpers, Hypothesis, and options that make ids."""

import pytest

from flaky_numeric.config import Config, load_config
from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import FailedTest
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.trial.missing_options import likely_options
from flaky_numeric.results.assertion_helpers import helpers_of
from flaky_numeric.results.load import load_results
from flaky_numeric.results.messages import read_failure
from flaky_numeric.results.node_ids import Checkout
from support.running import attempts_of, outcome_of

CHECKS = """
    import unittest

    def expect_near(found, wanted, tol):
        error = abs(found - wanted)
        if error <= tol:
            return
        raise ValueError("They differ.")

    class Base(unittest.TestCase):
        def require_small(self, error):
            if error > 0.01:
                self.fail("No.")
    """


def test_a_helper_on_the_traceback_is_measured_passing_and_failing(project):
    test = """
        import random
        from checks import expect_near

        def test_a():
            random.seed(2)
            expect_near(random.random(), 0.0, tol=0.9)
        """
    project.write({"checks.py": CHECKS, "test_a.py": test}).pytest()
    finding = project.only_finding()
    assert (finding["verdict"], finding["flaky"]) == ("seed-sensitive", True)
    assert len(finding["spread"]["ratios"]) == finding["spread"]["runs"]


def test_the_recorder_measures_the_helpers_that_are_named_and_caches_nothing_of_it(project):
    test = """
        import checks

        def own(error):
            if error > 0.01:
                raise AssertionError

        def test_function():
            checks.expect_near(0.0095, 0.0, tol=0.01)

        def test_own():
            own(0.0095)

        class TestSub(checks.Base):
            def test_method(self):
                for error in (0.001, 0.0095):
                    with self.subTest(error):
                        self.require_small(error)
        """

    def thin_margins():
        project.pytest("--flaky-numeric")
        return [
            miss.measurement.ratio
            for miss in load_results(["results.xml"], project.root, Config()).runs[0].near_misses
        ]

    project.environment.pop("PYTHONDONTWRITEBYTECODE", None)
    table = "[tool.flaky-numeric]\nhelpers = ['checks.expect_near', 'Base.require_small', 'own']\n"
    project.write({"checks.py": CHECKS, "test_a.py": test, "pyproject.toml": table})
    assert thin_margins() == pytest.approx([0.95] * 3)
    project.write({"pyproject.toml": ""})
    assert thin_margins() == []


@pytest.mark.parametrize("name", ["", "tests/utils.py", "two words"])
def test_a_helper_must_be_a_functions_name(tmp_path, name):
    (tmp_path / "pyproject.toml").write_text(f"[tool.flaky-numeric]\nhelpers = [{name!r}]\n")
    with pytest.raises(UnusableInput, match="no function's name"):
        load_config(tmp_path)


def test_a_check_that_the_library_makes_of_itself_is_no_helper(project):
    library = """
        def _check_converged(residual):
            assert residual < 0.1

        def solve():
            _check_converged(0.11)

        def rank_main():
            assert 0.11 < 0.1

        def fits(error):
            return error < 0.1
        """
    test = """
        import traceback
        import checks, solver

        def test_library():
            solver.solve()

        def test_predicate():
            assert solver.fits(0.11)

        class TestSub(checks.Base):
            def test_method(self):
                self.require_small(0.02)

        def test_child():
            try:
                solver.rank_main()
            except AssertionError as error:
                text = traceback.format_exception(type(error), error, error.__traceback__.tb_next)
            raise RuntimeError("".join(f"[rank0]: {line}" for line in "".join(text).splitlines(True)))
        """
    project.write({"checks.py": CHECKS, "solver.py": library, "test_a.py": test}).pytest()
    found = helpers_of(load_results(["results.xml"], project.root, Config()).cases, Checkout(project.root))
    others = {name for name in found if not name.startswith("test_a.py")}
    assert others == {"fits", "checks.py::Base::require_small", "solver.py::rank_main"}


@pytest.mark.parametrize(
    ("top", "helper"), [("", "cases.py::Base::go"), ("__unittest = True", "go")], ids=["shown", "hidden"]
)
def test_a_method_of_the_tests_base_class_is_a_helper_whatever_its_name(project, top, helper):
    library = f"""
        import unittest
        {top}

        class Base(unittest.TestCase):
            def go(self, error):
                if error > 0.1:
                    self.fail("too far")
        """
    test = "import cases\n\nclass TestA(cases.Base):\n    def test_a(self):\n        self.go(0.11)\n"
    project.write({"cases.py": library, "test_a.py": test}).pytest()
    found = helpers_of(load_results(["results.xml"], project.root, Config()).cases, Checkout(project.root))
    assert found == ["test_a.py::TestA::test_a", helper]


def test_a_share_inside_an_assert_has_its_elements_measured(project):
    test = """
        import numpy

        def test_a():
            error = numpy.array([0.0] * 88 + [5.0] * 12)
            assert numpy.isclose(error, 0, atol=0.01).mean() > 0.9

        def test_b():
            error = numpy.array([0.0] * 88 + [5.0] * 12)
            assert (error > 0.01).sum() < 10
        """
    attempts = attempts_of(
        project.write({"test_a.py": test}), Trial(("test_a.py::test_a", "test_a.py::test_b"))
    )
    measured = [attempt.measurement for (attempt,) in attempts.values()]
    assert [(figures.ratio, figures.worst_element) for figures in measured] == [pytest.approx((1.2, 500))] * 2


def test_a_hook_that_could_not_be_installed_is_reported(project):
    files = {"torch/__init__.py": "", "test_a.py": "import torch\ndef test_a(): pass\n"}
    assert project.write(files).pytest("--flaky-numeric").returncode == 0
    assert "a hook failed: `torch (AttributeError" in project.triage("--no-rerun")["warnings"][0]
    project.write(
        {"jax/__init__.py": "", "jax/random.py": "", "test_a.py": "import jax.random\ndef test_a(): pass\n"}
    )
    outcome = outcome_of(project, Trial(("test_a.py::test_a",), seeds=(1,)))
    assert outcome.failed_hooks and outcome.attempts[0].has_unswept_randomness


def test_the_option_that_made_an_id_is_named(project):
    conftest = """
        def pytest_addoption(parser):
            parser.addoption("--runslow", action="store_true")
            parser.addoption("--dtype", default="float32")

        def pytest_generate_tests(metafunc):
            metafunc.parametrize("dtype", metafunc.config.getoption("--dtype").split(","))
        """
    project.write({"conftest.py": conftest, "test_a.py": "def test_a(dtype): assert 0.3 < 0.1"})
    project.pytest("--dtype=float64")
    assert "`--pytest-args=--dtype=float64`" in project.only_finding()["notes"][0]


@pytest.mark.parametrize(
    ("test", "likely"),
    [
        ("t[cuda-float16-3]", ["--device=cuda", "--dtype=float16"]),
        ("t[cpu-float16-3]", ["--dtype=float16"]),
        ("t[cpu-float32-5]", ["--device", "--dtype"]),
        ("other[cuda]", []),
    ],
)
def test_which_options_seem_to_be_missing(test, likely):
    options = {"--device": ["cpu"], "--dtype": "float32,float64"}
    assert likely_options(test, ["t[cpu-float32-3]", "t[cpu-float64-3]"], options) == likely


@pytest.mark.parametrize("prints_blob", [True, False])
def test_the_falsifying_example_is_repeated(project, prints_blob):
    test = f"""
        import functools, os, pytest
        from hypothesis import given, settings, strategies

        def decorated(test):
            return functools.wraps(test)(lambda **given: test(**given))

        @pytest.mark.parametrize("step", [1])
        @decorated
        @settings(database=None, print_blob={prints_blob})
        @given(size=strategies.integers(0, 10**9))
        def test_a(step, size):
            print(size, file=open("sizes", "a"))
            assert size < int(os.environ["LIMIT"])
        """
    project.environment["LIMIT"] = "4321"
    project.write({"test_a.py": test}).pytest()
    (case,) = load_results(["results.xml"], project.root, Config()).cases
    assert project.only_finding("--no-rerun")["examples"] == ["test_a(step=1, size=4321)"]
    (project.root / "sizes").unlink()
    assert outcome_of(project, Trial((case.test,)), case).attempts[0].status == "failed"
    project.environment["LIMIT"] = "4322"
    passed = outcome_of(project, Trial((case.test,), fresh=True), case)
    assert passed.attempts[0].status == "passed" and project.run("sh", "-c", passed.command).returncode == 0
    assert set((project.root / "sizes").read_text().split()) == {"4321"}

    (project.root / "sizes").unlink()
    project.environment["LIMIT"] = str(10**10)
    outcome_of(project, Trial((case.test,), seeds=(1, 1, 2), new_examples=True), case)
    sizes = (project.root / "sizes").read_text().split()
    assert len(sizes) == 30 and sizes[:10] == sizes[10:20] != sizes[20:]


@pytest.mark.parametrize(
    ("argument", "is_repeatable"),
    [("[-inf, 1.5],  # or any other generated value", True), ("array([1.5]),", False), ("exit(),", False)],
)
def test_only_an_example_of_literals_is_repeated_from_its_text(argument, is_repeatable):
    failure = read_failure(f"E   assert 0\nE   Falsifying example: test_a(\nE       x={argument}\nE   )")
    assert len(failure.examples) == 1 and bool(failure.repeatable_examples) == is_repeatable


def test_the_example_of_another_function_is_not_given_to_the_test():
    failure = read_failure("E   assert 0\nE   Falsifying example: inner(x=1)")
    assert FailedTest("test_a.py::inner[1]", "", failure).repeatable_examples == ("inner(x=1)",)
    assert FailedTest("test_a.py::test_a", "", failure).repeatable_examples == ()
