"""Tests that a result which forking may have caused is not believed, and that forking then ends."""

import sys

import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.probe.protocol import events
from flaky_numeric.runners.process.launcher import Exit
from flaky_numeric.runners.pytest.outcomes import Transcript
from flaky_numeric.runners.shortcuts.forks import may_be_a_forks_fault
from support.running import runner_for

TEST = "test_a.py::test_a"
TRIAL, TARGET = Trial((TEST,)), Target(Run(""))
SPOILT = "RuntimeError: Cannot re-initialize CUDA in forked subprocess."


@pytest.mark.parametrize(
    ("event", "captured", "is_doubted"),
    [
        (events.End("test_a.py::test_earlier", 0, failures=(SPOILT,)), "", True),
        (events.End(TEST, 0, failures=("assert 1 == 0",), output=SPOILT), "", True),
        (events.Start(TEST), "CUDA error: initialization error", True),
        (events.Import("test_a.py", "failed", SPOILT), "", True),
        (events.Import("test_a.py", "skipped", "needs a GPU"), "", True),
        (events.Import("test_b.py", "skipped", "needs scipy"), "", False),
        (events.Device("CPU"), "", True),
        (events.Device("NVIDIA H100"), "", False),
    ],
)
def test_the_signs(event, captured, is_doubted):
    assert may_be_a_forks_fault(Transcript([event], Exit(1, ""), captured), TRIAL, TARGET, True) == is_doubted


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")
@pytest.mark.parametrize(
    ("action", "runs"),
    [("is_fork or start_gpu()", "new fork new new"), ("pytest.skip()", "new fork new fork new")],
    ids=["only a fork finds no GPU", "all skip"],
)
def test_forking_ends_once_a_new_process_does_better(project, action, runs):
    source = f"""
        import sys, pytest
        from types import SimpleNamespace as Fake

        def start_gpu():
            gpu = Fake(platform="gpu", device_kind="Stand-in")
            sys.modules["jax._src.xla_bridge"] = Fake(_backends=True, devices=lambda: [gpu])

        def test_a():
            is_fork = sys.argv[0] == "pytest"
            print("fork" if is_fork else "new", file=open("../runs", "a"))
            {action}
        """
    project.write({"test_a.py": source})
    with runner_for(project) as runner:
        for is_fresh in (True, False, False):
            runner.run(Trial((TEST,), fresh=is_fresh), TARGET, 60)
    assert (project.root.parent / "runs").read_text().split() == runs.split()
