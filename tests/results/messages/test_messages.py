"""Tests reading the kind and the figures of a failure from its text."""

import math
import time
import unittest

import numpy
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from flaky_numeric.errors import UnusableInput
from flaky_numeric.probe.protocol.measurement import Measurement, worst_severity
from flaky_numeric.results import messages
from flaky_numeric.results.messages import freeform, read_failure
from flaky_numeric.results.messages.freeform import compile_patterns
from support.samples import NEAR_MISS

MEASURED_MESSAGES = {
    NEAR_MISS: {"max_abs": 3.1e-4, "atol": 2e-4, "mismatched": 580, "total": 1000},
    "Not equal to tolerance rtol=1e-05, atol=0\nMismatched elements: 1 / 2 (50%)\n"
    "Max absolute difference: 2.e-05\nMax relative difference: 2.e-05": {"max_abs": 2e-5, "ratio": 2},
    "AssertionError: cos_sim=0.98, expected >= 0.99": {"value": 0.98, "ratio": 2},
    "assert 0.0123 < 0.01": {"value": 0.0123, "bound": 0.01, "ratio": 1.23},
    "assert tensor(0.3000, device='cuda:1') <= 0.15": {"value": 0.3, "bound": 0.15, "ratio": 2},
    "assert np.float32(0.004) < 0.001": {"value": 0.004, "ratio": 4},
    "AssertionError: cosine too low\nassert 0.997 > 0.999": {"value": 0.997, "bound": 0.999, "ratio": 3},
    "AssertionError: SQNR too low\nassert 34.0 > 40.0": {"value": 34, "bound": 40, "ratio": 1.995},
    "AssertionError: 0.25 not less than 0.2": {"value": 0.25, "bound": 0.2},
    "AssertionError: gemm mismatch max_abs=0.031 tol=0.02": {"max_abs": 0.031, "ratio": 1.55},
    "k.cc:9\nThe difference between got and want is 0.003, which exceeds 1e-3, where\n"
    "got evaluates to 1.003,\nwant evaluates to 1, and\n1e-3 evaluates to 0.001.": {
        "max_abs": 0.003,
        "ratio": 3,
    },
    "thread 'norm' panicked at src/lib.rs:8:5:\nmax diff 0.004 exceeds tolerance 0.001": {"ratio": 4},
}
ADVICE = "\nCompile with `TORCH_USE_CUDA_DSA` to enable device-side assertions."
KINDS = {
    f"RuntimeError: CUDA error: out of memory{ADVICE}": "out-of-memory",
    f"RuntimeError: CUDA error: invalid device ordinal{ADVICE}": "other",
    f"RuntimeError: CUDA error: operation not permitted when stream is capturing{ADVICE}": "other",
    "RuntimeError: HIP error: invalid device function\nDevice-side assertion tracking was not on": "other",
    f"RuntimeError: CUDA error: device-side assert triggered{ADVICE}": "device-fault",
    "RuntimeError: 1 CUDA device-side assertion failures were found on GPU #0!": "device-fault",
    f"RuntimeError: CUDA error: misaligned address{ADVICE}": "device-fault",
    "XlaRuntimeError: RESOURCE_EXHAUSTED: Failed to allocate request for 1.00MiB": "out-of-memory",
    "RpcError: RESOURCE_EXHAUSTED: Received message larger than max": "other",
    "RuntimeError: cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED": "out-of-memory",
    "RuntimeError: HSA_STATUS_ERROR_OUT_OF_RESOURCES": "out-of-memory",
    "OutOfResources: out of resource: shared memory, Required: 294912, Hardware limit: 232448": "other",
    "ValueError: Free memory on startup is less than desired GPU memory utilization": "out-of-memory",
    "ValueError: No available memory for the cache blocks.": "out-of-memory",
    "assert torch.Size([2, 3]) == torch.Size([3, 2])": "other",
    "AssertionError: The values for attribute 'dtype' do not match: torch.float16 != torch.float32.": "other",
    "assert 3 == 4\n +  where 3 = len([1, 2, 3])": "other",
    "AssertionError: took 1.52 s, limit 1.0 s\nassert 1.52 < 1.0": "other",
    "AssertionError: peak memory 812.5 MB over budget\nassert 812.5 < 800.0": "other",
    "AssertionError: Scalars are not equal!\n\nExpected 4 but got 3.\nAbsolute difference: 1": "other",
    "assert 'Tensor-likes are not close!' in 'ok'": "other",
    "ValueError: max_error=-1.0 is not a valid setting": "other",
    "RuntimeError: CUDA error: device-side assert triggered": "device-fault",
    "RuntimeError: HIP error: an illegal memory access was encountered": "device-fault",
    "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB": "out-of-memory",
    "worker 'gw1' crashed while running 'test_a.py::test_a'": "crash",
    "Failed: Timeout >30.0s": "timeout",
}


def read_raised(check, *arguments, **options):
    with pytest.raises(AssertionError) as raised:
        check(*arguments, **options)
    return read_failure(f"AssertionError: {raised.value}").measurement


@pytest.mark.parametrize("text", MEASURED_MESSAGES, ids=lambda text: text[:40])
def test_figures_are_read(text):
    failure = read_failure(text)
    assert failure.kind == "numeric"
    assert {name: getattr(failure.measurement, name) for name in MEASURED_MESSAGES[text]} == pytest.approx(
        MEASURED_MESSAGES[text], rel=1e-3
    )


@pytest.mark.parametrize(
    ("check", "severity"), [("allclose(a, b)", "unmeasured"), ("isfinite(a).all()", "gross")]
)
def test_a_predicate_is_read_from_the_output_of_a_script(check, severity):
    output = (
        f'Traceback (most recent call last):\n  File "t.py", line 3\n    assert np.{check}\nAssertionError'
    )
    failure = read_failure("", "Failed", output)
    assert (failure.kind, worst_severity([failure.measurement])) == ("numeric", severity)


def test_the_last_reader_is_asked_before_allclose_is_taken_to_have_no_figures(monkeypatch):
    text = (
        "test_a.py:3: in test_a\n    assert np.allclose(a, b), why\nE   AssertionError: off\nE   assert False"
    )
    assert read_failure(text).kind == "numeric"
    monkeypatch.setattr(
        messages, "ASSERT_READERS", (*messages.ASSERT_READERS, lambda _: Measurement(ratio=3))
    )
    assert read_failure(text).measurement.ratio == 3


@pytest.mark.parametrize("text", KINDS, ids=lambda text: text[:40])
def test_these_are_not_numeric(text):
    failure = read_failure(text)
    assert (failure.kind, failure.measurement) == (KINDS[text], None)


def test_a_bare_allclose_is_numeric_and_gets_no_invented_figure():
    failure = read_failure(
        "assert False\n +  where False = <built-in method allclose of type object>(tensor([1.]), b)"
    )
    assert failure.kind == "numeric" and (failure.measurement is None or failure.measurement.ratio is None)


@pytest.mark.parametrize(
    ("source", "text", "kind"),
    [
        ("assert_close(a, b, msg='differs')", "AssertionError: differs", "numeric"),
        ("assert allclose(a, b), 'memory-efficient differs'", "assert False", "numeric"),
        ("self.assertTrue(max_diff < 1e-2)", "AssertionError: False is not true", "numeric"),
        ("gradcheck(f, x)", "GradcheckError: Jacobian mismatch for output 0", "numeric"),
        ("assert_array_almost_equal_nulp(a, b)", "AssertionError: Arrays are not equal to 1 ULP", "numeric"),
        ("assert t1 - t0 < 2.0", "assert (3.5 - 1.0) < 2.0", "other"),
        ("assert tokens_per_s >= 350", "assert 310.5 >= 350", "other"),
        ("assert len(rows) == approx(10, abs=1)", "assert 5 == 10 ± 1", "other"),
        ("assert_close(elapsed, 1.0)", "Scalars are not close!\nAbsolute difference: 0.5", "other"),
        ("assert_array_equal(a.shape, (2, 4))", "Arrays are not equal\nMax absolute difference: 1", "other"),
    ],
)
def test_the_failing_line_tells_the_kind(source, text, kind):
    said = "".join(f"E   {line}\n" for line in text.splitlines())
    assert read_failure(f"test_a.py:3: in test_a\n    {source}\n{said}").kind == kind


def test_seed_and_device_are_read_through_colour_codes():
    failure = read_failure(
        "\x1b[31mAssertionError: seed=1234\nassert tensor(0.3, device='cuda:1') < 0.1\x1b[0m"
    )
    assert (failure.seeds, failure.device, failure.measurement.value) == ((1234,), "cuda:1", 0.3)


def test_a_projects_own_pattern():
    patterns = compile_patterns([r"drift (?P<value>\S+) of (?P<bound>\S+)"])
    assert read_failure(
        "KernelError: drift 0.6 of 0.2", patterns=patterns
    ).measurement.ratio == pytest.approx(3)
    with pytest.raises(UnusableInput):
        compile_patterns(["("])


@given(st.integers(0, 2**31), st.integers(2, 300), st.floats(-6, 0), st.sampled_from([0, 1e-3, 1e-5]))
def test_what_torch_and_numpy_print_is_read_back(seed, size, exponent, rtol):
    generator, atol = numpy.random.default_rng(seed), 10**exponent / 50
    expected = generator.normal(size=size)
    actual = expected + generator.normal(size=size) * 10**exponent
    actual[0] = expected[0] + 3 * (atol + rtol * abs(expected[0]))
    ratios = abs(actual - expected) / (atol + rtol * abs(expected))
    for measured in (
        read_raised(
            torch.testing.assert_close, torch.tensor(actual), torch.tensor(expected), atol=atol, rtol=rtol
        ),
        read_raised(numpy.testing.assert_allclose, actual, expected, atol=atol, rtol=rtol),
    ):
        assert (measured.mismatched, measured.total) == ((ratios > 1).sum(), size)
        assert measured.max_abs == pytest.approx(abs(actual - expected)[ratios > 1].max(), rel=1e-3)
        assert measured.ratio >= ratios.max() * 0.999
        assert not measured.exact or measured.ratio == pytest.approx(ratios.max(), rel=1e-3)


def test_scalars_nan_and_unittest():
    assert read_raised(torch.testing.assert_close, 1.003, 1.0, atol=1e-3, rtol=0).ratio == pytest.approx(3)
    assert (
        read_raised(torch.testing.assert_close, torch.tensor([1, math.nan]), torch.ones(2)).severity
        == "gross"
    )
    assert read_raised(numpy.testing.assert_allclose, [1, math.nan], [1, 1]).severity == "gross"
    assert read_raised(unittest.TestCase().assertAlmostEqual, 1.003, 1, delta=1e-3).ratio == pytest.approx(3)


def figures_of(text):
    """Those that were read, without the ones that follow from them."""
    failure = read_failure(text)
    assert failure.kind == "numeric"
    read = {name: getattr(failure.measurement, name, None) for name in freeform.FIGURES}
    return {name: figure for name, figure in read.items() if figure is not None}


@pytest.mark.parametrize(
    "message", [None, lambda text: text.partition("\n")[2]], ids=["whole", "no headline"]
)
def test_float8_is_compared_bit_by_bit_and_gives_only_a_count(message):
    actual, expected = (torch.tensor([1.0, 2.0, last]).to(torch.float8_e4m3fn) for last in (3.0, 4.0))
    measured = read_raised(torch.testing.assert_close, actual, expected, atol=0, rtol=0, msg=message)
    assert (measured.mismatched, measured.total, measured.max_abs, measured.ratio) == (1, 3, None, None)


def test_quantized_tensors_have_a_headline_of_their_own():
    text = "AssertionError: Quantized tensor-likes are not 'equal'!\n\nMismatched elements: 2 / 8 (25.0%)"
    assert figures_of(text) == {"mismatched": 2, "total": 8}


AVERAGES = [
    "mean abs error: 0.002, max abs error: 0.04",
    "max abs error: 0.04, median abs error: 0.002",
    "Average absolute difference: 0.002\nMaximum absolute difference: 0.04",
    "avg. abs diff = 0.002; largest diff = 0.04",
    "mean relative error 0.5, max_diff=0.04",
    "mean abs error=0.002, max=0.04",
    "abs error: mean=0.002, p99=0.03, max=0.04",
    "abs error: max 0.04, min 0.0001",
    "abs_err_mean=0.002 abs_err_max=0.04",
    "MeanAbsErr=0.002 MaxAbsErr=0.04",
    "abs diff (min/mean/max): 0.0/0.002/0.04",
    "max/mean abs diff: 0.04 / 0.002",
    "abs error 0.002 (mean), 0.04 (max)",
    "abs error 0.002 on average, max abs error 0.04",
    "max abs error 0.04 (mean 0.002)",
    "Absolute error:\n  median: 0.002\n  max: 0.04\nOutput:\n  max: 7.5",
    "Difference: max: 0.01, abs: 0.04, mean abs error: 0.002.\nMax: 7.5, 7.5",
    "Difference: mean abs error: 0.002, abs: 0.04, max: -0.01",
    "error stats: mean=0.002 max=0.04",
    "mean |diff| = 0.002, max |diff| = 0.04",
    "mean: max diff 0.04",
    "max diff 0.04, reference max_abs=7.5",
    "first abs diff 0.02, max_abs=0.04",
]


@pytest.mark.parametrize("text", AVERAGES)
@pytest.mark.parametrize("layout", ["Given atol: 0.01.\n{}", "{}, atol=0.01"], ids=["above", "beside"])
def test_an_average_is_not_taken_for_the_largest_error(text, layout):
    assert figures_of("AssertionError: " + layout.format(text)) == {"max_abs": 0.04, "atol": 0.01}


@pytest.mark.parametrize(
    ("text", "figures"),
    [
        ("mean abs error 0.03 exceeds 0.01", {"value": 0.03, "bound": 0.01}),
        ("mean abs error=0.03 tol=0.01", {"value": 0.03, "bound": 0.01, "atol": 0.01}),
        ("rtol=0.01\nmedian relative error: 0.03", {"value": 0.03, "bound": 0.01, "rtol": 0.01}),
        ("atol: 0.01\nDifference: mean: 0.2, max: inf", {"max_abs": math.inf, "atol": 0.01}),
        ("outputs differ, mean abs error: 0.03", {}),
        ("rel err: mean 0.1, max 0.3\nabs err: mean 0.2, max 0.4", {"max_rel": 0.3, "max_abs": 0.4}),
        ("q: max diff 0.02 tol 0.01; k: max diff 0.3 tol 0.5", {"max_abs": 0.02, "atol": 0.01}),
    ],
)
def test_each_statistic_keeps_its_meaning(text, figures):
    assert figures_of(f"AssertionError: {text}") == figures


PANIC = "thread 'softmax' panicked at src/ops.rs:40:5:\nTensors are not approx eq:"


def position(index, relative, absolute):
    return (
        f"\n  => Position {index}: 1.5 != 1.75\n"
        f"     diff (rel = {relative}, abs = {absolute}), tol (rel = +1.00e-2, abs = +1.00e-3)"
    )


# The largest absolute difference is not the worst, because its element is large too.
POSITIONS = [
    position(0, "+1.20e-2", "+9.00e-1"),
    position(4, "+3.00e-2", "+6.00e-2"),
    position(9, 0.5, 0.002),
]
LISTS = {
    f"{PANIC}\n  => Position 1: 2 != 2.02 | difference 0.02 > tolerance 0.01"
    "\n  => Position 3: 1 != 1.04 | difference 0.04 > tolerance 0.01": {"max_abs": 0.04, "atol": 0.01},
    f"{PANIC}\n  => Position 1: 2 != 2.04\n"
    "     tol (abs = 1e-2, rel = 1e-3), diff (abs = 4e-2, rel = 2e-2)": {
        "max_abs": 0.04,
        "max_rel": 0.02,
        "atol": 0.01,
        "rtol": 0.001,
    },
    "AssertionError: 2 mismatches, atol=0.01\n[0, 1]: diff=0.02\n[3, 1]: diff=-0.04": {
        "max_abs": 0.04,
        "atol": 0.01,
        "mismatched": 2,
    },
    "AssertionError: max diff 0.09, atol=0.01\nindex 2: abs diff 0.02\n...": {"max_abs": 0.09, "atol": 0.01},
    "AssertionError: Number of mismatched elements: 7\n"
    "Mismatch at index (0, 2): a[(0, 2)] = 0.5, b[(0, 2)] = 0.75\n... and 6 more": {"mismatched": 7},
    "AssertionError: too far\nindex 2: abs diff 0.02\nassert 0.3 < 0.1": {
        "max_abs": 0.02,
        "value": 0.3,
        "bound": 0.1,
    },
}


@pytest.mark.parametrize("first", range(3))
def test_the_worst_position_counts_wherever_it_stands(first):
    text = PANIC + "".join(POSITIONS[first:] + POSITIONS[:first])
    assert figures_of(text) == {"max_abs": 0.06, "max_rel": 0.03, "atol": 0.001, "rtol": 0.01}
    measured = read_failure(text).measurement
    assert measured.ratio == pytest.approx(3) and measured.exact


@pytest.mark.parametrize("text", LISTS, ids=range(len(LISTS)))
def test_other_lists_of_positions(text):
    assert figures_of(text) == LISTS[text]


@pytest.mark.parametrize(
    ("end", "severity"),
    [
        ("\n0 more errors...", "near"),
        ("\n12 more errors...", "unmeasured"),
        ("\n      ...", "unmeasured"),
        (position(11, 0.9, 0.9) + "\n12 more errors...", "gross"),
        (position(11, "NaN", "NaN") + position(12, 0.02, 0.02), "gross"),
        (position(11, "NaN", "+inf"), "gross"),
        ("\n  => Position 11: NaN != 1.5", "gross"),
    ],
)
def test_a_list_is_a_near_miss_only_if_it_is_whole_and_finite(end, severity):
    assert read_failure(PANIC + "".join(POSITIONS) + end).measurement.severity == severity


@pytest.mark.parametrize(
    "text",
    [
        "AssertionError: token ids differ\n  index 3: 17 != 19\n  index 4: 5 != 6 (diff 1)",
        "AssertionError: latency differs\n  index 3: 1.5 != 2.5",
        "AssertionError: mean delta 1.5 ms",
        "AssertionError: total errors: 3, max errors: 2",
        "AssertionError: total diff 3",
        "RuntimeError: launch error: maximum is 1024",
        "RuntimeError: no such file\n  index 0: diff=0.001 tol=0.01",
    ],
)
def test_these_lists_and_averages_are_not_numeric(text):
    assert read_failure(text).kind == "other"


@pytest.mark.parametrize("unit", [POSITIONS[0], "mean/", "mean:\n", "max diff: 0.1, ", "maxabs"])
def test_reading_time_grows_with_the_text_and_no_faster(unit):
    def seconds(size):
        line = unit * (1_000 // len(unit)) + "\n"
        started = time.process_time()
        read_failure(PANIC + line * size)
        return time.process_time() - started

    assert seconds(80) < 40 * seconds(5) + 0.2


FRAGMENTS = [
    word for text in (*MEASURED_MESSAGES, *KINDS, *AVERAGES, *POSITIONS, *LISTS) for word in text.splitlines()
] + [
    "nan",
    "1e999",
    "-0",
    " ",
    "\n",
]


@given(st.lists(st.sampled_from(FRAGMENTS) | st.text(max_size=8), max_size=12).map("".join))
def test_any_text_gets_a_reading(text):
    failure = read_failure(text, text, text)
    assert failure.measurement is None or failure.kind == "numeric"


@pytest.mark.parametrize("unit", ["assert 0.1 < ", "9", "max_abs=", "tensor([", "E  \n"])
def test_a_huge_message_is_cut_to_an_excerpt(unit):
    assert len(read_failure(unit * (10**7 // len(unit))).message) < 5_000


@pytest.mark.parametrize(
    ("actual", "expected", "equal_nan", "severity"),
    [
        ([math.nan, 1], [0, 1], False, "gross"),
        ([math.nan, 1], [math.nan, 1], False, "gross"),
        ([math.inf, 1], [0, 1], False, "gross"),
        ([math.nan, 1], [math.nan, 2], True, "unmeasured"),
        ([-math.inf, 1], [-math.inf, 2], False, "unmeasured"),
    ],
)
@pytest.mark.parametrize("library", [numpy, torch])
def test_a_bare_allclose_can_show_a_nan_in_its_operands(library, actual, expected, equal_nan, severity):
    def check(actual, expected):
        assert library.allclose(actual, expected, equal_nan=equal_nan)

    operands = (library.asarray(values, dtype=library.float32) for values in (actual, expected))
    assert worst_severity([read_raised(check, *operands)]) == severity


@pytest.mark.parametrize("largest", ["Largest", "Greatest"])
def test_tolerances_on_lines_of_their_own_apply_together(largest):
    lines = [
        "E   AssertionError: The outputs differ.",
        "E   Mismatched elements: 9 / 4096",
        f"E   {largest} absolute difference: 0.03 (atol=0.02)",
        f"E   {largest} relative difference: 40.0 (rtol=1e-5)",
    ]
    found = read_failure("\n".join(lines)).measurement
    assert (found.ratio, found.exact) == (pytest.approx(1.5, rel=1e-3), False)


def test_a_message_of_several_lines_is_read_whole_under_tb_line():
    text = "E   AssertionError: Tensor-likes are not close!\n    \n    Mismatched elements: 1 / 9 (11.1%)\n"
    text += "    Greatest absolute difference: 0.003 at index (3,) (up to 0.002 allowed)\n"
    text += "    Greatest relative difference: 0.1 at index (3,) (up to 0 allowed)\n"
    assert read_failure(text).measurement.ratio == 1.5
