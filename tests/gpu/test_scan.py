"""Scans green tests whose inputs, settings and kernels are on the GPU."""

import sys

import pytest
import torch

pytestmark = pytest.mark.gpu

SCAN = (sys.executable, "-m", "flaky_numeric", "scan", "--json=report.json", "--budget=200")
MATMUL = """
    import torch
    from kernels import matmul

    def test_matmul():
        a = torch.randn(512, 512, device="cuda")
        torch.testing.assert_close(matmul(a, a).double(), a.double() @ a.double(), atol={atol}, rtol=0)
    """
KERNELS = "def matmul(a, b):\n    return a{cast} @ b{cast}\n"


def test_a_seed_and_a_leaked_tf32_flag_are_found(project):
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32")
    later = """
        import torch

        def test_sometimes():
            error = 0.001 * (0.82 + torch.randn(1, device="cuda").item() / 10)
            assert error < 0.001

        def test_fast():
            torch.backends.cuda.matmul.allow_tf32 = True
        """
    files = {"kernels.py": KERNELS.format(cast=""), "test_a.py": MATMUL.format(atol=5e-3), "test_b.py": later}
    assert project.write(files).run(*SCAN).returncode == 0
    assert {risk["test"]: risk["verdict"] for risk in project.report["risks"]} == {
        "test_a.py::test_matmul": "leaked-state",
        "test_b.py::test_sometimes": "seed-sensitive",
    }


def test_a_narrower_type_inside_a_loose_bound_is_drift(project):
    project.commit({"kernels.py": KERNELS.format(cast=""), "test_a.py": MATMUL.format(atol=1)})
    project.commit({"kernels.py": KERNELS.format(cast=".half()")}).run(*SCAN, "--base=HEAD~1")
    assert [entry["test"] for entry in project.report["drift"]] == ["test_a.py::test_matmul"]
