"""Watches a pytest session and journals what each import and each test did. It changes nothing."""

import functools
import os
from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import pytest
from _pytest.assertion import rewrite

from . import settings, suppressed, xdist_workers
from .import_hooks import when_imported
from .measure import assert_statements, collector, helper_imports, libraries
from .parameters import digest_without_contents
from .protocol import events
from .protocol.journal import KEPT_FAILURES, Journal
from .protocol.records import StateChange
from .rng import entropy, generators
from .settings.gpu import watch_setters
from .settings.snapshots import Snapshots
from .shared import devices
from .subprocesses.gpu_name import Children, gpu_seen_by_a_child
from .suppressed import install_hook, reported

PLUGIN_NAME = "flaky-numeric-watcher"
KEPT_TEXT = 50_000

Wrapper = Generator[None, Any, None]


def install_measuring(helpers: Callable[[], helper_imports.Helpers]) -> None:
    """Hook the comparisons and the generators, once in a process, whichever copy of the probe asks.

    Call it before the project's modules are imported.
    """
    if not hasattr(rewrite, "flaky_numeric_compared"):
        install_hook("pytest's assertions", assert_statements.install)
        install_hook("the project's helpers", lambda: helper_imports.install(helpers()))
        libraries.install()
        when_imported("numpy.random", generators.note_numpy_start)
        when_imported("numpy.random", entropy.watch)
        when_imported("torch", generators.watch_cuda_start)
        when_imported("torch", watch_setters)


@dataclass
class Execution:
    """Gathers what happens in one run of one test, from setup to teardown."""

    collector: collector.ComparisonCollector
    settings: dict[str, str]
    random_state: generators.RawState
    wide_fixtures: list[str] = field(default_factory=list)
    failures: list[str] = field(default_factory=list)
    checks: list[list[tuple[str, int]]] = field(default_factory=list)
    """In a trial: the project's part of the traceback, for each failure that a check raised."""
    failed_subtests: list[str] = field(default_factory=list)
    output: str = ""
    skip: str | None = None
    seconds: float = 0.0
    last_report: pytest.TestReport | None = None
    """The latest report of a failure, for an attempt that ends with no report of its teardown."""


class Watcher:
    """Journals each import and each test. It is the recorder's plugin, and the base of a trial's."""

    def __init__(self, journal: Journal, root: str, files_from: str | None = None) -> None:
        """Watch into `journal`. Where an id lacks its file, give the file's path from `files_from`."""
        self.journal = journal
        self.root = root
        self._files_from = files_from
        self._snapshots = Snapshots()
        self.settings = settings.snapshot()
        self._execution: Execution | None = None
        self._device: str | None = None
        self._was_stopped = False
        self._children: Children | None = None
        self._has_failure = self._may_have_failed_in_child = False

    def relative(self, path: str | os.PathLike[str]) -> str:
        return os.path.relpath(path, self.root).replace(os.sep, "/")

    def name_of(self, node: pytest.Item | pytest.Collector) -> str:
        return node.nodeid

    def _file_of(self, node: pytest.Item | pytest.Collector) -> str:
        return os.path.relpath(node.path, self._files_from) if self._files_from else ""

    def is_examined(self, item: pytest.Item) -> bool:
        """Return whether to keep all of a test's comparisons, and its state even if it passes."""
        return False

    def before(self, item: pytest.Item) -> None:
        """Give a trial its chance to intervene before a test is set up."""

    def before_wide_fixture(self, name: str) -> None:
        """Give a trial its chance before a fixture that outlives the test is set up."""

    def after_wide_fixture(self, name: str) -> None:
        """Note that a fixture which outlives the running test was set up for it."""
        if self._execution:
            self._execution.wide_fixtures.append(name)

    def note_failure(self, item: pytest.Item, call: pytest.CallInfo[None], execution: Execution) -> None:
        """Give a trial its chance to look at the exception."""

    def observe(self, item: pytest.Item, execution: Execution) -> events.End:
        """Begin the event of a test that has failed or is examined. A trial adds its own observations."""
        seed = generators.torch_seed() if execution.failures else None
        return events.End(self.name_of(item), execution.seconds, own_seeds=() if seed is None else (seed,))

    def changes(self) -> tuple[StateChange, ...]:
        """Return the settings that have changed since the last call."""
        before, self.settings = self.settings, self._snapshots.take()
        changed = settings.changes(before, self.settings)
        return tuple(StateChange(name, value) for name, value in changed.items())

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        outcome = yield
        with reported("journalling an import"):
            report = outcome.get_result()
            if isinstance(collector, pytest.Module) or not report.passed:
                module, file = self.name_of(collector), self._file_of(collector)
                self.journal.write(events.Import(module, report.outcome, _text(report), self.changes(), file))

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        xdist_workers.send_controllers_variables(node.workerinput)

    def pytest_collection_finish(self) -> None:
        # Not earlier, since many imports run a tool. A trial leaves this out: it is told to expect a GPU.
        self._children = Children()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        with reported("ending a retried attempt"):
            self._end_abandoned_attempt(item)
        with reported("preparing a test"):
            self.journal.write(events.Start(self.name_of(item), self._file_of(item)))
            entropy.begin()
            self.before(item)
            collector.active = collector.ComparisonCollector(str(item.path), self.is_examined(item))
            self._execution = Execution(collector.active, self.settings, generators.capture())
        yield

    def _end_abandoned_attempt(self, item: pytest.Item) -> None:
        """End an attempt of pytest-retry, which sets the test up again while its report is being made."""
        execution = self._execution
        if execution and (report := execution.last_report) and report.nodeid == item.nodeid:
            execution.seconds += report.duration
            execution.failures.append(_text(report))
            self._end(item, execution)

    def pytest_exception_interact(self, report: pytest.TestReport | pytest.CollectReport) -> None:
        if self._execution and isinstance(report, pytest.TestReport):
            self._execution.last_report = report

    @pytest.hookimpl(hookwrapper=True)
    def pytest_fixture_setup(self, fixturedef: Any) -> Wrapper:
        is_wide = fixturedef.scope != "function"
        if is_wide:
            self.before_wide_fixture(fixturedef.argname)
        yield
        with reported("noting a wide fixture"):
            if is_wide:
                self.after_wide_fixture(fixturedef.argname)

    # Reports are taken as they are made: retry plugins and subtests keep some from being logged.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        outcome = yield
        with reported("journalling a test's result"):
            if self._execution:
                self._note(item, call, self._execution, outcome.get_result())

    def _note(
        self, item: pytest.Item, call: pytest.CallInfo[None], execution: Execution, report: pytest.TestReport
    ) -> None:
        execution.seconds += report.duration
        if report.failed:
            execution.failures.append(_omitted_traceback(item, call) or _text(report))
            self.note_failure(item, call, execution)
            execution.output = (report.capstdout + report.capstderr)[-KEPT_TEXT:]
        elif report.skipped:
            execution.skip = _text(report)
        elif report.when == "call":
            # A skipped subtest is followed by the report of the test itself.
            execution.skip = None
        if report.when == "teardown":
            self._execution = collector.active = None
            self._end(item, execution)

    def _end(self, item: pytest.Item, execution: Execution) -> None:
        if execution.failures or self.is_examined(item):
            observed = _with_inputs(self.observe(item, execution), item, execution)
            make_event, of_children = functools.partial(replace, observed), observed.comparisons
        else:
            # Nearly all tests come here, and making their event only once keeps the recorder quick.
            make_event, of_children = functools.partial(events.End, self.name_of(item)), ()
        failed = bool(execution.failures)
        self._has_failure |= failed
        end = make_event(
            seconds=round(execution.seconds, 4),
            file=self._file_of(item),
            failures=tuple(execution.failures[:KEPT_FAILURES]),
            skip=execution.skip,
            comparisons=execution.collector.comparisons(failed, self.relative) + of_children,
            changes=self.changes(),
        )
        self.journal.write(end)
        # Said at once, since a crash may keep the session from finishing.
        if not self._device and (device := devices.started_device()):
            self._device = device
            self._write_device(device)

    def _write_device(self, name: str, count: int | None = None) -> None:
        count = count or devices.gpu_count()
        self.journal.write(events.Device(name, devices.versions(), count))

    def _final_device(self, may_start: bool) -> tuple[str, int | None]:
        name = self._device or devices.final_device(may_start)
        with reported("asking a child process for the GPU"):
            if name == devices.CPU and self._may_have_failed_in_child and (gpu := gpu_seen_by_a_child()):
                return gpu
        return name, None

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        ran_out = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        self._was_stopped = exitstatus not in ran_out or bool(session.shouldfail or self._execution)
        with reported("looking for child processes"):
            self._may_have_failed_in_child = bool(
                self._has_failure and self._children and self._children.have_run
            )

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        # pytest-forked runs our other hooks only in its children.
        self._has_failure |= report.failed
        if self._execution and report.longrepr and not report.skipped:
            self._execution.last_report = report
            if hasattr(report, "context"):
                self._execution.failed_subtests.append(str(report.head_line))

    def finish(self, event: events.Finish | None = None, may_start_device: bool = False) -> None:
        """Write the last events and close the journal. A trial passes the `event` with its own fields."""
        # An error here cannot be journalled, but it shows: the journal then counts as incomplete.
        with reported("finishing the journal"):
            self._write_device(*self._final_device(may_start_device))
            event = replace(
                event or events.Finish(),
                stopped=self._was_stopped,
                failed_hooks=tuple(suppressed.failed_hooks),
                probe_errors=tuple(suppressed.errors.values()),
            )
            self.journal.write(event)
        self.journal.close()


def _with_inputs(end: events.End, item: pytest.Item, execution: Execution) -> events.End:
    """Add what a rerun needs in order to start the test as this run did."""
    end = replace(end, settings=execution.settings)
    # A seed says it all, and a long sweep would carry megabytes of state.
    if end.seed is None:
        random_state = generators.encode(generators.with_late_starters(execution.random_state))
        random_state[generators.FIXTURES] = " ".join(execution.wide_fixtures)
        if taken := entropy.encoded():
            random_state[events.ENTROPY] = taken
        end = replace(end, random_state=random_state)
    # Neither may cost the record its failure. A worker that could not be judged may have mattered.
    variables: Mapping[str, str] = {}
    needs_its_worker = hasattr(item.config, "workerinput")
    with reported("telling whether a test needs its xdist worker"):
        variables, needs_its_worker = xdist_workers.needs_of(item)
    with reported("describing a test's parameters"):
        end = replace(end, parameters=digest_without_contents(item))
    return replace(end, worker_variables=variables, needs_its_worker=needs_its_worker)


def _text(report: pytest.TestReport | pytest.CollectReport) -> str:
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        return str(reason).removeprefix("Skipped: ") or "no reason given"
    return _ends_of(report.longreprtext)


def _omitted_traceback(item: pytest.Item, call: pytest.CallInfo[None]) -> str:
    """Return the short traceback if the chosen style shows none. It tells which assertion failed."""
    with reported("making the short traceback"):
        if call.excinfo and item.config.getoption("tbstyle") in ("line", "no"):
            return _ends_of(str(item._repr_failure_py(call.excinfo, style="short")))
    return ""


def _ends_of(text: str) -> str:
    return text if len(text) <= 2 * KEPT_TEXT else f"{text[:KEPT_TEXT]}\n{text[-KEPT_TEXT:]}"
