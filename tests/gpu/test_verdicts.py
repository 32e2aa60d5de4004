"""Tests the verdicts on real kernels, generators, allocators and faults."""

import pytest
import torch

from support.projects import TRIAGE

pytestmark = pytest.mark.gpu


def findings_of(project, source):
    project.write({"test_a.py": source}).pytest_until_red("--flaky-numeric")
    return {finding["test"].partition("::")[2]: finding for finding in project.triage()["findings"]}


@pytest.mark.parametrize("leak", ["allow_tf32 = True", "fp32_precision = 'tf32'"], ids=["old", "new"])
def test_a_leaked_tf32_flag(project, leak):
    if torch.version.hip or torch.cuda.get_device_capability() < (8, 0):
        pytest.skip("needs TF32")
    source = f"""
        import torch

        def test_fast():
            torch.backends.cuda.matmul.{leak}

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


def test_unseeded_inputs_from_a_generator_that_starts_during_the_test(project):
    source = """
        import torch

        def test_error():
            error = torch.rand(1, device="cuda").item() / 100 + 0.004
            assert error < 0.01
        """
    finding = findings_of(project, source)["test_error"]
    assert finding["verdict"] == "seed-sensitive" and project.reproduces(finding)


def test_atomics(project):
    torch.manual_seed(0)
    values, index = torch.randn(2**20, device="cuda"), torch.randint(64, (2**20,), device="cuda")
    sums = [torch.zeros(64, device="cuda").index_add_(0, index, values) for _ in range(400)]
    # How far two launches differ depends on the device.
    differences = (torch.stack(sums[::2]) - torch.stack(sums[1::2])).abs().amax(1)
    source = f"""
        import torch

        def test_launches_agree():
            torch.manual_seed(0)
            values, index = torch.randn(2**20, device="cuda"), torch.randint(64, (2**20,), device="cuda")
            first, second = (torch.zeros(64, device="cuda").index_add_(0, index, values) for _ in range(2))
            torch.testing.assert_close(first, second, atol={differences.quantile(0.6).item()}, rtol=0)
        """
    finding = findings_of(project, source)["test_launches_agree"]
    assert finding["verdict"] == "nondeterministic"
    assert "Deterministic algorithms stop the error from moving." in finding["notes"]


def test_a_kernel_that_leaves_its_tail_unwritten(project):
    pytest.importorskip("triton")
    source = """
        import torch
        import triton
        import triton.language as tl

        @triton.jit
        def double(x, out, count):
            offsets = tl.arange(0, 4096)
            tl.store(out + offsets, 2 * tl.load(x + offsets), mask=offsets < count)

        def test_innocent():
            [torch.full((4096,), 7.0, device="cuda") for _ in range(8)]

        def test_double():
            x = torch.ones(4096, device="cuda")
            x[-3:] = 0
            out = torch.empty_like(x)
            double[(1,)](x, out, 4093)
            torch.testing.assert_close(out, 2 * x)
        """
    finding = findings_of(project, source)["test_double"]
    assert (finding["verdict"], finding["mechanism"]) == ("intermittent-bug", "uninitialised-memory")
    assert not finding["predecessors"] and project.reproduces(finding)


def test_a_leak_into_a_test_that_forks_to_use_the_gpu(project):
    source = """
        import multiprocessing

        import torch

        def test_half():
            torch.set_default_dtype(torch.float16)

        def on_gpu():
            assert torch.ones(1, device="cuda").dtype == torch.float32

        def test_in_child():
            child = multiprocessing.get_context("fork").Process(target=on_gpu)
            child.start()
            child.join()
            assert child.exitcode == 0
        """
    assert findings_of(project, source)["test_in_child"]["predecessors"] == ["test_a.py::test_half"]


def test_a_test_that_stays_on_the_cpu_is_swept_there(project):
    source = """
        import torch

        def test_error():
            error = torch.rand(1).item() / 100 + 0.004
            assert error < 0.01
        """
    finding = findings_of(project, source)["test_error"]
    assert (finding["verdict"], finding["device"]) == ("seed-sensitive", "CPU")


def test_a_leaked_precision_of_jax(project):
    pytest.importorskip("jax")
    project.environment["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    source = """
        import jax
        import numpy

        def test_exact():
            jax.config.update("jax_enable_x64", True)

        def test_dtype():
            assert jax.numpy.ones(2).dtype == numpy.float32
        """
    finding = findings_of(project, source)["test_dtype"]
    assert [state["name"] for state in finding["leaked"]] == ["jax.enable_x64"]


@pytest.mark.skipif(bool(torch.version.hip), reason="ROCm builds have kernel asserts switched off")
def test_a_device_side_assert_and_its_collateral(project):
    source = """
        import torch

        def test_gather():
            torch.zeros(4, device="cuda")[torch.tensor([9], device="cuda")].cpu()

        def test_later():
            assert torch.ones(4, device="cuda").sum().item() == 4

        def test_random():
            assert torch.rand(4, device="cuda").max().item() < 1
        """
    findings = findings_of(project, source)
    assert (findings["test_gather"]["kind"], findings["test_gather"]["flaky"]) == ("device-fault", False)
    assert findings["test_later"]["verdict"] == findings["test_random"]["verdict"] == "collateral"


@pytest.mark.skipif(bool(torch.version.hip), reason="ROCm may abort on a fault, and leave no later test")
def test_a_fault_that_arrives_after_its_test_has_passed(project):
    pytest.importorskip("triton")
    source = """
        import torch
        import triton
        import triton.language as tl

        @triton.jit
        def store_at(out, offset):
            tl.store(out + offset, 1.0)

        def test_stray_store():
            store_at[(1,)](torch.zeros(1, device="cuda"), 2**40)

        def test_later():
            assert torch.ones(4, device="cuda").sum().item() == 4
        """
    finding = findings_of(project, source)["test_later"]
    assert (finding["verdict"], finding["predecessors"]) == ("collateral", ["test_a.py::test_stray_store"])


def test_errors_that_leave_the_context_alive_are_no_faults(project):
    source = """
        import torch

        def test_too_large():
            torch.empty(2**45, device="cuda")

        def test_no_such_device():
            torch.ones(1, device="cuda:63")
        """
    project.write({"test_a.py": source}).pytest()
    assert [finding["kind"] for finding in project.triage("--no-rerun")["findings"]] == [
        "out-of-memory",
        "other",
    ]


def test_more_devices_than_the_machine_has_are_refused(project):
    project.write({"test_a.py": "def test_a():\n    assert False"}).pytest()
    done = project.run(*TRIAGE, "results.xml", f"--devices={torch.cuda.device_count() + 1}")
    assert done.returncode == 2 and "lists only" in done.stderr
