"""Times whole triages of a project that is slow to import, with each way to start a process switched off.

The import sleeps, so the triages of one row can run at the same time, under the same load.
The arguments, if any, name the cases to run.
"""

import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from itertools import count, product
from pathlib import Path

import numpy
from measuring import heading, show, timed

from flaky_numeric.probe import recorder
from flaky_numeric.runners.shortcuts.forks import ForkAfterLibraries, ForkAfterProject, ForkAfterTorch
from flaky_numeric.runners.shortcuts.prestart import Prestarter

IMPORT_SECONDS = 8

FORKS = (ForkAfterTorch, ForkAfterLibraries, ForkAfterProject)
# The shortcuts that each column switches off.
COLUMNS = {
    "All on": (),
    "No start ahead": (Prestarter,),
    "No fork after torch": (ForkAfterTorch,),
    "No fork after libraries": (ForkAfterLibraries,),
    "No fork after the project": (ForkAfterProject,),
    "Only new processes": (Prestarter, *FORKS),
}
TRIAGE = """
from flaky_numeric.cli import main
from flaky_numeric.runners.shortcuts import forks, starter

for name in {switched_off}:
    shortcut = getattr(starter, name)
    shortcut.run = shortcut.expect = lambda *_: None
# The probe does not count torch among the project's imports, so its stand-in must not count either.
forks.SLOW_IMPORT_SECONDS += {seconds_in_torch}
main()
"""

# Logs when the process that imports it began, and when a test uses that import.
SLOW_MODULE = """
import os, time

IMPORTER = os.getpid()

def log(event, moment):
    with open({log!r}, "a") as file:
        print(moment, event, IMPORTER, file=file)

def note_use():
    log("used", time.clock_gettime(time.CLOCK_BOOTTIME))

with open("/proc/self/stat") as stat:
    log("began", int(stat.read().rpartition(")")[2].split()[19]) / os.sysconf("SC_CLK_TCK"))
time.sleep(float(os.environ["IMPORT_SECONDS"]))
"""
# Stands in for torch, which is preloaded in the same way, and whose real import would keep a core busy.
SLOW_NUMPY = f"""
import slow

__path__, __file__ = {list(numpy.__path__)!r}, {numpy.__file__!r}
exec(__import__("pathlib").Path(__file__).read_text())
"""
PLACES = ("torch", "a library", "the project")

KERNELS = """
import os

import numpy as np
import slow

def rounded(values):
    slow.note_use()
    return values.astype(np.float16 if os.environ.get("TRITON_INTERPRET") else np.{dtype}).astype(float)
"""
TEST = """
import numpy as np

from kernels import rounded

def test_rounding():
    values = {values}
    np.testing.assert_allclose(rounded(values), values, atol=1e-3, rtol=0)
"""
POLLUTER = """
import os

import kernels

def test_innocent():
    pass

def test_interprets():
    os.environ["TRITON_INTERPRET"] = "1"
"""
DRAWN, FIXED = TEST.format(values="np.random.randn(1000)"), TEST.format(values="np.linspace(0, 5, 1000)")
HALF, SINGLE = KERNELS.format(dtype="float16"), KERNELS.format(dtype="float32")
UNRELATED = {"other.py": "VERSION = 2\n"}
# The base's files, the change's, and the verdict.
CASES = {
    "flake": ({"kernels.py": HALF, "test_z.py": DRAWN}, UNRELATED, "seed-sensitive"),
    "regression": ({"kernels.py": SINGLE, "test_z.py": FIXED}, {"kernels.py": HALF}, "regression"),
    "leak": ({"kernels.py": SINGLE, "test_a.py": POLLUTER, "test_z.py": FIXED}, UNRELATED, "leaked-state"),
}


def fails_with(seed):
    values = numpy.random.RandomState(seed).randn(1000)
    return abs(values.astype(numpy.float16) - values).max() > 1e-3


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def commit(root, files):
    write(root, files)
    identity = ("-c", "user.name=Benchmark", "-c", "user.email=benchmark@example.com")
    for arguments in (["init", "-q"], ["add", "*.py"], [*identity, "commit", "-qm", "A change"]):
        subprocess.run(["git", *arguments], cwd=root, check=True)


def imports_waited_for(log):
    """Return how long the triage would take if an import took one unit of time, and all else none."""
    events = sorted((float(moment), event, importer) for moment, event, importer in map(str.split, log))
    clock, ready = 0, {}
    for _, event, importer in events:
        if event == "began":
            ready[importer] = clock + 1
        else:
            clock = max(clock, ready[importer])
    return clock


def lay_out(folder, case, place):
    """Make the project, run its tests as CI would, and return a function that runs Python code there."""
    base, change, _ = CASES[case]
    root, installed = folder / "project", folder / "site-packages"
    slow_module = SLOW_MODULE.format(log=str(folder / "log"))
    write(root if place == "the project" else installed, {"slow.py": slow_module})
    if place == "torch":
        write(installed, {"numpy/__init__.py": SLOW_NUMPY})
    commit(root, base)
    commit(root, change)
    run = partial(
        timed, sys.executable, "-c", cwd=root, PYTHONPATH=str(installed), PYTEST_DISABLE_PLUGIN_AUTOLOAD="1"
    )
    in_ci = f"import numpy, pytest; numpy.random.seed({next(filter(fails_with, count()))}); pytest.main()"
    options = ("-p", recorder.__name__, "--flaky-numeric", "--junitxml=results.xml")
    run(in_ci, *options, IMPORT_SECONDS="0")
    (folder / "log").unlink()
    return run


def triage(case, place, switched_off):
    """Return the command's seconds, and the number of imports that it waited for."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        run = lay_out(folder, case, place)
        seconds_in_torch = IMPORT_SECONDS if place == "torch" else 0
        names = [shortcut.__name__ for shortcut in switched_off]
        code = TRIAGE.format(switched_off=names, seconds_in_torch=seconds_in_torch)
        arguments = ("triage", "results.xml", "--base=HEAD~1", f"--json={folder / 'report.json'}")
        done = run(code, *arguments, IMPORT_SECONDS=str(IMPORT_SECONDS))
        (finding,) = json.loads((folder / "report.json").read_text())["findings"]
        assert finding["verdict"] == CASES[case][2], done.output
        return done.seconds, imports_waited_for((folder / "log").read_text().splitlines())


def main():
    heading("Case", "The 8 s are in", *COLUMNS, "Load")
    for case, place in product(sys.argv[1:] or CASES, PLACES):
        with ThreadPoolExecutor(len(COLUMNS)) as pool:
            costs = list(pool.map(partial(triage, case, place), COLUMNS.values()))
        cells = (f"{seconds:.0f} s, {imports}" for seconds, imports in costs)
        show(case.capitalize(), place, *cells, f"{os.getloadavg()[1]:.0f}")


if __name__ == "__main__":
    main()
