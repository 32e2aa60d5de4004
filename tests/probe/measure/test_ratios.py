"""Tests how a rounding tie is told from an element that is simply wrong."""

import numpy
import pytest
import torch
from torch.overrides import TorchFunctionMode

from flaky_numeric.probe.measure import ratios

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
        actual, expected = ((values.float() * 0.037).to(dtype).float() for values in (tied, codes))
        assert off_grid(torch, actual, expected) is False


class Watching(TorchFunctionMode):
    """Notes the name of each of torch's functions that is called."""

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, types, args=(), kwargs=None):
        self.names.append(function.__name__)
        return function(*args, **(kwargs or {}))

    @property
    def host_reads(self):
        return sum(
            name in ("item", "tolist", "numpy", "__float__", "__int__", "__bool__") for name in self.names
        )


def test_a_large_passing_comparison_is_read_by_the_host_once():
    expected = torch.ones(8, ratios.CHUNK)
    actual = expected.clone()
    actual[5, 7] += 2**-11
    with Watching() as watching:
        figures = ratios.of_tensors(actual, expected, 0, 2**-10, False)
    assert (watching.host_reads, figures["ratio"], figures["total"]) == (1, 0.5, 8 * ratios.CHUNK)


def test_the_reads_of_a_failing_comparison_do_not_grow_with_its_size():
    def host_reads(rows):
        with Watching() as watching:
            ratios.of_tensors(torch.zeros(rows, ratios.CHUNK), torch.ones(rows, ratios.CHUNK), 0, 0.1, False)
        return watching.host_reads

    assert host_reads(8) == host_reads(2)


@pytest.mark.parametrize("library", [numpy, torch])
def test_misses_in_several_chunks_are_added_up(library):
    actual, expected = numpy.ones((4, ratios.CHUNK)), numpy.ones((4, ratios.CHUNK))
    actual[0, :3], actual[2, 5], actual[3, 0], expected[3, 0] = 1.25, 1.5, numpy.inf, numpy.inf
    measure = ratios.of_tensors if library is torch else ratios.of_arrays
    figures = measure(library.asarray(actual), library.asarray(expected), 0, 0.125, False)
    assert [figures[name] for name in ("mismatched", "non_finite", "ratio", "max_rel")] == [4, 0, 4, 0.5]


def test_packed_floats_are_never_cast():
    packed = torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    with Watching() as watching:
        assert ratios.of_tensors(packed, packed, 0, 0, False) is None
    assert "to" not in watching.names


def test_bytes_that_must_be_equal_are_no_floats():
    codes = torch.zeros(4, dtype=torch.int8)
    assert ratios.of_tensors(codes + 1, codes, 0, 0, False) is None
    assert ratios.of_tensors(codes + 2, codes, 0, 1, False)["ratio"] == 2


@pytest.mark.parametrize("library", [numpy, torch])
def test_the_typical_miss_is_of_the_finite_mismatches(library):
    errors = library.asarray([0, 1e-9, 1e-2, 1e4, numpy.nan])
    measure = ratios.of_tensors if library is torch else ratios.of_arrays
    for figures in (measure(errors, library.zeros(5), 0, 1e-6, False), ratios.of_errors(errors, 1e-6)):
        assert figures["typical_miss"] == pytest.approx(10, rel=1e-5)


@pytest.mark.parametrize("library", [numpy, torch])
@pytest.mark.parametrize("chunk", [4, 100])
@pytest.mark.parametrize(
    ("place", "error", "weight"), [(0, 1.0, 1), (11, 1.0, 2), (11, numpy.nan, 2), (0, 1.0009e-3, 1e-4)]
)
def test_a_miss_weighs_by_its_size_and_its_place(library, monkeypatch, chunk, place, error, weight):
    monkeypatch.setattr(ratios, "CHUNK", chunk)
    errors = library.zeros(12)
    errors[place] = error
    measure = ratios.of_tensors if library is torch else ratios.of_arrays
    for figures in (measure(errors, library.zeros(12), 0, 1e-3, False), ratios.of_errors(errors, 1e-3)):
        assert figures["miss_weight"] == pytest.approx(weight, rel=0.01)
