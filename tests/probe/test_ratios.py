"""Telling a rounding tie from an element that is simply wrong."""

import numpy
import pytest
import torch

from flaky_numeric.probe import ratios

VALUES = numpy.random.default_rng(0).normal(size=(64, 64))
AT = (20, 37)


def skips_values(library, actual, expected):
    measure = ratios.of_tensors if library is torch else ratios.of_arrays
    return measure(library.asarray(actual), library.asarray(expected), 0, 1e-6, False)["skips_values"]


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize(
    "scales",
    [0.7, 0.5 + abs(VALUES[:, :1]), 0.5 + abs(VALUES[:1]), 0.5 + abs(VALUES[:, :4]).repeat(16, axis=1)],
    ids=["tensor", "row", "column", "block"],
)
def test_one_step_of_a_quantiser_skips_no_value(library, scales):
    steps = (VALUES / scales).round()
    tied = steps.copy()
    tied[AT] += 1
    assert skips_values(library, tied * scales, steps * scales) is False


@pytest.mark.parametrize("library", [numpy, torch])
def test_an_element_that_a_mask_dropped_does(library):
    actual, expected = VALUES.copy(), VALUES.copy()
    actual[AT], expected[AT] = 0, 1
    assert skips_values(library, actual, expected) is True


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize("expected", [VALUES[0, :3], VALUES * 1j, numpy.array(1.0)])
def test_few_or_complex_elements_do_not_tell(library, expected):
    assert skips_values(library, expected + 1, expected) is None
