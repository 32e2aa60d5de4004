"""Tests the patterns that name result files and reports."""

import pytest

from flaky_numeric.results.globs import expand


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        ("out[1]", ["out[1]/deep/b.json"]),
        ("a[1].json", ["a[1].json"]),
        ("a[12].json", ["a1.json"]),
        ("*", ["a1.json", "a[1].json"]),
    ],
)
def test_a_pattern_is_a_file_a_folder_or_a_glob(tmp_path, pattern, names):
    (tmp_path / "out[1]/deep").mkdir(parents=True)
    for name in ("a1.json", "a[1].json", "out[1]/deep/b.json", "out[1]/c.xml"):
        (tmp_path / name).touch()
    assert expand(pattern, tmp_path, ".json") == names
