"""Tests what the files that each side reads show about the base, and that a cold trial does without the
stored ones.
"""

import contextlib
import os
import socket
import sys
import threading
from dataclasses import replace

import pytest

from flaky_numeric import probe
from flaky_numeric.config import Config
from flaky_numeric.git.file_kinds import is_prose
from flaky_numeric.git.history import GitHistory
from flaky_numeric.git.repo import git
from flaky_numeric.model.edits import Variant
from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Revision, Trial
from flaky_numeric.probe.protocol.events import Session
from flaky_numeric.probe.protocol.records import Conditions
from flaky_numeric.results.load import load_results
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.process import syscalls
from flaky_numeric.runners.process.launcher import Exit
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.provenance import stored
from flaky_numeric.runners.provenance.ci_files import chooses_software, sets_conditions
from flaky_numeric.runners.provenance.contamination import variables_set_in
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.trees.base_worktree import Base
from flaky_numeric.runners.trees.copying import CopyAllowance, copy_untracked
from flaky_numeric.runners.trees.tested_change import TestedChange
from support import projects
from support.running import outcome_of
from support.samples import case_of

TEST = "import kernel\n\ndef test_a():\n    assert kernel.error() < 0.1\n"
RED = {"kernel.py": "def error():\n    return 0.3\n", "test_a.py": TEST}
MATRIX = "branches:\n  - main\nmatrix:\n  n:\n    - 1\nOMP_NUM_THREADS: matrix.n"
CACHED = """
    import os, pathlib

    def error():
        cache = pathlib.Path(FOLDER, "3f9c0e7a51b2d864", "NAME")
        if not cache.parent.exists():
            cache.parent.mkdir(parents=True)
            cache.write_text("VALUE")
        return float(cache.read_text())
    """


@contextlib.contextmanager
def trials_of(project, base="HEAD~1", setup=None, device=None):
    """Run CI, and give a function that runs one trial of its failure."""
    project.pytest()
    (case,) = load_results([str(project.root / "results.xml")], project.root, Config()).cases
    case = replace(case, run=replace(case.run, device=device)) if device else case
    described = Project(project.root, sys.executable, environment=project.environment)
    commit = project.run("git", "rev-parse", base).stdout.strip()
    factory = RunnerFactory(described, Base(commit, setup)).measuring([case])
    with factory.runners(threading.Event(), factory.history()) as (runner,):
        yield lambda **fields: runner.run(Trial((case.test,), **fields), Target.of(case), 60)


def on_base(project, **options):
    with trials_of(project, **options) as run:
        return run(revision=Revision.BASE)


def result(outcome):
    return outcome.attempts[0].status, sorted(os.path.basename(file.name) for file in outcome.stored)  # noqa: PTH119


def caching(project, folder, name="table"):
    source = CACHED.replace("FOLDER", folder).replace("NAME", name)
    project.commit({"kernel.py": source.replace("VALUE", "0.01"), "test_a.py": TEST})
    return project.commit({"kernel.py": source.replace("VALUE", "0.3")})


@pytest.mark.parametrize(
    "folder", ['os.environ["HOME"], ".cache"', 'os.environ["TABLES"]', '"results-cache"']
)
def test_a_cold_trial_makes_its_own_cache_wherever_that_lies(project, tmp_path, folder):
    project.environment |= {"HOME": str(tmp_path / "home"), "TABLES": str(tmp_path / "tables")}
    with trials_of(caching(project, folder)) as run:
        assert result(run(revision=Revision.BASE)) == ("failed", ["table"])
        assert result(run(revision=Revision.BASE, cold=True)) == ("passed", [])
        assert result(run(cold=True)) == ("failed", [])
    assert [path.read_text() for path in tmp_path.rglob("table")] == ["0.3"]


def test_a_cache_that_no_variable_leads_to_cannot_be_hidden(project, tmp_path):
    with trials_of(caching(project, repr(str(tmp_path / "fixed")))) as run:
        (file,) = run(revision=Revision.BASE, cold=True).stored
    assert file.may_be_the_changes


def test_the_base_has_its_own_compile_cache_and_only_a_tuning_in_one_is_stored(project, tmp_path):
    project.environment["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    source = CACHED.replace("FOLDER", 'os.environ["TRITON_CACHE_DIR"]').replace("VALUE", "0.3")
    both = (
        source.replace('"NAME")', "name)")
        .replace("error()", "read(name)")
        .replace('"3f9c0e7a51b2d864"', "name")
    )
    kernel = both + "\n    error = lambda: read('k.cubin') + read('k.autotune.json')"
    with trials_of(project.commit({"kernel.py": kernel, "test_a.py": TEST}).commit({"other.py": ""})) as run:
        assert result(run()) == ("failed", ["k.autotune.json"])
        first = run(revision=Revision.BASE)
        assert (first.stored, first.contamination) == (frozenset(), "")
        assert result(run(revision=Revision.BASE)) == ("failed", ["k.autotune.json"])
        assert result(run(revision=Revision.BASE, cold=True)) == ("failed", [])


def test_a_compile_cache_that_the_project_pins_is_shared(project, tmp_path):
    project.commit({"conftest.py": f"import os\nos.environ['TRITON_CACHE_DIR'] = '{tmp_path}/pinned'"})
    assert "both sides share" in on_base(caching(project, 'os.environ["TRITON_CACHE_DIR"]')).contamination


def test_the_headers_that_inductor_precompiles_for_all_are_not_the_changes(project, tmp_path):
    project.environment["TMPDIR"] = str(tmp_path)
    outcome = on_base(caching(project, repr(f"{tmp_path}/torchinductor_user/precompiled_headers")))
    assert (outcome.stored, outcome.contamination) == (frozenset(), "")


def test_the_tests_own_data_stay_in_a_cold_trial(project):
    caching(project, '"results-cache"').write({"results-data/x": "1"})
    project.commit({"conftest.py": "open('results-data/x').read()"})
    with trials_of(project, "HEAD~2") as run:
        assert result(run()) == ("failed", ["table", "x"])
        assert result(run(cold=True)) == ("failed", [])


def test_a_file_that_only_the_change_has_is_stored_however_old(project):
    kernel = "import os\nerror = lambda: os.path.exists('build') and float(open('build/gain').read())"
    project.commit({"kernel.py": kernel, "test_a.py": TEST}).commit({"a.md": ""}).write({"build/gain": "3"})
    os.utime(project.root / "build/gain", (0, 0))
    with trials_of(project) as run:
        assert result(run()) == ("failed", ["gain"])
        assert result(run(revision=Revision.BASE)) == ("passed", [])


def test_a_tracked_file_that_a_test_overwrote_is_no_part_of_the_change(project):
    files = {"kernel.py": "error = lambda: float(open('gain').read())", "test_a.py": TEST, "gain": "0"}
    project.commit(files | {"test_0.py": "def test_saves():\n    open('gain', 'w').write('3')"})
    with trials_of(project.commit({"a.md": ""})) as run:
        assert result(run(revision=Revision.BASE)) == ("failed", ["gain"])
        assert result(run(cold=True)) == ("passed", [])
    assert (project.root / "gain").read_text() == "3"


def test_a_tracked_file_that_a_test_removed_neither_accuses_nor_clears(project):
    files = {
        "kernel.py": "import os\nerror = lambda: 1 - os.path.exists('gain')",
        "test_a.py": TEST,
        "gain": "",
    }
    project.commit(files | {"test_0.py": "import os\ndef test_cleans():\n    os.remove('gain')"})
    outcome = on_base(project.commit({"a.md": ""}))
    assert outcome.attempts[0].status == "failed"
    assert "`gain` is missing" in outcome.contamination


def test_what_the_bases_build_writes_is_not_stored(project):
    project.commit({"kernel.py": "error = lambda: float(open('results-gain').read())", "test_a.py": TEST})
    project.commit({"other.py": ""}).write({"results-gain": "3"})
    with trials_of(project, setup="echo 0 >results-gain") as run:
        assert result(run(fresh=True)) == ("failed", [])
        assert result(run(revision=Revision.BASE)) == ("passed", [])


def test_the_base_has_what_lies_beside_and_above_the_checkout(project):
    project = projects.Project(project.root / "checkout").write({"../tuning": "", "../../data": ""})
    kernel = "import os\nerror = lambda: os.path.exists('../tuning') and os.path.exists('../../data')"
    project.commit({"kernel.py": kernel, "test_a.py": TEST}).commit({"a.md": ""})
    assert on_base(project).attempts[0].status == "failed"


def test_the_tested_commit_is_no_base(project):
    assert "the tested commit itself" in on_base(project.commit(RED), base="HEAD").contamination


@pytest.mark.parametrize("flag", ["-B", "-I"])
def test_a_child_that_imports_the_change_is_seen(project, flag):
    if flag == "-I" and not syscalls.can_be_observed():
        pytest.skip("only the kernel sees into an isolated interpreter")
    child = f"import sys; sys.path.insert(0, {str(project.root)!r}); import values; print(values.error)"
    kernel = f"""
        import subprocess, sys
        error = lambda: float(subprocess.check_output([sys.executable, {flag!r}, "-c", {child!r}], env={{}}))
        """
    project.commit({"kernel.py": kernel, "values.py": "error = 0.0", "test_a.py": TEST})
    assert "values.py" in on_base(project.commit({"values.py": "error = 0.3"})).contamination


@pytest.mark.parametrize(
    ("old", "new", "source", "is_doubted"),
    [
        ("", "name: docs\nOTHER_JOBS: 1", "'OTHER_JOBS'", False),
        ("", "name: docs", "import results_built", True),
        ("", "OMP_NUM_THREADS: 1", "", True),
        ("run: pip install 'pluggy<1'", "run: pip install pluggy", "", True),
    ],
)
def test_a_workflow_counts_only_through_what_it_builds_or_sets(project, old, new, source, is_doubted):
    project.commit(RED | {"conftest.py": source, ".github/workflows/a.yml": f"{old}\n"})
    project.commit({".github/workflows/a.yml": f"{new}\n"}).write({"results_built.py": ""})
    assert ("a.yml" in on_base(project).contamination) is is_doubted


@pytest.mark.parametrize(
    ("old", "new", "source", "is_doubted"),
    [
        ("FUSED: 0", "", "'FUSED'", True),
        ("n: [1]\nOMP_NUM_THREADS: matrix.n", "n: [2]\nOMP_NUM_THREADS: matrix.n", "", True),
        ("os: [a]\nOMP_NUM_THREADS: matrix.n", "os: [b]\nOMP_NUM_THREADS: matrix.n", "", False),
        (MATRIX, MATRIX.replace("- 1", "- 2"), "", True),
        (MATRIX, MATRIX.replace("- main", "- release"), "", False),
        ("K_FUSED: 0", "", "prefix = 'K_'", True),
        ("", "run: pytest --backend=fused", "'--backend'", True),
    ],
)
def test_a_workflow_sets_the_variables_and_options_that_the_trial_uses(project, old, new, source, is_doubted):
    path = ".github/workflows/a.yml"
    project.commit(RED | {"conftest.py": source, path: f"{old}\n"}).commit({path: f"{new}\n"})
    session = Session(format=1, conditions=Conditions(variable_names=frozenset(["OMP_NUM_THREADS"])))
    transcript = Transcript([session], Exit(1, ""))
    assert sets_conditions(path, TestedChange(GitHistory(project.root, "HEAD~1")), transcript) is is_doubted


@pytest.mark.parametrize(
    ("line", "chooses"),
    [
        ('run: pip install pytest "numpy<2"', True),
        ("RUN uv pip install scikit_learn", True),
        ("    numpy \\", True),
        ("pytorch-version: ['2.6', '2.7']", True),
        ("ARG TORCH_COMMIT=abc", True),
        ("FROM nvcr.io/nvidia/pytorch:25.11-py3", True),
        ("image: ${{ matrix.image }}", True),
        ("run: docker run ghcr.io/org/ci:24.10 make test", True),
        ("python-version: '3.13'", True),
        ("run: pip install -r requirements/nightly.txt", True),
        ("run: pip install . --extra-index-url https://example.org/whl/nightly", True),
        ("2.4.6", True),
        ("  - '2.6'", True),
        ("5d535d7a2d4b435b1b5c1177fd8f04a12b942b9a", True),
        ("uses: actions/setup-python@v5", False),
        ("uses: actions/checkout@5d535d7a2d4b435b1b5c1177fd8f04a12b942b9a # v4.2.0", False),
        ("run: pip install ruff==0.5.0 numpydoc", False),
        ("run: python -m pytest -n 2 tests/test_torch.py", False),
        ("name: torch tests", False),
        ("# numpy 2 is too slow", False),
        ("timeout-minutes: 30", False),
    ],
)
def test_a_line_that_chooses_an_image_or_a_loaded_package(line, chooses):
    assert chooses_software([line], ["numpy", "torch", "scikit-learn"]) is chooses


@pytest.mark.parametrize(
    ("line", "is_inherited"),
    [
        ("os.environ.setdefault('ACCUMULATE', 'half')", False),
        ("os.environ.setdefault('ACCUMULATE', 'half')", True),
        ("env = {**os.environ, 'ACCUMULATE': 'half'}", True),
        ("env = dict(os.environ, ACCUMULATE='half')", True),
    ],
)
def test_the_base_may_inherit_a_variable_that_the_change_sets(project, line, is_inherited):
    project.environment |= {"ACCUMULATE": "half"} if is_inherited else {}
    kernel = f"import os\n{line}\n{RED['kernel.py']}"
    project.commit(RED).commit({"kernel.py": kernel})
    assert ("ACCUMULATE" in on_base(project).contamination) is is_inherited


@pytest.mark.parametrize(
    ("files", "may_be_the_changes"),
    [
        ({}, False),
        ({"export.py": "numpy.save('results/model', kernel.weights())"}, True),
    ],
)
def test_the_tests_data_are_the_changes_if_the_project_can_make_them(project, files, may_be_the_changes):
    project.commit(RED | files | {"conftest.py": "open('results/model').read()"}).commit({"other.py": ""})
    (file,) = on_base(project.write({"results/model": "1"})).stored
    assert file.may_be_the_changes is may_be_the_changes


needs_seccomp = pytest.mark.skipif(not syscalls.can_be_observed(), reason="needs seccomp's listeners")
NATIVE_READER = "import subprocess\nerror = lambda: float(subprocess.check_output(['cat', {path!r}]) or 1)"


@needs_seccomp
@pytest.mark.parametrize(
    ("name", "text", "is_stored"),
    [("table", "1", True), ("lock", "", False), (".gitconfig", "1", False)],
)
def test_what_only_native_code_reads_elsewhere_is_stored(project, tmp_path, name, text, is_stored):
    files = {"kernel.py": NATIVE_READER.format(path=f"{tmp_path}/{name}"), "export.py": "save(path)"}
    project.commit(RED | files).commit({"other.py": ""}).write({f"../{name}": text})
    assert result(on_base(project)) == ("failed", [name] * is_stored)


@pytest.mark.parametrize(("beside", "is_doubted"), [("a", True), (".git/a", False), ("a.dist-info/a", False)])
def test_a_young_module_elsewhere_may_be_generated(project, tmp_path, beside, is_doubted):
    project.environment["PYTHONPATH"] = str(tmp_path / "out")
    project.commit(RED | {"conftest.py": "import generated", "generate.py": "write(1)"})
    project.commit({"generate.py": "write(2)"}).write({"../out/generated.py": "", f"../out/{beside}": ""})
    assert ("generate.py" in on_base(project).contamination) is is_doubted


@pytest.mark.parametrize(("kernel", "is_doubted"), [("", True), ("import spec\n", False)])
def test_an_added_module_that_nothing_imports_may_have_been_built_in(project, kernel, is_doubted):
    project.commit(RED | {"conftest.py": "open('results.so').read()"}).write({"results.so": "1"})
    project.commit({"spec.py": "", "kernel.py": kernel + RED["kernel.py"]})
    assert ("spec.py" in on_base(project).contamination) is is_doubted


@pytest.mark.parametrize(
    ("name", "setup", "is_doubted"),
    [("kernel.py", "import kernel", True), ("kernel.py", "", False), ("examples/a.py", "", False)],
)
def test_a_module_that_the_build_reads_is_part_of_it(project, name, setup, is_doubted):
    project.commit(RED | {"conftest.py": "open('results.so').read()", "setup.py": setup})
    project.write({"results.so": "1"}).commit({name: RED["kernel.py"] + "\nTYPE = 'half'"})
    assert (name in on_base(project).contamination) is is_doubted


@pytest.mark.parametrize(
    ("name", "line", "is_inherited"),
    [
        ("test_b.py", "def test_b(): env = {**os.environ, 'ACCUMULATE': 'half'}", False),
        (
            "test_b.py",
            "def test_b(): ...\nif __name__ == '__main__': env = dict(os.environ, ACCUMULATE=1)",
            True,
        ),
        (
            "test_b.py",
            "def test_b(): dict(os.environ, ACCUMULATE=1)\nif __name__ == '__main__':\n    a.main()",
            False,
        ),
        ("test_b.py", "os.environ.update(ACCUMULATE='half')\ndef test_b(): ...", True),
        ("run_test.py", "env = {**os.environ, 'ACCUMULATE': 'half'}", True),
        ("report.py", "facts = {'ACCUMULATE': os.environ.get('ACCUMULATE')}", False),
    ],
)
def test_only_what_may_start_pytest_hands_on_a_variable(project, name, line, is_inherited):
    project.commit(RED).commit({name: f"import os\n{line}"})
    assert (
        "ACCUMULATE" in variables_set_in(name, TestedChange(GitHistory(project.root, "HEAD~1")))
    ) is is_inherited


@pytest.mark.parametrize(
    ("name", "text"), [("tests/run.py", "options = ['--half']"), ("noxfile.py", "session.env['HALF'] = '1'")]
)
def test_what_starts_the_tests_may_have_set_them_up(project, name, text):
    project.environment["HALF"] = "1"
    project.commit(RED | {name: "", "ci.sh": "python tests/run.py"}).commit({name: text})
    assert on_base(project).contamination


def test_a_file_whose_name_is_not_utf8_does_not_break_the_base(project):
    project.commit(RED).commit({"README.md": ""}).write({"caf\udce9.txt": ""})
    assert result(on_base(project)) == ("failed", [])


def test_a_module_that_a_test_generates_elsewhere_is_stored(project, tmp_path):
    kernel = f"""
        import pathlib, sys
        sys.path.append("{tmp_path}")
        pathlib.Path("{tmp_path}/other.dist-info").mkdir(exist_ok=True)
        if not (module := pathlib.Path("{tmp_path}/generated.py")).exists():
            module.write_text("error = lambda: 0.3")
        from generated import error
        """
    project.commit(RED | {"kernel.py": kernel}).commit({"other.py": ""})
    assert result(on_base(project)) == ("failed", ["generated.py"])


@pytest.mark.parametrize(
    ("folder", "stored"),
    [("hub", []), ("datasets", ["table"]), ("tokenized", ["table"]), ("hub/snapshots", ["table"])],
)
def test_only_the_downloads_in_hugging_faces_folder_are_neutral(project, tmp_path, folder, stored):
    project.environment["HF_HOME"] = str(tmp_path / "hf")
    assert result(on_base(caching(project, f'os.environ["HF_HOME"], "{folder}"'))) == ("failed", stored)


def test_what_a_fixture_caches_elsewhere_is_stored(project, tmp_path):
    fixture = CACHED.replace("FOLDER", repr(str(tmp_path))).replace("VALUE", "0.3")
    project.commit(RED | {"tests/fixture.py": fixture, "kernel.py": "from tests.fixture import error"})
    (file,) = on_base(project.commit({"other.py": ""})).stored
    assert file.may_be_the_changes


@pytest.mark.parametrize("is_started_by_test", [False, True])
def test_a_server_that_outlives_the_trial_may_run_the_change(project, is_started_by_test):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = "own.getsockname()" if is_started_by_test else server.getsockname()
        conftest = f"""
            import socket
            own = socket.create_server(("127.0.0.1", 0))
            socket.create_connection({address})
            """
        outcome = on_base(project.commit(RED | {"conftest.py": conftest}).commit({"other.py": ""}))
    assert ("where a server may run" in outcome.contamination) is not is_started_by_test


def test_the_base_has_the_entry_points_of_an_editable_install(project):
    kernel = "import os\nerror = lambda: os.path.exists('k.egg-info/entry_points.txt')"
    project.commit({"kernel.py": kernel, "test_a.py": TEST}).commit({"a.md": ""})
    assert result(on_base(project.write({"k.egg-info/entry_points.txt": ""}))) == ("failed", [])


@pytest.mark.parametrize(
    "files",
    [
        {"kernel.py": "import spec, results_generated\nerror = lambda: 1", "results_generated.py": ""},
        {"ci.sh": "export DTYPE=$(python spec.py)"},
    ],
)
def test_a_module_that_may_have_run_before_the_tests_casts_doubt(project, files):
    project.commit(RED | files | {"spec.py": "TERMS = 12"}).commit({"spec.py": "TERMS = 6"})
    assert "spec.py" in on_base(project).contamination


def test_an_installed_copy_that_lacks_a_removed_module_is_the_changes(project, tmp_path):
    package = {"src/pkg/__init__.py": "", "src/pkg/exact.py": "EXACT = True"}
    project.commit(RED | package | {"conftest.py": "import pkg"}).write(
        {"../site-packages/pkg/__init__.py": ""}
    )
    project.environment["PYTHONPATH"] = str(tmp_path / "site-packages")
    (project.root / "src/pkg/exact.py").unlink()
    assert "pkg/__init__.py" in on_base(project.commit({})).contamination


@pytest.mark.parametrize(("installed", "is_doubted"), [("TERMS = 6", True), ("TERMS = 12", False)])
def test_a_copy_that_was_installed_before_the_last_edit_is_not_the_bases(
    project, tmp_path, installed, is_doubted
):
    project.commit(RED | {"src/pkg/__init__.py": "TERMS = 12", "conftest.py": "import pkg"})
    project.write({"../site-packages/pkg/__init__.py": installed})
    project.environment["PYTHONPATH"] = str(tmp_path / "site-packages")
    project.commit({"src/pkg/__init__.py": "TERMS = 6  # Fewer."})
    assert ("pkg/__init__.py" in on_base(project).contamination) is is_doubted


def test_a_module_of_a_build_folder_is_stored_since_the_base_lacks_it(project):
    project.commit(RED | {"conftest.py": "import build.fast"}).commit({"a.md": ""}).write(
        {"build/fast.py": ""}
    )
    project.write({".git/info/exclude": "build"})
    with trials_of(project) as run:
        assert result(run()) == ("failed", ["fast.py"])


def test_the_base_gets_empty_folders_and_no_pipes(project, tmp_path):
    project.commit({"a.py": ""}).write({"results/data": ""})
    (project.root / "empty").mkdir()
    os.mkfifo(project.root / "results/pipe")
    (tree := tmp_path / "tree").mkdir()
    copy_untracked(project.root, tree, CopyAllowance(), with_code=True)
    assert sorted(path.name for path in tree.rglob("*")) == ["data", "empty", "results"]


def test_the_limit_on_copies_holds_for_their_sum(project, tmp_path):
    project.commit({"a.py": ""}).write({f"results{size}": "x" * size for size in (50, 30, 40)})
    (tree := tmp_path / "tree").mkdir()
    copy_untracked(project.root, tree, CopyAllowance(size=100), with_code=True)
    assert [path.name for path in tree.iterdir() if path.is_symlink()] == ["results50"]


def test_links_lead_where_they_did_but_not_into_the_checkout(project, tmp_path):
    project.commit({"a.py": ""}).write({"results-links/own": "", "../data": "outside"})
    (project.root / "results-links/out").symlink_to("../../data")
    (project.root / "results-links/in").symlink_to(project.root / "results-links/own")
    (tree := tmp_path / "far/away").mkdir(parents=True)
    copy_untracked(project.root, tree, CopyAllowance(), with_code=True)
    assert (tree / "results-links/out").read_text() == "outside"
    assert (tree / "results-links/in").resolve() == tree / "results-links/own"


def test_the_base_tells_its_own_order_and_seeds_and_what_the_change_removes(project):
    first = "import random\nrandom.seed(7)\ndef test_first(): ...\n"
    project.commit(RED | {"test_a.py": first + TEST, "test_b.py": "def test_b(): ..."})
    (project.root / "test_b.py").unlink()
    with trials_of(project.commit({"test_a.py": TEST})) as run:
        base = run(revision=Revision.BASE, imports=("test_b.py",), lists_tests=True, seeds=(0,))
    assert base.listed == ("test_b.py::test_b", "test_a.py::test_first", "test_a.py::test_a")
    assert (base.edited_test_files, base.removed_test_modules) == ({"test_a.py", "test_b.py"}, {"test_b.py"})
    assert base.seeds_on_import == (7,)


def test_a_listing_has_only_the_tests_that_cis_options_select(project):
    others = "import pytest\n@pytest.mark.skip\ndef test_b(): ...\ndef test_c(): ...\ndef test_d(): ...\n"
    project.write(RED | {"test_a.py": TEST + others})
    options = ("-m", "not skip", "-knot test_c", "--deselect=test_a.py::test_d", "-q")
    case = case_of("test_a.py::test_a", Run("", options=options))
    assert outcome_of(project, Trial((case.test,), lists_tests=True), case).listed == (case.test,)


def test_in_a_git_hook_the_users_index_is_left_alone(project, monkeypatch):
    project.commit(RED).commit({"added.py": ""})
    index = project.root / ".git/index"
    monkeypatch.setenv("GIT_INDEX_FILE", str(index))
    assert on_base(project).attempts[0].status == "failed"
    assert "added.py" in project.run("git", "ls-files").stdout
    monkeypatch.setenv("GIT_INDEX_FILE", str(index.with_name("another")))
    assert "added.py" in git(project.root, "ls-files")


@pytest.mark.parametrize("revision", [Revision.BASE, Revision.BASE_LIBRARY, Revision.VARIANT])
def test_no_tree_is_laid_out_through_a_link_that_the_change_makes_a_folder(project, revision):
    project.write({"../shared/a.csv": "all", "tests/keep": ""})
    (link := project.root / "tests/data").symlink_to(shared := project.root.with_name("shared"))
    project.commit(RED)
    link.unlink()
    project.commit({"tests/data/a.csv": "some"}).write({"tests/data/untracked.csv": ""})
    with trials_of(project) as run:
        for variant in [Variant()] * 2 if revision is Revision.VARIANT else [None]:
            assert run(revision=revision, variant=variant).attempts[0].status == "failed"
    assert {path.name: path.read_text() for path in shared.iterdir()} == {"a.csv": "all"}


def test_the_changes_tests_keep_a_link_that_it_leads_elsewhere(project):
    test = "def test_a(): assert open('tests/data/value').read() == 'old'"
    project.write({"tests/old/value": "old", "tests/new/value": "new"})
    (link := project.root / "tests/data").symlink_to("old")
    project.commit({"test_a.py": test})
    link.unlink(), link.symlink_to("new")
    with trials_of(project.commit({})) as run:
        assert "'new'" in run(revision=Revision.BASE_LIBRARY).attempts[0].failure.message


def test_a_committed_file_behind_a_committed_link_is_not_stored(project):
    (project.root / "linked").symlink_to("helpers")
    project.commit({**RED, "helpers/scale.py": "", "test_a.py": f"import linked.scale\n{TEST}"})
    assert result(on_base(project.commit({"other.py": ""}))) == ("failed", [])


def test_a_picture_among_the_tests_is_no_prose():
    assert (
        is_prose("docs/plot.png") and is_prose("tests/README.md") and not is_prose("tests/data/expected.png")
    )


def test_every_module_of_flaky_numeric_belongs_to_another_project(monkeypatch):
    # The actions run the package from a download, which is neither a clone nor installed.
    monkeypatch.setattr(stored, "_is_clone_or_install", lambda folder: False)
    assert stored._is_in_another_project(probe.__file__)


def test_a_workflow_that_reaches_no_test_may_choose_other_software(project):
    workflow = "runs-on: ubuntu-latest\nrun: pip install 'pluggy<{}'\n"
    project.commit(RED | {".github/workflows/a.yml": workflow.format(1)})
    assert not on_base(project.commit({".github/workflows/a.yml": workflow.format(2)})).contamination


def test_a_file_that_the_changes_waiting_process_writes_does_not_pass_for_the_bases_own(project, tmp_path):
    kernel = """
        import pathlib, sys, time

        table, flag = pathlib.Path(FOLDER, "table"), pathlib.Path(FOLDER, "written")
        is_waiting = not ON_BASE and "_flaky_numeric_probe" in sys.modules
        while is_waiting and table.read_text() != "0.01":
            time.sleep(0.01)
        table.write_text("0.01" if ON_BASE else "0.3")
        if is_waiting:
            flag.touch()

        def error():
            while ON_BASE and not flag.exists():
                time.sleep(0.01)
            return float(table.read_text())
        """.replace("FOLDER", repr(str(tmp_path)))
    project.commit({"kernel.py": kernel.replace("ON_BASE", "True"), "test_a.py": TEST})
    with trials_of(project.commit({"kernel.py": kernel.replace("ON_BASE", "False")}), device="CPU") as run:
        outcome = run(revision=Revision.BASE, followed_by=(Trial(("test_a.py::test_a",), fresh=True),))
    assert outcome.attempts[0].status == "passed"
