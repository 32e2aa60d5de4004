"""Checks that the last output of a dying test decides the kind of its failure."""

import sys
import threading

import pytest

from flaky_numeric.model.results import Run, Target
from flaky_numeric.model.trials import Trial
from flaky_numeric.runners.deaths import death
from flaky_numeric.runners.factory import RunnerFactory
from flaky_numeric.runners.process.launcher import Exit
from flaky_numeric.runners.project import Project

FAULT = "Memory access fault by GPU node-2 on address 0x7f00. Reason: Unknown."
DYING = f"""
    import os

    def test_warns():
        os.write(2, b"out of memory, trying again")

    def test_faults():
        os.write(2, b"{FAULT}\\ngoodbye\\n")
        os.abort()

    def test_under_capfd(capfd):
        test_faults()

    def test_out_of_memory():
        os.abort()
    """


@pytest.mark.parametrize(
    ("exit_", "captured", "kind", "words"),
    [
        (Exit(-6, ""), f"{FAULT}\nout of memory\nframe #0", "device-fault", FAULT),
        (Exit(134, f"test_a.py {FAULT}"), "", "device-fault", FAULT),
        (Exit(-6, ""), "what(): std::bad_alloc", "out-of-memory", "what(): std::bad_alloc"),
        (Exit(-11, ""), "out of memory, trying again\nstep 2", "crash", "step 2"),
        (Exit(-6, ""), f"\x1b[1;31m{FAULT}\x1b(B\x1b[m", "device-fault", FAULT),
        (Exit(None, ""), FAULT, "timeout", FAULT),
        (Exit(None, ""), "step 2", "timeout", ""),
        (Exit(-6, "[ RUN      ] Pool.OutOfMemory"), "", "crash", ""),
    ],
)
def test_the_kind_and_the_words(exit_, captured, kind, words):
    failure = death(exit_, captured)
    assert (failure.kind, failure.message.rpartition("\n")[0]) == (kind, words)


@pytest.mark.parametrize("launcher", [(), ("env",)], ids=["fork", "launcher"])
def test_what_pytest_had_captured_is_read(project, launcher):
    project.write({"test_a.py": DYING})
    factory = RunnerFactory(Project(project.root, sys.executable, (), launcher, (), project.environment))
    with factory.runners(threading.Event()) as (runner,):

        def after(predecessor, name):
            trial = Trial((f"test_a.py::{name}",), (f"test_a.py::{predecessor}",))
            return runner.run(trial, Target(Run("")), 60).attempts[0]

        assert after("test_warns", "test_faults").failure.message.startswith(FAULT)
        if not launcher:
            assert after("test_warns", "test_under_capfd").failure.kind == "device-fault"
            assert after("test_warns", "test_out_of_memory").failure.kind == "crash"
            assert FAULT in after("test_faults", "test_warns").detail


def test_a_rerun_supplies_the_words_that_ci_lost(project):
    project.write({"test_a.py": DYING}).pytest("--flaky-numeric", "test_a.py::test_faults")
    finding = project.only_finding()
    assert finding["verdict"] == "reproducible" and FAULT in finding["notes"][0]
    assert finding["kind"] == "device-fault" and FAULT in finding["message"]
