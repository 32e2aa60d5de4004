"""Whether a test that stopped at a failure had more to check. The failing line is marked."""

import pytest

from flaky_numeric.model.results import Location
from flaky_numeric.results.checkout import Checkout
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
        (["assert (  # here"], False),
    ],
)
def test_what_follows_the_failing_line(tmp_path, body, goes_on):
    text = "\n    ".join(["def test_it():", *body]) + "\ndef test_next():\n    assert c\n"
    (tmp_path / "test_a.py").write_text(text)
    sources = ProjectSources(Checkout(tmp_path))
    assert sources.goes_on_after("test_a.py::test_it", [frame("test_a.py", text)]) is goes_on


@pytest.mark.parametrize(("path", "goes_on"), [("tests/helpers.py", True), ("library.py", False)])
def test_a_helper_of_the_tests_counts_and_the_library_does_not(tmp_path, path, goes_on):
    text = "def check():\n    assert a  # here\n    assert b\n"
    (tmp_path / "tests").mkdir()
    (tmp_path / path).write_text(text)
    assert (
        ProjectSources(Checkout(tmp_path)).goes_on_after("test_a.py::test_it", [frame(path, text)]) is goes_on
    )
