"""The comparison with the base, where kernels are really compiled, cached and tuned."""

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
