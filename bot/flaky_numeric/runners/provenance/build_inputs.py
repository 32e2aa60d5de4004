"""Finds the Python files that a build reads, by following its scripts."""

import ast
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import PurePosixPath

from flaky_numeric.runners.provenance.project_text import ProjectText

BUILD_SCRIPTS = ("setup.py", "build.py", "hatch_build.py", "conanfile.py")

_BUILD_FILES = (*BUILD_SCRIPTS, "CMakeLists.txt", "*.cmake", "meson.build")
_USERS_OF_A_BUILD = {"example", "examples", "bench", "benchmark", "benchmarks", "docs", "tutorials"}
_MODULES_NAME = re.compile(r"\w+\.py\b")


def build_inputs(project_text: ProjectText, is_run: Callable[[str], bool]) -> set[str]:
    """Return the modules that the build's files name or import, directly or through each other."""
    unread = [file for file in project_text.files if _is_a_build_file(file, project_text, is_run)]
    found: set[str] = set()
    while unread:
        new = set(_modules_used_by(unread.pop(), project_text)) - found
        found |= new
        unread += new
    return found


def only_uses_the_build(path: str, project_text: ProjectText) -> bool:
    """Return whether a module lies among the examples, benchmarks or docs, and no other file names it."""
    *folders, name = path.removesuffix(".py").split("/")
    if _USERS_OF_A_BUILD.isdisjoint(folders) or name == "__init__":
        return False
    # The module's bare name shows nothing: a benchmark is often named after the function that it times.
    others = (file for file in project_text.files_with(name) if file != path)
    name, folder = re.escape(name), re.escape(folders[-1])
    naming = re.compile(
        rf"\b{name}\.py\b|(?:\b{folder}\b.*|^\s*(?:from|import) |from \. import .*|from \.)\b{name}\b", re.M
    )
    return not any(naming.search(project_text.text_of(file)) for file in others)


def _is_a_build_file(file: str, project_text: ProjectText, is_run: Callable[[str], bool]) -> bool:
    path = PurePosixPath(file)
    # In a package, `build.py` is a common name for what builds a model at run time.
    if path.name == "build.py" and _is_a_package(str(path.parent), project_text):
        return "__main__" in project_text.text_of(file) or is_run(file)
    return any(map(path.match, _BUILD_FILES))


def _is_a_package(folder: str, project_text: ProjectText) -> bool:
    return f"{folder}/__init__.py" in project_text.modules


def _modules_used_by(file: str, project_text: ProjectText) -> Iterator[str]:
    """Yield the tracked modules that a file names or imports."""
    text, folder = project_text.text_of(file), PurePosixPath(file).parent
    # A build that names `__init__.py`, or imports the top package, wants only the version.
    names = set(_MODULES_NAME.findall(text)) - {"__init__.py"}
    try:
        imports = list(_imports(folder.parts, ast.parse(text))) if file.endswith(".py") else []
    except (SyntaxError, ValueError, RecursionError):
        # The project's Python may be newer than ours, so any word may be part of an import.
        words = set(re.findall(r"\w+", text))
        yield from (module for module in project_text.modules if _name_of(module) in words)
        return
    imported = ["/".join(name) for name in imports if name[0] not in sys.stdlib_module_names]
    ends = (
        *(f"/{name}.py" for name in imported),
        *(f"/{name}/__init__.py" for name in imported if "/" in name),
    )
    for module in project_text.modules:
        if module.rpartition("/")[2] in names:
            yield module
        elif f"/{module}".endswith(ends):
            # `import numpy` does not load the library's `backends/numpy.py`.
            tops = (module[: -len(end)] for end in ends if f"/{module}".endswith(end))
            if "sys.path" in text or any(
                top == str(folder) or not _is_a_package(top, project_text) for top in tops
            ):
                yield module


def _name_of(module: str) -> str:
    """Return the last part of the dotted name by which a file is imported."""
    return PurePosixPath(module.removesuffix("/__init__.py")).stem


def _imports(package: tuple[str, ...], tree: ast.Module) -> Iterator[list[str]]:
    """Yield the parts of each dotted name that a module of `package` may import."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            above = package[: len(package) + 1 - node.level] if node.level else ()
            module = [*above, *filter(None, (node.module or "").split("."))]
            yield from filter(None, (module, *([*module, alias.name] for alias in node.names)))
