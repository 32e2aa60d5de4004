"""Names the GPU of a suite that uses it only in child processes, without starting it in this one."""

import contextlib
import importlib.util
import json
import os
import select
import signal
import subprocess
import sys
import warnings
from pathlib import Path

from ..shared import devices

SECONDS_TO_ANSWER = 60

# The probe may be on no search path, so the new process is told where to find it.
_ASK = (
    "import json, sys; sys.path.append(sys.argv[1]); "
    f"from {devices.__name__} import available_gpu; print(json.dumps(available_gpu()))"
)


class Children:
    """Tells whether any process has run since this was made."""

    def __init__(self) -> None:
        self._before = _work_of_ended_children()

    @property
    def have_run(self) -> bool:
        with contextlib.suppress(ChildProcessError, AttributeError):
            # It neither waits nor reaps, and raises if there is no child.
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return True
        return _work_of_ended_children() != self._before


def _work_of_ended_children() -> object:
    with contextlib.suppress(ImportError):
        import resource

        return resource.getrusage(resource.RUSAGE_CHILDREN)
    return None


def gpu_seen_by_a_child() -> devices.Gpu | None:
    torch = sys.modules.get("torch")
    if not (torch.cuda._is_compiled() or torch.version.xpu if torch else importlib.util.find_spec("torch")):
        return None
    # A fork saves importing torch again.
    answer = (torch and sys.platform == "linux" and _ask_a_fork()) or _ask_a_new_process()
    found = json.loads(answer.splitlines()[-1])
    return devices.Gpu(*found) if found else None


def _ask_a_fork() -> bytes:
    """Empty if it cannot tell."""
    reading, writing = os.pipe()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        child = os.fork()
    if not child:
        try:
            if not devices.is_spoilt_fork() and (gpu := devices.available_gpu()):
                os.write(writing, json.dumps(gpu).encode())
        finally:
            os._exit(0)
    os.close(writing)
    try:
        return os.read(reading, 4096) if select.select([reading], [], [], SECONDS_TO_ANSWER)[0] else b""
    finally:
        os.close(reading)
        os.kill(child, signal.SIGKILL)
        os.waitpid(child, 0)


def _ask_a_new_process() -> bytes:
    search_path = Path(devices.__file__).parents[devices.__name__.count(".")]
    command = [sys.executable, "-c", _ASK, str(search_path)]
    return subprocess.run(command, capture_output=True, timeout=SECONDS_TO_ANSWER, check=True).stdout
