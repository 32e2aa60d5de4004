"""Tests the comparison with the base, where kernels are really compiled, cached and tuned."""

import shutil

import pytest

pytestmark = pytest.mark.gpu

CUSTOM_OPERATOR = """
    import torch

    @torch.library.custom_op("kernels::square", mutates_args=())
    def square(x: torch.Tensor) -> torch.Tensor:
        return x * x

    square.register_fake(torch.empty_like)
    square.register_autograd(
        lambda ctx, grad: FACTOR * ctx.saved_tensors[0] * grad,
        setup_context=lambda ctx, inputs, output: ctx.save_for_backward(*inputs),
    )
    """
EXTENSION = """
    import ctypes
    from pathlib import Path

    import torch
    from torch.utils.cpp_extension import load

    source = str(Path(__file__).with_suffix(".cu"))
    library = ctypes.CDLL(load("scale", [source], is_python_module=False))

    def scale(x):
        out = x.clone()
        library.scale(ctypes.c_void_p(out.data_ptr()), len(out))
        return out
    """
CUDA_SOURCE = """
    __global__ void kernel(float *x) { x[threadIdx.x] *= FACTOR; }
    extern "C" void scale(float *x, int count) { kernel<<<1, count>>>(x); }
    """
TUNED = """
    import triton
    import triton.language as tl

    # Equally fast, so that each process may choose either.
    @triton.autotune([triton.Config({"ERROR": 8e-4}), triton.Config({"ERROR": 12e-4})], key=[])
    @triton.jit
    def copy(x, out, ERROR: tl.constexpr):
        offsets = tl.arange(0, 64)
        tl.store(out + offsets, tl.load(x + offsets) + ERROR)

    """
TUNED_TEST = """
    import torch
    from kernels import copy

    def test_copy():
        x, out = torch.zeros(64, device="cuda"), torch.zeros(64, device="cuda")
        copy[(1,)](x, out)
        torch.testing.assert_close(out, x, atol=1e-3, rtol=0)
    """


def test_the_base_does_not_get_the_backward_that_inductor_cached_for_the_change(project, tmp_path):
    project.environment["TORCHINDUCTOR_CACHE_DIR"] = str(tmp_path / "inductor")
    test = """
        import torch
        from kernels import square

        def test_gradient():
            x = torch.linspace(1, 2, 64, device="cuda", requires_grad=True)
            torch.compile(lambda x: square(x).sum())(x).backward()
            torch.testing.assert_close(x.grad, 2 * x.detach())
        """
    project.commit({"test_a.py": test, "kernels.py": CUSTOM_OPERATOR.replace("FACTOR", "2")})
    project.commit({"kernels.py": CUSTOM_OPERATOR.replace("FACTOR", "2.5")}).pytest("--flaky-numeric")
    assert project.only_finding("--base=HEAD~1")["verdict"] == "regression"


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_base_builds_its_own_extension(project, tmp_path):
    project.environment["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "extensions")
    test = """
        import torch
        from kernels import scale

        def test_scale():
            x = torch.linspace(1, 2, 64, device="cuda")
            torch.testing.assert_close(scale(x), 2 * x)
        """
    project.commit(
        {"test_a.py": test, "kernels.py": EXTENSION, "kernels.cu": CUDA_SOURCE.replace("FACTOR", "2")}
    )
    project.commit({"kernels.cu": CUDA_SOURCE.replace("FACTOR", "2.5")}).pytest("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1")
    assert finding["verdict"] == "regression" and project.reproduces(finding)
    assert not list(tmp_path.glob("extensions/*/lock"))


def test_an_autotuners_choice_is_not_blamed_on_the_change(project):
    pytest.importorskip("triton")
    project.commit({"kernels.py": TUNED, "test_a.py": TUNED_TEST}).commit(
        {"README.md": "Unrelated."}
    ).pytest_until_red("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1", "--budget=120")
    assert finding["verdict"] != "regression" and not finding["introduced"]


SCALED = """
    import triton
    import triton.language as tl

    import constants

    @triton.jit
    def copy(x, out):
        offsets = tl.arange(0, 64)
        tl.store(out + offsets, tl.load(x + offsets) + constants.ERROR)
    """
CONSTANTS = "import triton.language as tl\n\nERROR = tl.constexpr({})\n"


def test_the_base_does_not_get_the_kernel_that_triton_cached_for_the_change(project, tmp_path):
    """Triton's key leaves out a constant that is read from another module."""
    project.environment["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    project.commit({"kernels.py": SCALED, "constants.py": CONSTANTS.format(0.0), "test_a.py": TUNED_TEST})
    project.commit({"constants.py": CONSTANTS.format(2e-3)}).pytest("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1")
    assert finding["verdict"] == "regression"
    assert finding["origin"]["path"] == "constants.py"


# A clock that a variable can mislead stands for the luck of one timing.
STORED_TUNING = TUNED.replace(
    "key=[])",
    "key=[], cache_results=True, do_bench=clock)",
).replace(
    "# Equally fast, so that each process may choose either.",
    """import itertools, os
    ticks = itertools.count(0, -1 if "SLOW_CLOCK" in os.environ else 1)
    def clock(call, quantiles):
        call()
        return [next(ticks)] * 3
    """,
)


def test_a_choice_that_triton_has_stored_is_not_blamed_on_the_change(project, tmp_path):
    project.environment["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    project.commit({"kernels.py": STORED_TUNING, "test_a.py": TUNED_TEST})
    assert project.pytest().returncode == 0
    project.commit({"kernels.py": "\n    def unused():\n        return 1\n" + STORED_TUNING})
    assert project.run("env", "SLOW_CLOCK=1", "python", "-m", "pytest").returncode == 1
    project.pytest("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1", "--budget=200")
    assert finding["verdict"] != "regression"
    assert not finding["introduced"]


NOISY_SUM = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def _sums(x, out):
        row = tl.program_id(0)
        values = tl.load(x + row * 256 + tl.arange(0, 256)).to(tl.float16)
        tl.store(out + row, tl.sum(values.to(tl.float32)))

    def row_sums(x):
        out = x.new_zeros(len(x))
        _sums[(len(x),)](x, out)
        return out
    """
NOISY_SUM_TEST = """
    import torch
    from kernels import row_sums

    def test_row_sums():
        x = torch.randn(8, 256, device="cuda")
        torch.testing.assert_close(row_sums(x), x.sum(1), atol=7e-3, rtol=0)
    """


def test_a_flake_of_a_triton_kernel_is_cleared_by_a_base_that_compiles_its_own(project, tmp_path):
    project.environment["TRITON_CACHE_DIR"] = str(tmp_path / "triton")
    project.commit({"kernels.py": NOISY_SUM, "test_a.py": NOISY_SUM_TEST})
    project.commit({"other.py": "NAME = 1", ".github/workflows/docs.yml": "name: docs"})
    project.pytest_until_red("--flaky-numeric")
    finding = project.only_finding("--base=HEAD~1")
    assert (finding["flaky"], finding["introduced"]) == (True, False), finding["notes"]
