"""Triages tests that use the GPU in other processes, and checks what a killed trial leaves."""

import shutil

import psutil
import pytest
import torch

pytestmark = pytest.mark.gpu

LAUNCHES = """
    import subprocess
    import sys

    def test_rank():
        launcher = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
        subprocess.run([*launcher, "--nproc-per-node=1", "rank.py"], check=True)
    """
RANK = """
    import os
    import time

    import torch
    import torch.distributed as dist

    dist.init_process_group("nccl", device_id=torch.device("cuda:0"))
    error = torch.rand(1, device="cuda") / 100 + 0.004
    dist.all_reduce(error)
    dist.destroy_process_group()
    """


@pytest.fixture
def launching(project):
    project.environment["NCCL_SOCKET_IFNAME"] = "lo"
    return project.write({"test_a.py": LAUNCHES})


def test_a_gpu_that_only_a_rank_uses_is_named_and_its_miss_is_measured(launching):
    check = "torch.testing.assert_close(error + 0.01, torch.zeros_like(error), atol=0.01, rtol=0)\n"
    launching.write({"rank.py": RANK + check}).pytest("--flaky-numeric")
    finding = launching.only_finding("--budget=90")
    assert finding["device"] == torch.cuda.get_device_name(0) and not finding["flaky"]
    assert any(row["measurement"] for row in finding["trials"][1:])


def test_a_rank_that_hangs_does_not_keep_the_gpu(launching):
    hangs = """assert os.path.exists("hang")
    print(os.getpid(), file=open("../pids", "a"), flush=True)
    time.sleep(600)
    """
    launching.write({"rank.py": RANK + hangs}).pytest()
    launching.write({"hang": ""}).triage("--budget=50")
    pids = [int(pid) for pid in (launching.root / "../pids").read_text().split()]
    assert pids and not any(map(psutil.pid_exists, pids))


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_a_build_that_the_budget_cuts_short_leaves_no_lock(project, tmp_path):
    project.environment["TORCH_EXTENSIONS_DIR"] = str(tmp_path / "extensions")
    test = """
        import os
        from torch.utils.cpp_extension import load

        def test_builds():
            load("slow", [os.path.abspath("slow.cu")], is_python_module=False)
        """
    project.write({"test_a.py": test}).pytest()
    project.write({"slow.cu": "#include <torch/extension.h>\n"}).triage("--budget=20")
    assert list(tmp_path.glob("extensions/slow/build.ninja")) and not list(tmp_path.glob("extensions/*/*.so"))
    assert not list(tmp_path.glob("extensions/*/lock"))
