"""Tests how the severity of a miss follows from its figures."""

import math

import pytest

from flaky_numeric.probe.protocol.measurement import Measurement, worst_severity


@pytest.mark.parametrize(
    ("measurement", "severity"),
    [
        (Measurement(), "unmeasured"),
        (Measurement(ratio=10, rtol=1e-5), "near"),
        (Measurement(ratio=10.5, rtol=1e-5), "gross"),
        (Measurement(ratio=3, rtol=0.05), "near"),
        (Measurement(ratio=4, rtol=0.05), "gross"),
        (Measurement(ratio=4, atol=0.1, scale=1.0), "gross"),
        (Measurement(ratio=4, atol=0.1, scale=100.0), "near"),
        (Measurement(ratio=4, value=0.6, bound=0.15, rule="ceiling"), "gross"),
        (Measurement(ratio=4, value=0.996, bound=0.999, rule="similarity"), "near"),
        (Measurement(ratio=25_000, mismatched=1, total=1000), "sparse"),
        (Measurement(ratio=25_000, mismatched=2, total=1000), "gross"),
        (Measurement(ratio=1.1, max_abs=math.nan, mismatched=1, total=10**6), "gross"),
        (Measurement(ratio=1.1, non_finite=1), "gross"),
    ],
)
def test_severity(measurement, severity):
    assert measurement.severity == severity


def test_the_worst_severity_of_all_runs_counts():
    assert worst_severity([None, Measurement(ratio=2), Measurement(ratio=200)]) == "gross"
    assert worst_severity([None, Measurement()]) == "unmeasured"
