"""Times the search for a polluter beside detect-test-pollution, and times a seed sweep."""

import json
import random
import re
import sys
import tempfile
from pathlib import Path

from measuring import OURS, PYTEST, fastest, heading, show, timed

PEER = str(Path(sys.executable).with_name("detect-test-pollution"))
MODULES = 20
VICTIM = "test_z.py::test_victim[0]"

HEADER = "import time\n\nimport pytest\nimport torch\n\nimport kernels\n"
BYSTANDER = """
def test_{number}():
    time.sleep(0.018)
    torch.testing.assert_close(torch.ones(8) * 2, torch.full((8,), 2.0))
    {leak}
"""
VICTIMS = """
@pytest.mark.parametrize("number", range({count}))
def test_victim(number):
    time.sleep(0.018)
    exact = torch.arange(1, 101).double() / 10
    torch.testing.assert_close(kernels.tenths(100), exact, atol=2e-3, rtol=0)
"""
KERNELS = """
import torch

cache = {}

def tenths(count):
    return torch.full((count,), 0.1, dtype=cache.get("dtype")).cumsum(0).double()
"""
UNSEEDED = """
def test_draws():
    time.sleep(0.018)
    values = torch.randn(1000)
    torch.testing.assert_close(values.half().float(), values, atol=1e-3, rtol=0)
"""
# Counts the peer's work: it has no report of its own.
COUNTING = """
def pytest_sessionfinish(session):
    tests = 0 if session.config.option.collectonly else session.testscollected
    with open("counts", "a") as counts:
        print(tests, file=counts)
"""
SETTING, CACHE = "torch.set_default_dtype(torch.float16)", "kernels.cache['dtype'] = torch.float16"


class Suite:
    """Holds tests of 20 ms in 20 modules, with one polluter at a seeded random place and the victims last."""

    def __init__(self, scratch, leak, tests=1_000, victims=1, import_seconds=0):
        self.root = Path(tempfile.mkdtemp(dir=scratch))
        size, place = tests // MODULES, random.Random(0).randrange(tests)
        self.polluter = f"test_{place // size:02}.py::test_{place}"
        for module in range(MODULES):
            numbers = range(module * size, (module + 1) * size)
            bodies = (
                BYSTANDER.format(number=number, leak=leak if number == place else "") for number in numbers
            )
            (self.root / f"test_{module:02}.py").write_text(HEADER + "".join(bodies))
        (self.root / "test_z.py").write_text(HEADER + VICTIMS.format(count=victims))
        (self.root / "kernels.py").write_text(f"import time\ntime.sleep({import_seconds})\n{KERNELS}")
        timed(*PYTEST, "--flaky-numeric", "--junitxml=results.xml", cwd=self.root)

    def forget_record(self):
        (self.root / "results.flaky-numeric.jsonl").unlink()

    def ours(self):
        run = timed(*OURS, "triage", "results.xml", "--json=report.json", cwd=self.root)
        report = json.loads((self.root / "report.json").read_text())
        assert report["findings"], run.output
        for finding in report["findings"]:
            assert finding["predecessors"] == [self.polluter] and finding["origin"], run.output
        # The peer's search ends with the same trial: the victim fails after the polluter alone.
        named = re.compile(rf" after {self.polluter.partition('::')[2]}\b.*: (\d+ )?failed$")
        self.seconds_to_name = next(seconds for seconds, line in run.lines if named.search(line))
        return run.seconds, report["cost"]["processes"], report["cost"]["tests_executed"]

    def peer(self):
        (self.root / "conftest.py").write_text(COUNTING)
        run = timed(
            PEER,
            "--failing-test",
            VICTIM,
            "--tests",
            ".",
            cwd=self.root,
        )
        assert self.polluter in run.output.splitlines()[-1], run.output
        counts = list(map(int, (self.root / "counts").read_text().split()))
        return run.seconds, len(counts), sum(counts)


def row(case, cost, ratio=""):
    show(case, f"{cost[0]:.1f}", cost[1], f"{cost[2]:,}", ratio)


def sweep(scratch):
    (Path(scratch) / "kernels.py").write_text("")
    (Path(scratch) / "test_a.py").write_text(HEADER + UNSEEDED)
    fresh = fastest(3, *PYTEST, "test_a.py", cwd=scratch).seconds
    seeds = (f"--seed={seed}" for seed in range(100))
    run = timed(*OURS, "replay", "test_a.py::test_draws", *seeds, cwd=scratch)
    assert "of 100" in run.output, run.output
    row("One fresh run of a test", (fresh, 1, 1))
    row("100 seeds of it, in a fresh process", (run.seconds, 1, 100), f"{run.seconds / fresh:.2f} fresh runs")


def main():
    heading("Case", "Seconds", "Processes", "Tests run", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        suite = Suite(scratch, SETTING)
        recorded, named = suite.ours(), suite.seconds_to_name
        suite.forget_record()
        alone, peer = suite.ours(), suite.peer()
        row("A leaked setting: the peer", peer)
        for case, seconds in (("With a record", named), ("From JUnit alone", suite.seconds_to_name)):
            show(
                f"{case}, until the log names the polluter",
                f"{seconds:.1f}",
                "",
                "",
                f"{peer[0] / seconds:.1f}× faster",
            )
        row("With a record", recorded, f"{peer[0] / recorded[0]:.1f}× faster")
        row("From JUnit alone", alone, f"{peer[0] / alone[0]:.1f}× faster")
        for case, size in (("10,000 tests", {"tests": 10_000}), ("50 victims", {"victims": 50})):
            cost = Suite(scratch, SETTING, **size).ours()
            row(f"With a record, {case}", cost, f"{cost[0] / recorded[0]:.2f}× our own time")

        suite = Suite(scratch, SETTING, import_seconds=8)
        cost, fresh = suite.ours(), timed(*PYTEST, VICTIM, cwd=suite.root).seconds
        row("With a record, and an import of 8 s", cost, f"{cost[0] / fresh:.1f} fresh runs")

        suite = Suite(scratch, CACHE)
        suite.forget_record()
        ours, peer = suite.ours(), suite.peer()
        row("A leaked entry of a dictionary: the peer", peer)
        row("From JUnit alone", ours, f"{peer[0] / ours[0]:.1f}× faster")
        sweep(scratch)


if __name__ == "__main__":
    main()
