"""Tests that files are read from git together, and that each still gets its own contents and patch."""

import pytest

from flaky_numeric.git import bulk
from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.repo import git
from flaky_numeric.model.edits import Variant
from flaky_numeric.runners.trees.tested_change import TestedChange
from flaky_numeric.runners.trees.variants import differences

NAMES = ("plain.py", "with space.py", 'a"b\\c.py', "größe.py", "two\nlines.py", "tab\t.py", "[ab].py")


def history_of(project, base="HEAD~1"):
    return GitHistory(project.root, git(project.root, "rev-parse", base).strip())


def test_git_runs_as_often_for_many_files_and_failures_as_for_one(project, tmp_path, monkeypatch):
    def processes(files, failures):
        for value in range(3):
            project.commit({f"m{number}.py": f"x = {files}.{value}\n" for number in range(files)})
        history = history_of(project, "HEAD~2")
        (trace := tmp_path / f"trace-{files}").touch()
        monkeypatch.setenv("GIT_TRACE", str(trace))
        change, (base, first, last) = TestedChange(history), history.commits
        for _ in range(failures):
            for end in (first, last):
                hunks = history.diff(base, end).hunks
                assert len({history.lines_of(hunk, end) for hunk in hunks}) == files
            assert history.commit_of(hunks[0], base, last) == last
            assert len(differences(Variant(first), history, project.root)) == files
            assert not change.imports("new.py")
        monkeypatch.delenv("GIT_TRACE")
        return trace.read_text().count("built-in: git")

    assert processes(1, 1) == processes(30, 5)


@pytest.mark.parametrize(
    "setting", ["diff.noprefix=true", "diff.mnemonicPrefix=true", "core.quotePath=false"]
)
def test_each_file_gets_its_own_hunk_whatever_its_name(project, setting, monkeypatch):
    monkeypatch.setattr(bulk, "MAX_FILES_IN_A_DIFF", 4)
    project.commit({name: "x = 0\n" * index + "y = 1\n" for index, name in enumerate(NAMES)})
    project.write({name: "x = 0\n" * index + "y = 2\n" for index, name in enumerate(NAMES)})
    git(project.root, "config", *setting.split("="))
    history = history_of(project, "HEAD")
    found = {hunk.path: (hunk.new[0], hunk.is_whole_file) for hunk in history.diff(*history.commits).hunks}
    assert found == {name: (index, False) for index, name in enumerate(NAMES)}
    contents = {name: b"x = 0\n" * index + b"y = 1\n" for index, name in enumerate(NAMES)}
    assert history.contents(history.base, NAMES) == contents


def test_lines_that_look_like_headers_stay_in_their_file(project):
    project.commit({"a.sql": "-- a/b.sql\n", "b.sql": "1\n"})
    project.commit({"a.sql": "++ b/b.sql\ndiff --git a/b.sql b/b.sql\n", "b.sql": "2\n"})
    change = TestedChange(history_of(project))
    assert change.edited_lines("b.sql") == ("+++ b/b.sql\n+2\n", "--- a/b.sql\n-1\n")
    assert change.edited_lines("a.sql")[0].endswith("+diff --git a/b.sql b/b.sql\n")


def test_what_is_no_file_has_no_contents(project):
    project.commit({"folder/a": "a\n", "empty": ""})
    found = bulk.blobs(project.root, "HEAD", ["folder", "no such file", "empty", "folder/a"])
    assert list(found.values()) == [None, None, b"", b"a\n"]


def test_a_file_that_git_lacks_does_not_cost_the_others_their_hunks(project):
    project.commit({"a.py": "x = 1\ny = 1\n", "lost.py": "z = 1\n"})
    lost = git(project.root, "rev-parse", "HEAD:lost.py").strip()
    project.commit({"a.py": "x = 1\ny = 2\n", "lost.py": "z = 2\n"})
    (project.root / ".git/objects" / lost[:2] / lost[2:]).unlink()
    history = history_of(project)
    assert [hunk.new for hunk in history.diff(*history.commits).hunks if hunk.path == "a.py"] == [(1, 2)]
