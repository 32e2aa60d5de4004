"""Makes one phase of a command hang."""

import functools
import importlib
import os
import subprocess
import time
from pathlib import Path

from flaky_numeric.jobs import deadline
from support.repeats import simulate_repeats


def hang_in(place, number):
    """Make a function wait for a program, after a signal if there is one. The wait ends in a failure."""

    def hang(*_, **__):
        program = subprocess.Popen(["sleep", "60"])
        Path("results-hung").write_text(str(program.pid))
        deadline.SECONDS_AFTER_SIGNAL = 0
        if number:
            os.kill(os.getpid(), number)
        time.sleep(30)
        os._exit(99)

    simulate_repeats()
    deadline.SECONDS_AFTER_BUDGET, deadline.SECONDS_TO_SAVE, deadline.SECONDS_TO_TIDY = 2, 10, 10
    module, _, name = place.partition(":")
    *owners, name = name.split(".")
    setattr(functools.reduce(getattr, owners, importlib.import_module(f"flaky_numeric.{module}")), name, hang)
