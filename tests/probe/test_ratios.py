"""Telling a rounding tie from an element that is simply wrong."""

import numpy
import pytest
import torch

from flaky_numeric.probe import ratios

VALUES = numpy.random.default_rng(0).normal(size=(64, 64))
AT = (20, 37)


def off_grid(library, actual, expected):
    measure = ratios.of_tensors if library is torch else ratios.of_arrays
    return measure(library.asarray(actual), library.asarray(expected), 0, 1e-6, False)["off_grid"]


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize(
    "scales",
    [0.7, 0.5 + abs(VALUES[:, :1]), 0.5 + abs(VALUES[:1]), 0.5 + abs(VALUES[:, :4]).repeat(16, axis=1)],
    ids=["tensor", "row", "column", "block"],
)
def test_one_step_of_a_quantiser_is_on_the_grid(library, scales):
    steps = (VALUES / scales).round()
    tied = steps.copy()
    tied[AT] += 1
    assert off_grid(library, tied * scales, steps * scales) is False


@pytest.mark.parametrize("library", [numpy, torch])
def test_an_element_that_a_mask_dropped_is_not(library):
    actual, expected = VALUES.copy(), VALUES.copy()
    actual[AT], expected[AT] = 0, 1
    assert off_grid(library, actual, expected) is True


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize("expected", [VALUES[0, :3], VALUES * 1j, numpy.array(1.0)])
def test_few_or_complex_elements_do_not_tell(library, expected):
    assert off_grid(library, expected + 1, expected) is None


@pytest.mark.parametrize("library", [numpy, torch])
def test_a_small_miss_among_continuous_values_is_not(library):
    actual, expected = VALUES.copy(), VALUES.copy()
    expected[AT], actual[AT] = 0.5, 0.503
    assert off_grid(library, actual, expected) is True


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.bfloat16])
@pytest.mark.parametrize("is_integer", [True, False], ids=["int8", "fp8"])
def test_a_step_that_was_scaled_in_a_narrow_type_is_on_the_grid(dtype, is_integer):
    scaled = torch.asarray(VALUES * 12).float()
    codes = scaled.round().to(torch.int8) if is_integer else scaled.to(torch.float8_e4m3fn)
    for row in range(64):
        tied = codes.clone()
        tied.view(torch.int8)[row, row] += 1
        actual, expected = ((each.float() * 0.037).to(dtype).float() for each in (tied, codes))
        assert off_grid(torch, actual, expected) is False
