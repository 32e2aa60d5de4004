"""Tests the hunk parser, and how a line is followed through edits."""

import pytest

from flaky_numeric.git.diff import LineMap, parse_hunks, unpatched

# `b` and `c` become three lines, `e` is removed, and `g` is edited in place.
EDITED = LineMap.between("abcdefg", "aXYZdfG")


def test_a_header_is_skipped_and_line_endings_are_kept():
    patch = "--- a/f\n+++ b/f\n@@ -2 +2 @@\n-a\r\n+b\n\\ No newline at end of file\n@@ -5,0 +6 @@ def f\n+c\n"
    edit, insertion = parse_hunks(patch)
    assert (edit.old, edit.old_lines, edit.new_lines) == (range(1, 2), ["a\r\n"], ["b"])
    assert (insertion.old.start, len(insertion.old), insertion.new) == (5, 0, range(5, 6))


def test_githubs_patch_of_a_file_with_crlf_is_undone():
    assert unpatched("a\r\nc\r\n", "@@ -1,2 +1,2 @@\n a\r\n-b\r\n+c\r") == "a\nb\n"


def test_a_patch_that_lacks_a_removed_line_is_refused():
    assert unpatched("c\n", "@@ -1,2 +1 @@\n-a\n+c") is None


@pytest.mark.parametrize(
    ("line", "counterparts", "from_start", "from_end"),
    [
        (1, [1], 1, 1),
        (2, [2, 3, 4], 2, 3),
        (3, [2, 3, 4], 3, 4),
        (4, [5], 5, 5),
        (5, [], 6, 5),
        (7, [7], 7, 7),
    ],
)
def test_a_line_is_followed_through_edits(line, counterparts, from_start, from_end):
    assert list(EDITED.counterparts(line)) == counterparts
    assert EDITED.from_start(line) == from_start
    assert EDITED.from_end(line) == from_end


def test_a_line_is_followed_back():
    assert list(EDITED.inverted().counterparts(5)) == [4]
