"""Tests patches that are verified on the GPU."""

import json

import pytest
import torch

pytestmark = pytest.mark.gpu


def patch_for(project, source):
    project.commit({"test_a.py": source}).pytest_until_red("--flaky-numeric")
    finding = project.only_finding("--fix")
    assert finding["patch"], json.dumps(finding)
    assert {trial["device"] for trial in finding["patch_trials"]} == {torch.cuda.get_device_name(0)}
    assert project.fix().returncode == project.pytest().returncode == 0
    return finding["patch"]


def test_a_leaked_tf32_flag_is_restored(project):
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32")
    source = """
        import torch

        def test_fast():
            torch.backends.cuda.matmul.allow_tf32 = True

        def test_matmul():
            torch.manual_seed(0)
            a = torch.randn(512, 512, device="cuda")
            torch.testing.assert_close((a @ a).double(), a.double() @ a.double(), atol=5e-3, rtol=0)
        """
    assert 'monkeypatch.setattr(torch.backends.cuda.matmul, "allow_tf32", True)' in patch_for(project, source)


def test_the_cuda_stream_is_seeded_inside_the_test(project):
    def second_is_larger(seed):
        torch.manual_seed(seed)
        first, second = (torch.rand(1, device="cuda").item() for _ in range(2))
        return first < 0.9 < second

    seeding = f"torch.manual_seed({next(filter(second_is_larger, range(1_000)))})"
    source = f"""
        import torch

        {seeding}

        def test_draws():
            torch.rand(1, device="cuda")

        def test_error():
            error = torch.rand(1, device="cuda").item() / 100
            assert error < 0.009
        """
    assert f"+    {seeding}" in patch_for(project, source)


def test_the_bound_on_atomic_additions_is_widened(project):
    torch.manual_seed(0)
    values, index = torch.randn(2**20, device="cuda"), torch.randint(64, (2**20,), device="cuda")
    exact = torch.zeros(64, device="cuda").double().index_add_(0, index, values.double())
    errors = [
        (torch.zeros(64, device="cuda").index_add_(0, index, values) - exact).abs().max() for _ in range(200)
    ]
    source = f"""
        import torch

        def test_sums():
            torch.manual_seed(0)
            values, index = torch.randn(2**20, device="cuda"), torch.randint(64, (2**20,), device="cuda")
            sums = torch.zeros(64, device="cuda").index_add_(0, index, values).double()
            exact = torch.zeros_like(sums).index_add_(0, index, values.double())
            torch.testing.assert_close(sums, exact, atol={torch.stack(errors).quantile(0.7).item()}, rtol=0)
        """
    assert "flaky-numeric: widened" in patch_for(project, source)
