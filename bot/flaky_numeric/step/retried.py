"""Finds the failed attempts that a retry keeps out of a test runner's exit code."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from xml.etree.ElementTree import Element

_FAILED_ATTEMPTS = ("flakyFailure", "flakyError", "rerunFailure", "rerunError")


def is_retried_in_record(events: Iterable[Mapping[str, str]]) -> bool:
    """Looks for a test that began again after it had failed, or after its process had died."""
    failed: set[str] = set()
    running: dict[str, str] = {}
    repeated: set[str] = set()
    begun: set[str] = set()
    for event in events:
        if event.get("event") == "start":
            (repeated if event["test"] in begun else begun).add(event["test"])
            running[event["process"]] = event["test"]
        elif event.get("event") == "end":
            running.pop(event["process"], None)
            failed.update([event["test"]] if event.get("failures") else [])
    return not repeated.isdisjoint({*failed, *running.values()})


def is_retried_in_junit(root: Element) -> bool:
    """Reads the same signs as `results/junit.py`, which needs libraries that are not installed yet."""
    if any(element.tag in _FAILED_ATTEMPTS for element in root.iter()):
        return True
    return any(map(_has_uncounted_repeats, root.iter("testsuite")))


def _has_uncounted_repeats(suite: Element) -> bool:
    """Knows pytest-rerunfailures, which writes a failed attempt as one more pass that it does not count."""
    names = [(case.get("classname"), case.get("name")) for case in suite.findall("testcase")]
    declared = suite.get("tests", "")
    return declared.isdecimal() and len(declared) < 10 and max(int(declared), len(set(names))) < len(names)
