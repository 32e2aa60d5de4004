"""Times the triage of one edit that fails many tests, and measures the memory of a trial with repeats."""

import json
import subprocess
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from measuring import OURS, PYTEST, fastest, heading, show, timed

KERNEL = """
import torch

def softmax(x):
    e = torch.exp(x - x.max()){rounding}
    return e / e.sum()
"""
TESTS = """
import time

import pytest
import torch

from kernels import softmax

@pytest.mark.parametrize("size", range(64, 64 + {count}))
def test_softmax(size):
    time.sleep(0.018)
    torch.manual_seed(0)
    x = 3 * torch.randn(size)
    torch.testing.assert_close(softmax(x), torch.softmax(x, 0), atol=0, rtol=1e-5)
"""
LARGE = """
import torch

def test_large():
    values = torch.randn(50_000_000)
    torch.testing.assert_close(values[:9] + 0.002, values[:9], atol=1e-3, rtol=0)
"""
PEAK = """
import resource

def pytest_runtest_teardown():
    with open("peaks", "a") as peaks:
        print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024, file=peaks)
"""


def commit(root, rounding):
    (root / "kernels.py").write_text(KERNEL.format(rounding=rounding))
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    for arguments in (["init", "-q"], ["add", "*.py"], [*identity, "commit", "-qm", "A change"]):
        subprocess.run(["git", *arguments], cwd=root, check=True)


def one_edit(root, count):
    (root / "test_a.py").write_text(TESTS.format(count=count))
    commit(root, "")
    commit(root, ".half().float()")
    timed(*PYTEST, "--flaky-numeric", "--junitxml=results.xml", "--tb=line", cwd=root)
    in_ci = sum(float(case.get("time")) for case in ElementTree.parse(root / "results.xml").iter("testcase"))
    fresh = fastest(3, *PYTEST, "test_a.py::test_softmax[64]", cwd=root).seconds
    run = timed(*OURS, "triage", "results.xml", "--base=HEAD~1", "--json=report.json", cwd=root)
    report = json.loads((root / "report.json").read_text())
    assert [finding["verdict"] for finding in report["findings"]] == ["regression"] * count, run.output
    allowed = 10 * fresh + 8 * in_ci
    show(
        f"{count:,}",
        report["cost"]["processes"],
        f"{run.seconds:.1f}",
        f"{allowed:.1f}",
        f"{run.seconds / allowed:.2f}",
    )


def memory(root):
    (root / "test_a.py").write_text(LARGE)
    (root / "conftest.py").write_text(PEAK)
    timed(*PYTEST, "--flaky-numeric", "--junitxml=results.xml", cwd=root)
    timed(*OURS, "triage", "results.xml", cwd=root)
    in_ci, *in_trials = map(float, (root / "peaks").read_text().split())
    show(f"{in_ci:.0f}", f"{max(in_trials):.0f}", len(in_trials), f"{max(in_trials) / in_ci:.2f}")


if __name__ == "__main__":
    heading("Failing tests", "Processes", "Seconds", "Allowed", "Share of that")
    with tempfile.TemporaryDirectory() as scratch:
        for count in (8, 40, 2_000):
            one_edit(Path(tempfile.mkdtemp(dir=scratch)), count)
        heading("Peak MB in CI", "In a trial", "Attempts", "Ratio")
        memory(Path(scratch))
