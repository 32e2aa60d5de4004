"""Tells whether the project asks which xdist worker it runs in, as it may to choose a GPU or threads."""

import contextlib
import functools
import os
import re
import sys
from pathlib import Path

import pytest

from . import holders
from .layout import is_project_code

OF_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT")
_SIGNS = re.compile(rb"""PYTEST_XDIST_WORKER|["']worker(?:id|count)["']|get_xdist_worker_id""")


def facts_of(item: pytest.Item) -> dict[str, object]:
    """Return the fields of a failing test's `end` event. A trial can have the variables, but is no worker."""
    if not hasattr(item.config, "workerinput"):
        return {}
    signs, variable = _signs_in_project(), OF_WORKER[0].encode()
    asks_pytest = bool(signs - {variable}) or "worker_id" in getattr(item, "fixturenames", ())
    given = {name: os.environ[name] for name in OF_WORKER if name in os.environ and variable in signs}
    return {"worker_variables": given, **({"asks_pytest_for_worker": True} if asks_pytest else {})}


@functools.cache
def _signs_in_project() -> set[bytes]:
    signs: set[bytes] = set()
    for name, module in list(sys.modules.items()):
        path = str(holders.attributes(module).get("__file__"))
        # An installed package may bring its own conftest, and an editable install of ours is no project.
        is_projects = is_project_code(path) and "flaky_numeric" not in name
        if path.endswith(".py") and (is_projects or path.endswith("conftest.py")):
            with contextlib.suppress(OSError):
                signs.update(_SIGNS.findall(Path(path).read_bytes()))
    return signs
