"""Tells how the project learns which xdist worker it runs in, as it may to choose a GPU or threads."""

import ast
import contextlib
import functools
import os
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .shared import conditions
from .shared.paths import is_project_code
from .state import objects

_INHERITED_KEY = "flaky_numeric_set_by_controller"
_IN_EVERY_PROCESS = ("pytest_configure", "pytest_sessionstart")
_ASKS_PYTEST = re.compile(r"""["']worker(?:id|count)["']|get_xdist_worker_id""")


def send_controllers_variables(workerinput: dict[str, Any]) -> None:
    """Name to a worker the variables that its controller has set since it started."""
    workerinput[_INHERITED_KEY] = conditions.names_set_since_start()


def needs_of(item: Any) -> tuple[dict[str, str], bool]:
    """Return the variables with which a trial can stand in for a test's worker, and whether none can."""
    if (workerinput := getattr(item.config, "workerinput", None)) is None:
        return {}, False
    variables, needs_xdist = _needs_of_project(tuple(workerinput.get(_INHERITED_KEY, ())))
    return variables, needs_xdist or "worker_id" in getattr(item, "fixturenames", ())


@functools.cache
def _needs_of_project(set_by_controller: tuple[str, ...]) -> tuple[dict[str, str], bool]:
    """Return what `needs_of` does, as far as the project's source code shows it."""
    sources = list(_sources())
    if any(map(_ASKS_PYTEST.search, sources)):
        return {}, True
    if not any(conditions.WORKER_VARIABLES[0] in source for source in sources):
        return {}, False
    # With the variables, it would take a trial for a worker, and look for a controller's work in vain.
    uses_pytests_channel = any("workerinput" in source for source in sources)
    if uses_pytests_channel or any(_may_be_left_to_controller(name, sources) for name in set_by_controller):
        return {}, True
    return {name: os.environ[name] for name in conditions.WORKER_VARIABLES if name in os.environ}, False


def _may_be_left_to_controller(variable: str, sources: list[str]) -> bool:
    """Return whether the project names a variable, and is not seen to set it in every process."""
    word = rf"\b{re.escape(variable)}\b"
    try:
        nodes = (
            statement for source in sources if re.search(word, source) for statement in _statements_of(source)
        )
        naming = {text: node for node in nodes if re.search(word, text := ast.unparse(node))}
    except (SyntaxError, RecursionError):
        return True
    are_plain = all(map(_is_plain_use_of_environment, naming.values()))
    write = rf"environ(?:\['{word}'\] \+?= |\.setdefault\('{word}'|\.update\(.*{word}(?:':|=))"
    is_set_everywhere = are_plain and any(re.search(write, text) for text in naming)
    return bool(naming) and not is_set_everywhere


def _is_plain_use_of_environment(statement: ast.stmt) -> bool:
    """Rule out a condition, and a constant through which any code may set the variable."""
    has_condition = any(
        isinstance(node, ast.IfExp | ast.BoolOp | ast.comprehension) for node in ast.walk(statement)
    )
    is_simple = isinstance(statement, ast.Assign | ast.AugAssign | ast.Expr) and not has_condition
    return is_simple and bool(re.search(r"\b(?:environ[.\[]|getenv\()", ast.unparse(statement)))


def _statements_of(source: str) -> Iterator[ast.stmt]:
    """Yield a module's statements, with those of a hook that every process runs to its end in its place."""
    for node in ast.parse(source).body:
        is_hook = isinstance(node, ast.FunctionDef) and node.name in _IN_EVERY_PROCESS
        runs_to_its_end = is_hook and not any(isinstance(inner, ast.Return) for inner in ast.walk(node))
        yield from getattr(node, "body", []) if runs_to_its_end else [node]


def _sources() -> Iterator[str]:
    for name, module in list(sys.modules.items()):
        path = str(objects.attributes(module).get("__file__"))
        # An installed package may bring its own conftest, and an editable install of ours is no project.
        is_projects = is_project_code(path) and "flaky_numeric" not in name
        if path.endswith(".py") and (is_projects or path.endswith("conftest.py")):
            with contextlib.suppress(OSError):
                yield Path(path).read_text(encoding="utf-8-sig", errors="replace")
