"""Checks that measuring has no effect that a test can see."""

import warnings

import numpy
import pytest
import torch
from torch.overrides import TorchFunctionMode

from flaky_numeric.probe.measure import checks, collector, libraries


@pytest.fixture(autouse=True)
def active(monkeypatch):
    monkeypatch.setattr(collector, "active", collector.ComparisonCollector(__file__, thorough=True))
    return collector.active


def report(function, *args):
    checks.called(function=function, result=True, decides=True, args=args, kwargs={})


def test_a_function_mode_sees_nothing(active):
    class Log(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **(kwargs or {}))

    seen, ones = [], torch.ones(2)
    with Log():
        report(torch.allclose, ones, ones)
    assert (seen, len(active.comparisons(True, str))) == ([], 1)


def test_the_profiler_sees_nothing():
    ones = torch.ones(2)
    with torch.profiler.profile() as profile:
        report(torch.allclose, ones, ones)
    assert not [event.name for event in profile.events() if event.name.startswith("aten::")]


@pytest.mark.filterwarnings("ignore")
def test_a_trace_records_nothing():
    def traced(ones):
        report(torch.allclose, ones, ones)
        return ones + 1

    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", torch.jit.TracerWarning)
        torch.jit.trace(traced, torch.ones(2), check_trace=False)
    assert not caught


def test_no_method_of_the_tests_own_objects_is_called():
    class Lazy:
        def __getattribute__(self, name):
            seen.append(name)
            return object.__getattribute__(self, name)

        def __array__(self, *_, **__):
            seen.append("__array__")
            return numpy.ones(2)

        def __float__(self):
            seen.append("__float__")
            return 1.0

    seen = []
    report(numpy.allclose, Lazy(), [Lazy()])
    report(Lazy())
    checks.compared(left=Lazy(), right=0.01, result=True, site=("lt", False, True, "error < 0.01"))
    collector.measure(True, lambda: libraries._of_approx(pytest.approx(1.0), Lazy()))
    assert seen == []


@pytest.mark.parametrize(
    ("actual", "expected"),
    [(numpy.complex64(1j), 1j), (torch.ones((), requires_grad=True), 1.0), (numpy.float16(6e4), -6e4)],
)
def test_approx_is_measured_without_a_warning(active, actual, expected):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        collector.measure(True, lambda: libraries._of_approx(pytest.approx(expected), actual))
    assert len(active.comparisons(True, str)) == 1


def test_packed_floats_are_not_touched_by_a_threshold_either(active):
    packed = torch.zeros(4, dtype=torch.uint8).view(torch.float4_e2m1fn_x2)
    assert checks.threshold(packed, 0.01, "lt", "error < 0.01") is None
