"""Runs the memory fill and the tracers on tests that compile. Each runs all of its cases in one process."""

import shutil
from dataclasses import replace

import pytest

from flaky_numeric.diagnosis.locate.operation import first_difference
from flaky_numeric.diagnosis.locate.precision import reading_of
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol.traces import Trace
from support.projects import Project
from support.running import attempts_by_name, trials_in

# Inductor needs it on the CPU.
HAS_COMPILER = bool(shutil.which("g++"))

KERNELS = """
    import random
    import torch

    def doubled(x):
        out = torch.empty_like(x)
        out[:-1] = 2 * x[:-1]
        return out

    def sums(x):
        return x.float().sum(0).to(x.dtype)

    def narrow_sums(x):
        return (x[0] + x[1]) + (x[2] + x[3]) + 64 - 64

    def unseen_sums(x):
        out = torch.empty_like(x[0])
        out.numpy()[:] = x.numpy().astype("float32").sum(0)
        return out

    def varying(x):
        out = torch.empty_like(x)
        out.numpy()[:] = x.numpy() + random.SystemRandom().random()
        return out

    def centred(x):
        return x - x.mean(0)
    """
# As Inductor writes it for a GPU. On the CPU, it joins the kernels into one call.
GENERATED = f"""
    exec(compile('''
    import torch

    def call(args):
        x = args.pop()
        first = torch.empty(4, 64)
        first.numpy()[:] = x.numpy()
        del x
        second = torch.empty(64)
        second.numpy()[:] = first.numpy().sum(0)
        return second
    ''', "/cache/aa/c{"a" * 51}.py", "exec"))
    """
TESTS = """
    import torch
    from torch.testing import assert_close
    from kernels import *

    exactly = dict(atol=1e-9, rtol=0)

    def inputs(): return torch.randn(4, 64, generator=torch.Generator().manual_seed(0)).half()
    def whole(function): return torch.compile(function, backend="eager", fullgraph=True)
    def twice(x): return 2 * x
    def chosen(x): return torch.cond(x.isfinite().all(), twice, torch.sin, (x,))

    def test_first_to_import_the_compiler():
        graphs = []
        @torch.compile(backend=lambda graph, _: graphs.append(graph) or graph.forward)
        def broken(x):
            for _ in range(1):
                torch._dynamo.graph_break()
                x = x + 1
            return x
        broken(inputs())
        assert not graphs

    def test_fullgraph(): assert_close(doubled(inputs()), whole(twice)(inputs()))
    def test_cond(): assert_close(doubled(inputs()), chosen(inputs()))
    def test_flex_attention():
        from torch.nn.attention.flex_attention import flex_attention
        x = inputs().float().view(1, 1, 4, 64)
        assert_close(doubled(flex_attention(x, x, x)[0, 0]), 2 * flex_attention(x, x, x)[0, 0])
    def test_inductor():
        x = inputs().float()
        assert_close(torch.compile(doubled, fullgraph=True)(x), 2 * x)

    def test_wavers():
        assert_close(varying(chosen(whole(twice)(inputs()))), inputs())

    def test_compiled_kernel():
        x = inputs()
        assert_close(whole(narrow_sums)(x), x.float().sum(0).half(), **exactly)
    def test_compiled_kernel_with_coarser_inputs():
        x = inputs().float() / 3
        assert_close(whole(sums)(x.bfloat16().float()), x.sum(0), **exactly)
    def test_fused_kernel_with_coarser_inputs():
        x = inputs().float() / 3
        assert_close(torch.compile(centred)(x.bfloat16().float()), x - x.mean(0), **exactly)
    def test_two_kernels_with_coarser_inputs():
        import generated
        x = torch.randn(4, 64)
        assert_close(generated.call([x.bfloat16().float()]), x.sum(0), **exactly)
    def test_kernel_inlined_into_the_test():
        x = inputs()
        assert_close(whole(lambda x: narrow_sums(x))(x), sums(x), **exactly)
    def test_reference_with_cond():
        x = inputs()
        assert_close(unseen_sums(x), torch.sum(chosen(x), 0) * 1, **exactly)
    def test_reference_from_nowhere():
        x = torch.randn(4, 64)
        whole(twice)(x)
        with torch._C._DisableTorchDispatch():
            expected = narrow_sums(x.half()).float()
        assert_close(unseen_sums(x), expected * 1, **exactly)
    """


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    pytest.importorskip("torch")
    root = tmp_path_factory.mktemp("compiled") / "project"
    return Project(root).write({"kernels.py": KERNELS, "generated.py": GENERATED, "test_a.py": TESTS})


@pytest.fixture(scope="module")
def attempts_of(project):
    with trials_in(project) as run:
        yield lambda trial: attempts_by_name(run(replace(trial, independent=True)))


def ids(*names):
    return tuple(f"test_a.py::test_{name}" for name in names)


def test_memory_is_filled_beside_and_inside_compiled_code(attempts_of):
    names = ["fullgraph", "cond", "flex_attention", *(["inductor"] if HAS_COMPILER else [])]
    # A fork may have the compiler imported already.
    attempts = attempts_of(Trial(ids("first_to_import_the_compiler", *names), fill="nan", fresh=True))
    assert attempts["test_first_to_import_the_compiler"][0].failure is None
    for name in names:
        (attempt,) = attempts[f"test_{name}"]
        assert "difference: nan" in attempt.failure.message
        lines = [place.line for place in attempt.allocations if place.path == "kernels.py"]
        # A compiled function has no line but its first.
        assert set(lines) == {4 if name == "inductor" else 5}


def test_the_log_blames_no_compiled_code_for_a_custom_kernel(attempts_of):
    trial = Trial(ids("wavers"), trace=Trace("operations"), repeats=2)
    one, other = (attempt.traced.steps for attempt in attempts_of(trial)["test_wavers"])
    _, operation = first_difference(one, other)
    assert (operation.difference, str(operation.location)) == ("unseen-write", "kernels.py:21")
    assert "higher_order.cond" in {step.name for step in one}


def test_float64_takes_compiled_code_for_a_custom_kernel_and_never_for_the_truth(attempts_of):
    expected = {
        "compiled_kernel": "less-accurate",
        "compiled_kernel_with_coarser_inputs": None,
        "two_kernels_with_coarser_inputs": None,
        "kernel_inlined_into_the_test": None,
        "reference_with_cond": None,
        "reference_from_nowhere": None,
    } | ({"fused_kernel_with_coarser_inputs": None} if HAS_COMPILER else {})
    attempts = attempts_of(Trial(ids(*expected), trace=Trace("float64", atol=1e-9)))
    found = {name: reading_of(attempts[f"test_{name}"][0].traced.sides) for name in expected}
    assert {name: precision and precision.reading for name, precision in found.items()} == expected


def test_a_function_of_the_tests_own_file_is_compiled_for_each_import(project, attempts_of):
    test = """
        import torch

        X = torch.randn(4)

        def twice(x):
            return 2 * x

        def assert_close(one, other):
            assert (one - other).abs().max() < 1e-6

        def test_twice():
            assert_close(torch.compile(twice, backend="eager")(X), X + X)
        """
    trial = Trial(("test_b.py::test_twice",), seeds=(1, 2, 3))
    project.write({"test_b.py": test})
    attempts = attempts_of(trial)["test_twice"]
    assert [attempt.failure for attempt in attempts] == [None] * 3
