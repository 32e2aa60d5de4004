"""Compares a scan with plain repetition, on 1,000 unseeded tests of which 10 fail on 1% of seeds."""

import json
import math
import random
import re
import sys
import tempfile
from pathlib import Path
from statistics import NormalDist, median

from measuring import OURS, PYTEST, heading, show, timed

TESTS, FLAKES, WANTED, RATE = 1_000, 10, 9, 0.01
ROUNDS_IN_A_PROCESS = 10

MODULE = """
import numpy as np
import pytest

@pytest.mark.parametrize(("number", "rows", "atol"), {cases})
def test_sums(number, rows, atol):
    x = np.random.uniform(1, 2, (rows, 64))
    np.testing.assert_allclose(x.astype(np.float16).astype(float).sum(1), x.sum(1), atol=atol, rtol=0)
"""
# The first failures are all that is wanted of the peer.
QUIET = ("--tb=no", "-rf", "-p", "no:flaky-numeric")


def bound_missed_at(rate, rows):
    """Return the bound that is missed at the given rate.

    Each element's rounding error is uniform over one step of float16, so a row's is nearly normal.
    """
    deviation = 2**-10 * math.sqrt(64 / 12)
    return deviation * NormalDist().inv_cdf((1 + (1 - rate) ** (1 / rows)) / 2)


def write_suite(root, chance):
    """Write the suite, and return the numbers of its flaky tests.

    The bounds of the other tests are 3 to 100 times as wide.
    """
    flaky, cases = set(chance.sample(range(TESTS), FLAKES)), []
    for number in range(TESTS):
        rows, room = (
            chance.choice((4, 16, 64, 256)),
            1 if number in flaky else 3 * (100 / 3) ** chance.random(),
        )
        cases.append((number, rows, round(room * bound_missed_at(RATE, rows), 6)))
    for start in range(0, TESTS, 50):
        (root / f"test_{start:03}.py").write_text(MODULE.format(cases=cases[start : start + 50]))
    return flaky


def by_repetition(root):
    """Return the executions until the round in which the ninth test has failed, and their seconds."""
    first_failures, rounds, seconds = {}, 0, 0.0
    while len(first_failures) < WANTED:
        run = timed(*PYTEST, *QUIET, f"--count={ROUNDS_IN_A_PROCESS}", cwd=root)
        for number, repeat in re.findall(r"^FAILED \S+\[(\d+)-\S+-(\d+)-\d+\]", run.output, re.M):
            first_failures.setdefault(number, rounds + int(repeat))
        rounds, seconds = rounds + ROUNDS_IN_A_PROCESS, seconds + run.seconds
    needed = sorted(first_failures.values())[WANTED - 1]
    return needed * TESTS, seconds * needed / rounds


def by_scan(root, turn):
    run = timed(*OURS, "scan", "--json=report.json", cwd=root, GITHUB_RUN_NUMBER=str(turn))
    report = json.loads((root / "report.json").read_text())
    found = {int(re.search(r"\[(\d+)-", risk["test"])[1]) for risk in report["risks"]}
    return found, report["cost"]["tests_executed"], run.seconds


if __name__ == "__main__":
    heading("Suite", "Found", "False risks", "Executions", "Seconds", "Repetition's", "Seconds", "Share")
    shares = []
    for turn in range(int(sys.argv[1]) if sys.argv[1:] else 3):
        with tempfile.TemporaryDirectory() as scratch:
            flaky = write_suite(Path(scratch), random.Random(turn))
            found, ours, our_seconds = by_scan(Path(scratch), turn)
            its, its_seconds = by_repetition(Path(scratch))
        shares.append(ours / its)
        cells = f"{ours:,}", f"{our_seconds:.0f}", f"{its:,}", f"{its_seconds:.0f}", f"{shares[-1]:.3f}"
        show(turn + 1, len(found & flaky), len(found - flaky), *cells)
    print(f"The median share is {median(shares):.3f}.")
