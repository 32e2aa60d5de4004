"""Starts the probe in an interpreter that a test has started. It is copied onto `PYTHONPATH` as
`sitecustomize`, and has to parse on every Python, however old.
"""

import os
import sys


def _start() -> None:
    folder = os.path.dirname(__file__)  # noqa: PTH120
    sys.path[:] = [entry for entry in sys.path if entry != folder]
    this_module = sys.modules.pop("sitecustomize")
    try:
        # The one that this stands in front of: the environment's own, or that of a run on the base.
        import sitecustomize  # type: ignore[import-not-found]  # noqa: F401
    except ImportError:
        pass
    finally:
        sys.modules.setdefault("sitecustomize", this_module)
    if sys.version_info >= (3, 10):  # noqa: UP036
        from _flaky_numeric_probe.subprocesses import child  # type: ignore[import-not-found]

        child.start(folder)


if __name__ == "sitecustomize":
    _start()
