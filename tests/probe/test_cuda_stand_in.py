"""Tests the probe and the fork server against a stand-in for CUDA. A test's trials share their import of
torch.
"""

import json
import sys
from dataclasses import replace

import pytest

from flaky_numeric.config import Config
from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.results.load import load_results
from support import cuda_stand_in
from support.running import runner_for

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")

RECORDED = """
    import torch
    from sitecustomize import rand, state

    torch.manual_seed(5)

    def test_fails_on_the_cpu():
        assert torch.rand(1) > 1

    def test_the_driver_is_untouched_and_then_asked_for_a_name():
        assert not state.has_touched_driver
        torch.cuda.get_device_name(0)

    def test_no_context_was_made():
        assert not state.has_context

    def test_leaks():
        rand()
        torch.cuda.set_stream(torch.cuda.Stream())
        torch.cuda.tunable.enable()
        torch.cuda.set_per_process_memory_fraction(0.5)
        torch.backends.cuda.preferred_blas_library("ck")
        # What torch does by itself on some GPUs.
        torch._C._set_sdp_priority_order([3, 1, 2, 0, 4])

    def test_fails():
        assert rand() > 1
    """
TRIED = """
    import os

    import torch
    from sitecustomize import rand, state

    torch.manual_seed(5)

    def test_on_the_cpu():
        raise ValueError(state.has_touched_driver)

    def test_asks_for_a_name():
        torch.cuda.get_device_name(0)
        raise ValueError(state.has_context)

    def test_seeds_after_drawing():
        first = rand()
        torch.manual_seed(7)
        raise ValueError(first, rand())

    def test_faults():
        rand()
        state.is_dead = True

    def test_settings():
        raise ValueError(state.stream, state.fraction, state.is_tunable)
    """


@pytest.fixture
def run(project):
    """Give a function that runs a trial of one test, and returns each attempt's message."""
    starts = cuda_stand_in.put_in(project)
    project.write({"test_a.py": TRIED})
    with runner_for(project) as runner:

        def run(name, **fields):
            trial = replace(Trial((f"test_a.py::{name}",)), **fields)
            run.outcome = runner.run(trial, Target(Run("")), 60)
            return [attempt.failure.message.removeprefix("ValueError: ") for attempt in run.outcome.attempts]

        run.starts = starts
        yield run


def test_the_recorder_starts_nothing_and_sees_the_gpus_settings(project):
    cuda_stand_in.put_in(project, "", "gfx950:sramecc+:xnack-")
    assert "2 failed, 3 passed" in project.write({"test_a.py": RECORDED}).pytest("--flaky-numeric").stdout
    on_cpu, on_gpu = load_results(["results.xml"], project.root, Config()).cases
    assert "cuda:0" not in on_cpu.failed.random_state and "cuda:0" in on_gpu.failed.random_state
    assert on_gpu.device == "Unnamed AMD GPU (gfx950, 304 CUs)"
    assert {change.name: change.value for change in on_gpu.failed.changes} == {
        "torch.cuda.current_stream": "side",
        "torch.cuda.tunable.enable": "True",
        "torch.cuda.memory_fraction": "0.5",
        "torch.backends.cuda.preferred_blas_library": "ck",
    }


def test_trials_start_cuda_only_with_the_test_and_take_its_state_then(run):
    assert run("test_on_the_cpu", repeats=2) + run("test_on_the_cpu", seeds=(1, 2)) == ["False"] * 4
    assert run.outcome.device == "CPU" and not run.starts.read_text()
    assert run("test_asks_for_a_name", repeats=2) == ["False"] * 2

    (alone,) = run("test_seeds_after_drawing")
    pinned = {"test_a.py::test_seeds_after_drawing": run.outcome.attempts[0].random_state}
    assert run("test_seeds_after_drawing", random_states=pinned) == [alone]
    assert run("test_seeds_after_drawing", repeats=2) == [alone] * 2

    (message,) = run(
        "test_seeds_after_drawing", predecessors=("test_a.py::test_faults",), random_states=pinned
    )
    assert "device-side assert" in message

    forced = {"current_stream": "side", "memory_fraction": "0.5", "tunable.enable": "True"}
    settings = {f"torch.cuda.{name}": value for name, value in forced.items()}
    assert run("test_settings", settings=settings) == ["(1, 0.5, True)"]


def test_a_spoilt_fork_gives_way_to_a_new_process(project, run):
    project.environment["STAND_IN_TOUCHES_DRIVER"] = "1"
    hidden = "def test_a():\n    try:\n        rand()\n    except RuntimeError:\n        return\n    1 / 0\n"
    project.write({"test_a.py": f"import torch\nfrom sitecustomize import rand\n{hidden}"})
    assert "ZeroDivisionError" in run("test_a")[0]


@pytest.mark.parametrize("before", ["", "torch.cuda.is_available()"], ids=["fork", "new process"])
def test_a_gpu_that_only_children_use_is_recorded(project, before):
    cuda_stand_in.put_in(project)
    source = f"""
        import atexit, subprocess, torch

        atexit.register(lambda: print("started:", torch.cuda.is_initialized()))
        {before}

        def test_a():
            subprocess.run("false", check=True)
        """
    assert "started: False" in project.write({"test_a.py": source}).pytest("--flaky-numeric").stdout
    events = map(json.loads, (project.root / "results.flaky-numeric.jsonl").read_text().splitlines())
    assert [(event["name"], event["count"]) for event in events if event["event"] == "device"] == [
        ("Stand-in", 1)
    ]
