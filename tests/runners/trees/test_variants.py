"""Tests the hunks of a real repository, and the trees that are put together from them."""

from dataclasses import replace

import pytest

from flaky_numeric.git.history import GitHistory
from flaky_numeric.model.edits import CHECKOUT, Variant
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.runners.process.launcher import ProcessLauncher, Stopped
from flaky_numeric.runners.trees.base_worktree import Base
from flaky_numeric.runners.trees.cache import Trees
from flaky_numeric.runners.trees.copying import CopyAllowance, copy_untracked
from flaky_numeric.runners.trees.tested_change import TestedChange

LONG = "".join(f"line{number} = {number}\n" for number in range(20))


def history_of(project, base, folder="."):
    return GitHistory(project.root / folder, project.run("git", "rev-parse", base).stdout.strip())


def lines(history, hunks, end=CHECKOUT):
    return [str(history.lines_of(hunk, end)) for hunk in hunks]


def test_what_cannot_change_a_result_is_no_hunk_and_declarations_are_additions(project):
    project.commit({"a.py": LONG, "gone.py": "x = 1\n", "README.md": "Old.\n", "k.cu": "#define B 8\n"})
    (project.root / "gone.py").unlink()
    edited = "import math\n" + LONG.replace("line5 =", "# Five.\nline5 =").replace("= 9", "= 90")
    project.commit({"a.py": edited, "new.py": "y = 2\n", "README.md": "New.\n", "k.cu": "#define B 16\n"})
    history = history_of(project, "HEAD~1")
    diff = history.diff(*history.commits)
    assert (lines(history, diff.hunks), lines(history, diff.additions)) == (
        ["a.py:12", "k.cu:1", "gone.py:1"],
        ["a.py:1", "new.py:1"],
    )


def test_an_earlier_commits_line_is_followed_into_the_checkout(project):
    project.commit({"pkg/a.py": LONG}).commit({"pkg/a.py": (edited := LONG.replace("= 9", "= 90"))})
    (project.root / "pkg/a.py").unlink()
    project.commit({"pkg/b [1].py": "# One.\n# Two.\n" + edited})
    history = history_of(project, "HEAD~2", "pkg")
    base, first, last = history.commits
    assert lines(history, history.diff(base, first).hunks, first) == ["b [1].py:12"]
    assert history.commit_of(*history.diff(base, last).hunks, base, last) == first


def test_uncommitted_edits_come_after_the_last_commit(project):
    project.commit({"a.py": LONG}).write({"a.py": LONG + "x = 1\n", "unadded.py": "y = 1\n"})
    history = history_of(project, "HEAD")
    diff = history.diff(*history.commits)
    assert (diff.end, lines(history, diff.hunks + diff.additions)) == (CHECKOUT, ["a.py:21", "unadded.py:1"])


@pytest.mark.parametrize("new_path", ["tests/old.py", "docs/old.md"])
def test_moving_a_module_out_of_the_library_edits_it(project, new_path):
    project.commit({"fast.py": LONG})
    (project.root / "fast.py").unlink()
    change = TestedChange(history_of(project.commit({new_path: LONG}), "HEAD~1"))
    assert change.changed == {new_path: "fast.py"} and change.edits_library and change.edits_code


@pytest.mark.parametrize("folder", ["", "k/"])
def test_a_folder_that_is_also_an_environment_still_has_new_modules(project, folder):
    project.commit({"k/a.py": LONG}).write({f"{folder}pyvenv.cfg": "", "k/b.py": ""})
    history = history_of(project, "HEAD")
    assert history.changed(history.base, CHECKOUT) == {"k/b.py": None}


TRIAL = Trial(("test_a.py::test_a",))


def trees_of(project, tmp_path, setup=None, overwritten=frozenset()):
    """Return the last commit's diff, and a function that lays out a trial's tree and gives its top."""
    base, scratch = history_of(project, "HEAD~1").base, tmp_path / "scratch"
    history = GitHistory(project.root, base, overwritten)
    scratch.mkdir()
    trees = Trees(TestedChange(history), Base(base, setup), scratch, history)

    def top_for(trial):
        assert not trees.lay_out(trial, ProcessLauncher(scratch))
        return trees.tree_of(trial).top

    return history.diff(*history.commits), top_for


@pytest.fixture
def changed(project):
    project.commit({"a.py": LONG, "test_a.py": "old\n"})
    project.commit({"a.py": LONG.replace("= 2\n", "= 3\n").replace("line9 = 9\n", ""), "test_a.py": "new\n"})
    return project.write({"table.npy": "stale"})


@pytest.fixture
def laid_out(changed, tmp_path):
    diff, top_for = trees_of(changed, tmp_path)
    return diff, lambda variant: top_for(TRIAL.on(variant))


def test_the_base_is_built_once_for_all_trees_and_each_side_is_laid_out_once(changed, tmp_path):
    builds = tmp_path / "builds"
    diff, top_for = trees_of(changed, tmp_path, f"echo >> '{builds}'; printf rebuilt > table.npy")
    sides = [replace(TRIAL, revision=revision) for revision in (Revision.BASE_LIBRARY, Revision.BASE)]
    for side in sides:
        (top_for(side) / "compiled").touch()
    top_for(TRIAL.on(Variant(diff.end)))
    assert builds.read_text() == "\n"
    assert [(top_for(side) / "test_a.py").read_text() for side in sides] == ["new\n", "old\n"]
    for top in map(top_for, sides):
        assert (top / "compiled").exists()
        assert (top / "a.py").read_text() == LONG
        assert (top / "table.npy").read_text() == "rebuilt"


def test_a_variant_that_describes_the_base_lies_where_the_other_variants_do(changed, tmp_path):
    diff, top_for = trees_of(changed, tmp_path)
    (top_for(replace(TRIAL, revision=Revision.BASE)) / "made-by-a-test").touch()
    top = top_for(TRIAL.on(Variant(diff.start)))
    assert not (top / "made-by-a-test").exists()
    assert top == top_for(TRIAL.on(Variant(diff.end)))


@pytest.mark.parametrize("is_variant", [False, True])
def test_the_changes_tests_keep_their_links_and_modes(project, tmp_path, is_variant):
    project.commit({"tests/data/value": "1"}).write({"tests/tool.sh": ""})
    (project.root / "tests/tool.sh").chmod(0o755)
    (project.root / "tests/link").symlink_to("data")
    diff, top_for = trees_of(project.commit({}), tmp_path)
    as_variant = TRIAL.on(Variant(diff.start, with_changes_tests=True))
    top = top_for(as_variant if is_variant else replace(TRIAL, revision=Revision.BASE_LIBRARY))
    assert (top / "tests/link").resolve() == top / "tests/data"
    assert (top / "tests/tool.sh").stat().st_mode & 0o100


def test_a_variant_has_only_its_hunks_and_nothing_of_the_last_trial(laid_out):
    diff, lay_out = laid_out
    top = lay_out(Variant(diff.start, diff.end, diff.hunks[1:2], with_changes_tests=True))
    assert ((top / "a.py").read_text(), (top / "test_a.py").read_text()) == (
        LONG.replace("line9 = 9\n", ""),
        "new\n",
    )
    (top / "made").mkdir()
    (top / "made/by-a-test").touch()
    (top / ".gitignore").unlink()
    lay_out(Variant(diff.start, without=("table.npy",)))
    assert sorted(path.name for path in top.iterdir()) == [".gitignore", "a.py", "test_a.py"]
    assert ((top / "a.py").read_text(), (top / "test_a.py").read_text()) == (LONG, "old\n")


def test_bytecode_of_another_variant_is_removed(laid_out):
    diff, lay_out = laid_out
    bytecode = lay_out(Variant(diff.start)) / "__pycache__/a.cpython-311.pyc"
    bytecode.parent.mkdir()
    bytecode.touch()
    lay_out(Variant(diff.start, diff.end, diff.hunks[:1]))
    assert not bytecode.exists()


def test_compile_caches_are_kept_only_between_the_trials_of_patches(laid_out, tmp_path):
    diff, lay_out = laid_out
    top = lay_out(Variant(patch=()))
    (cache := tmp_path / "scratch/variant-0-caches/torch_extensions_dir").mkdir(parents=True)
    lay_out(Variant(patch=(("test_a.py", "patched"),)))
    assert cache.exists() and (top / "test_a.py").read_text() == "patched"
    lay_out(Variant(diff.start))
    assert not cache.exists()


def test_new_line_endings_are_no_edit(project):
    project.commit({"a.py": LONG})
    (project.root / "a.py").write_bytes(LONG.replace("= 9", "= 90").replace("\n", "\r\n").encode())
    history = history_of(project, "HEAD")
    assert lines(history, history.diff(*history.commits).hunks) == ["a.py:10"]


def test_a_file_under_lfs_is_taken_whole(project):
    project.commit({"t.npy": f"version https://git-lfs.github.com/spec/v1\noid sha256:{'a' * 64}\nsize 3\n"})
    history = history_of(project.write({"t.npy": "new"}), "HEAD")
    (hunk,) = history.diff(*history.commits).hunks
    assert hunk.is_whole_file and history.patched(*history.commits, [hunk]) == b"new"


def test_a_variant_without_an_overwritten_test_file_has_the_changes_committed_version(project, tmp_path):
    name = "tests/expected.txt"
    project.commit({name: "old"}).commit({name: "new"}).write({name: "left by a test"})
    diff, top_for = trees_of(project, tmp_path, overwritten=frozenset([name]))
    variant = Variant(diff.start, with_changes_tests=True)
    assert (top_for(TRIAL.on(variant)) / name).read_text() == "left by a test"
    assert (top_for(TRIAL.on(replace(variant, without=(name,)))) / name).read_text() == "new"


def test_test_code_that_is_not_yet_added_is_blamed_as_part_of_the_change(project):
    test = "import kernel\n\ndef test_a():\n    assert kernel.error < 0.1\n"
    project.with_simulated_repeats().commit({"kernel.py": "error = 0.05", "test_a.py": test})
    project.commit({"a.md": ""}).write({"conftest.py": "import kernel\nkernel.error = 0.3"}).pytest()
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["introduced"], finding["flaky"], finding["origin"]["path"]) == (
        True,
        False,
        "conftest.py",
    )


@pytest.mark.parametrize("is_library_added", [True, False])
def test_a_helper_that_was_generated_from_the_library_does_not_clear_it(project, is_library_added):
    conftest = """
        import pathlib, kernel

        if not (generated := pathlib.Path("tests/generated.py")).exists():
            generated.write_text(f"wrong = {kernel.wrong}")
        """
    test = """
        import numpy, generated

        def test_a():
            numpy.testing.assert_allclose(numpy.arange(4000) < generated.wrong, 0, atol=1e-3, rtol=0)
        """
    kernel = "try:\n    from fast import wrong\nexcept ImportError:\n    wrong = 1000"
    project.commit({"kernel.py": kernel, "tests/conftest.py": conftest, "tests/test_a.py": test})
    library = {"fast.py": "wrong = 1060"}
    project.commit(library if is_library_added else {"a.md": ""})
    project.write({**library, "tests/generated.py": "wrong = 1060"}).with_simulated_repeats().pytest()
    assert project.only_finding("--base=HEAD~1")["introduced"] is not False


@pytest.mark.parametrize("revision", [Revision.BASE_LIBRARY, Revision.VARIANT])
def test_laying_out_a_tree_stops_when_told_to(changed, tmp_path, revision):
    (changed.root / "table.npy").unlink()
    history, trial = history_of(changed, "HEAD~1"), replace(TRIAL, revision=revision)
    (scratch := tmp_path / "scratch").mkdir()
    trees, launcher = (
        Trees(TestedChange(history), Base(history.base), scratch, history),
        ProcessLauncher(scratch),
    )
    if revision is Revision.VARIANT:
        trial = TRIAL.on(Variant())
        trees.lay_out(trial, launcher)
    trees.lay_out_base(launcher)
    launcher.stop.set()
    with pytest.raises(Stopped):
        trees.lay_out(trial, launcher)


def test_copying_untracked_files_stops_when_told_to(changed, tmp_path):
    (allowance := CopyAllowance()).stop.set()
    with pytest.raises(Stopped):
        copy_untracked(changed.root, tmp_path, allowance, with_code=True)
