"""Finds the tests that a change adds or edits, from two versions of the test code."""

import ast
import functools
import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import chain
from pathlib import PurePosixPath

from flaky_numeric.model.results import function_of, module_of
from flaky_numeric.probe.shared.paths import is_test_code

Reader = Callable[[str], bytes | None]
"""A function that returns one version of a file by its path in the checkout, or None if there is no such
file.
"""

_Definitions = Mapping[str, Sequence[ast.AST]]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CALLED_BY_PYTEST = re.compile(
    r"setUp(?:Class|Module)?|setup(?:_(?:method|class|module|function))?|pytest_generate_tests"
)
# The key of the definitions that act on a test which does not name them, such as an autouse fixture.
_IMPLICIT = ""


def edited_tests(tests: Iterable[str], before: Reader, after: Reader) -> set[str]:
    """Return the tests whose code is that of no test which their module had before.

    Layout and a test's name do not count.
    """
    old, new = _Version(before), _Version(after)

    @functools.cache
    def is_edited(function: str) -> bool:
        code = new.code_of(function)
        return code != old.code_of(function) and code not in map(
            old.code_of, old.tests_in(module_of(function))
        )

    return {test for test in tests if is_edited(function_of(test))}


class _Version:
    """Reads the tests of one version of the test code."""

    def __init__(self, read: Reader) -> None:
        self._read = read
        self._module = functools.cache(self._parse)
        self._text, self._names = functools.cache(_text_of), functools.cache(_names_in)
        self._members = functools.cache(lambda node: _definitions(node.body))
        self.code_of = functools.cache(self._code_of)

    def tests_in(self, module: str) -> Iterator[str]:
        for name, nodes in self._module(module).items():
            members = (
                member for node in nodes if isinstance(node, ast.ClassDef) for member in self._members(node)
            )
            yield from (f"{module}::{name}::{member}" for member in members if member.startswith("test"))
            if name.startswith("test"):
                yield f"{module}::{name}"

    def _code_of(self, function: str) -> set[str]:
        """Return a test's code, with that of all the fixtures, helpers and constants that it reaches."""
        module, *path = function.split("::")
        conftests = [posixpath.normpath(folder / "conftest.py") for folder in PurePosixPath(module).parents]
        scopes = [self._module(file) for file in (module, *conftests)]
        wanted = {_IMPLICIT, *path}
        seen: set[ast.AST] = set()
        # A class or an import brings in further definitions, so the search goes on until it finds no more.
        while found := {node for scope in scopes for name in wanted for node in scope.get(name, ())} - seen:
            seen |= found
            for node in found:
                wanted |= self._names(node)
                scopes += self._scopes_of(node, module)
        return set(map(self._text, seen))

    def _scopes_of(self, node: ast.AST, module: str) -> list[_Definitions]:
        """Return the definitions that a class, or an import of test code, brings into sight."""
        if isinstance(node, ast.ClassDef):
            return [self._members(node)]
        if not isinstance(node, ast.ImportFrom):
            return []
        package, name = (node.module or "").replace(".", "/"), node.names[0].name.replace(".", "/")
        stems = (folder / package / last for folder in PurePosixPath(module).parents for last in ("", name))
        return [self._module(path) for stem in stems if is_test_code(path := f"{stem}.py")]

    def _parse(self, path: str) -> _Definitions:
        """Return a module's definitions without their docstrings."""
        source = self._read(path) or b""
        try:
            module = ast.parse(source)
        except (SyntaxError, ValueError, RecursionError):
            # The project's Python may be newer than ours. Any edit may then act on any test.
            return {_IMPLICIT: [ast.Constant(source)]}
        for node in ast.walk(module):
            if (
                isinstance(node, (ast.Module, ast.ClassDef, *_FUNCTIONS))
                and ast.get_docstring(node) is not None
            ):
                del node.body[0]
        return _definitions(module.body)


def _definitions(body: Sequence[ast.stmt]) -> _Definitions:
    found = defaultdict(list)
    for statement in body:
        for name, node in _defined_by(statement):
            found[name].append(node)
    return found


def _defined_by(node: ast.stmt) -> Iterator[tuple[str, ast.AST]]:
    """Yield each name that a statement defines, with the node that defines it."""
    if isinstance(node, ast.Import | ast.ImportFrom):
        # Each name gets a node of its own, so that a further name on the line edits no test.
        for alias in node.names:
            alone = ast.ImportFrom(getattr(node, "module", None), [alias], 0)
            yield _IMPLICIT if alias.name == "*" else (alias.asname or alias.name).partition(".")[0], alone
    elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        options = {
            keyword.arg: keyword.value
            for call in node.decorator_list
            for keyword in getattr(call, "keywords", ())
        }
        is_automatic = "autouse" in options or _CALLED_BY_PYTEST.fullmatch(node.name)
        name = options.get("name")
        yield (
            _IMPLICIT if is_automatic else str(name.value) if isinstance(name, ast.Constant) else node.name,
            node,
        )
    elif not (isinstance(node, ast.If) and "__main__" in ast.dump(node.test)):
        inside = list(ast.walk(node))
        names = {
            inner.id for inner in inside if isinstance(inner, ast.Name) and isinstance(inner.ctx, ast.Store)
        }
        names |= {inner.name for inner in inside if isinstance(inner, (*_FUNCTIONS, ast.ClassDef))}
        names |= {
            (inner.asname or inner.name).partition(".")[0] for inner in inside if isinstance(inner, ast.alias)
        }
        yield from ((name, node) for name in names - {"pytestmark"} or [_IMPLICIT])


def _parts_of(node: ast.AST) -> list[ast.AST]:
    """Return the parts of a definition that count as its code.

    Its name does not count, and nor do the members of a class of tests. Those of any other class do, since no
    code names a member such as a model's `forward`.
    """
    if isinstance(node, ast.ClassDef):
        holds_tests = any(name.startswith("test") for name in _definitions(node.body))
        is_of_tests = holds_tests or "test" in node.name.lower()
        return [*node.bases, *node.decorator_list, *(() if is_of_tests else node.body)]
    return [node.args, *node.decorator_list, *node.body] if isinstance(node, _FUNCTIONS) else [node]


def _text_of(node: ast.AST) -> str:
    return " ".join(map(ast.dump, _parts_of(node)))


def _names_in(node: ast.AST) -> set[str]:
    """Return each name by which a definition may refer to another.

    An argument may be a fixture, and an attribute a member of the test's class or of a helper module.
    """
    names = set()
    for inner in chain.from_iterable(map(ast.walk, _parts_of(node))):
        match inner:
            case ast.Name(id=name) | ast.arg(arg=name) | ast.Attribute(attr=name) | ast.alias(name=name):
                names.add(name)
            # A string may name a fixture, as in `usefixtures`.
            case ast.Constant(value=str(name)):
                names.add(name)
    return names
