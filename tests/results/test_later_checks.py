"""Tests whether a test that stopped at a failure had more to check. The failing line is marked."""

import pytest

from flaky_numeric.probe.protocol.records import Location
from flaky_numeric.results.node_ids import Checkout
from flaky_numeric.results.sources import ProjectSources


def frame(path, text):
    return Location(f"/ci/{path}", next(n for n, line in enumerate(text.split("\n"), 1) if "# here" in line))


@pytest.mark.parametrize(
    ("body", "goes_on"),
    [
        (["assert a", "assert b  # here"], False),
        (["assert a  # here", "assert b"], True),
        (["check(", "    a)  # here", "check(b)"], True),
        (["if a:", "    assert a  # here", "else:", "    assert b"], False),
        (["with a:", "    assert a  # here", "assert b"], True),
        (["try:", "    assert a  # here", "finally:", "    clean()"], False),
        (["for a in b:", "    assert a  # here"], True),
        (["[check(a) for a in b]  # here"], True),
        (["for a in b:", "    with self.subTest(a):", "        assert a  # here", "assert b"], False),
        (["assert close(a) and close(b)  # here"], True),
        (["self.assertTrue(a and b)  # here"], True),
        (["assert a, b and all(c)  # here"], False),
        (["if a and b:", "    assert a  # here"], False),
        (["if a or b:", "    assert a  # here"], False),
        (["if far(a) or far(b):", "    raise AssertionError  # here"], True),
        (["if not (close(a) and close(b)):", "    pytest.fail()  # here"], True),
        (["if strict and far(a):", "    pytest.fail()  # here"], False),
        (["assert all(close(a) for a in b)  # here"], True),
        (["list(check(a) for a in b)  # here"], True),
        (["assert max(error(a) for a in b) < 1  # here"], False),
    ],
)
def test_what_follows_the_failing_line(tmp_path, body, goes_on):
    text = "\n    ".join(["def test_it():", *body]) + "\ndef test_next():\n    assert c\n"
    (tmp_path / "test_a.py").write_text(text)
    sources = ProjectSources(Checkout(tmp_path))
    assert sources.goes_on_after("test_a.py::test_it", [frame("test_a.py", text)]) is goes_on


@pytest.mark.parametrize(
    ("path", "later", "goes_on"),
    [
        ("tests/helpers.py", "return same(b)", True),
        ("k/testing.py", "assert b", True),
        ("k/testing.py", "same(b)", True),
        ("k/testing.py", "return check_backward(b)", True),
        ("k/testing.py", "if b: raise AssertionError", True),
        ("k/testing.py", "return float(b.max())", False),
        ("k/testing.py", "logger.info('off by {}'.format(b.max()))", False),
    ],
)
def test_a_helper_counts_unless_it_only_reports(tmp_path, path, later, goes_on):
    text = f"def check():\n    assert a  # here\n    {later}\n"
    namesake = "def check():\n    assert a\n    assert b\n"
    for name, source in {path: text, "other/testing.py": namesake}.items():
        (tmp_path / name).parent.mkdir()
        (tmp_path / name).write_text(source)
    sources = ProjectSources(Checkout(tmp_path))
    assert sources.goes_on_after("test_a.py::test_it", [frame(path, text)]) is goes_on


@pytest.mark.parametrize(
    ("head", "body", "goes_on"),
    [
        ("@pytest.fixture\ndef q():", ["assert a  # here", "return a"], True),
        ("@fixture(scope='module')\ndef q():", ["assert a  # here", "yield a"], True),
        ("@pytest.fixture\ndef q():", ["yield a", "assert a  # here"], False),
        ("def setUp(self):", ["assert a  # here"], True),
        ("def setup_method(self):", ["assert a  # here"], True),
        ("@pytest.mark.usefixtures('q')\ndef test_it():", ["assert a  # here"], False),
    ],
)
def test_a_failure_in_the_setup_hides_the_body(tmp_path, head, body, goes_on):
    text = "\n    ".join([head, *body])
    (tmp_path / "test_a.py").write_text(text)
    sources = ProjectSources(Checkout(tmp_path))
    assert sources.goes_on_after("test_a.py::test_it", [frame("test_a.py", text)]) is goes_on


def test_a_module_that_this_python_cannot_parse_may_go_on(tmp_path):
    text = "def test_it():\n    assert a  # here\n    assert b\n\nsyntax of a later Python\n"
    (tmp_path / "test_a.py").write_text(text)
    assert ProjectSources(Checkout(tmp_path)).goes_on_after("test_a.py::test_it", [frame("test_a.py", text)])


@pytest.mark.parametrize(("head", "encoding"), [("# coding: latin-1", "latin-1"), ("", "utf-8-sig")])
def test_a_module_is_read_in_the_encoding_that_it_declares(tmp_path, head, encoding):
    text = f"{head}\ndef test_it():\n    assert größe  # here\n"
    (tmp_path / "test_a.py").write_text(text, encoding)
    sources = ProjectSources(Checkout(tmp_path))
    assert not sources.goes_on_after("test_a.py::test_it", [frame("test_a.py", text)])


DOCSTRINGS = 'def f():\n    """\n    >>> a\n    >>> b\n    """\ndef g():\n    """\n    >>> c\n    """\n'


@pytest.mark.parametrize(
    ("test", "text", "lines", "goes_on"),
    [
        ("k.py::k.f", DOCSTRINGS, [3], True),
        ("k.py::k.f", DOCSTRINGS, [4], False),
        ("k.py::k.f", DOCSTRINGS, [], True),
        ("k.py::test_it[0.5]", DOCSTRINGS, [], False),
        ("k.txt::k.txt", ">>> a\n1\n>>> b\n", [1], True),
        ("k.txt::k.txt", ">>> a\n1\n>>> b\n", [3], False),
    ],
)
def test_a_doctest_stops_at_its_first_failing_example(tmp_path, test, text, lines, goes_on):
    path = test.partition("::")[0]
    (tmp_path / path).write_text(text)
    frames = [Location(f"/ci/{path}", line) for line in lines]
    assert ProjectSources(Checkout(tmp_path)).goes_on_after(test, frames) is goes_on
