"""Tests which edits of a bound count as loosening it."""

import difflib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from flaky_numeric.audit.loosened import MAX_SOURCE_SIZE, loosened
from flaky_numeric.git.diff import unpatched


def changes(line, before, after):
    old, new = (f"def test_a(self):\n    {line.replace('@', value)}\n" for value in (before, after))
    return loosened("test_a.py", old, new)


LOOSER = [
    ("assert_close(a, b, atol=@, rtol=0)", "2e-2", "1e-1", 5),
    ("assert a == pytest.approx(b, rel=@)", "1e-6", "1e-4", 100),
    ("TOLERANCE = @", "1e-3", "2 * 1e-3", 2),
    ("ATOL = {torch.float16: @, torch.float32: 1e-5}", "1e-3", "4e-3", 4),
    ("self.assertAlmostEqual(a, b, places=@)", "5", "3", 100),
    ("assert_array_almost_equal(a, b, decimal=@)", "6", "5", 10),
    ("assert error < @", "0.1", "0.3", 3),
    ("assert @ > error", "0.1", "0.3", 3),
    ("assert cosine > @", "0.999", "0.99", 10),
    ("assert error <= 2 * baseline_error + @", "1e-5", "1e-2", 1000),
    ("atol = 1e-3@", "", "; atol *= 10", 10),
    ("check(a, b, atol=@)", "1e-3", "1e-1 if is_hip() else 1e-3", 100),
    ("check(a, b, atol=max(@, eps))", "1e-3", "1e-1", 100),
    ("check(a, b, atol=@ * k / 64)", "1e-3", "1e-2", 10),
    ("check(a, b, atol=TOL.get(dtype, @))", "1e-3", "1e-2", 10),
    ("toleranceOverride({half: tol(@, 1e-3)})", "1e-3", "1e-2", 10),
    ("torch.allclose(a, b@)", "", ", atol=1e-5", 1000),
]


@pytest.mark.parametrize(("line", "before", "after", "factor"), LOOSER)
def test_widening_is_reported_and_tightening_is_not(line, before, after, factor):
    (change,) = changes(line, before, after)
    assert (change.line, change.scope, change.factor) == (2, "test_a", pytest.approx(factor))
    assert not changes(line, after, before)


def test_a_function_that_returns_tolerances():
    old, new = (f"def get_tolerances():\n    return {atol}, 1e-3\n" for atol in (1e-3, 1e-1))
    assert [change.factor for change in loosened("common.py", old, new)] == [100]


def test_a_new_allowance_for_mismatches():
    (change,) = changes("check(a, b@)", "", ", max_mismatch_ratio=0.01")
    assert (change.old, change.new) == (None, 0.01)


@pytest.mark.parametrize(
    ("line", "before", "after"),
    [
        ("assert_close(a, b, atol=@)", "1e-2", "0.010"),
        ("x = torch.randn(@)", "8", "1024"),
        ("Adam(weights, lr=@)", "1e-4", "1e-3"),
        ("assert len(rows) < @", "3", "30"),
        ("assert elapsed < @", "0.5", "2.0"),
    ],
)
def test_these_are_not_reported(line, before, after):
    assert changes(line, before, after) == []


@pytest.mark.parametrize("after", ["1e-1 (", "1e-1" + " " * MAX_SOURCE_SIZE], ids=["syntax", "size"])
def test_a_file_that_cannot_be_read_is_not_taken_to_loosen_nothing(after):
    assert changes("assert_close(a, b, atol=@)", "1e-2", after) is None


def test_a_new_test_before_an_old_one_loosens_nothing():
    old = "def test_a():\n    assert_close(a, b, atol=1e-5)\n"
    assert not loosened("test_a.py", old, old.replace("test_a", "test_half").replace("1e-5", "1e-2") + old)


lines = st.lists(st.sampled_from(["a", "b", "", "-c", "+d", "@@ -1 +1 @@", "\\e"]), min_size=1, max_size=25)


@given(lines, lines, st.integers(0, 3))
def test_the_old_text_is_recovered_from_a_patch(old, new, context):
    patch = "\n".join(list(difflib.unified_diff(old, new, n=context, lineterm=""))[2:]) + "\n"
    assert unpatched("\n".join([*new, ""]), patch) == ("\n".join([*old, ""]) if old != new else None)


def test_a_patch_of_another_text_is_refused():
    assert unpatched("a\n", "@@ -1 +1 @@\n-b\n+c") is None
