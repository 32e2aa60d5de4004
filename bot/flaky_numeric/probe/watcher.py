"""Watches a pytest session and journals what each import and each test did. It changes nothing."""

import contextlib
import os
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import Any

import pytest
from _pytest.assertion import rewrite

from . import (
    assertions,
    collector,
    devices,
    entropy,
    generators,
    gpu_settings,
    helper_imports,
    patches,
    settings,
    workers,
)
from .children import Children, gpu_seen_by_a_child
from .imports import failed_hooks, install_hook, when_imported
from .journal import KEPT_FAILURES, Journal
from .parameters import digest_without_contents
from .snapshots import Snapshots

PLUGIN_NAME = "flaky-numeric-watcher"
KEPT_TEXT = 50_000

Wrapper = Generator[None, Any, None]


def install_measuring(helpers: Callable[[], helper_imports.Helpers]) -> None:
    """Before the project's modules are imported, and once in a process, whichever copy of us asks."""
    if not hasattr(rewrite, "flaky_numeric_compared"):
        install_hook("pytest's assertions", assertions.install)
        install_hook("the project's helpers", lambda: helper_imports.install(helpers()))
        patches.install()
        when_imported("numpy.random", generators.note_numpy_start)
        when_imported("numpy.random", entropy.watch)
        when_imported("torch", generators.watch_cuda_start)
        when_imported("torch", gpu_settings.watch_setters)


@dataclass
class Execution:
    """One run of one test, from setup to teardown."""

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
    """Of a failure, for an attempt that ends with no report of its teardown."""


class Watcher:
    def __init__(self, journal: Journal, root: str, files_from: str | None = None) -> None:
        """`files_from` is the folder from which each test's file is given, where its id does not say."""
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

    def _file_of(self, node: pytest.Item | pytest.Collector) -> dict[str, str]:
        return {"file": os.path.relpath(node.path, self._files_from)} if self._files_from else {}

    def is_examined(self, item: pytest.Item) -> bool:
        """Whether to keep all of its comparisons, and its state even if it passes."""
        return False

    def before(self, item: pytest.Item) -> None:
        """A trial's chance to intervene."""

    def before_wide_fixture(self, name: str) -> None:
        """Give a trial its chance before a fixture that outlives the test is set up."""

    def after_wide_fixture(self, name: str) -> None:
        """A fixture that outlives the test was set up for it."""
        if self._execution:
            self._execution.wide_fixtures.append(name)

    def note_failure(self, item: pytest.Item, call: pytest.CallInfo[None], execution: Execution) -> None:
        """Give a trial its chance to look at the exception."""

    def further_facts(self, item: pytest.Item, execution: Execution) -> dict[str, Any]:
        seed = generators.torch_seed() if execution.failures else None
        return {} if seed is None else {"own_seeds": [seed]}

    def changes(self) -> list[dict[str, Any]]:
        before, self.settings = self.settings, self._snapshots.take()
        return [
            {"name": name, "value": value} for name, value in settings.changes(before, self.settings).items()
        ]

    @pytest.hookimpl(hookwrapper=True)
    def pytest_make_collect_report(self, collector: pytest.Collector) -> Wrapper:
        outcome = yield
        with contextlib.suppress(Exception):
            report = outcome.get_result()
            if isinstance(collector, pytest.Module) or not report.passed:
                self.journal.write(
                    "import",
                    module=self.name_of(collector),
                    status=report.outcome,
                    text=_text(report),
                    changes=self.changes(),
                    **self._file_of(collector),
                )

    @pytest.hookimpl(optionalhook=True)
    def pytest_configure_node(self, node: Any) -> None:
        workers.send_controllers_variables(node.workerinput)

    def pytest_collection_finish(self) -> None:
        # Not earlier, since many imports run a tool. A trial leaves this out: it is told to expect a GPU.
        self._children = Children()

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> Wrapper:
        with contextlib.suppress(Exception):
            self._end_abandoned_attempt(item)
        with contextlib.suppress(Exception):
            self.journal.write("start", test=self.name_of(item), **self._file_of(item))
            entropy.begin()
            self.before(item)
            collector.active = collector.ComparisonCollector(str(item.path), self.is_examined(item))
            self._execution = Execution(collector.active, self.settings, generators.capture())
        yield

    def _end_abandoned_attempt(self, item: pytest.Item) -> None:
        """Ends an attempt of pytest-retry, which sets the test up again while its report is being made."""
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
        with contextlib.suppress(Exception):
            if is_wide:
                self.after_wide_fixture(fixturedef.argname)

    # Reports are taken as they are made: retry plugins and subtests keep some from being logged.
    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_runtest_makereport(self, item: pytest.Item, call: pytest.CallInfo[None]) -> Wrapper:
        outcome = yield
        with contextlib.suppress(Exception):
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
        facts = self.further_facts(item, execution)
        failed = bool(execution.failures)
        self._has_failure |= failed
        if failed or self.is_examined(item):
            random_state = generators.encode(generators.with_late_starters(execution.random_state))
            random_state[generators.FIXTURES] = " ".join(execution.wide_fixtures)
            random_state.update({generators.ENTROPY: taken} if (taken := entropy.encoded()) else {})
            facts = {"settings": execution.settings, "random_state": random_state, **facts}
            # Neither may cost the record its failure. A worker that could not be judged may have mattered.
            try:
                facts.update(workers.facts_of(item))
            except Exception:
                facts.update(needs_its_worker=hasattr(item.config, "workerinput"))
            with contextlib.suppress(Exception):
                facts.update(parameters=digest_without_contents(item))
        facts.update(
            failures=execution.failures[:KEPT_FAILURES],
            skip=execution.skip,
            comparisons=execution.collector.comparisons(failed, self.relative) + facts.get("comparisons", []),
            changes=self.changes(),
            **self._file_of(item),
        )
        stated = {name: fact for name, fact in facts.items() if fact or fact == 0}
        self.journal.write("end", test=self.name_of(item), seconds=round(execution.seconds, 4), **stated)
        # Said at once, since a crash may keep the session from finishing.
        if not self._device and (device := devices.started_device()):
            self._device = device
            self._write_device(device)

    def _write_device(self, name: str, count: int | None = None) -> None:
        count = count or devices.gpu_count()
        self.journal.write("device", name=name, count=count, versions=devices.versions())

    def _final_device(self, may_start: bool) -> tuple[str, int | None]:
        name = self._device or devices.final_device(may_start)
        with contextlib.suppress(Exception):
            if name == devices.CPU and self._may_have_failed_in_child and (gpu := gpu_seen_by_a_child()):
                return gpu
        return name, None

    def pytest_sessionfinish(self, session: pytest.Session, exitstatus: int) -> None:
        ran_out = (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED, pytest.ExitCode.NO_TESTS_COLLECTED)
        self._was_stopped = exitstatus not in ran_out or bool(session.shouldfail or self._execution)
        with contextlib.suppress(Exception):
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

    def finish(self, may_start_device: bool = False, **facts: Any) -> None:
        with contextlib.suppress(Exception):
            self._write_device(*self._final_device(may_start_device))
            self.journal.write("finish", stopped=self._was_stopped, failed_hooks=failed_hooks, **facts)
        self.journal.close()


def _text(report: pytest.TestReport | pytest.CollectReport) -> str:
    if report.skipped:
        reason = report.longrepr[2] if isinstance(report.longrepr, tuple) else "it is expected to fail"
        return str(reason).removeprefix("Skipped: ") or "no reason given"
    return _ends_of(report.longreprtext)


def _omitted_traceback(item: pytest.Item, call: pytest.CallInfo[None]) -> str:
    """Return the short traceback if the chosen style shows none. It tells which assertion failed."""
    with contextlib.suppress(Exception):
        if call.excinfo and item.config.getoption("tbstyle") in ("line", "no"):
            return _ends_of(str(item._repr_failure_py(call.excinfo, style="short")))
    return ""


def _ends_of(text: str) -> str:
    return text if len(text) <= 2 * KEPT_TEXT else f"{text[:KEPT_TEXT]}\n{text[-KEPT_TEXT:]}"
