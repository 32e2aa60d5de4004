"""Tests `flaky-numeric run` in real processes."""

import os
import shlex
import shutil
import signal
import subprocess
import sys
import textwrap
import time

import pytest

from support.manual import ROOT
from support.projects import LEAKING_VARIABLE

RUN = ("run", "--json=report.json")
# For the tests that signal the command, or that depend on how it is started.
RUN_IN_NEW_INTERPRETER = (sys.executable, "-m", "flaky_numeric", *RUN)
PYTEST = ("python", "-m", "pytest", "-q")
PASSING = {"test_a.py": "def test_a():\n    pass\n"}
HANGING = {
    "test_a.py": """
        import pathlib, time

        def test_waits():
            pathlib.Path("began").touch()
            time.sleep(60)
        """
}


@pytest.fixture
def project(project, tmp_path):
    """Give a project with its own temporary folder. As under the action, our plugin is not installed."""
    del project.environment["PYTEST_PLUGINS"]
    (tmp_path / "temporary folder").mkdir()
    project.environment["TMPDIR"] = str(tmp_path / "temporary folder")
    yield project
    assert not [path for path in (tmp_path / "temporary folder").iterdir() if "flaky" in path.name]
    assert not list(project.root.glob("flaky-numeric-results-*"))


def warnings_of(project):
    return " ".join(project.report["warnings"])


def test_a_green_command_is_run_as_it_is_and_its_own_junit_file_is_written(project):
    nested = "import os\ndef test_a():\n    assert os.environ['PYTEST_ADDOPTS'] == '-v'\n"
    project.write({"test_a.py": nested, "pytest.ini": "[pytest]\naddopts = --junitxml=own.xml\n"})
    project.environment["PYTEST_ADDOPTS"] = "-v"
    done = project.command(*RUN, "--base=no-such-branch", "--", *PYTEST)
    assert (done.returncode, project.report["tests"], project.report["unread"]) == (0, 1, [])
    assert "1 passed" in done.stdout and "test_a" in (project.root / "own.xml").read_text()


def test_a_conftest_may_choose_the_junit_file(project):
    conftest = (
        "def pytest_configure(config):\n    config.option.xmlpath = config.option.xmlpath or 'own.xml'\n"
    )
    assert project.write({**PASSING, "conftest.py": conftest}).command(*RUN, "--", *PYTEST).returncode == 0
    assert (project.root / "own.xml").exists()


def test_a_proven_flake_is_green_unless_the_command_had_more_to_do(project):
    project.commit(LEAKING_VARIABLE).commit({"notes.md": "Prose."})
    done = project.with_simulated_repeats().command(
        *RUN, "--base=HEAD~1", "--", "sh", "-c", "true && python -m pytest -q"
    )
    assert (done.returncode, project.report["findings"][0]["verdict"]) == (0, "leaked-state"), done.stdout
    project.command(*RUN, "--no-rerun", "--", "sh", "-c", "python -m pytest -q && touch next")
    assert "more to do" in warnings_of(project) and not (project.root / "next").exists()


def test_trials_get_the_folder_arguments_and_environment_and_the_report_no_secret(project):
    test = """
        import os, kernel

        def test_error(request):
            assert "UNSET_BY_COMMAND" not in os.environ and os.path.exists("conftest.py")
            key = request.config.getoption("--api-key")
            error = kernel.ERROR if (os.environ.get("INPUT_KIND"), key) == ("fused", "k3y") else 0.0
            assert error < 0.001, os.environ["UPLOAD_TOKEN"]
        """
    conftest = "def pytest_addoption(parser):\n    parser.addoption('--api-key')\n"
    project.commit({"sub/test_a.py": test, "sub/conftest.py": conftest, "src/kernel.py": "ERROR = 1e-4\n"})
    project.commit({"src/kernel.py": "ERROR = 3e-3\n"}).environment["UNSET_BY_COMMAND"] = "1"
    script = """
        cd sub && unset UNSET_BY_COMMAND && export PYTHONPATH=../src:$PYTHONPATH OMP_NUM_THREADS=3
        INPUT_KIND=fused UPLOAD_TOKEN=made-up-value-4711 python -m pytest -q --api-key k3y
        """
    done = project.command(*RUN, "--base=HEAD~1", "--", "sh", "-c", script)
    (finding,) = project.report["findings"]
    assert (done.returncode, finding["verdict"]) == (1, "regression"), done.stdout
    assert "OMP_NUM_THREADS=3" in finding["repro"] and "`INPUT_KIND`" in warnings_of(project)
    assert not [
        text for text in ("made-up-value", "k3y", "fused") if text in finding["repro"] + warnings_of(project)
    ]
    assert "made-up-value" not in str(project.report)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells how a process was started")
def test_the_base_does_not_inherit_what_the_changes_plugin_has_set(project):
    plugin = "import os\nDEFAULT = '{}'\nERROR = float(os.environ.setdefault('ERROR', DEFAULT))\n"
    test = "import kernel\ndef test_error():\n    assert kernel.ERROR < 0.001\n"
    project.commit(
        {"kernel.py": plugin.format(1e-4), "test_a.py": test, "pytest.ini": "[pytest]\naddopts = -p kernel"}
    )
    project.commit({"kernel.py": plugin.format(3e-3)})
    project.command(*RUN, "--base=HEAD~1", "--", "python", "-m", "pytest", "-q")
    assert project.report["findings"][0]["verdict"] == "regression"


def test_a_test_that_fails_under_two_conditions_is_two_failures(project):
    project.write({"test_a.py": "import os\ndef test_a():\n    assert float(os.environ['ERROR']) < 0.001\n"})
    script = "ERROR=0.002 python -m pytest; ERROR=0.5 python -m pytest"
    project.with_simulated_repeats().command(*RUN, "--", "sh", "-c", script)
    alone = [finding["trials"][0]["measurement"]["value"] for finding in project.report["findings"]]
    assert alone == [0.002, 0.5]


def test_the_workers_of_xdist_are_recorded_and_a_tests_own_pytest_is_not(project):
    test = """
        import subprocess, sys

        def test_thin():
            assert subprocess.run([sys.executable, "-m", "pytest", "inner.py"]).returncode == 1
            error = 0.00099
            assert error < 0.001
        """
    project.write({"test_a.py": test, "inner.py": "def test_fails():\n    assert False\n"})
    assert project.command(*RUN, "--", *PYTEST, "-p", "xdist", "-n1").returncode == 0
    assert (project.report["tests"], len(project.report["near_misses"])) == (1, 1)


@pytest.mark.parametrize(
    ("conftest", "arguments", "expected"),
    [
        ("import atexit, os\natexit.register(os.abort)", (), "SIGABRT"),
        ("def pytest_sessionfinish(session): session.exitstatus = 1", (), "A plugin"),
        ("def pytest_unconfigure(): raise OSError", (), "A plugin"),
        ("def pytest_unconfigure(): raise SystemExit('leaked')", (), "A plugin"),
        (
            "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef leaks(request):\n"
            " yield\n assert request.session.testsfailed",
            ("-p", "xdist", "-n1"),
            "may hide",
        ),
        (
            "def pytest_sessionfinish(session):\n if session.exitstatus == 0: session.exitstatus = 1",
            (),
            "may hide",
        ),
        (
            "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef leaks(request):\n"
            " yield\n assert request.session.testsfailed",
            (),
            "may hide",
        ),
        (
            "class Check:\n def pytest_sessionfinish(self, session):\n"
            "  assert session.testsfailed, '''a\nb'''\n"
            "def pytest_configure(config): config.pluginmanager.register(Check())",
            (),
            "may hide",
        ),
        (
            "def pytest_configure(config): vars(config.option).update(no_cov_on_fail=True, cov_fail_under=9)",
            (),
            "may hide",
        ),
        (
            "def pytest_sessionfinish(session):\n try: 1 / 0\n except ZeroDivisionError:\n"
            "  if not session.testsfailed: raise",
            (),
            "may hide",
        ),
        (
            "import pytest\n@pytest.hookimpl(hookwrapper=True)\ndef pytest_sessionfinish(session):\n"
            " assert session.testsfailed\n yield",
            (),
            "may hide",
        ),
        (
            "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef leaks(request):\n"
            " if request:\n  yield\n  assert request.session.testsfailed\n else:\n  yield",
            (),
            "may hide",
        ),
        ("def pytest_sessionfinish(exitstatus):\n if exitstatus == 0: check_for_leaks()", (), "may hide"),
        (
            "def pytest_sessionfinish(exitstatus):\n def leaks(): assert 0\n if exitstatus == 0: leaks()",
            (),
            "may hide",
        ),
        ("def pytest_sessionfinish(exitstatus):\n if exitstatus == 0: case.assertEqual()", (), "may hide"),
        (
            "import pytest\n@pytest.fixture(scope='session', autouse=True)\ndef leaks(request):\n"
            " def count(): assert 0\n def end(): request.session.testsfailed or run(count)\n"
            " request.addfinalizer(end)\n yield",
            (),
            "may hide",
        ),
        ("def pytest_terminal_summary(exitstatus): assert exitstatus != 0", (), "may hide"),
        ("import warnings\nwarnings.warn('old')", ("--max-warnings=0",), "may hide"),
        ("", ("-x",), "stopped before all had run"),
        (
            "def pytest_collection_finish(session): session.testsfailed += 1",
            ("--continue-on-collection-errors",),
            "A plugin",
        ),
    ],
)
def test_a_failure_does_not_account_for_all_that_went_wrong(project, conftest, arguments, expected):
    project.write({**LEAKING_VARIABLE, "conftest.py": conftest})
    project.command(*RUN, "--no-rerun", "--", *PYTEST, *arguments)
    assert expected in warnings_of(project) and project.report["unread"]


def test_a_hook_that_only_forgives_hides_no_check(project):
    hook = """
        import pytest

        @pytest.fixture(scope="session", autouse=True)
        def checked_folder(request):
            assert request

            def checkpoint_folder():
                return "out"

            def make(size):
                assert size

            yield make
            print(request.session.testsfailed, checkpoint_folder())

        def pytest_sessionfinish(session):
            assert session.config
            if not session.testsfailed:
                session.exitstatus = 0  # Never exit(1).
        """
    project.write({**LEAKING_VARIABLE, "conftest.py": hook})
    project.command(*RUN, "--no-rerun", "--", *PYTEST, "--max-warnings=5")
    assert not project.report["unread"]


def test_a_command_that_replaces_the_path_still_runs_and_lets_no_failure_through(project):
    project.write(PASSING)
    command = ("env", "PYTHONPATH=src", *PYTEST)
    assert (project.command(*RUN, "--", *command).returncode, project.report["tests"]) == (0, 1)
    project.write(LEAKING_VARIABLE).command(*RUN, "--no-rerun", "--", *command)
    assert "without the recorder" in warnings_of(project)


def test_the_installed_plugin_hands_over_where_the_path_is_replaced(project):
    project.write(LEAKING_VARIABLE).environment["PYTEST_PLUGINS"] = "flaky_numeric.probe.recorder"
    project.command(
        *RUN, "--no-rerun", "--", "env", "PYTHONPATH=src", *PYTEST, "--flaky-numeric", "--junitxml=own.xml"
    )
    assert project.report["findings"][0]["suspects"] and not project.report["unread"]
    assert (project.root / "own.flaky-numeric.jsonl").exists()


def test_files_that_are_out_of_reach_count_only_if_the_command_wrote_them(project):
    project.write({**PASSING, "pytest.ini": "[pytest]\naddopts = --junitxml=out/own.xml\n"})
    assert project.command(*RUN, "--", "env", "PYTHONPATH=src", *PYTEST).returncode == 0
    assert (project.root / "out/own.xml").exists() and project.report["tests"] == 1
    assert project.command(*RUN, "--files=out/own.xml", "--", "true").returncode == 1
    assert "`out/own.xml` was not written" in warnings_of(project)


@pytest.mark.parametrize("arguments", [("-W", "error"), ("-p", "no:junitxml", "-k", "plain")])
def test_our_junit_file_fails_no_green_run(project, arguments):
    project.write(
        {"test_a.py": "def test_plain(): pass\ndef test_noted(record_property): record_property('a', 1)\n"}
    )
    assert project.command(*RUN, "--", *PYTEST, *arguments).returncode == 0 and not project.report["unread"]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has taskset")
def test_trials_have_the_flags_and_cpus_of_the_tests_and_the_base_has_its_own_files(project):
    test = """
        import os, runpy, sys

        def test_error():
            is_as_in_ci = sys.flags.optimize and len(os.sched_getaffinity(0)) == 1
            error = runpy.run_path(os.environ["KERNEL"])["ERROR"] if is_as_in_ci else 0.0
            assert error < 0.001
        """
    project.commit({"test_a.py": test, "kernel.py": "ERROR = 1e-4\n"}).commit({"kernel.py": "ERROR = 3e-3\n"})
    script = f"KERNEL=$PWD/kernel.py taskset -c {min(os.sched_getaffinity(0))} python -O -m pytest"
    done = project.command(*RUN, "--base=HEAD~1", "--", "sh", "-c", script)
    assert project.report["findings"][0]["verdict"] == "regression", done.stdout


def test_a_base_that_is_not_there_leaves_the_tests_result(project):
    done = project.commit(LEAKING_VARIABLE).command(*RUN, "--base=no-such-branch", "--", *PYTEST)
    assert (done.returncode, project.report["findings"][0]["verdict"]) == (1, "not-rerun")
    assert "no-such-branch is no commit" in done.stderr


@pytest.mark.parametrize("how", ["timeout", "cancellation"])
def test_a_hang_is_named(project, how):
    command = [*RUN_IN_NEW_INTERPRETER, *(["--timeout=6"] if how == "timeout" else []), "--", *PYTEST]
    process = subprocess.Popen(command, cwd=project.write(HANGING).root, env=project.environment)
    while how == "cancellation" and not (project.root / "began").exists() and process.poll() is None:
        time.sleep(0.05)
    if how == "cancellation":
        os.kill(process.pid, signal.SIGTERM)
    assert process.wait(40) == 1
    assert f"`test_a.py::test_waits` may have hung: it was still running when a {how}" in warnings_of(project)


def test_under_nohup_a_hangup_ends_nothing(project):
    project.write(PASSING)
    assert (
        project.run(
            "nohup", *RUN_IN_NEW_INTERPRETER, "--", "sh", "-c", "kill -HUP $PPID; python -m pytest"
        ).returncode
        == 0
    )


def test_the_command_has_the_files_that_the_shell_opened_for_it(project):
    project.write(PASSING).run(
        "sh", "-c", '"$@" 7>log', "sh", *RUN_IN_NEW_INTERPRETER, "--", "sh", "-c", "echo begun >&7"
    )
    assert (project.root / "log").read_text() == "begun\n"


def test_no_hook_or_test_sees_the_path_of_our_junit_file(project):
    conftest = "import pytest\n@pytest.hookimpl(trylast=True)\ndef pytest_configure(config):\n"
    project.write({"conftest.py": conftest + "    assert not config.option.xmlpath\n"})
    project.write({"test_a.py": "def test_a(pytestconfig): assert not pytestconfig.option.xmlpath"})
    assert (project.command(*RUN, "--", *PYTEST).returncode, project.report["tests"]) == (0, 1)


def test_trials_have_the_variables_of_cis_worker(project):
    test = """
        import os, kernel

        def test_error():
            error = kernel.ERROR if os.environ.get("PYTEST_XDIST_WORKER_COUNT") == "1" else 0.0
            assert error < 0.001
        """
    project.commit({"test_a.py": test, "kernel.py": "ERROR = 1e-4\n"}).commit({"kernel.py": "ERROR = 3e-3\n"})
    project.command(*RUN, "--base=HEAD~1", "--", *PYTEST, "-p", "xdist", "-n1")
    (finding,) = project.report["findings"]
    assert finding["verdict"] == "regression" and project.reproduces(finding)


def test_a_command_that_does_not_exist_is_named(project):
    done = project.command(*RUN, "--", "no-such-program")
    assert done.returncode == 2 and "no-such-program cannot be run" in done.stderr


RETRYING = (*PYTEST, "-p", "pytest_rerunfailures")
FIRST_CALL = """
    import pytest

    errors = [{}]

    @pytest.mark.flaky(reruns=1)
    def test_a():
        error = errors.pop() if errors else 0.0
        assert error < 0.001
    """


def test_a_failure_that_a_retry_passed_is_diagnosed_and_gated(project):
    project.commit({"test_a.py": FIRST_CALL.format("float('nan')")})
    done = project.command(*RUN, "--", *RETRYING)
    (finding,) = project.report["findings"]
    assert (done.returncode, finding["passed_on_retry"], finding["flaky"]) == (1, True, False)
    assert finding["trials"] and project.reproduces(finding)


@pytest.mark.parametrize(("fail_on", "code"), [("real", 1), ("nothing", 0)])
def test_a_retry_is_gated_also_where_the_reruns_cannot_be_set_up(project, fail_on, code):
    project.write({"test_a.py": FIRST_CALL.format(0.5)})
    assert (
        project.command(*RUN, "--base=no-such-branch", f"--fail-on={fail_on}", "--", *RETRYING).returncode
        == code
    )


def test_a_proven_flake_that_a_retry_passed_stays_green(project):
    victim = (
        LEAKING_VARIABLE["test_b.py"].replace("environ.get(", "environ.pop(").replace('RET")', 'RET", "")')
    )
    project.write({**LEAKING_VARIABLE, "test_b.py": victim})
    done = project.with_simulated_repeats().command(*RUN, "--", *RETRYING, "--reruns=1")
    (finding,) = project.report["findings"]
    assert (done.returncode, finding["verdict"], finding["passed_on_retry"]) == (0, "leaked-state", True)


def test_a_crash_that_another_worker_retried_is_a_failure(project):
    # The plugin's worker reports the number of reruns without waiting, so a sudden crash may get none.
    test = "import os, time\ndef test_a():\n    time.sleep(1)\n"
    test += "    os.path.exists('once') or os._exit(os.mkdir('once') or 1)\n"
    command = (*PYTEST, "--reruns=1", "-n1", "-p", "no:flaky-numeric")
    done = project.with_all_plugins().write({"test_a.py": test}).command(*RUN, "--no-rerun", "--", *command)
    (finding,) = project.report["findings"]
    assert (done.returncode, finding["kind"], finding["passed_on_retry"]) == (1, "crash", True), done.stdout


def test_a_masked_word_does_not_change_how_a_failure_is_read(project):
    test = "import pytest\ndef test_a():\n    assert 1.5 == pytest.approx(1.0, abs=0.1)\n"
    project.write({"test_a.py": test}).environment["KIND"] = "AssertionError"
    project.write({"test_b.py": "def test_b():\n    raise RuntimeError('CUDA out of memory.')\n"})
    project.environment["LABEL"] = "out of memory"
    project.command(*RUN, "--no-rerun", "--", *PYTEST)
    assert [finding["kind"] for finding in project.report["findings"]] == ["numeric", "out-of-memory"]


def test_a_variable_that_a_conftest_loads_is_masked(project):
    project.write(
        {
            "conftest.py": "import os\nos.environ['DB_PASS'] = 'Zx81mmQp' + '44Lr'\n",
            "test_a.py": "import os\ndef test_a():\n    raise OSError(os.environ['DB_PASS'])\n",
        }
    )
    project.command(*RUN, "--no-rerun", "--", *PYTEST)
    assert project.report["findings"][0]["message"] == "OSError: ***"


def test_what_the_command_leaves_running_goes_on(project):
    late = "(while [ ! -e go ]; do sleep 0.05; done; touch written) >/dev/null 2>&1 &"
    project.write(PASSING).command(*RUN, "--", "sh", "-c", f"{late} {shlex.join(PYTEST)}")
    project.write({"go": ""})
    project.run("timeout", "10", "sh", "-c", "while [ ! -e written ]; do sleep 0.05; done")
    assert (project.root / "written").exists()


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux shows the variables of other processes")
@pytest.mark.parametrize(("code", "is_left_running"), [("0", True), ("", False)])
def test_the_action_ends_the_commands_processes_only_if_its_step_was_killed(project, code, is_left_running):
    private = str(project.root / "private")
    inputs = dict.fromkeys(("RESULTS", "INSTALLATION", "NEXT"), "") | {"PRIVATE": private, "CODE": code}
    project.environment |= {**inputs, "GITHUB_ACTION_PATH": str(ROOT / "run")}
    with subprocess.Popen([shutil.which("sleep"), "60"], env={"FLAKY_NUMERIC_STEP": private}) as server:
        project.run("bash", ROOT / "bot/actions/run-finish.sh").check_returncode()
        is_running = server.poll() is None
        server.kill()
    assert is_running is is_left_running


def test_no_trial_judges_code_that_was_edited_since_the_tests(project):
    project.commit({**LEAKING_VARIABLE, "conftest.py": "import kernel", "kernel.py": ""})
    project.commit({"kernel.py": "TILE = 64"})
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = (*RUN_IN_NEW_INTERPRETER, "--base=HEAD~1", "--", *PYTEST)
    with subprocess.Popen(command, cwd=project.root, env=project.environment, **pipes) as process:
        assert any(line.startswith("[0 of 1 settled") for line in process.stdout)
        project.write({"kernel.py": "TILE = 32"})
        assert "kernel.py was edited after the tests began" in process.stdout.read()
    assert (process.returncode, project.report["findings"][0]["flaky"]) == (1, False)


@pytest.mark.parametrize(
    "edit", ["echo TILE = 32 >old; touch -t 200101010000 old; mv old kernel.py", "git checkout HEAD~1"]
)
def test_no_trial_judges_code_that_was_edited_while_the_tests_ran(project, edit):
    as_the_user = f"""
        import os, kernel

        def pytest_collection_finish():
            if "FLAKY_NUMERIC_TRIAL" not in os.environ:
                os.system({edit!r})
        """
    project.commit({**LEAKING_VARIABLE, "conftest.py": as_the_user, "kernel.py": ""})
    done = project.commit({"kernel.py": "TILE = 64"}).with_simulated_repeats().command(*RUN, "--", *PYTEST)
    assert done.returncode == 1 and "kernel.py was edited after the tests began" in done.stdout


@pytest.mark.parametrize(("writer", "size"), [("test_b.py", 2), ("test_c.py", 1)])
def test_a_module_that_the_tests_write_is_no_edit(project, writer, size):
    writes = f"open('table.py', 'w').write('SIZE = {size}')\n" + textwrap.dedent(
        LEAKING_VARIABLE.get(writer, "")
    )
    project.commit(
        {**LEAKING_VARIABLE, "table.py": "SIZE = 1", "conftest.py": "import table", writer: writes}
    )
    done = (
        project.commit({"notes.md": "Prose."})
        .with_simulated_repeats()
        .command(*RUN, "--base=HEAD~1", "--", *PYTEST)
    )
    assert "was edited" not in done.stdout and project.report["findings"][0]["verdict"] == "leaked-state"


@pytest.mark.parametrize(
    ("source", "options"),
    [
        ("def test_c(record_xml_attribute): record_xml_attribute('name', 'renamed')", ()),
        ("import missing", ("-pno:junitxml", "--continue-on-collection-errors")),
    ],
    ids=["renamed", "not collected"],
)
def test_a_flake_is_red_if_a_failure_may_be_missing_from_the_results(project, source, options):
    project.write({**LEAKING_VARIABLE, "test_c.py": source, "pytest.ini": "[pytest]\n# no:junitxml\n"})
    project.command(*RUN, "--no-rerun", "--", *PYTEST, *options)
    assert project.report["unread"]
