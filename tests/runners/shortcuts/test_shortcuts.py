"""Tests that imports are paid for once or ahead of time, and only where that changes no result."""

import contextlib
import os
import sys
import threading
import time
from dataclasses import replace

import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial, in_parts
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.project import Project
from flaky_numeric.runners.shortcuts import forks
from flaky_numeric.runners.shortcuts.import_statements import imports_come_first, leading_imports
from support.running import trials_in

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

TEST = "test_z.py::test_z"
ALONE = Trial((TEST,))
TARGET = Target(Run("", device="CPU"))
COUNTED = "import os\nwith open('imports', 'a') as log:\n    print(os.getpid(), file=log)\n"


@pytest.fixture
def run(project, monkeypatch):
    """Give a function that runs a trial of a test which reports `kernel.value()`. Every import counts as
    slow.
    """
    monkeypatch.setattr(forks, "SLOW_IMPORT_SECONDS", 0)
    for name in ("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "PYTEST_PLUGINS"):
        monkeypatch.setenv(name, project.environment[name])
    monkeypatch.setenv("PYTHONPATH", str(project.root / "site-packages"), prepend=os.pathsep)
    project.write({"test_z.py": "import kernel\n\ndef test_z():\n    raise ValueError(kernel.value())\n"})
    with RunnerFactory(Project(project.root, sys.executable)).runners(threading.Event()) as (runner,):

        def run(trial=ALONE):
            outcome = runner.run(trial, TARGET, 60)
            return [attempt.failure.message.removeprefix("ValueError: ") for attempt in outcome.attempts]

        run.runner = runner
        yield run


def importers(project):
    with contextlib.suppress(FileNotFoundError):
        return list(map(int, (project.root / "imports").read_text().split()))
    return []


def wait_until(condition):
    deadline = time.monotonic() + 30
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def is_running(pid):
    with contextlib.suppress(FileNotFoundError), open(f"/proc/{pid}/stat") as stat:  # noqa: PTH123
        return stat.read().rpartition(")")[2].split()[0] != "Z"
    return False


def test_a_slow_project_is_imported_once_for_all_forks_but_the_independent(project, run):
    project.write(
        {"kernel.py": COUNTED + "from random import random as value", "test_a.py": "def test_a(): pass"}
    )
    run(replace(ALONE, fresh=True))
    drawn = [*run(), *run(), *run(replace(ALONE, predecessors=("test_a.py::test_a",)))]
    assert len(importers(project)) == 2 and len(set(drawn)) == 3
    run(replace(ALONE, independent=True))
    assert len(importers(project)) == 3


def test_a_seed_reaches_a_name_that_the_project_imported_before_the_fork(project, run):
    source = "from numpy.random import default_rng\nvalue = lambda: default_rng(0).random()"
    project.write({"kernel.py": COUNTED + source})
    own = run(replace(ALONE, fresh=True))
    assert len(set(run(replace(ALONE, seeds=(1, 2))) + own)) == 3
    assert run() == own and len(importers(project)) == 2


def test_a_seed_that_the_import_sets_holds_in_the_forks(project, run):
    project.write({"kernel.py": COUNTED + "import random\nrandom.seed(3)\nvalue = random.random"})
    assert run(replace(ALONE, fresh=True)) == run() == run() and len(importers(project)) == 2


@pytest.mark.parametrize(
    "source",
    [
        "import threading\nthreading.Thread(target=threading.Event().wait, daemon=True).start()",
        "handle = open(__file__)",
        "import random\nweights = random.random()",
    ],
    ids=["thread", "file", "draw"],
)
def test_an_import_that_forks_would_share_is_done_in_each(project, run, source):
    project.write({"kernel.py": f"{COUNTED}{source}\nvalue = os.getpid"})
    run(replace(ALONE, fresh=True))
    assert int(run()[0]) == importers(project)[-1]


@pytest.mark.parametrize(
    "files",
    [
        {"test_a.py": "import config\nconfig.mode = 'fast'"},
        {"test_a.py": "import helper", "helper.py": "import os\nos.environ['MODE'] = 'fast'"},
    ],
    ids=["attribute", "variable"],
)
def test_an_earlier_module_still_comes_before_the_projects_import(project, run, files):
    source = "import os, config\nmode = os.environ.get('MODE', config.mode)\nvalue = lambda: mode"
    project.write({"config.py": "mode = 'exact'", "kernel.py": source, **files})
    assert run(replace(ALONE, fresh=True)) == run() == ["exact"]
    assert run(replace(ALONE, imports=("test_a.py",))) == ["fast"]


def test_the_next_process_imports_ahead_and_runs_its_test_only_in_its_turn(project, run):
    project.write({"kernel.py": COUNTED + "def value():\n    return os.getpid(), os.path.exists('turn')"})
    second = replace(ALONE, hash_seed=1)
    run(replace(ALONE, fresh=True, followed_by=(second,)))
    wait_until(lambda: len(importers(project)) == 2)
    time.sleep(0.3)
    project.write({"turn": ""})
    assert run(second)[0] in [str((pid, True)) for pid in importers(project)] and len(importers(project)) == 2


def test_a_process_that_is_no_longer_expected_is_ended(project, run):
    project.write({"kernel.py": COUNTED + "value = os.getpid"})
    run(replace(ALONE, fresh=True, followed_by=(replace(ALONE, hash_seed=1),)))
    wait_until(lambda: len(importers(project)) == 2)
    run.runner.cancel_next()
    assert not any(map(is_running, importers(project)))


def test_no_process_waits_if_its_imports_may_have_taken_gpu_memory(project, run):
    project.write({"kernel.py": COUNTED + "import cupy\nvalue = os.getpid", "cupy.py": ""})
    second, third = (replace(ALONE, hash_seed=seed) for seed in (1, 2))
    run(replace(ALONE, fresh=True, followed_by=(second,)))
    wait_until(lambda: len(importers(project)) == 2 and not any(map(is_running, importers(project))))
    assert int(run(replace(second, followed_by=(third,)))[0]) == importers(project)[-1]
    assert len(importers(project)) == 3


@pytest.mark.parametrize(("setup", "imports"), [("", 1), ("os.environ['MODE'] = 'fast'", 2)])
def test_libraries_are_imported_first_unless_the_project_sets_a_variable_for_them(
    project, run, setup, imports
):
    library = COUNTED + "mode = os.environ.get('MODE')\nvalue = lambda: mode"
    project.write(
        {"site-packages/library.py": library, "kernel.py": f"import os\n{setup}\nfrom library import value"}
    )
    forked = replace(ALONE, libraries_first=True, independent=True)
    assert run(replace(ALONE, fresh=True, followed_by=(forked,))) == run(forked) == run(forked)
    assert len(importers(project)) == 1 + imports


def test_only_the_imports_before_the_first_action_are_done_ahead(tmp_path):
    module, other = tmp_path / "test_a.py", tmp_path / "test_b.py"
    module.write_text('"""Text."""\nimport os, ops\nN = 3\nfrom lib.a import b, c\nsetup()\nimport late')
    statements = leading_imports(module)
    assert statements == ["import ops", "from lib.a import b", "from lib.a import c"]
    for source, is_first in (
        ("import ops\nsetup()", False),
        ("import ops\nfrom lib.a import *\n(", False),
        ("", True),
    ):
        other.write_text(source)
        assert imports_come_first(statements, [other, module]) == is_first


def test_a_hook_that_configures_the_project_comes_before_its_import(project, run):
    hook = "import config\n\ndef pytest_configure():\n    config.mode = 'fast'"
    source = "from config import mode\nvalue = lambda: mode"
    project.write({"config.py": "mode = 'exact'", "kernel.py": source, "conftest.py": hook})
    assert run(replace(ALONE, fresh=True)) == run() == ["fast"]


def test_sessions_that_set_something_up_do_not_overlap(project, run):
    hooks = """
        import os, time

        def pytest_sessionstart():
            os.makedirs("scratch", exist_ok=True)

        def pytest_sessionfinish():
            time.sleep(1)
            os.rmdir("scratch")
        """
    project.write({"conftest.py": hooks, "kernel.py": "import os\nvalue = lambda: os.path.isdir('scratch')"})
    second = replace(ALONE, hash_seed=1)
    assert run(replace(ALONE, fresh=True, followed_by=(second,))) == run(second) == ["True"]


def test_each_victim_starts_with_the_first_ones_settings_and_those_of_its_wider_fixtures(project, run):
    source = """
        import os, random

        import pytest

        @pytest.fixture(scope="class")
        def threads():
            os.environ["MKL_CBWR"] = "AVX2"
            yield
            del os.environ["MKL_CBWR"]

        def report_and_leak():
            seen = os.environ.get("MKL_CBWR"), os.environ.get("TRITON_INTERPRET"), random.random()
            os.environ["TRITON_INTERPRET"] = "1"
            raise ValueError(" ".join(map(str, seen)))

        class TestA:
            @pytest.mark.parametrize("turn", [0, 1])
            def test_a(self, threads, turn):
                report_and_leak()

        def test_b():
            report_and_leak()
        """
    project.write({"test_z.py": source})
    victims = (
        "gone.py::test_gone",
        "test_z.py::TestA::test_a[0]",
        "test_z.py::TestA::test_a[1]",
        "test_z.py::test_b",
    )
    outcome = run.runner.run(Trial(victims, same_start=True), TARGET, 60)
    seen = [attempt.failure.message.split()[1:] for attempt in outcome.attempts if attempt.failure]
    assert [values[:2] for values in seen] == [["AVX2", "None"], ["AVX2", "None"], ["None", "None"]]
    assert len({values[2] for values in seen}) == 1


def test_a_waiting_process_is_given_its_seeds_only_when_its_turn_comes(project, run):
    project.write({"kernel.py": COUNTED + "from random import random as value"})
    run(replace(ALONE, fresh=True, followed_by=(replace(ALONE, seeds=(0,), fresh=True),)))
    swept = run(replace(ALONE, seeds=(1, 2), fresh=True))

    assert len(importers(project)) == 2
    assert swept == run(replace(ALONE, seeds=(1, 2)))


def test_the_parts_of_one_process_give_what_they_give_in_their_own(project, run):
    project.write({"kernel.py": "from random import random as value"})
    parts = [replace(ALONE, seeds=(3,), repeats=2), replace(ALONE, seeds=(1, 2))]

    assert run(in_parts(parts)) == run(parts[0]) + run(parts[1])


def test_a_helper_in_a_library_that_imports_slowly_is_measured_in_forks(project, monkeypatch):
    monkeypatch.setattr(forks, "SLOW_IMPORT_SECONDS", 0)
    library = "def verify(a, b):\n    assert abs(a - b) < 0.2\n"
    project.write({"kernel.py": library, "test_z.py": "import kernel\ndef test_z(): kernel.verify(1.0, 1.3)"})
    with trials_in(project, helpers=("kernel.py::verify",)) as run:
        fresh, forked = run(replace(ALONE, fresh=True)), run(ALONE)

    assert forked.shares_imports
    assert forked.attempts[0].measurement == fresh.attempts[0].measurement
    assert forked.attempts[0].measurement.ratio == pytest.approx(1.5)
