"""Tests which tests a change is taken to add or edit."""

import pytest

from flaky_numeric.audit.edited_tests import edited_tests

MODULE = '''
"""Tests."""
import pytest
from kernels import add, mul

from helpers import RTOL
from . import limits

ATOL = 1e-3

def check(x):
    """Checks."""
    assert x < ATOL + RTOL

class Net:
    def forward(self):
        return 11

@pytest.mark.usefixtures("seeded")
@pytest.mark.parametrize("n", [1, 2])
def test_add(n):
    check(add(n))
    Net()()

def test_mul(data, tol):
    assert mul(data) < limits.LARGE

class Base:
    def test_inherited(self):
        assert self.size

class TestBig(Base):
    size = 8

    def setUp(self):
        self.x = 1

    def test_own(self):
        assert self.x == 1
'''
CONFTEST = """
@fixture
def data():
    return 3

@fixture
def seeded():
    seed(12)

@fixture(name="tol")
def _tolerance():
    return 0.1
"""
NAMES = ["test_add[1]", "test_mul", "TestBig::test_inherited", "TestBig::test_own"]


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("    check(add(n))", "    # Why.\n    check( add(n) )", []),
        ('"""Tests."""', '"""The tests."""', []),
        ("add, mul", "add, div, mul", []),
        ("def test_mul", "def test_new():\n    pass\n\ndef test_mul", []),
        ("Checks.", "It checks.", []),
        ("UNUSED = 1", "UNUSED = 2", []),
        ("RTOL = 5", "RTOL = 6", ["test_add[1]"]),
        ("LARGE = 7", "LARGE = 8", ["test_mul"]),
        ("return 0.1", "return 0.02", ["test_mul"]),
        ("return 11", "return 13", ["test_add[1]"]),
        ("seed(12)", "pass", ["test_add[1]"]),
        ("ATOL = ", "if __name__ == '__main__':\n    main()\nATOL = ", []),
        ("ATOL = ", "try:\n    import extra\nexcept ImportError:\n    pass\nATOL = ", []),
        ("ATOL = ", "def setup_model():\n    pass\nATOL = ", []),
        ("[1, 2]", "[1, 3]", ["test_add[1]"]),
        ("1e-3", "1e-4", ["test_add[1]"]),
        ("return 3", "return 4", ["test_mul"]),
        ("import add, mul", "import add, fast as mul", ["test_mul"]),
        ("size = 8", "size = 9", ["TestBig::test_inherited"]),
        ("assert self.size", "assert self.size > 1", ["TestBig::test_inherited"]),
        ("self.x == 1", "self.x > 0", ["TestBig::test_own"]),
        ("self.x = 1", "self.x = 2", NAMES[2:]),
        ("ATOL = ", "torch.manual_seed(0)\nATOL = ", NAMES),
        ("@fixture\n", "@fixture(autouse=True)\n", NAMES),
        ("ATOL = ", "def (\nATOL = ", NAMES),
    ],
)
def test_a_test_is_edited_with_what_it_uses(old, new, edited):
    before = {"tests/test_a.py": MODULE.encode(), "conftest.py": CONFTEST.encode()}
    before |= {"tests/helpers.py": b"RTOL = 5\nUNUSED = 1", "tests/limits.py": b"LARGE = 7"}
    after = {path: text.replace(old.encode(), new.encode()) for path, text in before.items()}
    assert after != before
    found = edited_tests([f"tests/test_a.py::{name}" for name in NAMES], before.get, after.get)
    assert found == {f"tests/test_a.py::{name}" for name in edited}


def test_every_test_of_a_new_module_is_added():
    tests = {f"test_a.py::{name}" for name in NAMES}
    assert edited_tests(tests, {}.get, {"test_a.py": MODULE.encode()}.get) == tests


def test_a_test_that_is_only_renamed_is_not_edited():
    after = {"test_a.py": MODULE.replace("test_add", "test_sum").encode()}
    assert not edited_tests(["test_a.py::test_sum[1]"], {"test_a.py": MODULE.encode()}.get, after.get)


@pytest.mark.parametrize(("atol", "edited"), [("1e-3", set()), ("1e-2", {"test_a.py::test_mul"})])
def test_any_edit_counts_in_a_module_that_this_python_cannot_parse(atol, edited):
    before = MODULE + "syntax of a later Python"
    old, new = ({"test_a.py": text.encode()} for text in (before, before.replace("1e-3", atol)))
    assert edited_tests(["test_a.py::test_mul"], old.get, new.get) == edited
