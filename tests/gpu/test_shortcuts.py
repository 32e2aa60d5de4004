"""Tests forks and prestarted processes with a real driver."""

import pytest

pytestmark = pytest.mark.gpu

TESTS = """
    import pytest
    import torch
    from kernels import scale

    @pytest.mark.parametrize("size", [8, 64, 512])
    def test_scale(size):
        x = torch.randn(size, device="cuda")
        torch.testing.assert_close(scale(x), 2 * x)
    """
KERNELS = """
    import time

    import torch

    time.sleep(1.5)
    {on_import}

    def scale(x):
        return x * {factor}
    """
ON_IMPORT = {
    "nothing": "",
    "driver": "torch.cuda.is_available() and torch.cuda.get_device_capability()",
    "memory": "table = torch.ones(8, device='cuda')",
}


@pytest.mark.parametrize("on_import", ON_IMPORT.values(), ids=ON_IMPORT)
def test_many_shapes_regress_in_ten_processes_whatever_the_import_does(project, on_import):
    project.commit({"test_a.py": TESTS, "kernels.py": KERNELS.format(on_import=on_import, factor=2)})
    project.commit({"kernels.py": KERNELS.format(on_import=on_import, factor=2.1)}).pytest("--flaky-numeric")
    report = project.triage("--base=HEAD~1")
    assert [finding["verdict"] for finding in report["findings"]] == ["regression"] * 3
    assert report["cost"]["processes"] <= 10


@pytest.mark.parametrize("name", ON_IMPORT)
def test_only_a_context_counts_as_holding_memory(project, name):
    source = f"import torch\nfrom flaky_numeric.probe.shared import devices\n{ON_IMPORT[name]}\n"
    source += "print(devices.holds_gpu_memory())"
    assert project.run("python", "-c", source).stdout.strip() == str(name == "memory")
