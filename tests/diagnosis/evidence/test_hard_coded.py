"""Tests how strong the signs are that a check's expected values were copied from one seed's run."""

import pytest

from flaky_numeric.diagnosis.evidence.hard_coded import HardCoded, hard_coded
from flaky_numeric.probe.protocol.measurement import Measurement


def figures(ratio, scale):
    return Measurement(ratio * 1e-3, atol=1e-3, rtol=0, ratio=ratio, exact=True, scale=scale)


@pytest.mark.parametrize(
    ("scale", "others", "expected"),
    [
        (2.37, [(500, 2.37)] * 4, HardCoded.SURELY),
        (2.37, [(500, 2.37)] * 3 + [(0.5, 2.37)], HardCoded.PERHAPS),
        (2.37, [(500, 2.37), (500, 7.1)], HardCoded.NO),
        (2.37, [(0.5, 2.37)] * 3 + [(1.5, 2.37)], HardCoded.NO),
        (1, [(500, 1)] * 4, HardCoded.PERHAPS),
        (None, [(1.5, None)] * 3 + [(0.5, None)], HardCoded.NO),
    ],
    ids=["all fail", "one passes", "another reference", "most pass", "an identity", "a plain threshold"],
)
def test_the_signs(scale, others, expected):
    assert hard_coded(figures(0.5, scale), [figures(*other) for other in others]) is expected
