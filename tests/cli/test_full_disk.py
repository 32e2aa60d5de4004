"""Tests that a full disk changes no result, in the command and in the action's scripts.

A limit on the size of files stands in for the full disk, since mounting a small disk needs root.
"""

import json
import sys

import pytest

from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.process.scratch import has_room
from flaky_numeric.step.outline import Outline
from support.manual import ROOT
from support.running import outcome_of

PYTEST = "python -m pytest -qs -p no:cacheprovider -p pytest_rerunfailures"
NO_ROOM = "trap '' XFSZ; ulimit -f {}; "
FILLING = """
    import resource

    import pytest

    outcomes = {}

    @pytest.mark.flaky(reruns=1)
    def test_a():
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        assert outcomes.pop(0)
    """
GREEN, RETRIED, RED = [True], [False, True], [False, False]


@pytest.fixture
def project(project, tmp_path):
    del project.environment["PYTEST_PLUGINS"]
    (temporary := tmp_path / "temporary").mkdir()
    project.environment |= {
        "TMPDIR": str(temporary),
        "RUNNER_TEMP": str(temporary),
        "PYTHONDONTWRITEBYTECODE": "1",
    }
    yield project
    assert not [*temporary.glob("flaky*"), *project.root.glob("flaky-numeric-*")]


def command(project, limit=""):
    return project.run("bash", "-c", f"{limit}exec {sys.executable} -m flaky_numeric run -- {PYTEST}")


def action(project, limit="", fail_on="real", outputs=None):
    """Run the action's first and last step, as where the install has failed."""
    outputs = outputs or project.root / "outputs"
    inputs = dict.fromkeys(("TIMEOUT", "FILES", "SCAN", "SCAN_SHARD", "LEG"), "")
    inputs |= {"RUN": PYTEST, "SHELL": "bash", "FAIL_ON": fail_on}
    project.environment |= {f"FLAKY_NUMERIC_INPUT_{name}": value for name, value in inputs.items()}
    project.environment |= {
        "GITHUB_ACTION_PATH": str(ROOT / "run"),
        "GITHUB_OUTPUT": str(outputs),
        "GITHUB_JOB": "test",
        "GITHUB_WORKSPACE": str(project.root),
    }
    done = project.run("bash", "-c", f'{limit}exec bash "$GITHUB_ACTION_PATH/../bot/actions/run-tests.sh"')
    said = dict(line.split("=", 1) for line in outputs.read_text().splitlines()) if outputs.is_file() else {}
    project.environment |= {
        name.upper(): said.get(name, "") for name in ("private", "results", "next", "code")
    }
    project.environment |= {"INSTALLATION": "", "PROGRAM": "", "FAIL_ON": fail_on}
    done.returncode = project.run("bash", ROOT / "bot/actions/run-finish.sh").returncode or done.returncode
    return done


@pytest.mark.parametrize("run", [command, action])
@pytest.mark.parametrize(("blocks", "outcomes", "code"), [(0, GREEN, 0), (1, GREEN, 0), (1, RED, 1)])
def test_with_no_room_for_the_recorder_the_tests_own_result_stands(project, run, blocks, outcomes, code):
    done = run(project.write({"test_a.py": FILLING.format(outcomes)}), NO_ROOM.format(blocks))
    assert (done.returncode, "run unrecorded" in done.stderr) == (code, True), done.stderr
    assert "Traceback" not in done.stderr and ("1 failed" if code else "1 passed") in done.stdout


@pytest.mark.parametrize("run", [command, action])
@pytest.mark.parametrize(("outcomes", "code"), [(GREEN, 0), (RETRIED, 1)])
def test_a_disk_that_fills_under_the_tests_hides_no_failure_and_makes_none(project, run, outcomes, code):
    done = run(project.write({"test_a.py": FILLING.format(outcomes)}))
    assert done.returncode == code, done.stderr
    assert "could not be saved" in done.stdout + done.stderr and "Traceback" not in done.stderr


@pytest.mark.parametrize(("fail_on", "code"), [("real", 1), ("nothing", 0)])
def test_the_action_gates_a_retry_although_it_could_install_nothing(project, fail_on, code):
    source = FILLING.format(RETRIED).replace("resource.setrlimit", "")
    assert action(project.write({"test_a.py": source}), fail_on=fail_on).returncode == code
    assert project.environment["NEXT"] == "triage"


@pytest.mark.parametrize(("passes", "code"), [(True, 0), (False, 1)])
def test_the_action_gives_the_result_itself_where_it_cannot_tell_the_later_steps(project, passes, code):
    test = (
        f"import os\ndef test_a():\n    os.remove('outputs')\n    os.mkdir('outputs')\n    assert {passes}\n"
    )
    done = action(project.write({"test_a.py": test}))
    assert done.returncode == code and "Nothing is rerun or uploaded" in done.stderr


def test_results_are_saved_whole_or_not_at_all(tmp_path):
    outline = Outline([], [], [], {"tests": 1})
    (tmp_path / "results/flaky-numeric-report.json").mkdir(parents=True)
    assert not outline.save(tmp_path / "results", {}) and not (tmp_path / "results").exists()
    assert outline.save(tmp_path / "results", {"job": "test"})
    report = json.loads((tmp_path / "results/flaky-numeric-report.json").read_text())
    assert report == {"schema": 1, "job": "test", "tests": 1}


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has prlimit")
@pytest.mark.parametrize(("limit", "why"), [(100, "could not be saved"), (11_000, "File too large")])
def test_reruns_that_find_no_room_leave_a_red_run_red_and_say_why(project, limit, why):
    test = f"""
        import os, resource

        def test_a():
            resource.prlimit(os.getppid(), resource.RLIMIT_FSIZE, ({limit}, {limit}))
            assert False
        """
    # The record lists the variables' names, and has to stay under the limit.
    project.environment = {
        name: project.environment[name] for name in ("PATH", "TMPDIR", "PYTEST_DISABLE_PLUGIN_AUTOLOAD")
    }
    done = command(project.write({"test_a.py": test}))
    (said,) = done.stderr.splitlines()
    assert done.returncode == 1 and why in said and len(said) < 500


def test_a_trial_that_ends_on_a_full_disk_shows_nothing(project, monkeypatch):
    assert has_room(project.root) and not has_room(project.root / "missing")
    monkeypatch.setattr("flaky_numeric.runners.pytest.runner.has_room", lambda _: False)
    project.environment["PYTEST_PLUGINS"] = "flaky_numeric.probe.recorder"
    outcome = outcome_of(project.write({"test_a.py": "def test_a(): pass"}), Trial(("test_a.py::test_a",)))
    assert [attempt.status for attempt in outcome.attempts] == ["broken"]
