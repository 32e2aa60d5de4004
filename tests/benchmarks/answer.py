"""Times the answer for old flakes and a red main, beside a retry in a new process.

Given words, it measures only the cases whose names have one of them.
"""

import json
import random
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from measuring import OURS, PYTEST, heading, show, timed

IMPORT_SECONDS = 8
# The import keeps a core busy, as a real one does, so processes that start together slow each other down.
LIBRARY = """
import time

import numpy as np

began = time.process_time()
while time.process_time() < began + {seconds}:
    pass

SCALE = 1.0

def row_sums(x):
    return SCALE * x.astype(np.float16).astype(float).sum(axis=1)

def name():
    return "{name}"
"""
TEST = """
import time

import numpy as np
import pytest

import kernels

@pytest.mark.parametrize("case", range({count}))
def test_row_sums(case):
    time.sleep({seconds})
    x = np.random.{inputs}standard_normal((8, 256))
    np.testing.assert_allclose(kernels.row_sums(x), x.sum(axis=1), atol={bound}, rtol=0)
"""
LEAK = "import kernels\n\ndef test_scaled():\n    kernels.SCALE = 2.0\n"
# Stands for CI's bad luck: each test gets one of the few inputs that miss.
BAD_LUCK = """
import numpy as np

def misses(seed):
    x = np.random.RandomState(seed).standard_normal((8, 256))
    return 8e-3 < abs(x.astype(np.float16).astype(float).sum(axis=1) - x.sum(axis=1)).max() < 9e-3

SEEDS = filter(misses, range({first}, {first} + 10_000))

def pytest_runtest_logstart():
    np.random.seed(next(SEEDS))
"""


def flakes(count, seconds):
    test = TEST.format(count=1, seconds=seconds, inputs="", bound=8e-3)
    return {f"test_{number}.py": test for number in range(count)}


def red_main(seconds):
    return {"test_0.py": TEST.format(count=1, seconds=seconds, inputs="default_rng(0).", bound=1e-6)}


def victims(count):
    test = TEST.format(count=count, seconds=0.1, inputs="default_rng(0).", bound=0.1)
    return {"test_0.py": test, "a_test.py": LEAK}


# Each case has its tests, the verdict that they must get, and whether the time to the whole answer is wanted.
CASES = {
    "One flake of 0.1 s": (partial(flakes, 1, 0.1), "seed-sensitive", True),
    "One flake of 5 s": (partial(flakes, 1, 5), "seed-sensitive", False),
    "A red main, 0.1 s": (partial(red_main, 0.1), "reproducible", True),
    "A red main, 5 s": (partial(red_main, 5), "reproducible", False),
    "20 flakes": (partial(flakes, 20, 0.1), "seed-sensitive", True),
    "One victim of a leak": (partial(victims, 1), "leaked-state", True),
    "50 victims of a leak": (partial(victims, 50), "leaked-state", True),
}


def commit(root, name):
    (root / "kernels.py").write_text(LIBRARY.format(seconds=IMPORT_SECONDS, name=name))
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    for arguments in (["init", "-q"], ["add", "*.py"], [*identity, "commit", "-qm", "A change"]):
        subprocess.run(["git", *arguments], cwd=root, check=True)


def measure(scratch, files, verdict, is_whole):
    """Return the retry's seconds, and the processes and seconds to the author's answer and to the end."""
    root, results, report = (scratch / name for name in ("project", "results.xml", "report.json"))
    root.mkdir()
    for name, text in files.items():
        (root / name).write_text(text)
    commit(root, "helo")
    commit(root, "hello")
    (scratch / "bad_luck.py").write_text(BAD_LUCK.format(first=random.randrange(10**6)))
    in_ci = ("--flaky-numeric", f"--junitxml={results}", "--tb=short")
    timed(*PYTEST, *in_ci, cwd=root, PYTHONPATH=str(scratch), PYTEST_PLUGINS="bad_luck")
    retry = timed(*PYTEST, "test_0.py::test_row_sums[0]", cwd=root).seconds
    budget = 900 if is_whole else 60
    run = timed(*OURS, "triage", results, "--base=HEAD~1", f"--json={report}", f"--budget={budget}", cwd=root)
    written = json.loads(report.read_text())
    assert {finding["introduced"] for finding in written["findings"]} == {False}, run.output
    if is_whole:
        assert {finding["verdict"] for finding in written["findings"]} == {verdict}, run.output
    end = written["cost"]["processes"], run.seconds
    trials = [(seconds, line) for seconds, line in run.lines if " left" in line]
    answers = (
        (count, seconds) for count, (seconds, line) in enumerate(trials, 1) if "not this change" in line
    )
    return retry, next(answers, end), end if is_whole else None


if __name__ == "__main__":
    heading(
        "Case", "A retry, s", "Whose it is: processes", "Retries' time", "In full: processes", "Retries' time"
    )
    for name, (files, verdict, is_whole) in CASES.items():
        if any(word in name for word in sys.argv[1:] or [name]):
            with tempfile.TemporaryDirectory() as scratch:
                retry, *answers = measure(Path(scratch), files(), verdict, is_whole)
            cells = ((answer[0], f"{answer[1] / retry:.1f}") if answer else ("", "") for answer in answers)
            show(name, f"{retry:.1f}", *(cell for pair in cells for cell in pair))
