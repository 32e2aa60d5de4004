"""Measures what the recorder adds to one passing `assert_close` on a GPU."""

import re
import tempfile
from pathlib import Path

from measuring import PYTEST, heading, show, timed

SIDES = (64, 1024, 4096, 8192)
TESTS = f"""
import timeit

import pytest, torch

@pytest.mark.parametrize("side", {SIDES})
def test_cost(side):
    a = torch.randn(side, side, device="cuda")
    b = a + 1e-7
    print("seconds", min(timeit.repeat(lambda: torch.testing.assert_close(a, b), number=1, repeat=20)))
"""


def milliseconds(folder, *options):
    output = timed(*PYTEST, "-s", "--junitxml=results.xml", *options, cwd=folder).output
    return [1000 * float(seconds) for seconds in re.findall(r"seconds (\S+)", output)]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "test_a.py").write_text(TESTS)
        rows = zip(SIDES, milliseconds(scratch), milliseconds(scratch, "--flaky-numeric"), strict=True)
    heading("float32", "Off", "On", "Ratio")
    for side, off, on in rows:
        show(f"{side:,} × {side:,}", f"{off:.2f} ms", f"{on:.2f} ms", f"{on / off:.1f}×")
