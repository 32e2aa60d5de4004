"""Runs `python -m MODULE` in a fork of an interpreter that has already imported pytest and our commands.

Those imports are a quarter of a small triage's time. The fork is a real process, with its own folder,
variables and output, and the trials that it starts are untouched. It shares its hash seed and flags with the
other forks.
"""

import gc
import multiprocessing
import os
import runpy
import subprocess
import sys
import tempfile
from pathlib import Path

_TESTS = Path(__file__).parents[1]
_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    ["pytest", *(f"flaky_numeric.cli.{command}" for command in ("run", "triage", "scan", "replay"))]
)


def run_module(module, arguments, cwd, environment, prepare=None):
    """Return what `subprocess.run` would. The fork calls `prepare` before it runs the module."""
    argv = [module, *map(str, arguments)]
    with tempfile.NamedTemporaryFile("r") as stdout, tempfile.NamedTemporaryFile("r") as stderr:
        outputs = {1: stdout.name, 2: stderr.name}
        process = _CONTEXT.Process(target=_main, args=(argv, cwd, environment, outputs, prepare))
        process.start()
        process.join()
        return subprocess.CompletedProcess(argv, process.exitcode, stdout.read(), stderr.read())


def _main(argv, cwd, environment, outputs, prepare):
    # Or each collection would touch, and so copy, every object of the imports.
    gc.freeze()
    for descriptor, path in outputs.items():
        os.dup2(os.open(path, os.O_WRONLY | os.O_APPEND), descriptor)
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(environment)
    tempfile.tempdir = None
    sys.path[:] = [str(cwd), *(path for path in sys.path if Path(path) not in (_TESTS, _TESTS.parent))]
    sys.argv = argv
    if prepare:
        prepare()
    runpy.run_module(argv[0], run_name="__main__")
