"""Holds the helpers that the benchmarks share."""

import os
import subprocess
import sys
import time
from dataclasses import dataclass

PYTEST = (sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider")
OURS = (sys.executable, "-m", "flaky_numeric")


@dataclass(frozen=True)
class Timed:
    seconds: float
    megabytes: float
    lines: list[tuple[float, str]]
    """Each line of the output, with the seconds after which it came."""

    @property
    def output(self):
        return "".join(line for _, line in self.lines)


def timed(*command, cwd=None, **environment):
    started = time.perf_counter()
    with subprocess.Popen(
        command,
        cwd=cwd,
        env={**os.environ, "OMP_NUM_THREADS": "1", **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    ) as process:
        lines = [(time.perf_counter() - started, line) for line in process.stdout]
        usage = os.wait4(process.pid, 0)[2]
    return Timed(time.perf_counter() - started, usage.ru_maxrss / 1024, lines)


def fastest(times, *command, **options):
    return min((timed(*command, **options) for _ in range(times)), key=lambda run: run.seconds)


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    show(*cells)
    print("|" + "---|" * len(cells))
