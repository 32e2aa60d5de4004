"""Tests the replay on both sides, with a Triton kernel and inputs that CUDA's generator draws."""

import pytest

pytestmark = pytest.mark.gpu

KERNELS = """
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def _row_sums(x, out):
        row = tl.load(x + 256 * tl.program_id(0) + tl.arange(0, 256))
        tl.store(out + tl.program_id(0), tl.sum(row.to(tl.float16).to(tl.float32)))

    def row_sums(x):
        out = torch.empty(len(x), device="cuda")
        _row_sums[(len(x),)](x, out)
        return out

    def doubled(x):
        return x * 2

    NAME = "helo"
    """
TEST = """
    import torch
    import kernels

    def test_row_sums():
        x = torch.randn(8, 256, device="cuda")
        torch.testing.assert_close(kernels.row_sums(x), x.sum(1), atol=7e-3, rtol=0)
        torch.testing.assert_close(kernels.doubled(x), x + x)
    """
# Stands for CI's bad luck. It is no part of the project, so no trial loads it.
BAD_LUCK = """
    import torch

    def pytest_collection_finish():
        for seed in range(1_000):
            torch.manual_seed(seed)
            x = torch.randn(8, 256, device="cuda")
            if 7.2e-3 < (x.half().float().sum(1) - x.sum(1)).abs().max() < 8e-3:
                torch.manual_seed(seed)
                return
    """


def report_for(project, old, new):
    pytest.importorskip("triton")
    project.commit({"kernels.py": KERNELS, "test_a.py": TEST})
    project.commit({"kernels.py": KERNELS.replace(old, new)}).write({"conftest.py": BAD_LUCK})
    assert project.pytest("--flaky-numeric").returncode == 1
    (project.root / "conftest.py").unlink()
    return project.triage("--base=HEAD~1")


def test_an_unseeded_flake_is_explained_in_eight_processes(project):
    report = report_for(project, "helo", "hello")
    (finding,) = report["findings"]

    assert (finding["verdict"], finding["flaky"], finding["introduced"]) == ("seed-sensitive", True, False)
    assert report["cost"]["processes"] <= 8


def test_an_old_flake_does_not_hide_a_later_check_that_the_change_breaks(project):
    (finding,) = report_for(project, "x * 2", "x * 3")["findings"]

    assert not finding["flaky"]
    assert finding["introduced"] is not False
