"""Defines what CI's files say, before anything is rerun."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from itertools import takewhile
from typing import Literal

from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import Conditions, Location, RandomState, StateChange

Kind = Literal["numeric", "device-fault", "out-of-memory", "crash", "timeout", "other"]
Framework = Literal["pytest", "unittest", "gtest", "ctest", "nextest", "catch2", "unknown"]


@dataclass(frozen=True, slots=True)
class Failure:
    """Holds what was read from the text of one failure, in CI or in a trial."""

    kind: Kind
    message: str = ""
    """A short excerpt for people."""
    exception: str | None = None
    """The last exception's class, without its module."""
    frames: tuple[Location, ...] = ()
    """The traceback's frames outside installed libraries, outermost first."""
    measurement: Measurement | None = None
    seeds: tuple[int, ...] = ()
    device: str | None = None
    """The device as the text gives it, such as `cuda:0`."""
    statement: str = ""
    """The source code at the last of `frames`, where the traceback shows it."""
    entry_of_child: Location | None = None
    """The first frame of a child process's traceback, if the text quotes one."""
    examples: tuple[str, ...] = ()
    """The calls that Hypothesis printed as falsifying."""
    repeatable_examples: tuple[str, ...] = ()
    """The same calls in the form that the probe takes, if they can be repeated."""


HIDDEN_ATTEMPT = Failure("other", "An attempt failed, and the retry left no trace of why.")


@dataclass(frozen=True, slots=True)
class ScanTrigger:
    """Says how a scan made a green test fail. That failure takes the place of CI's."""

    command: str | None = None
    seeds: range = range(0)
    """All the seeds that the scan gave the test, if one of them made it fail."""


@dataclass(frozen=True, slots=True)
class FailedTest:
    """Describes a test that failed in CI or in a scan, or passed only on a retry."""

    test: str
    """The node id, relative to the project's root, or `key` where the checkout has no such test."""
    key: str
    """`classname::name` as JUnit has it: the same with and without a checkout."""
    failure: Failure
    passed_on_retry: bool = False
    random_state: RandomState | None = None
    changes: tuple[StateChange, ...] = ()
    """What the record shows had changed, and was not undone, when the test began."""
    further_failures: tuple[Failure, ...] = ()
    """The failures of the test's other subtests, attempts and phases for which `failure` cannot stand."""
    in_one_attempt: tuple[Failure, ...] = ()
    """Every failure of one attempt, however alike, if several of its subtests and phases failed."""
    trigger: ScanTrigger | None = None
    attempts: int = 1
    """The number of attempts that failed, as far as a record shows."""
    parameters: str = ""
    """A digest of the test's parameters, where its id does not say what they were."""
    needs_its_worker: bool = False
    """Whether the test may depend on its xdist worker in a way that no variable gives a trial."""

    @property
    def repeatable_examples(self) -> tuple[str, ...]:
        """Return the falsifying examples, unless they are of another function, such as a nested one."""
        name = name_of(function_of(self.test))
        is_own = all(example.startswith(f"{name}(") for example in self.failure.examples)
        return self.failure.repeatable_examples if is_own else ()


@dataclass(frozen=True, slots=True)
class NearMiss:
    """Describes a passing test that used most of a tolerance."""

    test: str
    measurement: Measurement
    location: Location | None = None
    device: str | None = None


@dataclass(frozen=True, slots=True)
class Run:
    """Holds the tests of one JUnit file or, where a record tells them apart, of one process."""

    source: str
    """The file's path."""
    framework: Framework = "unknown"
    tests: Mapping[str, float] = field(default_factory=dict)
    """The seconds that each test took, in the order of execution as far as the file shows it."""
    skipped: frozenset[str] = frozenset()
    failures: tuple[FailedTest, ...] = ()
    ordered: bool = True
    """False where the file's order is known not to be the order of execution."""
    complete: bool = True
    """False where the file was cut off, or the process died."""
    device: str | None = None
    """The device's model, such as `NVIDIA H100`, or `CPU`."""
    runner_labels: tuple[str, ...] = ()
    leg: str = ""
    """The values of the CI job's matrix as a JSON object, if the job has a matrix."""
    rootdir: str = "."
    directory: str = "."
    """pytest's rootdir, and where it was started, both relative to the project's root."""
    options: tuple[str, ...] = ()
    """What is known of the test runner's command line."""
    period: tuple[float, float] | None = None
    """The times at which the tests began and ended."""
    warnings: tuple[str, ...] = ()
    recorded: bool = False
    """Whether a record gave the order and the fields below."""
    modules: tuple[str, ...] = ()
    versions: Mapping[str, str] = field(default_factory=dict)
    near_misses: tuple[NearMiss, ...] = ()
    conditions: Conditions | None = None
    worker_variables: Mapping[str, str] = field(default_factory=dict)
    """The variables that xdist gave the process, if the project reads them."""
    gpu_count: int | None = None
    rootdir_in_repository: str | None = None
    has_failed_import: bool = False
    """Whether the record shows a module that could not be imported. Only JUnit gives that as a failure."""
    ids_in_junit: Mapping[str, str] = field(default_factory=dict)
    """For each test whose file the record gave: the id that JUnit alone leads to, which several may share."""
    may_be_on_unnamed_gpu: bool = False
    """Whether `device` says CPU although the run may have had a GPU without a name."""
    failed_hooks: tuple[str, ...] = ()
    """What the recorder could not hook, and why."""
    probe_errors: tuple[str, ...] = ()
    """The other errors that the recorder suppressed. Only `--verbose` shows them."""

    @property
    def test_modules(self) -> tuple[str, ...]:
        """Return the test modules that the process imported, in order."""
        modules = self.modules if self.recorded else dict.fromkeys(map(module_of, self.tests))
        return tuple(module for module in modules if module.endswith(".py"))


@dataclass(frozen=True, slots=True)
class Case:
    """Holds one test's failure on one device, which is the unit that gets a finding."""

    failed: FailedTest
    run: Run
    passed_on: tuple[str, ...] = ()
    """The devices, or failing that the files, in which the same test passed."""

    @property
    def test(self) -> str:
        return self.failed.test

    @property
    def failure(self) -> Failure:
        return self.failed.failure

    @property
    def device(self) -> str | None:
        return self.run.device or self.failure.device

    @property
    def identity(self) -> tuple[str, str]:
        """Return a key that is equal for the same failure in several files.

        Where no file names its device, only the failure's text tells two devices apart.
        """
        return self.test, f"{self.failure.kind} {self.run.device or self.failure.message} {self.run.leg}"

    @property
    def scanned_seeds(self) -> range:
        return self.failed.trigger.seeds if self.failed.trigger else range(0)

    @property
    def earlier_tests(self) -> tuple[str, ...]:
        """Return the tests that ran before this one in its process, or may have."""
        tests = takewhile(self.test.__ne__, self.run.tests) if self.run.ordered else self.run.tests
        return tuple(
            test for test in tests if is_test(test) and test != self.test and test not in self.run.skipped
        )

    @property
    def earlier_seconds(self) -> float:
        return sum(self.run.tests[test] for test in self.earlier_tests)

    @property
    def recorded_suspects(self) -> tuple[str, ...]:
        """Return the test that first met this device fault, or else the tests that left a setting changed."""
        if self.failure.kind == "device-fault":
            first = next(failed for failed in self.run.failures if failed.failure.kind == "device-fault")
            if first.test != self.test and self.run.framework not in ("ctest", "nextest"):
                return (first.test,)
        setters = (change.set_by for change in self.failed.changes if change.value is not None)
        return tuple(dict.fromkeys(filter(None, setters)))

    @property
    def modules(self) -> tuple[str, ...]:
        """Return the test modules that its process imported, in order."""
        return self.run.test_modules

    @property
    def location(self) -> Location | None:
        """Return the line of the test's own module at which it failed, or else the innermost frame."""
        frames = self.failure.frames
        own = [frame for frame in frames if frame.is_in(module_of(self.test))]
        if own:
            return Location(module_of(self.test), own[-1].line)
        return frames[-1] if frames else None


@dataclass(frozen=True, slots=True)
class Target:
    """Tells a runner how and where to start a trial, and which failure the trial is about, if any."""

    run: Run
    case: Case | None = None
    """None where no test has failed, as in a scan."""

    @classmethod
    def of(cls, case: Case) -> "Target":
        return cls(case.run, case)

    @property
    def device(self) -> str | None:
        return self.case.device if self.case else self.run.device

    @property
    def has_timed_out(self) -> bool:
        """Return whether the failure is a timeout, so that a trial which hangs may only be repeating it."""
        return self.case is not None and self.case.failure.kind == "timeout"


@dataclass(frozen=True, slots=True)
class Results:
    """Holds all that was read from CI's files."""

    runs: tuple[Run, ...]
    cases: tuple[Case, ...]
    warnings: tuple[str, ...] = ()
    unread: tuple[str, ...] = ()
    """Files and patterns whose results are missing, wholly or in part."""


# The parameters in an id, as pytest and GoogleTest write them.
_PARAMETERS = re.compile(r"\[.*|/\d+$", re.S)


def is_test(name: str) -> bool:
    """Return whether the name is a test's id, and not the path of a module."""
    return "::" in name


def function_of(test: str) -> str:
    """Return a test's id without its parameters."""
    module, separator, name = test.partition("::")
    return module + separator + _PARAMETERS.sub("", name)


def module_of(test: str) -> str:
    return test.partition("::")[0]


def name_of(test: str) -> str:
    """Return a test's name with its parameters, or a module's file name."""
    path, bracket, parameters = test.partition("[")
    return (path.rpartition("::")[2] if "::" in path else path.rpartition("/")[2]) + bracket + parameters
