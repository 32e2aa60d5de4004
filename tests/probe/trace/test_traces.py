"""Tests the tracers, the memory fill and the locator on real torch. Each runs its cases in one process."""

from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.locate.operation import first_difference
from flaky_numeric.diagnosis.locate.precision import reading_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.traces import Trace
from flaky_numeric.probe.trace.tied_indices import is_tie
from support.projects import Project
from support.running import attempts_by_name, trials_in

KERNELS = """
    import random
    import torch

    def sums(x):
        return x.float().sum(0).to(x.dtype)

    def narrow_sums(x):
        total = torch.zeros_like(x[0])
        for row in x:
            total += row
        return total

    def unseen_sums(x, scale=1.0):
        out = torch.empty_like(x[0])
        out.numpy()[:] = x.numpy().astype("float32").sum(0) * scale
        return out

    def sums_naive(x):
        return narrow_sums(x)

    def gelu(x):
        return torch.nn.functional.gelu(x, approximate="tanh")

    def softplus(x):
        return (1 + x.float().exp()).log().masked_fill(x < -6, 0).to(x.dtype)

    class Square(torch.autograd.Function):
        @staticmethod
        def forward(context, x):
            context.save_for_backward(x)
            return x * x

        @staticmethod
        def backward(context, upstream):
            return 2.01 * context.saved_tensors[0] * upstream

    def atomics(x):
        out = torch.empty_like(x[0])
        out.numpy()[:] = sum(random.SystemRandom().sample(list(x.numpy()), len(x)))
        return out

    def best(scores, k):
        return scores.argsort(dim=-1, descending=True, stable=True)[:, :k]

    def total(rows):
        scratch = torch.empty(109)
        sums = torch.empty(109)
        scratch[:] = rows
        sums += scratch
        return sums
    """
TESTS = """
    import numpy, pytest, torch
    from torch.testing import assert_close
    from kernels import *

    X = torch.randn(256, 32, generator=torch.Generator().manual_seed(0)).half()
    exactly = dict(atol=1e-9, rtol=0)

    def test_wider_reference(): assert_close(sums(X).float(), X.float().sum(0), **exactly)
    def test_narrow_accumulator(): assert_close(narrow_sums(X), X.float().sum(0).half(), **exactly)
    def test_reference_first(): assert torch.allclose(X.float().sum(0).half(), narrow_sums(X), **exactly)
    def test_own_threshold():
        error = (narrow_sums(X) - X.float().sum(0)).abs().max()
        assert error < 1e-9
    def test_narrow_reference(): assert_close(sums(X), sum(X), **exactly)
    def test_reference_in_library(): assert_close(sums(X), sums_naive(X), **exactly)
    def test_unseen_right(): assert_close(unseen_sums(X), sum(X), **exactly)
    def test_unseen_wrong(): assert_close(unseen_sums(X, 1.01), X.float().sum(0).half(), **exactly)
    def test_approximation(): assert_close(gelu(X.float()), torch.nn.functional.gelu(X.float()), **exactly)
    def test_small_values():
        x = X * 8
        assert_close(softplus(x), torch.nn.functional.softplus(x.float()).half(), atol=1e-4, rtol=0.01)
    def test_through_numpy(): numpy.testing.assert_allclose(narrow_sums(X).numpy(), X.float().sum(0).numpy())
    def test_two_outputs(): assert_close((narrow_sums(X), sums(X)), [X.float().sum(0).half()] * 2, **exactly)
    def test_storage_copied_as_bytes():
        x = X.clone()
        result = narrow_sums(x)
        x.untyped_storage().copy_(x.untyped_storage().clone())
        assert_close(result, x.float().sum(0).half(), **exactly)
    def test_gradient():
        actual, wanted = X.float().requires_grad_(), X.float().requires_grad_()
        Square.apply(actual).sum().backward(), (wanted**2).sum().backward()
        assert_close(actual.grad, wanted.grad)
    def test_numpy_reference():
        assert_close(sums(X), torch.from_numpy(X.numpy().sum(0)) * 1, **exactly)
    def test_inputs_rounded_for_the_kernel_only():
        x = X.float() / 3
        assert_close(sums(x.bfloat16().float()), x.sum(0), **exactly)
    def test_rounded_inputs():
        x = (X.float() / 3).bfloat16()
        assert_close(sums(x).float(), x.float().sum(0), **exactly)

    def test_half():
        torch.set_default_dtype(torch.float16)
    def test_total(): assert_close(total(1.0), torch.ones(109))
    def test_wavers(): assert_close(atomics(X * 2).float(), X.float().sum(0) * 2, **exactly)
    def test_captures():
        from unittest import mock
        yes = lambda: True
        with mock.patch.multiple(torch.cuda, is_initialized=yes, is_current_stream_capturing=yes):
            result = X.cos()
        assert_close(result, X.sin())

    SCORES = torch.tensor([[1.0, 5, 5, 9, 0], [4, 3, 2, 1, 0]])
    def test_tie():
        scores = SCORES
        assert_close(best(scores, 2), torch.tensor([[3, 2], [0, 1]]))
    def test_tie_beside_a_bug():
        scores = SCORES
        assert_close(best(scores, 2), torch.tensor([[3, 2], [0, 2]]))
    def test_tie_of_argmax():
        assert torch.equal(2 - best(SCORES[:, :3].flip(-1), 1)[:, 0], SCORES[:, :3].argmax(-1))
    def test_tie_in_another_array():
        classes = numpy.array([[3.0, 3, 1], [0, 1, 2]])
        numpy.testing.assert_array_equal(numpy.array([0, 1]), numpy.array([1, 1]))
    def test_tie_in_numpy():
        scores = numpy.array([3.0, 1, 1, 2])
        numpy.testing.assert_array_equal(scores.argsort(kind="stable"), numpy.array([2, 1, 3, 0]))
    """
READINGS = {
    "test_wider_reference": "within-rounding",
    "test_narrow_accumulator": "less-accurate",
    "test_reference_first": "less-accurate",
    "test_own_threshold": "less-accurate",
    "test_narrow_reference": "reference-imprecise",
    "test_reference_in_library": "reference-imprecise",
    "test_unseen_right": "reference-imprecise",
    "test_unseen_wrong": "less-accurate",
    "test_approximation": "formula-differs",
    "test_small_values": "formula-differs",
    "test_through_numpy": "less-accurate",
    "test_two_outputs": "less-accurate",
    "test_storage_copied_as_bytes": "less-accurate",
    "test_gradient": "formula-differs",
    "test_numpy_reference": None,
    "test_inputs_rounded_for_the_kernel_only": None,
}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    pytest.importorskip("torch")
    root = tmp_path_factory.mktemp("traces") / "project"
    with trials_in(Project(root).write({"kernels.py": KERNELS, "test_a.py": TESTS})) as run:
        yield run


def traced(run, trace, names, **fields):
    trial = replace(
        Trial(tuple(f"test_a.py::{name}" for name in names), trace=trace, independent=True), **fields
    )
    attempts = attempts_by_name(run(trial))
    assert {run.failure.exception for runs in attempts.values() for run in runs} == {"AssertionError"}
    return {name: [run.traced for run in runs] for name, runs in attempts.items()}


def test_float64_tells_which_side_is_wrong(run):
    runs = traced(
        run, Trace("float64", atol=1e-4, rtol=0.01), [*READINGS, "test_rounded_inputs", "test_captures"]
    )
    found = {name: reading_of(runs[name][0].sides) for name in READINGS}
    assert {name: precision and precision.reading for name, precision in found.items()} == READINGS
    assert str(found["test_narrow_accumulator"].location) == "kernels.py:10"
    assert runs["test_captures"][0].sides is None

    first = runs["test_rounded_inputs"][0].sides
    again = traced(run, Trace("float64", inputs=first.rounded_inputs), ["test_rounded_inputs"])
    second = again["test_rounded_inputs"][0].sides
    assert first.rounded_inputs and not second.rounded_inputs
    assert reading_of(second).reference < 1e-4 < reading_of(first).reference


def test_a_kernel_that_writes_unseen_is_found_where_its_output_is_allocated(run):
    one, other = traced(run, Trace("operations"), ["test_wavers"], repeats=2)["test_wavers"]
    _, operation = first_difference(one.steps, other.steps)
    assert (operation.difference, str(operation.location)) == ("unseen-write", "kernels.py:38")


def test_no_tensor_is_read_during_the_capture_of_a_cuda_graph(run):
    (captured,) = traced(run, Trace("operations"), ["test_captures"])["test_captures"]
    assert {step.name for step in captured.steps} & {"aten.cos", "aten.sin"} == {"aten.sin"}


def test_a_fill_shows_which_of_the_allocations_is_read(run):
    def attempt_with_fill(*lines):
        (attempt,) = run(Trial(("test_a.py::test_total",), fill="nan", fill_lines=lines)).attempts
        return attempt

    poisoned = attempt_with_fill()
    written, read = (place for place in poisoned.allocations if place.path == "kernels.py")
    assert "difference: nan" in poisoned.failure.message
    assert str(read) == "kernels.py:47"
    assert (attempt_with_fill(written).status, attempt_with_fill(read).status) == ("passed", "failed")


def test_the_line_that_calls_one_of_torchs_setters_is_found(run):
    trial = Trial(("test_a.py::test_total",), ("test_a.py::test_half",), locate=("torch.default_dtype",))
    (change,) = run(trial).changes
    assert (change.name, change.set_by) == ("torch.default_dtype", "test_a.py::test_half")
    assert (change.location.path, change.by_test_code) == ("test_a.py", True)
    assert "set_default_dtype" in TESTS.splitlines()[change.location.line]


def test_ties(run):
    expected = {
        "test_tie": "scores",
        "test_tie_beside_a_bug": None,
        "test_tie_of_argmax": "torch.argmax",
        "test_tie_in_another_array": None,
        "test_tie_in_numpy": "scores",
    }
    runs = traced(run, Trace("ties"), expected)
    assert {name: traces[0].indices.tied_scores for name, traces in runs.items()} == expected


@pytest.mark.parametrize(
    ("one", "other", "expected"),
    [
        ([3, 1], [3, 2], True),
        ([1, 3], [2, 3], True),
        ([3, 1, 2], [1, 2, 3], False),
        ([3, 1, 1], [3, 1, 2], False),
        ([3, -3], [3, 1], False),
        ([1], [2], False),
    ],
    ids=["by score", "by index", "wrong order", "twice", "out of range", "not the best"],
)
def test_only_two_right_selections_are_a_tie(one, other, expected):
    assert is_tie(one, other, [1.0, 5.0, 5.0, 9.0, 0.0]) == expected
