"""Tests diffs, `flaky-numeric fix`, and how a patch is shown."""

import subprocess

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from flaky_numeric.cli import main
from flaky_numeric.errors import UnusableInput
from flaky_numeric.git.patches import apply_patches, diff_of, may_be_patched
from flaky_numeric.model.report import Experiment, Report
from flaky_numeric.report.render import terminal
from flaky_numeric.report.render.markdown import render_comment
from flaky_numeric.report.secrets import Secrets
from flaky_numeric.report.storage import to_json
from support.samples import flake

OLD = "import os\n\ndef test_a():\n    one()\n    two()\n"
TEXTS = st.lists(
    st.sampled_from(["a\n", "b\r\n", "\n", "-- a/x\n", "@@ -1 +1 @@\n", "\\\n", "é\f\n", "z"]), min_size=1
)


def patch(path, old_part, new_part):
    return diff_of(path, OLD, OLD.replace(old_part, new_part))


@given(TEXTS, TEXTS)
def test_a_diff_gives_the_new_text_back(old, new):
    old, new = "".join(old), "".join(new) + "more"
    assert apply_patches([diff_of("test_a.py", old, new)], lambda _: old) == {"test_a.py": new}


def test_patches_of_one_file_combine_and_share_an_edit():
    importing = OLD.replace("import os\n", "import os\nimport re\n")
    patches = [diff_of("test_a.py", OLD, importing.replace(word, word.upper())) for word in ("one", "two")]
    assert apply_patches(patches, lambda _: OLD) == {
        "test_a.py": importing.replace("one", "ONE").replace("two", "TWO")
    }
    with pytest.raises(UnusableInput, match="the same lines"):
        apply_patches([patch("test_a.py", "one", "1"), patch("test_a.py", "one", "I")], lambda _: OLD)


def test_two_patches_may_not_add_the_same_function():
    patches = [
        patch("test_a.py", line, f"{line}def tearDownModule():\n    {index}\n")
        for index, line in enumerate(("os\n", "two()\n"))
    ]
    with pytest.raises(UnusableInput, match="two patches"):
        apply_patches(patches, lambda _: OLD)


@pytest.mark.parametrize(
    "hunks",
    ["@@ junk\n", "@@ -1 +1 @@\n-import os\n+b", "@@ -999,0 +1 @@\n+a\n", f"@@ -{'9' * 5_000} +1 @@\n"],
    ids=range(4),
)
def test_a_damaged_patch_is_refused(hunks):
    with pytest.raises(UnusableInput):
        apply_patches([f"--- a/test_a.py\n+++ b/test_a.py\n{hunks}"], lambda _: OLD)


@pytest.mark.parametrize(
    "path",
    [
        *("kernels.py", "tests/data.json", "/tests/test_a.py", "../tests/test_a.py", "tests/../setup.py"),
        *(".github/tests/test_a.py", ".git/tests/a.py", "tests//test_a.py", "tests\\..\\test_a.py"),
    ],
)
def test_only_tests_inside_the_repository_may_be_patched(path):
    assert not may_be_patched(path)
    with pytest.raises(UnusableInput, match="not test code"):
        apply_patches([patch(path, "one", "1")], lambda _: OLD)


class TestCommand:
    PATHS = ("tests/test_a.py", "tests/my folder/test_b.py")

    @pytest.fixture
    def fix(self, project, monkeypatch):
        project.commit(dict.fromkeys(self.PATHS, OLD))
        monkeypatch.chdir(project.root / "tests")

        def fix(*patches, **fields):
            report = Report(findings=tuple(flake(patch=patch, **fields) for patch in patches))
            (project.root / "report.json").write_text(to_json(report))
            return CliRunner().invoke(main, ["fix", "../report.json"])

        return fix

    def test_it_does_what_git_apply_does_and_keeps_the_mode(self, project, fix):
        patches, (first, _) = [patch(path, "one", "1") for path in self.PATHS], self.PATHS
        (project.root / first).chmod(0o755)
        assert fix(*patches, patches[0]).exit_code == 0 and (project.root / first).stat().st_mode & 0o111
        subprocess.run(
            ["git", "apply", "-R"], input="".join(patches), text=True, cwd=project.root, check=True
        )
        assert [(project.root / path).read_text() for path in self.PATHS] == [OLD, OLD]

    @pytest.mark.parametrize("how", ["edited", "deleted", "linked"])
    def test_one_changed_file_stops_them_all(self, project, fix, how):
        first, second = (project.root / path for path in self.PATHS)
        second.write_text(OLD + "\n" * 9 + "# Far from the patch.\n") if how == "edited" else second.unlink()
        if how == "linked":
            second.symlink_to(first)
        done = fix(*(patch(path, "one", "1") for path in self.PATHS))
        assert done.exit_code == 2 and f"nothing was changed, because {self.PATHS[1]}" in done.output
        assert first.read_text() == OLD

    def test_it_says_when_a_patch_is_there_already(self, fix):
        once = patch(self.PATHS[0], "one", "1")
        assert fix(once).exit_code == 0 and "has that patch already" in fix(once).output

    def test_a_diff_with_no_hash_must_fit_its_lines(self, fix):
        bare = patch(self.PATHS[0], "one", "1").split("\n", 2)[2]
        assert [fix(bare).exit_code, fix(bare).exit_code, fix("no diff").exit_code] == [0, 2, 2]

    def test_a_report_with_no_patch_says_why(self, fix):
        done = fix(None, patch_note="It is not known.")
        assert done.exit_code == 0 and "has no patches" in done.output and "It is not known." in done.output


def test_the_comment_folds_each_diff_once_with_what_was_run():
    diff, trials = (
        patch("test_a.py", "one()", "'```' @everyone"),
        (Experiment("With it", 100, 0, device="H100"),),
    )
    report = Report(
        findings=tuple(flake(f"test_a[{shape}]", patch=diff, patch_trials=trials) for shape in "xy")
    )
    comment = render_comment(report)
    assert comment.count(f"verified by rerun</summary>\n\n````diff\n{diff}````\n\n| Trial on `H100` |") == 1
    assert "| With it | 0/100 |" in comment


def test_a_diff_is_never_cut_short_nor_read_as_a_runners_command():
    report = Report(findings=(flake(patch=patch("test_a.py", "one()", "x\n" * 3_000)),))
    assert "too long to show" in render_comment(report) and "+x" not in render_comment(report)
    report = Report(findings=(flake(patch=diff_of("test_a.py", "::error::a\n", "::error::a\nb\n")),))
    assert "  |  ::error::a" in terminal.summary(report)


def test_a_patch_with_a_secret_is_withheld_and_not_masked():
    report = Report(findings=(flake(patch=patch("test_a.py", "one()", "log_in('hunter2hunter2')")),))
    hidden = Secrets([{"MY_TOKEN": "hunter2hunter2"}]).hide_in(report)
    assert hidden.findings[0].patch is None and "**No patch:** One was verified, but" in render_comment(
        hidden
    )
