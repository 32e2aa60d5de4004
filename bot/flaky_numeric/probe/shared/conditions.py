"""Notes the conditions under which a process started, for comparing a rerun with CI."""

import functools
import os
import sys
from pathlib import Path

from ..protocol.records import Conditions
from .paths import path_in_repository
from .variables import VARIABLES

HASH_SEED = "PYTHONHASHSEED"
# Which GPUs a process may use is this runner's affair, and not CI's.
_CHOOSE_GPUS = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "ZE_AFFINITY_MASK")
RESTORABLE = VARIABLES.difference(_CHOOSE_GPUS) | {HASH_SEED}
# The variables by which xdist tells a worker which one it is.
WORKER_VARIABLES = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT")


@functools.cache
def _environment_at_start() -> dict[str, str]:
    return dict(os.environ)


def names_set_since_start() -> list[str]:
    """Name the variables that this process has added or changed."""
    return sorted(name for name, _ in os.environ.items() - _environment_at_start().items())


@functools.cache
def at_start() -> Conditions:
    """Return this process's conditions. Call it before loading the conftests, which may set variables.

    Any variable may hold a secret, so only the listed ones are kept with their values.
    """
    listed = RESTORABLE.intersection(os.environ)
    return Conditions(
        interpreter=path_in_repository(Path(sys.prefix)),
        executable=sys.executable,
        variables={name: os.environ[name] for name in sorted(listed)},
        variable_names=frozenset(_environment_at_start()),
    )
