"""Reads a record as runs, one for each process, and joins them to the JUnit file that it belongs to."""

import posixpath
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import HIDDEN_ATTEMPT, FailedTest, Failure, NearMiss, Run
from flaky_numeric.probe.protocol import events
from flaky_numeric.probe.protocol.measurement import NEAR_MISS, badness
from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.probe.shared.devices import CPU
from flaky_numeric.probe.shared.thresholds import is_about_resources
from flaky_numeric.results.failed_comparison import measurement_of
from flaky_numeric.results.junit import STOPPED_EARLY, failures_unlike, if_several, worst_failure
from flaky_numeric.results.messages import read_failure
from flaky_numeric.results.node_ids import Names, junit_names, without_group

DIED = Failure("crash", "The process died while this test was running.")


@dataclass
class _Process:
    """Gathers the events of one pytest process into a `Run`."""

    names: Names
    patterns: Sequence[re.Pattern[str]]
    session: events.Session | None = None
    device: events.Device | None = None
    finished: bool = False
    stopped: bool = False
    has_failed_import: bool = False
    failed_hooks: tuple[str, ...] = ()
    probe_errors: tuple[str, ...] = ()
    running: events.Start | None = None
    ids_in_junit: dict[str, str] = field(default_factory=dict)
    modules: list[str] = field(default_factory=list)
    tests: dict[str, float] = field(default_factory=dict)
    skipped: set[str] = field(default_factory=set)
    failed: dict[str, FailedTest] = field(default_factory=dict)
    near_misses: list[NearMiss] = field(default_factory=list)
    last_changes: dict[str, StateChange] = field(default_factory=dict)
    worker_variables: Mapping[str, str] = field(default_factory=dict)

    def add(self, event: events.Event) -> None:
        match event:
            case events.Session():
                self.session = event
            case events.Import():
                self.modules.append(self._id(event.module, event.file))
                self._note(event.changes, self.modules[-1])
                self.has_failed_import |= event.status == "failed"
            case events.Start():
                self.running = event
            case events.End():
                self.running = None
                self._end(self._id(event.test, event.file), event)
            case events.Device():
                self.device = event
            case events.Finish():
                self.finished, self.stopped = True, event.stopped
                self.failed_hooks, self.probe_errors = event.failed_hooks, event.probe_errors

    def _id(self, nodeid: str, file: str) -> str:
        in_junit = self.names.id_of(*junit_names(nodeid))
        module = file and self.session and self.names.path_of(self.session.files_from, file)
        if not module:
            return in_junit
        _, separator, name = nodeid.partition("::")
        test = module + separator + without_group(name)
        self.ids_in_junit[test] = in_junit
        return test

    def _note(self, changes: Iterable[StateChange], culprit: str) -> None:
        self.last_changes.update({change.name: replace(change, set_by=culprit) for change in changes})

    def _end(self, test: str, end: events.End) -> None:
        self.tests[test] = end.seconds
        if end.failures:
            self._add_failure(test, end)
        elif test in self.failed:
            # A retry that was skipped has taken the failure out of the exit code too.
            self.failed[test] = replace(self.failed[test], passed_on_retry=True)
        elif end.skip:
            self.skipped.add(test)
        elif thin := [
            comparison
            for comparison in end.comparisons
            if NEAR_MISS <= (comparison.measurement.ratio or 0) < 1.1
        ]:
            thinnest = max(thin, key=lambda comparison: badness(comparison.measurement))
            self.near_misses.append(NearMiss(test, thinnest.measurement, thinnest.location))
        self._note(end.changes, test)

    def _add_failure(self, test: str, end: events.End) -> None:
        failures = [read_failure(text, patterns=self.patterns) for text in end.failures]
        failure = worst_failure(failures)
        further = failures_unlike(failure, failures)
        # The record has the figures that a bare `allclose` does not print.
        if badness(failure.measurement) < 0:
            failure = replace(failure, measurement=measurement_of(failure, end.comparisons))
        failure = replace(failure, seeds=failure.seeds or end.own_seeds)
        attempt = replace(
            self._failed(end, failure),
            random_state=end.random_state,
            further_failures=further,
            in_one_attempt=if_several(failures),
            parameters=end.parameters,
            needs_its_worker=end.needs_its_worker,
        )
        self.worker_variables = end.worker_variables
        earlier = self.failed.get(test)
        self.failed[test] = _of_both_attempts(earlier, attempt) if earlier else attempt
        self.skipped.discard(test)

    def _failed(self, event: events.Start | events.End, failure: Failure) -> FailedTest:
        test = self._id(event.test, event.file)
        changes = tuple(change for change in self.last_changes.values() if change.set_by != test)
        return FailedTest(test, "::".join(junit_names(event.test)), failure, changes=changes)

    def _folders(self) -> tuple[str, str]:
        """Return pytest's rootdir, and where it was started."""
        if self.session and self.ids_in_junit:
            directory = self.names.path_of(self.session.files_from) or "."
            return self.names.path_of(self.session.rootdir) or directory, directory
        rootdir = self.names.rootdir or "."
        directory = posixpath.normpath(
            posixpath.join(rootdir, self.session.directory if self.session else ".")
        )
        return rootdir, "." if directory.startswith(("..", "/")) else directory

    def run(self, source: str) -> Run:
        if self.running and not self.finished:
            died = self._failed(self.running, DIED)
            self.tests[died.test], self.failed[died.test] = 0.0, died
        device = self.device.name if self.device else None
        rootdir, directory = self._folders()
        return Run(
            source=source,
            framework="pytest",
            tests=self.tests,
            skipped=frozenset(self.skipped),
            failures=tuple(self.failed.values()),
            complete=self.finished,
            has_failed_import=self.has_failed_import,
            device=device,
            runner_labels=self.session.runner_labels if self.session else (),
            leg=self.session.leg if self.session else "",
            rootdir=rootdir,
            directory=directory,
            recorded=True,
            modules=tuple(self.modules),
            options=self.session.options if self.session else (),
            versions=self.device.versions if self.device else {},
            near_misses=tuple(replace(near, device=device) for near in self.near_misses),
            conditions=self.session.conditions if self.session else None,
            worker_variables=self.worker_variables,
            failed_hooks=self.failed_hooks,
            probe_errors=self.probe_errors,
            gpu_count=self.device.count if self.device else None,
            rootdir_in_repository=self.session.rootdir if self.session else None,
            ids_in_junit=self.ids_in_junit,
        )


def read_record(
    journal: Iterable[tuple[str, events.Event]],
    source: str,
    names: Names,
    patterns: Sequence[re.Pattern[str]],
) -> list[Run]:
    """Return a run for each process that ran tests, or the first process's run if none did."""
    processes: dict[str, _Process] = {}
    for name, event in journal:
        if name not in processes:
            processes[name] = _Process(names, patterns)
        processes[name].add(event)
    if not processes:
        raise UnusableInput("it holds no events")
    runs = [process.run(source) for process in processes.values()]
    runs = [_with_retries_elsewhere(run, runs) for run in runs]
    # xdist's workers also inherit the variables that the conftests have set in the first process.
    runs = [_upgraded(replace(run, conditions=runs[0].conditions)) for run in runs]
    if any(process.stopped for process in processes.values()):
        runs = [replace(run, warnings=(STOPPED_EARLY,)) for run in runs]
    return [run for run in runs if run.tests] or runs[:1]


def joined(junit: Run, recorded: Sequence[Run]) -> list[Run] | None:
    """Return the record's runs with JUnit's failures, or None if the two are not of the same session."""
    from_junit = {failed.test: failed for failed in junit.failures}
    in_junit = {test: run.ids_in_junit.get(test, test) for run in recorded for test in run.tests}
    ran, failures = set(in_junit.values()), [failed for run in recorded for failed in run.failures]
    failed_for_good = {in_junit[failed.test] for failed in failures if not failed.passed_on_retry}
    if junit.complete and (ran - junit.tests.keys() or failed_for_good - from_junit.keys()):
        return None
    if ran & {test for test, failed in from_junit.items() if not failed.passed_on_retry} - failed_for_good:
        return None
    # JUnit has merged the failures of tests that share a name.
    sharing = Counter(in_junit[test] for test in {failed.test for failed in failures})
    own = {name: failed for name, failed in from_junit.items() if sharing[name] == 1}
    runs = [
        replace(
            run,
            failures=tuple(
                _merge_readings(own.get(in_junit[failed.test]), failed) for failed in run.failures
            ),
            device=run.device or junit.device,
            period=junit.period,
            complete=junit.complete and not run.warnings,
        )
        for run in recorded
    ]
    # JUnit can have entries that the record lacks, such as modules that could not be collected.
    if rest := {test: seconds for test, seconds in junit.tests.items() if test not in ran}:
        first_process = recorded[0]
        runs.append(
            replace(
                junit,
                tests=rest,
                failures=tuple(failed for failed in junit.failures if failed.test in rest),
                warnings=(),
                leg=first_process.leg,
                runner_labels=first_process.runner_labels,
            )
        )
    return runs


def _of_both_attempts(earlier: FailedTest, later: FailedTest) -> FailedTest:
    """Keep the worse of two failed attempts with its inputs, and beside it the failures unlike it."""
    worse = earlier if worst_failure([earlier.failure, later.failure]) is earlier.failure else later
    failures = (
        failure for failed in (earlier, later) for failure in (failed.failure, *failed.further_failures)
    )
    return replace(
        worse,
        passed_on_retry=False,
        further_failures=failures_unlike(worse.failure, failures),
        in_one_attempt=max(earlier.in_one_attempt, later.in_one_attempt, key=len),
        attempts=earlier.attempts + 1,
    )


def _upgraded(run: Run) -> Run:
    """Mark the first release's records: they have no conditions, and say CPU for a GPU without a name."""
    is_in_doubt = run.conditions is None and run.device == CPU and bool({"hip", "cuda"} & run.versions.keys())
    return replace(run, may_be_on_unnamed_gpu=is_in_doubt)


def _with_retries_elsewhere(run: Run, runs: Sequence[Run]) -> Run:
    """Mark each test that took its worker down, and that another worker then passed."""

    def is_retried(failed: FailedTest) -> bool:
        return failed.failure is DIED and any(
            failed.test in other.tests
            and all(retry.test != failed.test or retry.passed_on_retry for retry in other.failures)
            for other in runs
            if other is not run
        )

    failures = (
        replace(failed, passed_on_retry=True) if is_retried(failed) else failed for failed in run.failures
    )
    return replace(run, failures=tuple(failures))


def _merge_readings(from_junit: FailedTest | None, recorded: FailedTest) -> FailedTest:
    """Merge two readings of a failure.

    JUnit has the output and the properties. The record has hidden attempts and unprinted figures.
    """
    if from_junit is None or from_junit.failure == HIDDEN_ATTEMPT:
        return recorded
    failure = replace(from_junit.failure, seeds=from_junit.failure.seeds or recorded.failure.seeds)
    if not failure.frames:
        failure = _with_traceback_of(recorded.failure, failure)
    if failure.kind == recorded.failure.kind and badness(failure.measurement) < 0:
        failure = replace(failure, measurement=recorded.failure.measurement or failure.measurement)
    # JUnit has only the last attempt.
    worst = worst_failure([failure, recorded.failure]) if recorded.attempts > 1 else failure
    attempts = (failure, *recorded.further_failures) if recorded.attempts > 1 else ()
    others = failures_unlike(worst, (*attempts, *from_junit.further_failures))
    return replace(recorded, failure=worst, key=from_junit.key, further_failures=others)


def _with_traceback_of(recorded: Failure, bare: Failure) -> Failure:
    """Complete what `--tb=line` or `--tb=no` left. The source tells an error from a timing or a count."""
    if not recorded.frames or recorded.message.partition("\n")[0] != bare.message.partition("\n")[0]:
        return bare
    # Only JUnit has the figures that the test printed.
    keeps_reading = bare.kind != "other" and not is_about_resources(recorded.statement)
    reading = bare if keeps_reading else recorded
    return replace(
        recorded, kind=reading.kind, measurement=reading.measurement, seeds=bare.seeds, device=bare.device
    )
