"""Tells how the project learns which xdist worker it runs in, as it may to choose a GPU or threads."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from . import conditions, holders
from .layout import is_project_code

OF_WORKER = ("PYTEST_XDIST_WORKER", "PYTEST_XDIST_WORKER_COUNT")
_INHERITED_KEY = "flaky_numeric_set_by_controller"
_ASKS_PYTEST = re.compile(r"""["']worker(?:id|count)["']|get_xdist_worker_id""")


def tell(workerinput: dict[str, Any]) -> None:
    """Name to a worker the variables that its controller has set since it started."""
    workerinput[_INHERITED_KEY] = sorted({*os.environ} - {*conditions.at_start()["variable_names"]})


def facts_of(item: Any) -> dict[str, object]:
    """Return the fields of a failing test's `end` event."""
    if (workerinput := getattr(item.config, "workerinput", None)) is None:
        return {}
    variables, needs_xdist = _needs_of_project(tuple(workerinput.get(_INHERITED_KEY, ())))
    needs_xdist = needs_xdist or "worker_id" in getattr(item, "fixturenames", ())
    return {"worker_variables": variables, **({"needs_its_worker": True} if needs_xdist else {})}


@functools.cache
def _needs_of_project(set_by_controller: tuple[str, ...]) -> tuple[dict[str, str], bool]:
    """Return the variables with which a trial can stand in for this worker, and whether none can."""
    text = "\n".join(_sources())
    reads_variables = OF_WORKER[0] in text
    # With the variables, it would take a trial for a worker, and look for a controller's work in vain.
    needs_controller = any(word in text for word in ("workerinput", *set_by_controller))
    if _ASKS_PYTEST.search(text) or (reads_variables and needs_controller):
        return {}, True
    return {name: os.environ[name] for name in OF_WORKER if reads_variables and name in os.environ}, False


def _sources() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        path = str(holders.attributes(module).get("__file__"))
        # An installed package may bring its own conftest, and an editable install of ours is no project.
        is_projects = is_project_code(path) and "flaky_numeric" not in name
        if path.endswith(".py") and (is_projects or path.endswith("conftest.py")):
            with contextlib.suppress(OSError):
                yield Path(path).read_text(encoding="utf-8", errors="replace")
