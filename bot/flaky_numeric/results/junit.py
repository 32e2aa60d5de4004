"""Reads one JUnit file, in any runner's dialect, as a `Run`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from pathlib import Path
from xml.etree.ElementTree import Element, ParseError

from junitparser import xunit2

from flaky_numeric.errors import UnusableInput
from flaky_numeric.model.results import HIDDEN_ATTEMPT, FailedTest, Failure, Framework, Run
from flaky_numeric.probe.protocol.journal import KEPT_FAILURES
from flaky_numeric.probe.protocol.measurement import badness, worst_severity
from flaky_numeric.results.messages import read_failure
from flaky_numeric.results.node_ids import Checkout, Names
from flaky_numeric.results.xml_stream import cases_and_properties

_FINAL = {"failure", "error"}
_FAILED = {*_FINAL, "flakyFailure", "flakyError", "rerunFailure", "rerunError"}
_DEVICE_PROPERTIES = {"device", "device_name", "gpu", "gpu_name", "accelerator"}
# A near miss must not hide a fault.
_GRAVITY = {"device-fault": 3, "crash": 2, "numeric": 1}
STOPPED_EARLY = "the tests were stopped before all had run"
# The time allowed for the hooks that run once the file is written.
_SECONDS_TO_FINISH = 1
_NATIVE = ("gtest", "ctest", "nextest", "catch2")
_SUBTEST = re.compile(r" [(\[].*", re.S)
_COUNT_OF_SUBTESTS = re.compile(r"contains \d+ failed subtests?")


def read_junit(
    path: Path,
    source: str,
    checkout: Checkout,
    patterns: Sequence[re.Pattern[str]] = (),
    has_record: bool = False,
) -> Run:
    """Read the file that messages call `source`. If it breaks off, return the tests before that."""
    reader = _Reader(Names(checkout, source), patterns, has_record)
    try:
        for element, ancestors in cases_and_properties(path):
            if element.tag == "testcase":
                reader.add(element, ancestors)
            else:
                reader.properties[element.get("name", "")] = element.get("value", "")
    except (ParseError, LookupError, ValueError) as error:
        # expat raises `LookupError` or `ValueError` for an encoding that it lacks.
        if not reader.tests:
            raise UnusableInput(f"it is not well-formed XML: {error}") from error
        warning = f"it breaks off ({error}); only the {len(reader.tests):,} tests before that were read"
        return replace(reader.run(source), complete=False, warnings=(warning,))
    return reader.run(source)


def worst_failure(failures: Sequence[Failure]) -> Failure:
    """Return the gravest failure of one test's subtests, attempts or phases. The first wins a tie."""
    return max(failures, key=lambda failure: (_GRAVITY.get(failure.kind, 0), badness(failure.measurement)))


def failures_unlike(worst: Failure, failures: Iterable[Failure]) -> tuple[Failure, ...]:
    """Return the failures that are unlike `worst` and unlike each other. Of two alike, the worse stays."""
    kept = [worst]
    for failure in sorted(failures, key=lambda failure: badness(failure.measurement), reverse=True):
        if not any(_are_alike(failure, other) for other in kept):
            kept.append(failure)
    return tuple(kept[1:])


def if_several(failures: Sequence[Failure]) -> tuple[Failure, ...]:
    """Return as many of one attempt's failures as a trial keeps, or none if it had only one."""
    return tuple(failures[:KEPT_FAILURES]) if len(failures) > 1 else ()


def _are_alike(one: Failure, other: Failure) -> bool:
    severities = {worst_severity([failure.measurement]) for failure in (one, other)}
    # A near miss cannot stand for a miss of unknown size, though it ranks above one.
    if one.kind != other.kind or ("unmeasured" in severities and len(severities) > 1):
        return False
    # Only near misses are alike wherever they are. A fixture's assertion is not the test's.
    return severities == {"near"} or one.frames[-1:] == other.frames[-1:]


@dataclass(frozen=True, slots=True)
class _FailedCase:
    """Holds what one `<testcase>` says of its failures."""

    attempts: dict[Element, Failure]
    device: str | None
    passed_on_retry: bool


class _Reader:
    """Gathers a file's test cases, one by one, into a `Run`."""

    def __init__(self, names: Names, patterns: Sequence[re.Pattern[str]], has_record: bool) -> None:
        self.tests: dict[str, float] = {}
        self.properties: dict[str, str] = {}
        self._names, self._patterns, self._has_record = names, patterns, has_record
        self._framework: Framework = "unknown"
        self._ordered = True
        self._was_stopped = False
        self._options: tuple[str, ...] = ()
        self._suite: Element | None = None
        self._skipped: set[str] = set()
        self._failed: dict[str, FailedTest] = {}
        self._final_failures: dict[str, list[Failure]] = {}
        self._repeated: dict[str, str] = {}
        self._declared_but_unseen = 0

    def add(self, element: Element, ancestors: list[Element]) -> None:
        if ancestors[-1] is not self._suite:
            self._begin_suite(element, ancestors)
        classname, name = element.get("classname", ""), element.get("name", "")
        # pytest writes a nameless case for a test that was interrupted.
        if self._framework == "pytest" and not (classname or name):
            self._was_stopped = True
            return
        if self._framework == "unittest":
            name = _SUBTEST.sub("", name)
        key, failed = f"{classname}::{name}", self._failed_case(element)
        if self._framework in _NATIVE:
            test = key
        elif failed and self._framework == "pytest" and not self._has_record:
            test = self._names.id_of_failing(classname, name, next(iter(failed.attempts.values())))
        else:
            test = self._names.id_of(classname, name)
        self._declared_but_unseen -= 1
        if test in self.tests:
            self._repeated[test] = key
        self.tests[test] = _seconds(element.get("time", ""))
        if element.get("status") in ("notrun", "disabled"):
            self._skipped.add(test)
        elif failed:
            self._add_failures(test, key, failed)
        elif len(element) and _parsed(element).is_skipped:
            self._skipped.add(test)

    def _begin_suite(self, case: Element, ancestors: list[Element]) -> None:
        self._suite = ancestors[-1]
        declared = self._suite.get("tests", "")
        self._declared_but_unseen += int(declared) if declared.isdecimal() and len(declared) < 10 else 0
        self._framework = _framework(ancestors[0], self._suite, case)
        if (seed := ancestors[0].get("random_seed", "")).isdecimal():
            self._options = ("--gtest_shuffle", f"--gtest_random_seed={seed}")
        self._ordered &= self._framework not in ("ctest", "catch2") and not self._options

    def _failed_case(self, element: Element) -> _FailedCase | None:
        """Read each failed attempt of a test case, or return None if there is none."""
        if not (attempts := [child for child in element if child.tag in _FAILED]):
            return None
        case, properties = _parsed(element), _properties_of(element)
        stated = " ".join(f"{name}={value}" for name, value in (self.properties | properties).items())
        output = "\n".join([stated, case.system_out or "", case.system_err or ""])
        causes = [attempt for attempt in attempts if not _only_counts_subtests(attempt)]
        failures = {attempt: self._read(attempt, output) for attempt in causes or attempts}
        return _FailedCase(failures, _device(properties), not (case.is_failure or case.is_error))

    def _add_failures(self, test: str, key: str, case: _FailedCase) -> None:
        failures = list(case.attempts.values())
        final = self._final_failures.setdefault(test, [])
        final += (
            failure
            for attempt, failure in case.attempts.items()
            if attempt.tag in _FINAL and not _only_counts_subtests(attempt)
        )
        if earlier := self._failed.get(test):
            failures = [earlier.failure, *earlier.further_failures, *failures]
        worst = worst_failure(failures)
        self._failed[test] = FailedTest(
            test,
            key,
            replace(worst, device=case.device or worst.device),
            passed_on_retry=case.passed_on_retry,
            further_failures=failures_unlike(worst, failures),
            in_one_attempt=if_several(final),
        )

    def _read(self, attempt: Element, output: str) -> Failure:
        # A retry holds its own trace and output.
        body = attempt.text or ""
        text = body.strip("\n") if body.strip() else attempt.findtext("stackTrace", "")
        own_output = attempt.findtext("system-out", "") + attempt.findtext("system-err", "")
        message = attempt.get("message") or attempt.get("type", "")
        return read_failure(text, message, f"{output}\n{own_output}", self._patterns)

    def run(self, source: str) -> Run:
        framework = "pytest" if self._framework == "unknown" and self._names.rootdir else self._framework
        failed, rootdir = dict(self._failed), self._names.rootdir or "."
        # pytest-rerunfailures writes a failed attempt as one more pass, and leaves it out of the count.
        if framework == "pytest" and self._declared_but_unseen < 0:
            for test, key in self._repeated.items():
                if test not in self._skipped:
                    failed.setdefault(test, FailedTest(test, key, HIDDEN_ATTEMPT, passed_on_retry=True))
        return Run(
            source=source,
            framework=framework,
            # unittest runs its tests by name, and writes them by outcome.
            tests=dict(sorted(self.tests.items())) if framework == "unittest" else self.tests,
            skipped=frozenset(self._skipped - failed.keys()),
            failures=tuple(failed.values()),
            ordered=self._ordered,
            complete=not self._was_stopped,
            warnings=(STOPPED_EARLY,) if self._was_stopped else (),
            options=self._options,
            period=_period(self._suite) if framework == "pytest" and self._suite is not None else None,
            device=_device(self.properties),
            rootdir=rootdir,
            directory=rootdir if source.startswith(rootdir + "/") else ".",
        )


def _parsed(element: Element) -> xunit2.TestCase:
    return xunit2.TestCase.fromelem(element)  # type: ignore[no-untyped-call, no-any-return]


def _properties_of(case: Element) -> dict[str, str]:
    return {element.get("name", ""): element.get("value", "") for element in case.iter("property")}


def _only_counts_subtests(attempt: Element) -> bool:
    return bool(_COUNT_OF_SUBTESTS.fullmatch(attempt.get("message", "")))


def _framework(root: Element, suite: Element, case: Element) -> Framework:
    if "result" in case.attrib:
        return "gtest"
    if "uuid" in root.attrib:
        return "nextest"
    if "status" in case.attrib:
        return "ctest" if root is suite else "catch2"
    if re.search(r"-\d{14}$", suite.get("name", "")):
        return "unittest"
    return "pytest" if "pytest" in (suite.get("name"), root.get("name", "").partition(" ")[0]) else "unknown"


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        return 0.0
    return seconds if 0 < seconds < 1e9 else 0.0


def _period(suite: Element) -> tuple[float, float] | None:
    """Return when the suite's tests began and ended."""
    try:
        began = datetime.fromisoformat(suite.get("timestamp", "")).timestamp()
    except (ValueError, OverflowError):
        return None
    return began, began + _seconds(suite.get("time", "")) + _SECONDS_TO_FINISH


def _device(properties: dict[str, str]) -> str | None:
    return next((value for name, value in properties.items() if name.lower() in _DEVICE_PROPERTIES), None)
