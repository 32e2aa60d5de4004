"""Tests which locks are removed with a killed process. The trials' clean-up and the `run` action's keep the
same rules.
"""

import contextlib
import fcntl
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from flaky_numeric.runners.process import launcher
from flaky_numeric.runners.process.launcher import ProcessLauncher
from flaky_numeric.runners.process.scratch import scratch_folder

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")

SHELL_TWIN = Path(__file__).parents[3] / "bot/actions/processes.sh"


@contextlib.contextmanager
def as_a_trial(command, folder):
    with scratch_folder() as scratch, contextlib.closing(ProcessLauncher(scratch).start(command, folder, {})):
        yield


@contextlib.contextmanager
def as_a_step(command, folder):
    with subprocess.Popen(
        command, cwd=folder, env=os.environ | {"FLAKY_NUMERIC_STEP": str(folder)}
    ) as holder:
        try:
            yield
            script = 'set -euo pipefail; source "$0"; TENTHS_TO_UNWIND=1; end_processes "$1"'
            subprocess.run(["bash", "-c", script, SHELL_TWIN, folder], check=True)
            holder.wait(5)
        finally:
            holder.kill()


@pytest.fixture(params=[as_a_trial, as_a_step])
def holding(request, monkeypatch):
    """Have a process open a file, and then end it with the product's clean-up."""
    monkeypatch.setattr(launcher, "SECONDS_TO_UNWIND", 0.1)

    @contextlib.contextmanager
    def holding(lock):
        script = 'trap "" INT; exec 3>>"$0"; : >ready; exec sleep 60'
        with request.param(["sh", "-c", script, lock.name], lock.parent):
            deadline = time.monotonic() + 20
            while not lock.with_name("ready").exists():
                assert time.monotonic() < deadline
                time.sleep(0.01)
            yield

    return holding


@pytest.mark.parametrize("name", ["lock", "lock_fused moe"])
def test_the_lock_that_a_killed_process_made_goes(tmp_path, holding, name):
    with holding(tmp_path / name):
        pass
    assert not (tmp_path / name).exists()


@pytest.mark.parametrize("how", ["older", "has content", "taken anew", "flocked", "other name"])
def test_any_other_file_stays(tmp_path, holding, how):
    lock = tmp_path / ("uv.lock" if how == "other name" else "lock_a")
    if how == "older":
        lock.touch()
        os.utime(lock, (time.time() - 60,) * 2)
    with contextlib.ExitStack() as others, holding(lock):
        if how == "has content":
            lock.write_text("data")
        elif how == "taken anew":
            lock.unlink()
            lock.touch()
        elif how == "flocked":
            fcntl.flock(others.enter_context(lock.open()), fcntl.LOCK_EX)
    assert lock.exists()
