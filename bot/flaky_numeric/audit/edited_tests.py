"""Which tests a change adds or edits, from two versions of their modules and conftests."""

import ast
import functools
import posixpath
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import PurePosixPath

from flaky_numeric.model.results import function_of

Reader = Callable[[str], bytes | None]
"""Gives a file of one version, by its path in the checkout. None where there is no such file."""

_Definitions = Mapping[str, Sequence[ast.stmt]]
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
# The key of what acts on a test without being named by it.
_IMPLICIT = ""


def edited_tests(tests: Iterable[str], before: Reader, after: Reader) -> set[str]:
    """Those whose code differs beyond its layout, with the fixtures, helpers and constants that it names."""
    old, new = _Version(before), _Version(after)
    is_edited = functools.cache(lambda function: old.code_of(function) != new.code_of(function))
    return {test for test in tests if is_edited(function_of(test))}


class _Version:
    def __init__(self, read: Reader) -> None:
        self._read = read
        self._module = functools.cache(self._parse)
        self._text = functools.cache(ast.dump)
        self._names = functools.cache(_names_in)

    def code_of(self, function: str) -> set[str]:
        module, *path = function.split("::")
        conftests = [posixpath.normpath(folder / "conftest.py") for folder in PurePosixPath(module).parents]
        scopes = [self._module(each) for each in (module, *conftests)]
        # A class stands among the definitions under its name, and its members under theirs.
        wanted, seen = [_IMPLICIT, *path], set()
        code: set[str] = set()
        while wanted:
            if (name := wanted.pop()) in seen:
                continue
            seen.add(name)
            for node in [node for scope in scopes for node in scope.get(name, ())]:
                if isinstance(node, ast.ClassDef):
                    members = _definitions(node.body)
                    scopes.append(members)
                    nodes: list[ast.AST] = [*node.bases, *node.decorator_list]
                    nodes += (each for known in seen for each in members.get(known, ()) if each is not node)
                else:
                    nodes = [node]
                code.update(map(self._text, nodes))
                wanted += (name for each in nodes for name in self._names(each))
        return code

    def _parse(self, path: str) -> _Definitions:
        try:
            return _definitions(ast.parse(self._read(path) or b"").body)
        except (SyntaxError, ValueError, RecursionError):
            return {}


def _definitions(body: Sequence[ast.stmt]) -> _Definitions:
    found = defaultdict(list)
    for name, node in (each for statement in body for each in _defined_by(statement)):
        found[name].append(node)
    return found


def _defined_by(node: ast.stmt) -> Iterator[tuple[str, ast.stmt]]:
    if isinstance(node, ast.Import | ast.ImportFrom):
        # One at a time, so that a further name on the line edits no test.
        for alias in node.names:
            alone = ast.ImportFrom(getattr(node, "module", None), [alias], 0)
            yield (alias.asname or alias.name).partition(".")[0], alone
    elif isinstance(node, (*_FUNCTIONS, ast.ClassDef)):
        is_automatic = any("autouse" in ast.dump(each) for each in node.decorator_list)
        is_set_up = node.name.lower().startswith(("setup", "pytest_generate_tests"))
        yield _IMPLICIT if is_automatic or is_set_up else node.name, node
    elif not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)):
        inside = list(ast.walk(node))
        names = {each.id for each in inside if isinstance(each, ast.Name) and isinstance(each.ctx, ast.Store)}
        names |= {each.name for each in inside if isinstance(each, (*_FUNCTIONS, ast.ClassDef))}
        yield from ((name, node) for name in names - {"pytestmark"} or [_IMPLICIT])


def _names_in(node: ast.AST) -> set[str]:
    """An argument may be a fixture, and an attribute of `self` a member of the test's class."""
    names = set()
    for each in ast.walk(node):
        match each:
            case (
                ast.Name(id=name)
                | ast.arg(arg=name)
                | ast.Attribute(value=ast.Name(id="self" | "cls"), attr=name)
            ):
                names.add(name)
    return names
