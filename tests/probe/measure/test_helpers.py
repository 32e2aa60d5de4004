"""Instruments a project's own helpers in this process. Each helper has a shape that real libraries use."""

import builtins
import contextlib
import math
import textwrap

import numpy
import pytest
import torch

from flaky_numeric.probe.measure import collector, helper_imports, helpers
from flaky_numeric.probe.measure.helper_imports import Helpers, parts_of
from flaky_numeric.probe.measure.instrument import HOOKS

MASK = """
    def check(left, right, rtol=0.0, atol=0.01):
        diff = abs(left - right)
        tolerance = atol + rtol * abs(right)
        wrong = (diff > tolerance) | (xp.isnan(left) ^ xp.isnan(right))
        count = wrong.sum().item()
        if count >= 1:
            raise AssertionError(f"{count} are wrong")
    """
SHAPES = {
    "mask": MASK,
    "mask under another rule than its arguments suggest": """
        def check(left, right, atol=0.0001):
            fine = abs(left - right) <= 100 * atol
            assert fine.all()
        """,
    "mask after a check of the arguments": """
        def check(left, right, atol=0.01):
            assert atol < 1.0
            wrong = abs(left - right) > atol
            assert not wrong.any()
        """,
    "library's mask": """
        def check(left, right):
            close = xp.isclose(left, right, atol=0.01, rtol=0)
            if close.all():
                return
            raise ValueError("they differ")
        """,
    "assert": """
        def check(left, right, limit=0.01):
            worst = abs(left - right).max().item()
            assert not math.isnan(worst)
            assert worst < limit, "too far"
        """,
    "if and raise": """
        def check(left, right):
            if 0.01 < abs(left - right).max() or left.shape != right.shape:
                raise RuntimeError("too far")
        """,
    "early return": """
        def check(left, right, tol=0.01):
            error = float(abs(left - right).max())
            if error <= tol:
                return
            raise AssertionError("too far")
        """,
    "allclose": """
        def check(left, right):
            assert xp.allclose(left, right, atol=0.01, rtol=0)
        """,
    "allclose, and then a look for NaNs": """
        def check(left, right):
            if xp.allclose(left, right, atol=0.01, rtol=0):
                return True
            import torch
            tensor = torch.as_tensor(left)
            if not torch.equal(tensor, tensor):
                raise AssertionError("it has NaNs")
            raise AssertionError("too far")
        """,
    "a tolerance for each element": """
        def check(left, right):
            assert not (abs(left - right) > 0.01 * xp.ones_like(right)).any()
        """,
    "comparison in the function beside it": """
        def outliers(left, right, tol):
            return abs(left - right) > tol

        def check(left, right):
            if outliers(left, right, 0.01).any():
                raise AssertionError
        """,
    "predicate": """
        def agree(left, right, tol=0.01):
            return bool((abs(left - right) <= tol).all())

        def check(left, right):
            assert agree(left, right)
        """,
    "method with a global": """
        class Base:
            def check(self, left, right):
                '''Its docstring.'''
                global calls
                calls = 1
                assert abs(left - right).max() < 0.01

        check = Base().check
        assert check.__doc__ == "Its docstring."
        """,
}
SHARES = {
    "count": """
        def check(left, right, atol=0.01):
            count = (abs(left - right) > atol).sum().item()
            if count > 10:
                raise AssertionError
        """,
    "share that agrees": """
        def check(left, right):
            share = (xp.isclose(left, right, atol=0.01, rtol=0) * 1.0).mean()
            assert share > 0.99
        """,
    "percentage": """
        def check(left, right):
            assert 100 * (xp.isclose(left, right, atol=0.01, rtol=0) * 1.0).mean() >= 99
        """,
    "early return": """
        def check(left, right, percent=0.99):
            match_ratio = (xp.isclose(left, right, atol=0.01, rtol=0) * 1.0).mean()
            if match_ratio >= percent:
                return
            raise ValueError
        """,
    "returned share": """
        def share_not_close(left, right):
            share = (~xp.isclose(left, right, atol=0.01, rtol=0)).sum().item() / len(left)
            if float(abs(left - right).max()) > 100:
                print("far off")
            return share

        def check(left, right):
            assert share_not_close(left, right) <= 0.01
        """,
}


@pytest.fixture(params=[numpy, torch], ids=["numpy", "torch"])
def measured(request, tmp_path, monkeypatch):
    """Give a function that returns whether a helper failed, and its comparisons, for values that are off by
    `errors`.
    """
    monkeypatch.setattr(builtins, HOOKS, helpers, raising=False)

    def measure(source, errors, expected=1.0, thorough=True):
        path = tmp_path / "checks.py"
        path.write_text(textwrap.dedent(source))
        variables = {"xp": request.param, "math": math}
        exec(helper_imports.instrumented(Helpers(str(tmp_path), (("check",),)), str(path)), variables)
        right = numpy.ones(1000) * expected
        left = right + numpy.pad(errors, (0, 1000 - len(errors)))
        monkeypatch.setattr(collector, "active", collector.ComparisonCollector(__file__, thorough))
        failed = True
        with contextlib.suppress(AssertionError, ValueError, RuntimeError), numpy.errstate(all="ignore"):
            variables["check"](request.param.asarray(left), request.param.asarray(right))
            failed = False
        return failed, list(collector.active.comparisons(failed, str))

    return measure


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("ratio", [0.5, 1.5])
def test_the_deciding_comparison_is_measured(measured, shape, ratio):
    failed, comparisons = measured(SHAPES[shape], [0.01 * ratio, 0.001])
    comparison = max(comparisons, key=lambda found: found.measurement.ratio)
    assert (failed, comparison.measurement.ratio) == (ratio > 1, pytest.approx(ratio))
    assert comparison.source.startswith('variables["check"]')


@pytest.mark.parametrize("count", [1, 7, 500])
def test_a_count_that_allows_no_mismatch_or_only_shortens_the_message_is_no_bound(measured, count):
    source = """
        def check(left, right, atol=0.01, shown=5):
            mismatched = int((abs(left - right) > atol).sum())
            if len(left) and mismatched >= 1:
                message = "They differ"
                if mismatched > shown:
                    message += " in many places"
                raise AssertionError(message)
        """
    (comparison,) = measured(source, [0.025] * count)[1]
    assert (comparison.measurement.ratio, comparison.measurement.error) == pytest.approx((2.5, 0.025))


def test_a_block_that_can_still_return_decides(measured):
    source = """
        def check(left, right, atol=0.01):
            if len(left):
                if abs(left - right).max() < atol:
                    return
                raise AssertionError
        """
    assert measured(source, [0.005])[1][0].measurement.ratio == pytest.approx(0.5)


def test_the_recorder_keeps_only_thin_margins(measured):
    assert measured(MASK, [0.005], thorough=False) == (False, [])
    assert measured(MASK, [0.0095], thorough=False)[1][0].measurement.ratio == pytest.approx(0.95)


def test_the_arguments_add_what_a_mask_lacks_if_they_fit_it(measured):
    usual = measured(MASK, [0.02], expected=3.0)[1][0].measurement
    assert (usual.atol, usual.rtol, usual.scale, usual.rule) == (0.01, 0, 3, "sum")
    other = measured(SHAPES["mask under another rule than its arguments suggest"], [0.02])[1][0].measurement
    assert (other.atol, other.scale) == (pytest.approx(0.01), None)


def test_a_nan_beside_a_near_miss_is_gross(measured):
    assert measured(MASK, [0.011, math.nan])[1][0].measurement.severity == "gross"


@pytest.mark.parametrize("ratio", [0.5, 1.5])
def test_infinities_on_both_sides_are_no_miss(measured, ratio):
    masked = numpy.array([1.0] * 999 + [-math.inf])
    measurement = measured(MASK, [0.01 * ratio], expected=masked)[1][0].measurement
    assert (measurement.ratio, measurement.severity) == (pytest.approx(ratio), "near")


@pytest.mark.parametrize(("decision", "error"), [("wrong[1:].any()", 0.5), ("len(wrong) == 1000", 0.001)])
def test_figures_that_do_not_fit_the_answer_are_dropped(measured, decision, error):
    source = f"""
        def check(left, right, tol=0.01):
            wrong = abs(left - right) > tol
            if {decision}:
                raise AssertionError
        """
    (comparison,) = measured(source, [error])[1]
    assert comparison.is_contradicted and comparison.measurement.ratio is None


def test_an_error_from_further_down_is_no_answer(measured):
    source = """
        def check(left, right, tol=0.01):
            wrong = abs(left - right) > tol
            (lambda: int("kernel"))()
            assert not wrong.any()
        """
    assert measured(source, [0.02]) == (True, [])


@pytest.mark.parametrize("shape", SHARES)
@pytest.mark.parametrize(
    ("errors", "ratio", "severity"),
    [
        ([0.012] * 5, 0.5, "near"),
        ([0.012] * 12, 1.2, "near"),
        ([0.012] * 11 + [1.0], 1.2, "gross"),
        ([0.012] * 200, 20, "gross"),
    ],
)
def test_a_bound_on_the_share_of_mismatches(measured, shape, errors, ratio, severity):
    failed, (comparison,) = measured(SHARES[shape], errors)
    found = comparison.measurement
    assert (failed, found.ratio, found.severity) == (ratio > 1, pytest.approx(ratio), severity)
    assert (found.mismatched, found.worst_element) == (len(errors), pytest.approx(max(errors) / 0.01))


@pytest.mark.parametrize("shape", SHARES)
def test_a_nan_among_the_allowed_share_is_gross(measured, shape):
    assert measured(SHARES[shape], [0.012] * 12 + [math.nan])[1][0].measurement.severity == "gross"


def test_without_the_probe_the_helper_runs_as_written(measured, monkeypatch):
    monkeypatch.delattr(builtins, HOOKS)
    assert measured(MASK, [0.02]) == (True, [])


def test_a_builtin_still_sees_its_callers_variables(measured):
    source = "def check(left, right):\n    assert eval('len(left) == 1000')\n"
    assert measured(source, [0.0]) == (False, [])


@pytest.mark.parametrize(
    ("name", "path", "is_taken"),
    [
        ("check", "tests/utils.py", True),
        ("tests.utils.Base.check", "tests/utils.py", True),
        ("tests/utils.py::Base::check", "tests/utils.py", True),
        ("kernels.utils:check", "kernels/utils/_testing.py", True),
        ("kernels.utils.check", "site-packages/kernels/utils.py", True),
        ("check", "site-packages/kernels/utils.py", False),
        ("other.check", "tests/utils.py", False),
    ],
)
def test_the_ways_of_naming_a_helper(tmp_path, name, path, is_taken):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text("class Base:\n    def check(self, error):\n        assert error < 0.1\n")
    code = helper_imports.instrumented(Helpers(str(tmp_path), (parts_of(name),)), str(tmp_path / path))
    assert (code is not None) == is_taken


@pytest.mark.parametrize(
    ("heading", "is_taken"),
    [("def checkAllclose", True), ("def closest", False), ("@numba.njit\ndef is_close", False)],
)
def test_a_trial_also_takes_plain_functions_that_are_named_for_closeness(tmp_path, heading, is_taken):
    (tmp_path / "common.py").write_text(f"{heading}(a, b, tol):\n    return abs(a - b) < tol\n")
    chosen = Helpers(str(tmp_path), (), guesses=True)
    assert (helper_imports.instrumented(chosen, str(tmp_path / "common.py")) is not None) == is_taken
