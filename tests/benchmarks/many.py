"""Times the triage of one edit that fails many tests, and measures the memory of a trial with repeats.

Given numbers of failures, it measures only how the cost grows with those.
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

from measuring import OURS, PYTEST, fastest, heading, show, timed

from flaky_numeric.report.storage import read_report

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
QUICK_KERNEL = "def double(x):\n    return x * 2.0{rounding}\n"
QUICK_TESTS = """
import pytest

from kernels import double

@pytest.mark.parametrize("n", range({count}))
def test_double(n):
    error = abs(double(n) - 2 * n)
    assert error < 1e-6
"""
# The command, which at its end prints its own CPU time and that of the processes that it has waited for.
COUNTED = """
import atexit, os
from flaky_numeric.cli import main

atexit.register(lambda: print("CPU:", sum(os.times()[:2]), sum(os.times()[2:4])))
main()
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


def commit(root, rounding, kernel=KERNEL):
    (root / "kernels.py").write_text(kernel.format(rounding=rounding))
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


def cost_of(root, count):
    """Return the CPU seconds of `run` and of its processes, its git processes, and the report's bytes."""
    (root / "test_a.py").write_text(QUICK_TESTS.format(count=count))
    commit(root, "", QUICK_KERNEL)
    commit(root, " + 0.1", QUICK_KERNEL)
    report, trace, summary = (root.with_suffix(suffix) for suffix in (".json", ".trace", ".md"))
    options = ("--base=HEAD~1", f"--json={report}", "--budget=3600")
    # pytest's own list of failures takes a time that grows with the square of their number.
    run = timed(
        sys.executable,
        "-c",
        COUNTED,
        "run",
        *options,
        "--",
        *PYTEST,
        "--tb=line",
        cwd=root,
        GIT_TRACE=str(trace),
    )
    origins = [
        (finding.verdict, finding.origin and finding.origin.line) for finding in read_report(report).findings
    ]
    assert origins == [("regression", 2)] * count, run.output[-2000:]
    timed(*OURS, "action", cwd=root.parent, INPUT_REPORTS=report.name, GITHUB_STEP_SUMMARY=str(summary))
    assert summary.read_text().startswith(f"**{count:,} real failures**")
    own, others = map(float, run.output.rpartition("CPU:")[2].split())
    return own, others, trace.read_text().count("built-in: git"), report.stat().st_size


def growth(scratch, counts):
    heading(
        "Failures",
        "Own CPU s",
        "Its processes' CPU s",
        "Ratio",
        "CPU per failure, to the first",
        "git",
        "MiB",
    )
    first = None
    for count in counts:
        own, others, git, size = cost_of(Path(tempfile.mkdtemp(dir=scratch)), count)
        each = (own + others) / count
        first = first or each
        figures = (f"{own:.1f}", f"{others:.1f}", f"{own / others:.2f}", f"{each / first:.2f}")
        show(f"{count:,}", *figures, git, f"{size / 2**20:.1f}")


def memory(root):
    (root / "test_a.py").write_text(LARGE)
    (root / "conftest.py").write_text(PEAK)
    timed(*PYTEST, "--flaky-numeric", "--junitxml=results.xml", cwd=root)
    timed(*OURS, "triage", "results.xml", cwd=root)
    in_ci, *in_trials = map(float, (root / "peaks").read_text().split())
    show(f"{in_ci:.0f}", f"{max(in_trials):.0f}", len(in_trials), f"{max(in_trials) / in_ci:.2f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        growth(scratch, list(map(int, sys.argv[1:])) or (500, 2_000, 20_000))
        if not sys.argv[1:]:
            heading("Failing tests", "Processes", "Seconds", "Allowed", "Share of that")
            for count in (8, 40, 2_000):
                one_edit(Path(tempfile.mkdtemp(dir=scratch)), count)
            heading("Peak MB in CI", "In a trial", "Attempts", "Ratio")
            memory(Path(scratch))
