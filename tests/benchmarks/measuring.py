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
    output: str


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
        output = process.stdout.read()
        usage = os.wait4(process.pid, 0)[2]
    return Timed(time.perf_counter() - started, usage.ru_maxrss / 1024, output)


def fastest(times, *command, **options):
    return min((timed(*command, **options) for _ in range(times)), key=lambda run: run.seconds)


def show(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    show(*cells)
    print("|" + "---|" * len(cells))
