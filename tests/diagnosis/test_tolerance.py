"""Checks that a suggested bound is written in the terms of the assertion, and rounded to the safe side."""

import pytest

from flaky_numeric.diagnosis.tolerance import advise
from flaky_numeric.probe.protocol.measurement import Measurement

RATIOS = [0.5 + number / 200 for number in range(100)]


@pytest.mark.parametrize(
    ("bound", "suggested"),
    [
        ({"rule": "sum", "atol": 1.23e-3, "rtol": 0.0}, "atol=0.0025, rtol=0"),
        ({"rule": "max", "atol": 1.23e-3}, "± 0.0025"),
        ({"rule": "ceiling", "bound": 0.123}, "< 0.25"),
        ({"rule": "similarity", "bound": 0.9877}, "> 0.975"),
        ({"rule": "decibels", "bound": 30.0}, "> 23.9"),
        ({"rule": "floor", "bound": 5.15}, "> 2.5"),
    ],
)
def test_a_bound_that_allows_twice_the_error(bound, suggested):
    suggestion = advise(RATIOS, Measurement(ratio=2.0, **bound))
    assert (suggestion.bound, suggestion.factor) == (suggested, 2.0)
