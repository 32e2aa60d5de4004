"""Tests the text of each kind of patch.

A case is its file, with `-` and `+` before the lines that go and come.
"""

import textwrap
from dataclasses import replace

import pytest

from flaky_numeric.audit.loosened import loosened
from flaky_numeric.fix.rewrite.restore import restored_around, restored_at
from flaky_numeric.fix.rewrite.seed import seeded
from flaky_numeric.fix.rewrite.setters import ACCESSORS
from flaky_numeric.fix.rewrite.source import CannotRewrite
from flaky_numeric.fix.rewrite.widen import Widening, widened
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.probe.settings.table import SETTINGS

DTYPE = StateChange("torch.default_dtype", "float64")
TF32 = StateChange("torch.tf32_matmul_precision", "high")
MODE = StateChange("env.MODE", "1", kind="variable")
OPTION = StateChange("solver.options.refine", "False", kind="attribute", before="True")
CLOSE = Measurement(atol=1e-3, rtol=0, ratio=1.2, exact=True)
BELOW = Measurement(bound=0.01, ratio=1.2, rule="ceiling")
NOTE = "# flaky-numeric: widened 1.5x, as 100 runs reached 1.20x the old bound."


def sides(case):
    """The text before and after, and the line of the first that ends in ` <`."""
    lines = textwrap.dedent(case.replace("NOTE", NOTE)).strip("\n").split("\n")
    old, new = ([line[2:] for line in lines if not line.startswith(other)] for other in "+-")
    marked = next((number for number, line in enumerate(old, 1) if line.endswith(" <")), 0)
    return *("".join(line.removesuffix(" <") + "\n" for line in side) for side in (old, new)), marked


RESTORES = {
    "a setter in a test": (DTYPE, """
        . import torch
        .
        - def test_a(size, flag=False):
        + def test_a(size, request, flag=False):
        .     x = 1
        .
        +     previous_dtype = torch.get_default_dtype()
        +     request.addfinalizer(lambda: torch.set_default_dtype(previous_dtype))
        .     # On purpose.
        .     torch.set_default_dtype(torch.float64) <
        """),
    "in a loop, with a parameter on each line": (DTYPE, """
        . import torch as t
        . def test_a(
        .     size,
        .     dtypes,
        +     request,
        . ):
        +     previous_dtype = t.get_default_dtype()
        +     request.addfinalizer(lambda: t.set_default_dtype(previous_dtype))
        .     for dtype in dtypes:
        .         t.set_default_dtype(dtype) <
        """),
    "an attribute, in the file's quotes": (TF32, """
        . import torch
        - def test_a():
        -   torch.backends.cuda.matmul.allow_tf32 = True  # Fast. <
        + def test_a(monkeypatch):
        +   monkeypatch.setattr(torch.backends.cuda.matmul, 'allow_tf32', True)  # Fast.
        .   assert 'a'
        """),
    "a variable that only a pass removes": (MODE, """
        . import os
        - def test_a():
        -     os.environ["MODE"] = "1" <
        + def test_a(monkeypatch):
        +     monkeypatch.setenv("MODE", "1")
        .     del os.environ["MODE"]
        """),
    "under Hypothesis": (OPTION, """
        . import solver
        . @given(integers())
        - def test_a(size):
        + def test_a(request, size):
        +     previous_refine = solver.options.refine
        +     request.addfinalizer(lambda: setattr(solver.options, "refine", previous_refine))
        .     solver.options.refine = False <
        """),
    "the library's own setter": (OPTION, """
        . from solver import options, set_refine
        - def test_a():
        + def test_a(request):
        +     previous_refine = options.refine
        +     request.addfinalizer(lambda: setattr(options, "refine", previous_refine))
        .     set_refine(False) <
        """),
    "a wide fixture": (MODE, """
        . import os
        + from unittest import mock
        .
        . import pytest
        . @pytest.fixture(scope="module")
        - def mode():
        + def mode(request):
        +     environ_patch = mock.patch.dict(os.environ)
        +     environ_patch.start()
        +     request.addfinalizer(environ_patch.stop)
        .     os.environ["MODE"] = "1" <
        """),
    "a fixture that restores a constant": (DTYPE, """
        . import torch
        . @pytest.fixture
        . def double():
        +     previous_dtype = torch.get_default_dtype()
        .     torch.set_default_dtype(torch.float64)
        .     yield
        -     torch.set_default_dtype(torch.float32) <
        +     torch.set_default_dtype(previous_dtype)
        """),
    "a finally that restores a constant": (TF32, """
        . def test_a():
        +     previous_allow_tf32 = matmul.allow_tf32
        .     try:
        .         matmul.allow_tf32 = False
        .     finally:
        -         matmul.allow_tf32 = True <
        +         matmul.allow_tf32 = previous_allow_tf32
        """),
    "unittest": (DTYPE, """
        . import torch
        . class A(unittest.TestCase):
        .     def setUp(self):
        +         self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())
        .         torch.set_default_dtype(torch.float64) <
        """),
    "unittest, and a variable": (MODE, """
        . import os
        . import unittest
        + from unittest import mock
        . class A(unittest.TestCase):
        .     def test_a(self):
        +         environ_patch = mock.patch.dict(os.environ)
        +         environ_patch.start()
        +         self.addCleanup(environ_patch.stop)
        .         os.environ["MODE"] = "1" <
        """),
    "unittest, for a class": (StateChange("numpy.seterr.over", "raise"), """
        . import numpy as np
        . class A(TestCase):
        .     @classmethod
        .     def setUpClass(cls):
        +         cls.addClassCleanup(np.seterr, **np.geterr())
        .         np.seterr(over="raise") <
        """),
    "pytest's set-up method": (StateChange("jax.enable_x64", "True"), """
        . import jax
        . class TestA:
        .     def setup_method(self):
        +         self.previous_enable_x64 = jax.config.jax_enable_x64
        .         jax.config.update("jax_enable_x64", True) <
        +
        +     def teardown_method(self):
        +         jax.config.update("jax_enable_x64", self.previous_enable_x64)
        """),
    "on import": (DTYPE, """
        + import pytest
        . import torch
        .
        +
        . # For accuracy.
        - torch.set_default_dtype(torch.float64) <
        + @pytest.fixture(autouse=True, scope="module")
        + def module_default_dtype():
        +     previous_dtype = torch.get_default_dtype()
        +     torch.set_default_dtype(torch.float64)
        +     yield
        +     torch.set_default_dtype(previous_dtype)
        +
        +
        . SIZES = list(range(3))
        """),
    "on import, under unittest": (TF32, """
        . import torch
        - if fast:
        -     torch.backends.cuda.matmul.allow_tf32 = True <
        +
        +
        + def setUpModule():
        +     global previous_allow_tf32
        +     previous_allow_tf32 = torch.backends.cuda.matmul.allow_tf32
        +     if fast:
        +         torch.backends.cuda.matmul.allow_tf32 = True
        +
        +
        + def tearDownModule():
        +     torch.backends.cuda.matmul.allow_tf32 = previous_allow_tf32
        . class A(unittest.TestCase):
        .     pass
        """),
}  # fmt: skip


@pytest.mark.parametrize(("state", "case"), RESTORES.values(), ids=RESTORES)
@pytest.mark.parametrize(
    ("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")], ids=["plain", "from Windows"]
)
def test_state_is_restored(state, case, start, newline):
    old, new, line = sides(case)
    old, new = (start + text.replace("\n", newline) for text in (old, new))
    assert restored_at(old, line, state) == new


@pytest.mark.parametrize(
    ("state", "case"),
    [
        (DTYPE, ". def use_double():\n.     torch.set_default_dtype(torch.float64) <"),
        (MODE, '. os.environ["MODE"] = "1" <\n. import kernels'),
        (DTYPE, ". if fast:\n.     size = 1\n.     torch.set_default_dtype(torch.float64) <"),
        (
            StateChange("torch.flush_denormal", "True"),
            ". def test_a():\n.     torch.set_flush_denormal(True) <",
        ),
        (DTYPE, ". def test_a(: <"),
        (DTYPE, ". torch.set_default_dtype(torch.float64) <\n. X = torch.linspace(0, 1, 5)"),
    ],
    ids=[
        "a helper",
        "read by a later import",
        "beside a global",
        "no getter",
        "no Python",
        "shapes a global",
    ],
)
def test_these_writes_are_not_edited(state, case):
    old, _, line = sides(case)
    with pytest.raises(CannotRewrite):
        restored_at(old, line, state)


def test_a_helpers_write_is_undone_by_the_test_or_else_by_its_set_up():
    text = "import torch\nclass A(TestCase):\n  def setUp(self):\n    pass\n"
    text += "  def test_a(self):\n    'Doc.'\n    go()\n"
    cleanup = "    self.addCleanup(torch.set_default_dtype, torch.get_default_dtype())\n"
    assert list(restored_around(text, "test_a.py::A::test_a", DTYPE)) == [
        text.replace("    go", f"{cleanup}    go"),
        text.replace("    pass", f"{cleanup}    pass"),
    ]


def test_each_accessor_is_of_a_watched_setting_and_exists_in_torch():
    torch = pytest.importorskip("torch")
    assert ACCESSORS.keys() <= {setting.name for setting in SETTINGS}
    names = [name for pair in ACCESSORS.values() for name in pair if name.startswith("torch.")]
    assert all(callable(eval(name, {"torch": torch})) for name in names)


def test_a_seed_is_the_modules_own_before_it_is_ours():
    old, new, _ = sides("""
        . import numpy as np
        . set_seed(SEED)
        . rng = np.random.default_rng(3)
        . other = np.random.default_rng(4)
        . def test_a():
        .     "Doc."
        +     set_seed(SEED)
        +     rng = np.random.default_rng(3)
        .     rng.random()
        """)
    first, second, _ = seeded(old, "test_a.py::test_a[1]", {"numpy", "cuda:0"})
    assert first == new
    assert "import torch\n" in second and "    np.random.seed(0)\n    torch.manual_seed(0)\n" in second


def test_cases_that_differ_only_by_their_inputs_get_a_seed_each():
    text = (
        "import torch\n@pytest.mark.parametrize('size, turn', CASES)\ndef test_a(size, turn):\n    go(size)\n"
    )
    assert list(seeded(text, "test_a.py::test_a", {"torch"})) == [
        text.replace("    go", "    torch.manual_seed(turn)\n    go")
    ]


def test_a_seed_goes_into_a_fixture_last():
    text = "import torch\n@pytest.fixture\ndef x():\n    return torch.rand(1)\ndef test_a(x):\n    pass\n"
    *in_test, in_fixture, _ = seeded(text, "test_a.py::test_a", {"torch"})
    assert len(in_test) == 2 and "def x():\n    torch.manual_seed(0)\n" in in_fixture


WIDENINGS = {
    "a shared constant": (CLOSE, "", """
        . ATOL = 1e-3
        . def test_a():
        .     # Half precision.
        -     assert_close(a, b, atol=ATOL, rtol=0) <
        +     NOTE
        +     assert_close(a, b, atol=1.5e-3, rtol=0)
        .     assert_close(c, d, atol=ATOL, rtol=0)
        """),
    "both defaults": (replace(CLOSE, atol=1e-5, rtol=1.6e-2), "", """
        . def test_a():
        +     NOTE
        .     torch.testing.assert_close(
        .         a,  # Ours.
        .         b,  # The reference. <
        +         atol=1.5e-5,
        +         rtol=2.4e-2,
        .     )
        """),
    "by position": (replace(CLOSE, rtol=0.002), "", """
        . def test_a():
        -     assert np.allclose(a, b, 0.002, 0.001) <
        +     NOTE
        +     assert np.allclose(a, b, 0.003, 0.0015)
        """),
    "a local variable": (CLOSE, "", """
        . def test_a():
        -     atol = 1e-3
        +     NOTE
        +     atol = 1.5e-3
        .     check(a, b, atol=atol) <
        """),
    "a helper's default": (BELOW, "", """
        . def check(a, b, tol=0.01):
        .     assert error(a, b) < tol
        . def test_a():
        -     check(a, b) <
        +     NOTE
        +     check(a, b, tol=1.5e-2)
        """),
    "the default of another file's helper": (CLOSE, "", """
        . def test_a():
        -     check(integrate(f, atol=1e-3), b) <
        +     NOTE
        +     check(integrate(f, atol=1e-3), b, atol=1.5e-3)
        """),
    "a shared dictionary": (CLOSE, "", """
        . def test_a():
        -     assert_close(a, b, **TOLERANCES) <
        +     NOTE
        +     assert_close(a, b, **{**TOLERANCES, "atol": 1.5 * TOLERANCES["atol"]})
        """),
    "one branch": (CLOSE, "", """
        . def test_a():
        -     assert_close(a, b, atol=1e-3 if on_gpu else 1e-9, rtol=0) <
        +     NOTE
        +     assert_close(a, b, atol=1.5e-3 if on_gpu else 1e-9, rtol=0)
        """),
    "a constant that depends on the machine": (CLOSE, "", """
        . ATOL = 1e-9
        . if on_gpu:
        .     ATOL = 1e-3
        . def test_a():
        .     for _ in range(3):
        -         assert_close(a, b, atol=ATOL, rtol=0) <
        +         NOTE
        +         assert_close(a, b, atol=1.5 * ATOL, rtol=0)
        """),
    "an input that equals the bound": (BELOW, "", """
        . def test_a():
        -     assert gradient_error(eps=0.01) < self.tol * 2e-3 <
        +     NOTE
        +     assert gradient_error(eps=0.01) < 1.5 * (self.tol * 2e-3)
        """),
    "a threshold": (BELOW, "", """
        . def test_a():
        -     assert LIMIT > (a - b).abs().max(), "too far" <
        +     NOTE
        +     assert 1.5 * LIMIT > (a - b).abs().max(), "too far"
        """),
    "a cosine": (Measurement(bound=0.999, ratio=1.2, rule="similarity"), "", """
        . def test_a():
        -     self.assertGreater(cosine(a, b), 0.999) <
        +     NOTE
        +     self.assertGreater(cosine(a, b), 0.9985)
        """),
    "approx": (replace(CLOSE, atol=0.04, rule="max"), "", """
        . def test_a():
        -     assert a == pytest.approx(4, rel=0.01) <
        +     NOTE
        +     assert a == pytest.approx(4, rel=0.015)
        """),
    "places": (replace(CLOSE, atol=5e-4, rule="max"), "", """
        . def test_a():
        -     self.assertAlmostEqual(a, b, places=3) <
        +     NOTE
        +     self.assertAlmostEqual(a, b, delta=7.5e-4)
        """),
    "one case": (CLOSE, "[dtype1-64]", """
        . DTYPES = [torch.float32, torch.half]
        . @pytest.mark.parametrize("size", [8, 64])
        . @pytest.mark.parametrize("dtype", DTYPES)
        . def test_a(dtype, size):
        -     assert_close(found, wanted, atol=1e-3, rtol=0) <
        +     NOTE
        +     assert_close(
        +         found, wanted, atol=1.5e-3 if dtype == torch.half and size == 64 else 1e-3, rtol=0
        +     )
        """),
    "a bound among the parameters": (BELOW, "[fast]", """
        . @pytest.mark.parametrize("tol, mode", [(0.1, "a"), pytest.param(0.01, "b", id="fast")])
        . def test_a(tol, mode):
        -     assert error < tol <
        +     NOTE
        +     assert error < (1.5 * tol if mode == "b" else tol)
        """),
    "a case that is not written out": (BELOW, "[cuda-3]", """
        . @pytest.mark.parametrize("size", sizes())
        - def test_a(device, size):
        -     assert error < 0.01 <
        + def test_a(device, size, request):
        +     NOTE
        +     assert error < (0.015 if request.node.callspec.id == "cuda-3" else 0.01)
        """),
}  # fmt: skip


def widening(measured, line, case=""):
    return Widening(f"test_a.py::test_a{case}", [line], measured, 1.499, 100)


@pytest.mark.parametrize(("measured", "parameters", "case"), WIDENINGS.values(), ids=WIDENINGS)
def test_a_bound_is_widened(measured, parameters, case):
    old, new, line = sides(case)
    assert widened(old, widening(measured, line, parameters)) == new


def test_the_review_reports_a_widened_bound_despite_its_comment():
    old, new, _ = sides(WIDENINGS["a shared constant"][2])
    assert NOTE in new and [change.new for change in loosened("test_a.py", old, new)] == [1.5e-3]


def test_a_bound_that_depends_on_the_inputs_is_multiplied():
    text = "def test_a():\n    assert error < 2 * reference_error + 1e-5\n"
    patched = widened(text, widening(BELOW, 2))
    assert patched.endswith("assert error < 1.5 * (2 * reference_error + 1e-5)\n")


@pytest.mark.parametrize(
    "case",
    [
        ". def check(a):\n.     assert_close(a, b, atol=1e-3)\n. def test_a():\n.     check(a) <",
        ". def test_a():\n.     assert_close(a, b, **tolerances()) <",
        ". def test_a():\n.     for kernel in (exact, fast):\n.         assert_close(a, b, atol=1e-3) <",
        ". def test_a():\n.     assert_almost_equal(a, b, decimal=3) <",
        ". def test_a():\n.     for n in range(3):\n.         assert_close(a, b, atol=n / 9, rtol=0) <",
        ". def test_a():\n.     for n in range(3):\n.         assert_close(a, b) <",
        ". def test_a():\n.     assert integrate(f, atol=1e-3).ok <",
        ". def test_a():\n.     def check():\n.         assert_close(a, b, atol=1e-3) <\n.     check()",
        ". def test_a():\n.     assert allclose(a, b, atol=1e-3) and allclose(c, d, atol=1e-3) <",
    ],
    ids=[
        "in a helper",
        "unpacked",
        "several kernels",
        "digits",
        "one turn of a loop",
        "defaults in a loop",
        "an input",
        "nested",
        "one of two",
    ],
)
def test_these_bounds_are_not_widened(case):
    old, _, line = sides(case)
    with pytest.raises(CannotRewrite):
        widened(old, widening(CLOSE, line))


def test_the_bound_of_a_test_that_another_class_inherits_is_not_widened():
    text = "class A:\n    def test_a(self):\n        assert error < 0.01\nclass B(A):\n    pass\n"
    for owner in "AB":
        with pytest.raises(CannotRewrite):
            widened(text, replace(widening(BELOW, 3), test=f"test_a.py::{owner}::test_a"))
