"""What only a GPU shows. Run them with `scripts/test -m gpu`."""

import pytest
import torch

pytestmark = [pytest.mark.gpu, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]


def findings_of(project, source):
    project.write({"test_a.py": source}).pytest("--flaky-numeric")
    return {finding["test"].partition("::")[2]: finding for finding in project.triage()["findings"]}


def test_a_leaked_tf32_flag(project):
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
    finding = findings_of(project, source)["test_matmul"]
    assert finding["predecessors"] == ["test_a.py::test_fast"] and finding["leaked"]
    assert finding["device"] == torch.cuda.get_device_name(0)


def test_a_leaked_default_device(project):
    source = """
        import torch

        def test_on_gpu():
            torch.set_default_device("cuda")
            torch.ones(1)

        def test_to_numpy():
            assert torch.ones(2).numpy().sum() == 2
        """
    assert findings_of(project, source)["test_to_numpy"]["leaked"][0]["name"] == "torch.default_device"


def test_the_cuda_random_stream(project):
    def second_is_larger(seed):
        torch.manual_seed(seed)
        first, second = (torch.rand(1, device="cuda").item() for _ in range(2))
        return first < 0.9 < second

    source = f"""
        import torch

        torch.manual_seed({next(filter(second_is_larger, range(1_000)))})

        def test_draws():
            torch.rand(1, device="cuda")

        def test_error():
            error = torch.rand(1, device="cuda").item() / 100
            assert error < 0.009
        """
    assert findings_of(project, source)["test_error"]["verdict"] == "rng-order"


def test_atomics(project):
    source = """
        import torch

        def test_launches_agree():
            torch.manual_seed(0)
            values, index = torch.randn(2**20, device="cuda"), torch.randint(64, (2**20,), device="cuda")
            first, second = (torch.zeros(64, device="cuda").index_add_(0, index, values) for _ in range(2))
            torch.testing.assert_close(first, second, atol=1.5e-4, rtol=0)
        """
    finding = findings_of(project, source)["test_launches_agree"]
    assert finding["verdict"] == "nondeterministic"
    assert "Deterministic algorithms stop the error from moving." in finding["notes"]


def test_a_device_side_assert_and_its_collateral(project):
    source = """
        import torch

        def test_gather():
            torch.zeros(4, device="cuda")[torch.tensor([9], device="cuda")].cpu()

        def test_later():
            assert torch.ones(4, device="cuda").sum().item() == 4
        """
    findings = findings_of(project, source)
    assert (findings["test_gather"]["kind"], findings["test_gather"]["flaky"]) == ("device-fault", False)
    assert findings["test_later"]["verdict"] == "collateral"


def test_the_recorder_does_not_start_cuda(project):
    source = """
        import torch

        def test_fails():
            torch.testing.assert_close(torch.rand(3), torch.rand(3))

        def test_not_started():
            assert not torch.cuda.is_initialized()
        """
    assert "1 failed, 1 passed" in project.write({"test_a.py": source}).pytest("--flaky-numeric").stdout
