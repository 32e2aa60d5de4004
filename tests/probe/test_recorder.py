"""Tests the recorder in real pytest processes. They need no torch, so they also run on other Pythons."""

import ast
import sys
from pathlib import Path

import pytest

from flaky_numeric import probe
from flaky_numeric.config import Config
from flaky_numeric.results.load import load_results

RECORD = "results.flaky-numeric.jsonl"


def recorded(project, source, *arguments):
    project.write({"test_a.py": source}).pytest("--flaky-numeric", *arguments)
    return load_results(["results.xml"], project.root, Config())


def test_it_imports_only_the_standard_library_and_pytest():
    nodes = [
        node
        for path in Path(probe.__file__).parent.rglob("*.py")
        for node in ast.parse(path.read_text()).body
    ]
    imported = {alias.name for node in nodes if isinstance(node, ast.Import) for alias in node.names}
    imported |= {node.module for node in nodes if isinstance(node, ast.ImportFrom) and not node.level}
    assert {name.partition(".")[0] for name in imported} - sys.stdlib_module_names <= {"pytest", "_pytest"}


def test_off_it_does_nothing(project):
    source = "import sys\ndef test_a():\n    assert 'flaky_numeric.probe.watcher' not in sys.modules\n"
    assert project.write({"test_a.py": source}).pytest().returncode == 0
    assert not (project.root / RECORD).exists()


def test_it_imports_no_library_and_draws_no_number(project):
    source = """
        import random, sys

        random.seed(1)

        def test_fails():
            assert 0.3 < 0.1

        def test_untouched():
            assert not {"torch", "numpy", "jax"} & set(sys.modules)
            assert random.random() == random.Random(1).random()
        """
    assert [case.test for case in recorded(project, source).cases] == ["test_a.py::test_fails"]


def test_only_listed_variables_are_recorded(project):
    source = """
        import os

        def test_sets():
            os.environ.update(NVIDIA_TF32_OVERRIDE="0", DATABASE="private words")

        def test_fails():
            assert 0.3 < 0.1
        """
    recorded(project, source)
    assert project.only_finding("--no-rerun")["suspects"] == ["test_a.py::test_sets"]
    assert "private words" not in (project.root / RECORD).read_text()


def test_thin_margins_are_reported_and_their_lookalikes_are_not(project):
    source = """
        import time, unittest, pytest

        def test_threshold():
            error = 0.095
            assert error < 0.1

        def test_approx():
            assert 1.0095 == pytest.approx(1, abs=0.01)

        class TestUnit(unittest.TestCase):
            def test_delta(self):
                self.assertAlmostEqual(1.0095, 1, delta=0.01)

        def test_roomy():
            error = 0.05
            assert error < 0.1

        def test_count():
            assert len(range(95)) < 100

        def test_timing():
            elapsed = 0.95
            assert elapsed < 1.0

        def test_expected_to_differ():
            assert 1.0105 != pytest.approx(1, abs=0.01)
        """
    (run,) = recorded(project, source).runs
    ratios = {near.test.rpartition("::")[2]: near.measurement.ratio for near in run.near_misses}
    assert ratios == pytest.approx(dict.fromkeys(("test_threshold", "test_approx", "test_delta"), 0.95))


def test_an_attempt_that_a_retry_hid_keeps_its_figures(project):
    source = "errors = [0.01, 0.15]\ndef test_a():\n    error = errors.pop()\n    assert error < 0.1\n"
    (case,) = recorded(project.with_all_plugins(), source, "--reruns=1").cases
    assert case.failed.passed_on_retry and case.failure.measurement.ratio == pytest.approx(1.5)


def test_of_several_retries_the_worst_counts(project):
    source = """
        errors = [0.01, 0.12, float("nan")]

        def test_a():
            error = errors.pop()
            assert error < 0.1
        """
    recorded(project.with_all_plugins(), source, "--reruns=2")
    finding = project.only_finding("--no-rerun")
    assert (finding["severity"], finding["flaky"]) == ("gross", False)


def test_each_worker_has_its_true_order(project):
    source = """
        import os, pytest

        @pytest.mark.parametrize("number", range(12))
        def test_a(number, request):
            print(request.node.nodeid, file=open(os.environ["PYTEST_XDIST_WORKER"], "a"))
        """
    orders = [
        list(run.tests) for run in recorded(project.with_all_plugins(), source, "-n2").runs if run.tests
    ]
    assert sorted(orders) == sorted((project.root / name).read_text().split() for name in ("gw0", "gw1"))


@pytest.mark.parametrize(
    ("test", "needs_worker"),
    [
        ("def test_a(worker_id): assert 0", True),
        ("def test_a(pytestconfig): assert not pytestconfig.workerinput['workerid']", True),
        ("def test_a(pytestconfig): assert not hasattr(pytestconfig, 'workerinput')", False),
    ],
)
def test_it_notes_a_project_that_asks_pytest_for_its_worker(project, test, needs_worker):
    (case,) = recorded(project, test, "-p", "xdist", "-n1").cases
    assert (case.failed.needs_its_worker, case.run.worker_variables) == (needs_worker, {})


@pytest.mark.parametrize(
    ("conftest", "needs_worker"),
    [
        ("is_worker and 'workerinput'", True),
        ("os.environ['MODE'] = 'a'\ndef other(): 'MODE_PATH'", False),
        ("def pytest_configure(): os.environ['MODE'] += 'a'", False),
        ("def pytest_configure():\n if is_worker: return\n os.environ['MODE'] = 'a'", True),
        ("if not is_worker: os.environ['MODE'] = 'a'", True),
        ("os.environ.update(MODE='a')", False),
        ("os.environ.update({} if is_worker else {'MODE': 'a'})", True),
        (
            "OWN = {'MODE': 'a'}\nos.environ.setdefault('MODE', 'b')\nis_worker or os.environ.update(OWN)",
            True,
        ),
        ("NAME = 'MODE'\nos.environ.setdefault('MODE', 'b')\nif not is_worker: os.environ[NAME] = 'a'", True),
        pytest.param("os.environ['MODE'] = 'a'\nx = os.getpid()" + " + 1" * 400, True, id="too deep"),
        ("NAME = 'MODE'\nif not is_worker: os.environ[NAME] = 'a'", True),
    ],
)
def test_variables_stand_in_for_a_worker_unless_it_needs_its_controller(project, conftest, needs_worker):
    project.write({"conftest.py": f"import os\nis_worker = 'PYTEST_XDIST_WORKER' in os.environ\n{conftest}"})
    project.environment["MODE"] = "auto"
    (case,) = recorded(project, "def test_a(): assert 0", "-p", "xdist", "-n1").cases
    assert (case.failed.needs_its_worker, not case.run.worker_variables) == (needs_worker, needs_worker)


def test_parameters_are_told_apart_by_all_but_the_contents_of_arrays(project):
    pytest.importorskip("numpy")
    source = """
        import numpy, pytest

        @pytest.mark.parametrize("x", [numpy.ones(3), numpy.zeros(3), numpy.ones(4), (8, 1), (8, 2), 5])
        def test_a(x):
            assert 0
        """
    ones, zeros, *others, spelled_out = (case.failed.parameters for case in recorded(project, source).cases)
    assert (ones, len({ones, *others}), spelled_out) == (zeros, 4, "")


def test_after_a_crash_the_record_alone_names_the_test(project):
    recorded(project, "import os\ndef test_a(): pass\ndef test_aborts(): os.abort()\n")
    assert not (project.root / "results.xml").exists()
    finding = project.with_simulated_repeats().only_finding()
    assert (finding["test"], finding["kind"], finding["verdict"]) == (
        "test_a.py::test_aborts",
        "crash",
        "reproducible",
    )


@pytest.mark.parametrize(
    ("statement", "options"),
    [("pytest.exit('GPU lost', 0)", []), ("raise KeyboardInterrupt", []), ("assert 0", ["-x"])],
)
def test_a_run_that_was_stopped_has_missing_results(project, statement, options):
    source = f"import pytest\ndef test_a(): pass\ndef test_b(): {statement}\ndef test_c(): pass\n"
    results = recorded(project, source, *options)
    assert results.unread and results.runs[0].recorded and len(results.warnings) == 1
    if not options:
        (project.root / RECORD).unlink()
        assert load_results(["results.xml"], project.root, Config()).unread


def test_a_record_that_cannot_be_written_fails_no_test(project):
    (project.root / RECORD).mkdir()
    assert project.write({"test_a.py": "def test_a(): pass"}).pytest("--flaky-numeric").returncode == 0


def test_a_stored_record_of_format_1_opens_whole():
    results = load_results(["format-1.xml"], Path(__file__).parent, Config())
    (case,) = results.cases
    assert not results.warnings and case.run.recorded and case.run.device == "CPU" and case.run.near_misses
    assert case.failed.changes[0].name == "env.NVIDIA_TF32_OVERRIDE" and case.failure.measurement.exact


def with_shared_ids(project, failing):
    """Write two packages whose tests get the same ids, since only one package can hold pytest's rootdir."""
    for name, error in (("core", 0.11), ("fast", 0.12)):
        source = f"def test_sum():\n    error = {error if name in failing else 0}\n    assert error < 0.1\n"
        ini = "[pytest]\naddopts = --import-mode=importlib\n"
        project.write(
            {f"{name}/pytest.ini": ini, f"{name}/tests/test_a.py": source, f"{name}/__init__.py": ""}
        )
        project.write({f"{name}/tests/__init__.py": ""})
    return project


@pytest.mark.parametrize("how", [("--flaky-numeric", "--tb=no"), ()], ids=["record", "traceback"])
@pytest.mark.parametrize("failing", [("fast",), ("core", "fast")])
def test_tests_that_share_an_id_are_told_apart(project, how, failing):
    with_shared_ids(project, failing).pytest("core", "fast", *how)
    results = load_results(["results.xml"], project.root, Config())
    errors = {case.test: case.failure.measurement.error for case in results.cases}
    assert errors == {
        f"{name}/tests/test_a.py::test_sum": {"core": 0.11, "fast": 0.12}[name] for name in failing
    }
    assert not results.warnings


def test_a_test_outside_the_rootdir_is_rerun_with_cis_configuration(project):
    source = "def test_sum(pytestconfig):\n    assert pytestconfig.inipath.parent.name != 'core'\n"
    with_shared_ids(project, ()).write({"fast/tests/test_a.py": source}).pytest(
        "core", "fast", "--flaky-numeric"
    )
    finding = project.with_simulated_repeats().only_finding()
    assert (finding["test"], finding["verdict"]) == ("fast/tests/test_a.py::test_sum", "reproducible")
    assert project.reproduces(finding)


def test_a_worker_that_cannot_be_judged_counts_as_needed(project):
    source = """
        from flaky_numeric.probe import xdist_workers

        def test_a():
            xdist_workers.needs_of = None
            assert 0.3 < 0.1
        """
    (case,) = recorded(project.with_all_plugins(), source, "-n1").cases
    assert case.failed.needs_its_worker


def test_tests_that_share_an_id_are_told_apart_from_outside_the_checkout(project):
    with_shared_ids(project, ("core", "fast")).commit({})
    name = project.root.name
    arguments = (f"--junitxml={name}/results.xml", "--flaky-numeric", f"{name}/core", f"{name}/fast")
    project.run("sh", "-c", 'cd .. && python -m pytest "$@"', "sh", *arguments)
    assert len(load_results(["results.xml"], project.root, Config()).cases) == 2
