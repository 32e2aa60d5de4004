"""Finds the Python files that a build reads, by following its scripts."""

import ast
import re
import sys
from collections.abc import Iterator
from pathlib import PurePosixPath

from flaky_numeric.trials.mentions import Mentions

BUILD_SCRIPTS = ("setup.py", "build.py", "hatch_build.py", "conanfile.py")

_NATIVE_BUILD_FILES = ("CMakeLists.txt", "*.cmake", "meson.build")
_USERS_OF_A_BUILD = frozenset(
    ("example", "examples", "bench", "benchmark", "benchmarks", "docs", "tutorials")
)
_MODULES_NAME = re.compile(r"\w+\.py\b")


def build_inputs(mentions: Mentions) -> set[str]:
    """Return the modules that the build's files name or import, directly or through each other."""
    patterns = (*BUILD_SCRIPTS, *_NATIVE_BUILD_FILES)
    unread = [file for file in mentions.files if any(map(PurePosixPath(file).match, patterns))]
    found: set[str] = set()
    while unread:
        ends = tuple(_ends_of_paths(file := unread.pop(), mentions.text_of(file)))
        new = {module for module in mentions.modules - found if f"/{module}".endswith(ends)}
        found |= new
        unread += new
    return found


def only_uses_the_build(path: str) -> bool:
    """Return whether it lies among the examples, the benchmarks or the docs."""
    return not _USERS_OF_A_BUILD.isdisjoint(path.split("/")[:-1])


def _ends_of_paths(file: str, text: str) -> Iterator[str]:
    # A build that names `__init__.py` reads the version from it.
    yield from (f"/{name}" for name in _MODULES_NAME.findall(text) if name != "__init__.py")
    for module in _imports(PurePosixPath(file).parent.parts, text):
        if module[0] not in sys.stdlib_module_names:
            yield "/" + "/".join(module) + ".py"


def _imports(package: tuple[str, ...], text: str) -> Iterator[list[str]]:
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError, RecursionError):
        return
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*above, *filter(None, (node.module or "").split("."))]
            yield from filter(None, (module, *([*module, alias.name] for alias in node.names)))
