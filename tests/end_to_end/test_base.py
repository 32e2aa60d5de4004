"""Tests that the base runs with its own submodules, files and caches. The projects need no library."""

import shutil

import pytest

from support.projects import Project

TEST = "from kernel import error\n\ndef test_a():\n    assert error < 0.1\n"
RED = {"kernel.py": "error = 0.3", "test_a.py": TEST}


@pytest.fixture
def project(project):
    return project.with_simulated_repeats()


def ruling(project, *arguments):
    """Run the tests, triage them against the previous commit, and return the verdict and `introduced`."""
    project.pytest()
    finding = project.only_finding("--base=HEAD~1", *arguments)
    return finding["verdict"], finding["introduced"]


def notes(project):
    return " ".join(project.report["findings"][0]["notes"])


def test_the_base_is_in_a_folder_with_the_checkouts_name(project):
    test = "from pathlib import Path\n\ndef test_a():\n    assert Path.cwd().name != 'a project'\n"
    assert ruling(project.commit({"test_a.py": test}).commit({"a.md": ""})) == ("reproducible", False)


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
    project.commit(RED | {".gitattributes": "*.bin filter=crypt", "w.bin": "pointer"}).commit({"a.md": ""})
    for name, value in {"clean": "cat", "required": "true", "smudge": "echo Log in first >&2; false"}.items():
        project.run("git", "config", f"filter.crypt.{name}", value)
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
    assert ruling(project.write({"results-tuning": "0.3"})) == ("reproducible", None)


def test_an_ignored_file_that_the_change_filled_does_not_excuse_it(project):
    project.with_real_repeats().commit({"kernel.py": CACHED.replace("COMPUTED", "0.01"), "test_a.py": TEST})
    assert ruling(project.commit({"kernel.py": CACHED.replace("COMPUTED", "0.3")})) == ("regression", True)


def test_the_base_does_not_load_what_the_change_compiled(project, tmp_path):
    source = CACHED.replace('"results-tuning"', '__import__("os").environ["TORCH_EXTENSIONS_DIR"], "op"')
    source = source.replace("if not", "cache.parent.mkdir(parents=True, exist_ok=True)\n    if not")
    project.environment["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "extensions")
    project.with_real_repeats().commit({"kernel.py": source.replace("COMPUTED", "0.01"), "test_a.py": TEST})
    assert ruling(project.commit({"kernel.py": source.replace("COMPUTED", "0.3")})) == ("regression", True)


def test_a_table_that_is_cached_at_a_fixed_path_casts_doubt(project, tmp_path):
    source = CACHED.replace("results-tuning", str(tmp_path / "table")).replace("COMPUTED", "0.3")
    project.commit({"kernel.py": source, "test_a.py": TEST})
    assert ruling(project.commit({"other.py": ""})) == ("reproducible", None)
    assert str(tmp_path / "table") in notes(project)


needs_compiler = pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
COMPILED = """
    import ctypes, os, subprocess

    def load(path, value):
        if not os.path.exists(path):
            os.makedirs(os.path.dirname(path), exist_ok=True)
            source = f"int steps = {value};".encode()
            subprocess.run(["cc", "-shared", "-xc", "-o", path, "-"], input=source, check=True)
        return ctypes.c_int.in_dll(ctypes.CDLL(path), "steps").value
    """


@needs_compiler
def test_the_base_has_the_binaries_of_a_build_folder_and_takes_no_fallback(project):
    kernel = "import os, native\nerror = native.load('build/k.so', 0) if os.path.exists('build') else 0.0"
    files = {"native.py": COMPILED, "kernel.py": kernel, "test_a.py": TEST, ".gitignore": "build\n__*"}
    project.commit(files).commit({"a.md": "", ".gitignore": files[".gitignore"]})
    project.run("python", "-c", "import native; native.load('build/k.so', 3)").check_returncode()
    assert ruling(project) == ("reproducible", False)


@needs_compiler
def test_a_library_in_a_shared_cache_casts_doubt_even_under_a_hash(project, tmp_path):
    kernel = f"import native\nerror = native.load('{tmp_path}/3f9c0e7a51b2d864/k.so', 3)"
    project.commit({"native.py": COMPILED, "kernel.py": kernel, "test_a.py": TEST})
    assert ruling(project.commit({"kernel.py": kernel + " + 0"})) == ("reproducible", None)
    assert "k.so" in notes(project)


def test_one_more_failing_subtest_is_not_excused_by_the_base(project):
    test = """
        import unittest, kernel

        class Test(unittest.TestCase):
            def test_a(self):
                for error in kernel.errors:
                    with self.subTest():
                        self.assertLess(error, 0.1)
        """
    project.commit({"kernel.py": "errors = 0.5, 0.0", "test_a.py": test})
    verdict, introduced = ruling(project.commit({"kernel.py": "errors = 0.5, 0.3"}))
    assert (verdict, introduced) == ("reproducible", None) and "other subtests" in notes(project)


def test_generated_code_whose_generator_changed_casts_doubt(project):
    project.commit({"kernel.py": "from results_generated import error", "generate.py": "", "test_a.py": TEST})
    project.commit({"generate.py": "STEP = 0.3"}).write({"results_generated.py": "error = 0.3"})
    assert ruling(project) == ("reproducible", None) and "generate.py" in notes(project)


def test_a_new_test_runs_on_the_bases_library(project):
    project.commit({"kernel.py": "error = 0.01"}).commit(RED)
    assert ruling(project) == ("regression", True)


@pytest.mark.parametrize(("base_fails_at", "introduced"), [("forward", None), ("backward", False)])
def test_the_base_must_fail_at_the_same_assertion_wherever_that_has_moved(project, base_fails_at, introduced):
    test = "from kernel import *\ndef test_a():\n    assert forward < 0.1\n    assert backward < 0.1\n"
    project.commit({"kernel.py": f"forward = backward = 0.0\n{base_fails_at} = 0.3", "test_a.py": test})
    project.commit({"kernel.py": "forward, backward = 0.0, 0.3", "test_a.py": "# A comment.\n" + test})
    assert ruling(project) == ("reproducible", introduced)


def test_one_broken_test_on_main_does_not_block_a_change(project):
    project.commit(RED).commit({"a.md": ""}).pytest()
    report = project.triage("--base=HEAD~1", "--fail-on=introduced")
    assert report["findings"][0]["introduced"] is False


@pytest.mark.parametrize(
    ("errors", "expected"),
    [
        ([0.3, 0.01], {"cfg0": ("reproducible", False)}),
        ([0.3, 0.2], {"cfg0": ("reproducible", False), "cfg1": ("regression", True)}),
    ],
    ids=["reordered", "reordered and edited"],
)
def test_the_base_runs_the_same_parameters_whatever_their_position(project, errors, expected):
    def library(errors):
        return {"kernel.py": f"CONFIGS = {[{'error': error} for error in errors]}"}

    test = """
        import kernel, pytest

        @pytest.mark.parametrize("cfg", kernel.CONFIGS)
        def test_a(cfg):
            assert cfg["error"] < 0.1
        """
    project.commit({"test_a.py": test, **library([0.01, 0.3])}).commit(library(errors)).pytest()
    findings = project.triage("--base=HEAD~1")["findings"]
    assert {
        finding["test"][-5:-1]: (finding["verdict"], finding["introduced"]) for finding in findings
    } == expected


def test_an_old_miss_in_a_hidden_helper_does_not_clear_its_later_check(project):
    helper = "def check(a, b):\n    __tracebackhide__ = True\n    assert a < 0.1\n    assert b < 0.1\n"
    test = f"import kernel\n\n{helper}\ndef test_a():\n    check(*kernel.errors)\n"
    project.commit({"kernel.py": "errors = 0.3, 0", "test_a.py": test})
    assert ruling(project.commit({"kernel.py": "errors = 0.3, 9"})) == ("reproducible", None)
