"""The base is really the base: its own submodules, files and caches. These projects need no library."""

import pytest

from support.projects import Project

TEST = "from kernel import error\n\ndef test_a():\n    assert error < 0.1\n"
RED = {"kernel.py": "error = 0.3", "test_a.py": TEST}


def ruling(project, *arguments):
    project.pytest()
    finding = project.only_finding("--base=HEAD~1", *arguments)
    return finding["verdict"], finding["introduced"]


def notes(project):
    return " ".join(project.report["findings"][0]["notes"])


def test_the_base_has_its_submodules_and_leaves_no_worktree_in_them(project, tmp_path):
    vendored = Project(tmp_path / "vendored").commit({"limits.py": "STEP = 0.01"})
    project.commit({"kernel.py": "from vendor.limits import STEP as error", "test_a.py": TEST})
    add = ("git", "-c", "protocol.file.allow=always", "submodule", "add", str(vendored.root), "vendor")
    project.run(*add).check_returncode()
    project.commit({}).commit({"kernel.py": "from vendor.limits import STEP\nerror = 30 * STEP"})
    assert ruling(project) == ("regression", True)
    assert len(project.run("git", "-C", "vendor", "worktree", "list").stdout.splitlines()) == 1


@pytest.mark.parametrize(
    ("path", "introduced"), [("sum.inl", None), ("requirements.txt", None), ("a.md", False)]
)
def test_a_path_that_is_neither_python_nor_prose_casts_doubt_on_equal_errors(project, path, introduced):
    assert ruling(project.commit(RED).commit({path: "changed"})) == ("reproducible", introduced)
    assert (path in notes(project)) is (introduced is None)


def test_gits_own_error_is_shown(project):
    project.commit(RED | {".gitattributes": "*.bin filter=lfs", "w.bin": "pointer"}).commit({"a.md": ""})
    for name, value in {"clean": "cat", "required": "true", "smudge": "echo Log in first >&2; false"}.items():
        project.run("git", "config", f"filter.lfs.{name}", value)
    assert ruling(project) == ("reproducible", None) and "Log in first" in notes(project)


CACHED = """
    import pathlib

    cache = pathlib.Path("results-tuning")
    if not cache.exists():
        cache.write_text("COMPUTED")
    error = float(cache.read_text())
    """


def test_an_ignored_file_that_fails_both_sides_is_no_regression(project):
    project.commit({"kernel.py": CACHED.replace("COMPUTED", "0.01"), "test_a.py": TEST}).commit({"a.md": ""})
    assert ruling(project.write({"results-tuning": "0.3"})) == ("reproducible", False)


def test_an_ignored_file_that_the_change_filled_does_not_excuse_it(project):
    project.commit({"kernel.py": CACHED.replace("COMPUTED", "0.01"), "test_a.py": TEST})
    assert ruling(project.commit({"kernel.py": CACHED.replace("COMPUTED", "0.3")})) == ("regression", True)


def test_the_base_does_not_load_what_the_change_compiled(project, tmp_path):
    source = CACHED.replace('"results-tuning"', '__import__("os").environ["TORCH_EXTENSIONS_DIR"], "op"')
    source = source.replace("if not", "cache.parent.mkdir(parents=True, exist_ok=True)\n    if not")
    project.environment["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "extensions")
    project.commit({"kernel.py": source.replace("COMPUTED", "0.01"), "test_a.py": TEST})
    assert ruling(project.commit({"kernel.py": source.replace("COMPUTED", "0.3")})) == ("regression", True)


def test_generated_code_whose_generator_changed_casts_doubt(project):
    project.commit({"kernel.py": "from results_generated import error", "generate.py": "", "test_a.py": TEST})
    project.commit({"generate.py": "STEP = 0.3"}).write({"results_generated.py": "error = 0.3"})
    assert ruling(project) == ("reproducible", None) and "generate.py" in notes(project)


def test_a_new_test_runs_on_the_bases_library(project):
    project.commit({"kernel.py": "error = 0.01"}).commit(RED)
    assert ruling(project) == ("regression", True)


@pytest.mark.parametrize(("base_fails_at", "introduced"), [("first", False), ("second", None)])
def test_the_base_must_fail_at_the_same_assertion_wherever_that_has_moved(project, base_fails_at, introduced):
    test = "from kernel import *\ndef test_a():\n    assert first < 0.1\n    assert second < 0.1\n"
    project.commit({"kernel.py": f"first = second = 0.0\n{base_fails_at} = 0.3", "test_a.py": test})
    project.commit({"kernel.py": "first = second = 0.3", "test_a.py": "# A comment.\n" + test})
    assert ruling(project) == ("reproducible", introduced)


def test_one_broken_test_on_main_does_not_block_a_change(project):
    project.commit(RED).commit({"a.md": ""}).pytest()
    report = project.triage("--base=HEAD~1", "--fail-on=introduced")
    assert report["findings"][0]["introduced"] is False
