"""Builds small real projects, and tests and triages them in real processes."""

import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

from flaky_numeric.diagnosis.experiments import per_process
from support.forking import run_module
from support.repeats import simulate_repeats

TRIAGE = (sys.executable, "-m", "flaky_numeric", "triage")
# Loading the other installed plugins takes half of a small trial's time.
_ONLY_OUR_PLUGIN = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "PYTEST_PLUGINS": "flaky_numeric.probe.recorder"}


def _try_one_hash_seed():
    # Each hash seed takes an interpreter of its own, and eight of them are half of a small triage. Results
    # that differ still bring on all the rest.
    per_process.MIN_PROCESSES = per_process.MAX_PROCESSES = 1


class Project:
    """Holds a folder of files, and the environment in which commands run there."""

    def __init__(self, root):
        self.root = root
        self.root.mkdir()
        inherited = {
            name: value for name, value in os.environ.items() if not name.startswith(("PYTEST", "GITHUB_"))
        }
        path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
        self.environment = inherited | {"PATH": path, "OMP_NUM_THREADS": "1"} | _ONLY_OUR_PLUGIN
        self._prepare_command = _try_one_hash_seed

    def with_simulated_repeats(self):
        """Run each distinct trial only once. This suits a project in which nothing is left to chance.

        It does not suit a test of what reaches every trial, or of what one trial leaves for the next.
        """
        self._prepare_command = simulate_repeats
        return self

    def with_real_repeats(self):
        """Run every trial, where the module's fixture has asked for simulated repeats."""
        self._prepare_command = _try_one_hash_seed
        return self

    def with_all_hash_seeds(self):
        """Let the commands try as many hash seeds as they do for a user."""
        self._prepare_command = None
        return self

    def with_all_plugins(self):
        """Let pytest load every installed plugin."""
        self.environment = {
            name: value for name, value in self.environment.items() if name not in _ONLY_OUR_PLUGIN
        }
        return self

    def write(self, files):
        """Write the files, which are given as indented texts by their paths."""
        for name, text in files.items():
            (self.root / name).parent.mkdir(parents=True, exist_ok=True)
            (self.root / name).write_text(textwrap.dedent(text).lstrip("\n"))
        return self

    def commit(self, files):
        """Write the files and commit the whole folder, which becomes a repository if it is none yet."""
        self.write({".gitignore": "__pycache__\nresults*\nreport.json\n", **files})
        settings = (
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@example.com",
            "-c",
            "maintenance.auto=false",
        )
        for arguments in (
            ["init", "-q", "--template="],
            ["add", "-A"],
            [*settings, "commit", "-qm", "A change"],
        ):
            self.run("git", *arguments).check_returncode()
        return self

    def run(self, *command):
        """Run a program in the project's folder, and return the completed process."""
        return subprocess.run(
            command, cwd=self.root, env=self.environment, capture_output=True, text=True, check=False
        )

    def command(self, *arguments):
        """Run `flaky-numeric` with these arguments."""
        return run_module("flaky_numeric", arguments, self.root, self.environment, self._prepare_command)

    def pytest(self, *arguments):
        """Run the tests as CI would, in a fork unless the interpreter has to start with another path."""
        if "PYTHONPATH" in self.environment:
            return self._pytest_in_new_interpreter(*arguments)
        return run_module("pytest", ("--junitxml=results.xml", *arguments), self.root, self.environment)

    def pytest_until_red(self, *arguments):
        """Run the tests in new interpreters, each with its own hash seed, until one run fails."""
        assert any(self._pytest_in_new_interpreter(*arguments).returncode == 1 for _ in range(30))

    def _pytest_in_new_interpreter(self, *arguments):
        return self.run(sys.executable, "-m", "pytest", "--junitxml=results.xml", *arguments)

    def triage(self, *arguments):
        """Triage the last test run, and return the report."""
        done = self.command("triage", "results.xml", "--json=report.json", *arguments)
        assert done.returncode == 0, done.stderr
        return self.report

    @property
    def report(self):
        return json.loads((self.root / "report.json").read_text())

    def only_finding(self, *arguments):
        """Triage the last test run, and return the report's one finding."""
        (finding,) = self.triage(*arguments)["findings"]
        return finding

    def fix(self):
        """Apply the patches of the last report."""
        return self.command("fix", "report.json")

    def reproduces(self, finding):
        """Return whether the finding's printed command makes a test fail."""
        return self.run("sh", "-c", finding["repro"]).returncode == 1


# This project needs no library, so its trials start in a fraction of a second.
LEAKING_CACHE = {
    "scales.py": """
        cache = {}

        def step(wanted):
            return cache.setdefault("step", wanted)
        """,
    "test_a.py": """
        import scales

        def test_innocent():
            pass

        def test_fills_cache():
            assert scales.step(0.003)
        """,
    "test_b.py": """
        import scales

        def test_error():
            error = scales.cache.get("step", 0.0001)
            assert error < 0.002
        """,
}

# A leak that can be proven, and so is flaky, with no library to import.
LEAKING_VARIABLE = {
    "test_a.py": """
        import os

        def test_innocent():
            pass

        def test_interprets():
            os.environ["TRITON_INTERPRET"] = "1"
        """,
    "test_b.py": """
        import os

        def test_error():
            error = 0.003 if os.environ.get("TRITON_INTERPRET") == "1" else 0.0001
            assert error < 0.002
        """,
}

# A conftest that retries as pytest-retry does. That plugin cannot be installed beside pytest-rerunfailures.
RETRYING_IN_PLACE = """
    import pytest

    def pytest_configure(config):
        config.addinivalue_line("markers", "flaky")

    @pytest.hookimpl(hookwrapper=True)
    def pytest_runtest_makereport(item):
        report, mark, hook = (yield).get_result(), item.get_closest_marker("flaky"), item.ihook
        if not (report.failed and mark):
            return
        report.outcome = "retried"
        hook.pytest_runtest_logreport(report=report)
        while not report.passed:
            hook.pytest_runtest_teardown(item=item, nextitem=None)
            item._initrequest()
            hook.pytest_runtest_setup(item=item)
            call = pytest.CallInfo.from_call(lambda: hook.pytest_runtest_call(item=item), "call")
            retry = pytest.TestReport.from_item_and_call(item, call)
            if retry.failed:
                hook.pytest_exception_interact(node=item, call=call, report=retry)
            report.outcome, report.longrepr = retry.outcome, retry.longrepr
    """
