"""Measures the recorder's cost. Give a project's folder and pytest's arguments to add a real suite."""

import re
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from measuring import PYTEST, heading, show, timed

EMPTY_TESTS = 5_000
EMPTY = f"""
import numpy, pytest, torch

@pytest.mark.parametrize("number", range({EMPTY_TESTS}))
def test_nothing(number):
    pass
"""
LARGE = """
import torch

def test_large():
    values = torch.ones(100_000_000)
    assert torch.allclose(values, values)
"""


def pair(folder, scratch, arguments=(), rounds=3):
    """Return the fastest run without the recorder, and the fastest with it.

    They run side by side, so that a slow spell hits both.
    """
    sides = ([f"--junitxml={scratch}/off.xml"], [f"--junitxml={scratch}/on.xml", "--flaky-numeric"])
    with ThreadPoolExecutor() as pool:
        runs = [
            list(pool.map(lambda side: timed(*PYTEST, *side, *arguments, cwd=folder), sides))
            for _ in range(rounds)
        ]
    outcomes = {re.sub(r" in [\d.]+s.*", "", run.output.splitlines()[-1]) for both in runs for run in both}
    assert len(outcomes) == 1 and "passed" in str(outcomes), outcomes
    return [min(side, key=lambda run: run.seconds) for side in zip(*runs, strict=True)]


if __name__ == "__main__":
    heading("Case", "Off", "On", "Cost")
    with tempfile.TemporaryDirectory() as scratch:
        module = Path(scratch, "test_a.py")
        module.write_text(EMPTY)
        off, on = pair(scratch, scratch)
        milliseconds = (on.seconds - off.seconds) / EMPTY_TESTS * 1000
        show(
            f"{EMPTY_TESTS:,} empty tests",
            f"{off.seconds:.2f} s",
            f"{on.seconds:.2f} s",
            f"{milliseconds:.2f} ms a test",
        )

        module.write_text(LARGE)
        off, on = pair(scratch, scratch, rounds=1)
        more = on.megabytes - off.megabytes
        show("`allclose` on 400 MB", f"{off.megabytes:.0f} MB", f"{on.megabytes:.0f} MB", f"{more:.0f} MB")

        if sys.argv[1:]:
            off, on = pair(sys.argv[1], scratch, sys.argv[2:])
            share = on.seconds / off.seconds - 1
            show(Path(sys.argv[1]).name, f"{off.seconds:.1f} s", f"{on.seconds:.1f} s", f"{share:.1%}")
