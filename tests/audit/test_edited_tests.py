"""Which tests a change adds or edits."""

import pytest

from flaky_numeric.audit.edited_tests import edited_tests

MODULE = '''
"""Tests."""
import pytest
from kernels import add, mul

ATOL = 1e-3

def check(x):
    assert x < ATOL

@pytest.mark.parametrize("n", [1, 2])
def test_add(n):
    check(add(n))

def test_mul(data):
    assert mul(data)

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
"""
NAMES = ["test_add[1]", "test_mul", "TestBig::test_inherited", "TestBig::test_own"]


@pytest.mark.parametrize(
    ("old", "new", "edited"),
    [
        ("    check(add(n))", "    # Why.\n    check( add(n) )", []),
        ('"""Tests."""', '"""The tests."""', []),
        ("add, mul", "add, div, mul", []),
        ("def test_mul", "def test_new():\n    pass\n\ndef test_mul", []),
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
    after = {path: text.replace(old.encode(), new.encode()) for path, text in before.items()}
    assert after != before
    found = edited_tests([f"tests/test_a.py::{name}" for name in NAMES], before.get, after.get)
    assert found == {f"tests/test_a.py::{name}" for name in edited}


def test_every_test_of_a_new_module_is_added():
    tests = {f"test_a.py::{name}" for name in NAMES}
    assert edited_tests(tests, {}.get, {"test_a.py": MODULE.encode()}.get) == tests
