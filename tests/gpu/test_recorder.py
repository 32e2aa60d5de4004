"""Tests that the recorder leaves the device unchanged."""

import pytest

pytestmark = pytest.mark.gpu


def test_the_recorder_does_not_start_cuda(project):
    source = """
        import torch

        def test_fails():
            torch.testing.assert_close(torch.rand(3), torch.rand(3))

        def test_not_started():
            assert not torch.cuda.is_initialized()
        """
    assert "1 failed, 1 passed" in project.write({"test_a.py": source}).pytest("--flaky-numeric").stdout


def test_comparing_packed_floats_does_not_kill_the_context(project):
    source = """
        import torch

        def test_fp4():
            packed = torch.arange(64, dtype=torch.uint8, device="cuda").view(torch.float4_e2m1fn_x2)
            torch.testing.assert_close(packed, packed.clone())

        def test_later():
            assert torch.ones(4, device="cuda").sum().item() == 4
        """
    assert "2 passed" in project.write({"test_a.py": source}).pytest("--flaky-numeric").stdout


def test_a_graph_that_is_captured_in_a_fixture_is_replayed(project):
    source = """
        import pytest
        import torch

        @pytest.fixture(scope="module")
        def captured():
            graph = torch.cuda.CUDAGraph()
            torch.rand(1, device="cuda")
            with torch.cuda.graph(graph):
                noise = torch.rand(1000, device="cuda")
            return graph, noise

        @pytest.mark.parametrize("turn", range(2))
        def test_replay(captured, turn):
            graph, noise = captured
            graph.replay()
            torch.testing.assert_close(noise.mean().item(), 0.5, atol=0.1, rtol=0)
        """
    assert "2 passed" in project.write({"test_a.py": source}).pytest("--flaky-numeric").stdout


def test_measuring_waits_for_the_gpu_once_and_does_not_raise_the_peak_of_memory(project):
    source = """
        import warnings

        import pytest
        import torch

        @pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
        def test_large(dtype):
            a = torch.randn(4096, 4096, device="cuda", dtype=dtype)
            b = a.clone()
            torch.cuda.reset_peak_memory_stats()
            with warnings.catch_warnings(record=True) as caught:
                warnings.simplefilter("always")
                torch.cuda.set_sync_debug_mode("warn")
                torch.testing.assert_close(a, b)
                torch.cuda.set_sync_debug_mode("default")
            waits = sum("synchronizing" in str(entry.message) for entry in caught)
            print(waits, torch.cuda.max_memory_allocated() >> 20, file=open("figures", "a"))
        """
    project.write({"test_a.py": source}).pytest()
    project.pytest("--flaky-numeric")
    rows = [tuple(map(int, line.split())) for line in (project.root / "figures").read_text().splitlines()]
    assert rows[2:] == [(waits + 1, megabytes) for waits, megabytes in rows[:2]]
