"""Journals a trial: what its victims measured and drew, and what the process cost."""

import gc
import os
import sys
import time
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest

from .. import project_hooks, settings
from ..files.provenance import Provenance
from ..import_hooks import seconds_importing
from ..measure import going_on
from ..measure.last_check import Checks, Place
from ..parameters import are_spelled_out, digests_of
from ..protocol import events
from ..protocol.journal import FORMAT, KEPT_FAILURES, Journal
from ..protocol.plan import CAPTURED, PLAN, PRELOADABLE, SPOILT_FORK, TEMPORARY, Plan, Request, read_plan
from ..protocol.records import Location
from ..rng import examples, generators, restores
from ..rng.seeding import Seeding, has_unreached_library
from ..shared import conditions, devices
from ..shared.paths import is_test_code
from ..subprocesses.gpu_name import Children
from ..subprocesses.parent import ChildResults
from ..suppressed import install_hook, reported
from ..watcher import Execution, Watcher, Wrapper
from . import isolation, output, server
from .listing import id_from
from .missing_options import likely_options, project_options
from .preloading import ImportedLibraries

_POLL_SECONDS = 0.005


class TrialWatcher(Watcher):
    """Journals a trial. On its own, it lets the command line choose and order the tests."""

    def __init__(self, plan: Plan) -> None:
        super().__init__(Journal(Path(plan.journal), "main"), plan.root)
        self.plan, self.victims = plan, frozenset(plan.request.victims)
        self.request: Request = plan.request
        """The plan's request, or the part of it that is being run."""
        self.summary = events.Finish()
        """The session's last event, as far as it is known yet."""
        self._parent = os.getppid()
        self._variables = settings.variables()
        self._conditions = conditions.at_start()
        self._provenance = Provenance(plan)
        self._seeding: Seeding | None = None
        self._seed: int | None = None
        self._child_results: ChildResults | None = None
        self._children_of_victim = Children()
        self._libraries = ImportedLibraries() if plan.lists_libraries else None
        self._started = time.monotonic()
        self._thresholds = gc.get_threshold()
        # Imports make millions of objects that all stay, so collecting garbage meanwhile only takes time.
        gc.set_threshold(0)

    def name_of(self, node: pytest.Item | pytest.Collector) -> str:
        name = id_from(self.root, node)
        return self.plan.renamed.get(name, name)

    def _is_test_code(self, filename: str) -> bool:
        path = self.relative(filename)
        return path in self.plan.modules or is_test_code(path)

    def is_examined(self, item: pytest.Item) -> bool:
        return self.name_of(item) in self.victims

    def note_failure(self, item: pytest.Item, call: pytest.CallInfo[None], execution: Execution) -> None:
        # Unless a comparison missed here, the assertion may only pass on how a child process ended.
        if not self.is_examined(item) or (
            self._children_of_victim.have_run and not execution.collector.has_just_missed
        ):
            return
        with reported("finding the check that failed"):
            places = self._checks_of(item).places_of(call.excinfo.value) if call.excinfo else []
            if places is not None:
                execution.checks.append(places + execution.collector.refusing_helpers)

    def _checks_of(self, item: pytest.Item) -> Checks:
        return Checks(str(item.path), self._is_test_code, hasattr(item, "addSubTest"))

    def _locations(self, places: Iterable[Place]) -> tuple[Location, ...]:
        return tuple(Location(self.relative(path), line) for path, line in dict.fromkeys(places))

    def _stretches(self, execution: Execution) -> Iterator[events.Stretch]:
        """Yield the stretches of a run that went on after the failure which it ended with."""
        stretches = going_on.active.stretches if going_on.active and execution.failures else []
        if stretches:
            # Only the whole traceback has the decorators, which did not go on.
            stretches[0].places = [place for check in execution.checks for place in check]
            if len(execution.checks) != len(execution.failures):
                stretches[0].places = None
        for stretch in stretches:
            unfinished = (place for place in stretch.places or () if place not in stretch.resumed)
            yield events.Stretch(
                stretch.collector.comparisons(True, self.relative),
                stretch.failure,
                None if stretch.places is None else self._locations(unfinished),
            )

    def observe(self, item: pytest.Item, execution: Execution) -> events.End:
        if not self.is_examined(item):
            return events.End(self.name_of(item), execution.seconds)
        end = self.observe_victim(item, execution)
        return self._child_results.end(end, bool(execution.failures)) if self._child_results else end

    def observe_victim(self, item: pytest.Item, execution: Execution) -> events.End:
        """Begin a victim's event with what it did in this process, leaving out its child processes."""
        try:
            # A fault arrives late, and would otherwise be lost with the process.
            if devices.has_context():
                sys.modules["torch"].cuda.synchronize()
        except RuntimeError as error:
            execution.failures.append(f"RuntimeError: {error}")
        return replace(
            super().observe(item, execution),
            failed_in_checks=0 < len(execution.failures) == len(execution.checks) <= KEPT_FAILURES,
            failed_subtests=tuple(execution.failed_subtests),
            stack=self._locations(place for check in execution.checks for place in check),
            stretches=tuple(self._stretches(execution)),
            drew=restores.drawn_since(execution.random_state),
            output=execution.output,
            has_unswept_randomness=not self._child_results or has_unreached_library(self._seeding),
        )

    def before(self, item: pytest.Item) -> None:
        if self.is_examined(item):
            install_hook("child processes", self._follow, item)
            self._children_of_victim = Children()
        going_on.active = None
        if self.is_examined(item) and self.request.goes_on:
            going_on.active = going_on.Continuation(self._checks_of(item), partial(_short_traceback, item))
        restores.begin(self._start_of_victim if self.is_examined(item) else None)
        if not self.plan.stores_examples:
            examples.store_none(getattr(item, "obj", None))

    def _start_of_victim(self) -> generators.RawState | None:
        return self._execution.random_state if self._execution else None

    def _follow(self, item: pytest.Item) -> None:
        seeding = self._seeding if self.plan.request.sets_seeds else None
        self._child_results = self._child_results or ChildResults(self.plan, seeding)
        self._child_results.begin(str(item.path), self._seed)

    @pytest.hookimpl(hookwrapper=True, specname="pytest_make_collect_report")
    def pytest_note_ids(self, collector: pytest.Collector) -> Wrapper:
        """Journal the victims that are missing, and the parameters of their functions.

        This is done here, since pytest gives up before it lists the tests if one that was named is missing.
        """
        outcome = yield
        with reported("guessing the options that a missing test needs"):
            ids = [self.name_of(node) for node in outcome.get_result().result]
            functions = {name.partition("[")[0] for name in ids}
            for test in self.victims.difference(ids):
                if test.partition("[")[0] in functions:
                    options = likely_options(test, ids, project_options(collector.config))
                    self.journal.write(events.Missing(test, tuple(options)))
        with reported("describing the tests' parameters"):
            self._note_parameters(outcome.get_result().result)

    def _note_parameters(self, nodes: Iterable[pytest.Item | pytest.Collector]) -> None:
        """Journal the parameters of the victims' functions, unless the ids say what they are."""
        found: dict[str, dict[str, dict[str, object]]] = {test.partition("[")[0]: {} for test in self.victims}
        for node in nodes:
            name, callspec = id_from(self.root, node), getattr(node, "callspec", None)
            if callspec and (function := name.partition("[")[0]) in found:
                found[function][name] = callspec.params
        for function, tests in found.items():
            if not all(
                are_spelled_out(params, name.removeprefix(function)) for name, params in tests.items()
            ):
                self.journal.write(events.Parameters(function, digests_of(tests, self.root)))

    def prepare(self, config: pytest.Config) -> None:
        """Give a subclass its turn once the conftests are imported, and before pytest configures itself."""

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Wrapper:
        flags = isolation.neutralising_flags(config)
        config.option.tbstyle = "short"
        self.prepare(config)
        isolation.keep_to(Path(self.plan.journal).with_name(TEMPORARY), config)
        if devices.is_spoilt_fork():
            os._exit(SPOILT_FORK)
        with reported("keeping the captured output in files"):
            output.keep_in(Path(self.plan.journal).with_name(CAPTURED), config)
        if self.plan.wait_for and project_hooks.acts_around_session(config):
            self._wait_for(Path(self.plan.wait_for))
        self.journal.write(events.Session(FORMAT, tuple(flags), conditions=self._conditions))
        yield
        summary = replace(
            self.summary,
            preloadable=tuple(name for name in PRELOADABLE if "-packages" in repr(sys.modules.get(name))),
            test_seconds=time.monotonic() - self._started,
        )
        self.finish(self._provenance.finish(summary), may_start_device=self.plan.expects_gpu)

    def pytest_collection_finish(self) -> None:
        self.summary = events.Finish(
            drew_on_import=frozenset(generators.drawn_from()),
            moved_variables=settings.variables() != self._variables,
            import_seconds=time.monotonic() - self._started - seconds_importing.get("torch", 0),
            libraries=tuple(self._libraries.finish()) if self._libraries else (),
            holds_gpu_after_imports=devices.holds_gpu_memory(),
        )
        if self.plan.wait_for:
            self._wait_for(Path(self.plan.wait_for))
        if self.summary.holds_gpu_after_imports:
            gc.collect()
        gc.freeze()
        gc.set_threshold(*self._thresholds)
        self._started = time.monotonic()

    def _wait_for(self, signal: Path) -> None:
        """Wait until the file `signal` lets a process that was started ahead run its tests."""
        server.preload(name for name in self.plan.preload if name.partition(".")[0] in sys.modules)
        started, holds_gpu = time.monotonic(), devices.holds_gpu_memory()
        while not signal.exists():
            # The trial that is running may need all of the GPU's memory.
            if holds_gpu or os.getppid() != self._parent:
                os._exit(0)
            time.sleep(_POLL_SECONDS)
        self._started += time.monotonic() - started
        # What the tests are to be given may have been decided only while the process waited.
        self.plan = read_plan(str(signal.with_name(PLAN)))
        self.request = self.plan.request

    @pytest.hookimpl(tryfirst=True)
    def pytest_unconfigure(self) -> None:
        # The results are written. Collecting torch's objects on the way out would take most of a second.
        gc.freeze()


def _short_traceback(item: pytest.Item, error: BaseException) -> str:
    return str(item._repr_failure_py(pytest.ExceptionInfo.from_exception(error), style="short"))
