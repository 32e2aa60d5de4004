"""Serves a session under `flaky-numeric run`: records it, writes JUnit, and hands over how it was started."""

import atexit
import contextlib
import os
import re
import shutil
import sys
import time
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import pytest
from _pytest import junitxml

from . import project_hooks, recorder
from .arguments import options_of, without_secrets
from .protocol import handover
from .protocol.handover import RUN_VARIABLE, Handover
from .protocol.journal import SUFFIX

_PRIVATE_KEY, _RECORD_KEY = "flaky_numeric_private", "flaky_numeric_record"
_WAITING_KEY = "flaky_numeric_has_waiting_check"
_AT_START = Path("/proc/self/environ")


def take_up(config: pytest.Config, arguments: list[str]) -> None:
    """Register the plugin for a session or an xdist worker. Call it before the conftests are loaded.

    Of several copies of the probe, the first to call this serves.
    """
    if config.pluginmanager.has_plugin(recorder.RUN_PLUGIN):
        return
    if private := os.environ.get(RUN_VARIABLE):
        # Otherwise our JUnit file would take the place of the one that the project's `addopts` ask for.
        arguments[:] = [
            argument
            for argument in arguments
            if argument != f"--junitxml={private}/{handover.UNRECORDED_JUNIT}"
        ]
        config.pluginmanager.register(_Session(config, Path(private)), recorder.RUN_PLUGIN)
    elif "PYTEST_XDIST_WORKER" in os.environ:
        config.pluginmanager.register(_Worker(), recorder.RUN_PLUGIN)
    else:
        return
    recorder.prepare(config)


class _Witness:
    """Tells the step what it must know even if the disk is full: that results were lost, or a test failed."""

    def __init__(self, private: Path) -> None:
        self._private = private

    def note_loss(self) -> None:
        handover.retract(self._private, handover.NOTHING_LOST)

    @contextlib.contextmanager
    def writing(self) -> Iterator[None]:
        """Keep a file of ours that cannot be written from failing the tests, and note the loss instead."""
        try:
            yield
        except OSError:
            self.note_loss()

    # Of the retry plugins, one logs no failed attempt and another makes no report of it.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self) -> Any:
        outcome = yield
        if not outcome.excinfo:
            self.pytest_runtest_logreport(outcome.get_result())

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        if not (report.passed or report.skipped):
            handover.retract(self._private, handover.NOTHING_FAILED)


class _Process:
    """Notes the fixtures that outlive a test, since one may check something only if no test has failed."""

    def __init__(self) -> None:
        self._wide_fixtures: set[object] = set()

    @pytest.hookimpl(tryfirst=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> None:
        if fixturedef.scope != "function":
            self._wide_fixtures.add(fixturedef.func)

    def _has_waiting_fixture(self, session: pytest.Session) -> bool:
        return bool(session.testsfailed) and project_hooks.fixtures_may_fail_a_green_run(self._wide_fixtures)


class _Session(_Process):
    """Serves pytest's main process, which writes the JUnit file and the hand-over."""

    def __init__(self, config: pytest.Config, private: Path) -> None:
        super().__init__()
        self._private, self._witness = private, _Witness(private)
        self._folder = private / handover.SESSIONS / f"{time.time_ns()}-{os.getpid()}"
        self._record = (self._folder / handover.JUNIT).with_suffix(SUFFIX)
        self._environment = _as_the_command_set_it(private)
        self._cpus = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
        self._handover: Handover | None = None
        self._own_junit: Path | None = None
        self._failed_reports = 0
        self._was_interrupted = self._waits_in_a_worker = False
        self._ended: Handover | None = None
        for_next_session = {
            name: os.environ[name] for name in {RUN_VARIABLE, "PYTEST_ADDOPTS"} & {*os.environ}
        }
        config.add_cleanup(lambda: os.environ.update(for_next_session))
        os.environ[RUN_VARIABLE] = ""
        os.environ.pop("PYTEST_ADDOPTS", None)
        if own_options := self._environment.get("PYTEST_ADDOPTS"):
            os.environ["PYTEST_ADDOPTS"] = own_options

    # By the order of registration, this comes after the conftests, which may ask for JUnit themselves.
    def pytest_configure(self, config: pytest.Config) -> None:
        self._own_junit = recorder.junit_of(config)
        if hasattr(config.option, "xmlpath") and not (self._own_junit or config.option.collectonly):
            self._start_our_junit(config)

    def _start_our_junit(self, config: pytest.Config) -> None:
        """Show the path to pytest's writer alone. A project that saw it might save its files beside ours."""
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(config.option, "xmlpath", str(self._folder / handover.JUNIT))
            # The newer family warns of `record_property`, and a project may make warnings errors.
            patch.setitem(config._inicache, "junit_family", "xunit1")
            junitxml.pytest_configure(config)
        for hook in config.hook.pytest_sessionfinish.get_hookimpls():
            if hook.plugin is config.stash[junitxml.xml_key]:
                # A full disk would end a green session with a traceback.
                hook.function = self._witness.writing()(hook.function)  # type: ignore[misc]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        config = session.config
        if config.option.collectonly:
            return
        config.pluginmanager.register(self._witness)
        options, arguments = options_of(config), list(map(str, config.invocation_params.args))
        secret = sorted(set(options) - set(without_secrets(options)))
        own_junit = str(self._own_junit) if self._own_junit else None
        began = Handover(sys.executable, arguments, self._environment, options, secret, own_junit, self._cpus)
        began = replace(began, later_variables=self._later_variables())
        with self._witness.writing():
            self._folder.mkdir(parents=True)
            began.write(self._folder)
            self._handover = began
            config.add_cleanup(lambda: self._leave_record_beside_junit(config))
            recorder.record_to(self._record, config, self._witness.note_loss)

    def _later_variables(self) -> dict[str, str]:
        return dict(os.environ.items() - self._environment.items())

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        node.workerinput[_PRIVATE_KEY] = str(self._private)
        if self._handover:
            node.workerinput[_RECORD_KEY] = str(self._record)

    def pytest_runtest_logreport(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        self._failed_reports += report.failed and not hasattr(report, "wasxfail")

    pytest_collectreport = pytest_runtest_logreport

    @pytest.hookimpl(optionalhook=True)
    def pytest_testnodedown(self, node: Any) -> None:
        self._waits_in_a_worker |= getattr(node, "workeroutput", {}).get(_WAITING_KEY, False)

    def pytest_keyboard_interrupt(self) -> None:
        self._was_interrupted = True

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_sessionfinish(self, session: pytest.Session) -> Any:
        with _noting_exit_statuses() as set_by_hooks:
            outcome = yield
        if self._handover is None or outcome.excinfo:
            return
        has_waiting_hook = bool(session.testsfailed) and project_hooks.may_fail_a_green_run(session.config)
        self._ended = replace(
            self._handover,
            status=int(session.exitstatus),
            was_stopped=self._was_interrupted or bool(session.shouldfail or session.shouldstop),
            has_other_failure=session.testsfailed > self._failed_reports or any(set_by_hooks[-1:]),
            has_waiting_check=has_waiting_hook
            or self._waits_in_a_worker
            or self._has_waiting_fixture(session),
            later_variables={**(self._handover.later_variables or {}), **self._later_variables()},
        )
        with self._witness.writing():
            if self._own_junit:
                shutil.copyfile(self._own_junit, self._folder / handover.JUNIT)
            self._ended.write(self._folder)
        atexit.register(self._note_uncaught_error, getattr(sys, "last_value", None))

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_unconfigure(self) -> Any:
        outcome = yield
        error = outcome.excinfo and outcome.excinfo[1]
        # Python keeps no `last_value` of this one.
        if isinstance(error, SystemExit) and error.code:
            self._note_other_failure()

    def _note_uncaught_error(self, last_failure: object) -> None:
        """Note an exception that ended the process.

        Python exits with 1 then, as pytest does for a failing test.
        """
        if getattr(sys, "last_value", None) not in (None, last_failure):
            self._note_other_failure()

    def _note_other_failure(self) -> None:
        if self._ended:
            with self._witness.writing():
                replace(self._ended, has_other_failure=True).write(self._folder)

    def _leave_record_beside_junit(self, config: pytest.Config) -> None:
        """Copy the record beside the JUnit file, if the job has switched the recorder on by itself."""
        is_expected = getattr(config.option, "flaky_numeric", False) or recorder.LABELS_VARIABLE in os.environ
        if self._own_junit and is_expected:
            with contextlib.suppress(OSError):
                shutil.copyfile(self._record, self._own_junit.with_suffix(SUFFIX))


class _Worker(_Process):
    """Serves an xdist worker, which adds to its controller's record."""

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionstart(self, session: pytest.Session) -> None:
        given = getattr(session.config, "workerinput", {})
        if private := given.get(_PRIVATE_KEY):
            session.config.pluginmanager.register(witness := _Witness(Path(private)))
            if record := given.get(_RECORD_KEY):
                recorder.record_to(Path(record), session.config, witness.note_loss)

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        getattr(session.config, "workeroutput", {})[_WAITING_KEY] = self._has_waiting_fixture(session)


@contextlib.contextmanager
def _noting_exit_statuses() -> Iterator[list[int]]:
    """Yield a list that gains each exit status that a hook sets.

    A hook that fails the run sets the status to 1, which would not show after a failing test.
    """
    statuses: list[int] = []

    def write(session: pytest.Session, status: int) -> None:
        statuses.append(status)
        vars(session)["exitstatus"] = status

    pytest.Session.exitstatus = property(lambda session: vars(session)["exitstatus"], write)  # type: ignore[assignment]
    try:
        yield statuses
    finally:
        del pytest.Session.exitstatus


def _interpreters_flags() -> dict[str, str]:
    """Return the interpreter's flags, as the variables that have the same effect."""
    flags = {
        "PYTHONOPTIMIZE": sys.flags.optimize,
        "PYTHONDEVMODE": int(sys.flags.dev_mode),
        "PYTHONNOUSERSITE": sys.flags.no_user_site,
        "PYTHONWARNINGS": ",".join(sys.warnoptions),
    }
    return {name: str(value) for name, value in flags.items() if value}


def _before_plugins() -> dict[str, str]:
    """Return the environment without what plugins have set. Each trial's plugins set that again.

    The base's plugins may also set other values.
    """
    main = Path(sys.argv[0])
    # A script that calls `pytest.main` may have set variables for it.
    if "pytest" not in (main.name, main.parent.name) or not _AT_START.exists():
        return dict(os.environ)
    entries = (os.fsdecode(entry).partition("=") for entry in _AT_START.read_bytes().split(b"\0"))
    at_start = {name: value for name, is_set, value in entries if is_set}
    # Setting the process's title overwrites it.
    return at_start if RUN_VARIABLE in at_start else dict(os.environ)


def _as_the_command_set_it(private: Path) -> dict[str, str]:
    """Return the environment without what `run` has added to it."""
    environment = {name: value for name, value in _before_plugins().items() if name != RUN_VARIABLE}
    added = {
        "PYTHONPATH": (":", re.escape(str(private / handover.INJECTED))),
        "PYTEST_PLUGINS": (",", handover.LOADER),
        "PYTEST_ADDOPTS": (" ", re.escape(f"'--junitxml={private / handover.UNRECORDED_JUNIT}'")),
    }
    for name, (separator, entry) in added.items():
        if rest := re.sub(f"{separator}{entry}|^{entry}{separator}?", "", environment.pop(name, ""), count=1):
            environment[name] = rest
    return environment | _interpreters_flags()
