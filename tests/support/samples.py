"""Builds small results and findings."""

from dataclasses import replace
from xml.sax.saxutils import escape, quoteattr

from flaky_numeric.model.report import Drift, Edit, Experiment, Finding, Lines, Margin
from flaky_numeric.model.results import HIDDEN_ATTEMPT, Case, FailedTest
from flaky_numeric.probe.protocol.measurement import Measurement
from flaky_numeric.probe.protocol.records import Location, StateChange

NEAR_MISS = """AssertionError: Tensor-likes are not close!

Mismatched elements: 580 / 1000 (58.0%)
Greatest absolute difference: 0.00031 at index (3,) (up to 0.0002 allowed)
Greatest relative difference: 0.002 at index (7,) (up to 0 allowed)"""
GROSS_MISS = NEAR_MISS.replace("0.00031", "3.1").replace("0.002", "20")

HOSTILE = (
    "@everyone #1 GH-2 o/r#3 https://example.com/x www.example.com",
    "a | b \\| c ` d `` e ``` f",
    "</details><img src=x onerror=alert(1)> <!-- flaky-numeric:end --> -->",
    "[link](https://example.com) ![image](https://example.com/x.png) **bold** __init__",
    "line\n::error::injected\n##[error]injected\n```\n# Heading",
    "$(touch injected) `touch injected`; ' \" {{ 7*7 }} %0A \u202e",
)


def testcase(name, failure=None, classname="tests.test_mean", inside=""):
    if failure is not None:
        inside += f"<failure message={quoteattr(failure)}>{escape(failure)}</failure>"
    return (
        f'<testcase classname={quoteattr(classname)} name={quoteattr(name)} time="0.01">{inside}</testcase>'
    )


testcase.__test__ = False


def junit(*cases):
    suite = f'<testsuite name="pytest" tests="{len(cases)}">{"".join(cases)}</testsuite>'
    return f'<?xml version="1.0" encoding="utf-8"?><testsuites name="pytest tests">{suite}</testsuites>'


def flake(name="test_running_mean", **fields):
    measurement = Measurement(max_abs=3.1e-4, atol=2e-4, rtol=0, ratio=1.55, exact=True)
    finding = Finding(
        f"tests/test_mean.py::{name}",
        "numeric",
        "seed-sensitive",
        flaky=True,
        introduced=False,
        key=f"tests.test_mean::{name}",
        message=NEAR_MISS,
        location=Location("tests/test_mean.py", 9),
        measurement=measurement,
        severity="near",
        device="NVIDIA H100",
        trials=(Experiment("Alone", 3, 0, replace(measurement, max_abs=3.5e-8, ratio=1.75e-4)),),
        repro=f"pytest tests/test_mean.py::{name}",
    )
    return replace(finding, **fields)


def victim(name="test_running_mean", polluter="tests/test_half.py::test_half_layer", **fields):
    lead = StateChange("torch.default_dtype", "float16", polluter, Location("tests/test_half.py", 5), True)
    return flake(
        name, **{"verdict": "leaked-state", "predecessors": (polluter,), "leaked": (lead,), **fields}
    )


def bug(name="test_gemm", **fields):
    return flake(name, **{"verdict": "regression", "flaky": False, "introduced": True, **fields})


def risk(name="test_half_sum", **fields):
    return flake(name, **{"is_risk": True, "introduced": None, **fields})


def drift(name="test_rows", **fields):
    entry = Drift(
        f"tests/test_sums.py::{name}", Location("tests/test_sums.py", 8), 40, 0.3, 0.003, 6e-3, 6e-5
    )
    return replace(entry, **{"edit": Edit((Lines("sums.py", 5, 5),)), **fields})


def margin(name="test_thin", worst=0.9, **fields):
    entry = Margin(f"tests/test_sums.py::{name}", Location("tests/test_sums.py", 20), 4, worst, 0.8 * worst)
    return replace(entry, **fields)


def case_of(test, run):
    """Return a failure of which nothing is known but its test and its run."""
    return Case(FailedTest(test, test, HIDDEN_ATTEMPT), run)
