"""Runs a module of ours from the action's own folder: `python -I -S launch.py PACKAGES MODULE ARGUMENT...`.

PACKAGES is the folder with our dependencies, or empty. The flags keep the project's own packages out.
"""

import runpy
import sys
from pathlib import Path

packages, module = sys.argv.pop(1), sys.argv.pop(1)
sys.path[:0] = filter(None, (str(Path(__file__).resolve().parents[1]), packages))
runpy.run_module(module, run_name="__main__", alter_sys=True)
