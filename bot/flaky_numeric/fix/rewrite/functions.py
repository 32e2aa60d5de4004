"""Finds and edits tests, fixtures and set-up methods, as pytest and unittest know them."""

from collections.abc import Iterator

import libcst as cst

from flaky_numeric.fix.rewrite.source import CannotRewrite, Source, body_of
from flaky_numeric.model.results import function_of

TEARDOWN_OF = {
    "setUp": "tearDown",
    "setUpClass": "tearDownClass",
    "setUpModule": "tearDownModule",
    "setup_method": "teardown_method",
    "setup_class": "teardown_class",
    "setup_module": "teardown_module",
    "setup_function": "teardown_function",
}
_BEFORE_EACH_TEST = ("setUp", "setup_method", "setup_function")


def function_for(source: Source, test: str) -> cst.FunctionDef:
    """Return a test's function, which must be written out where the test's id says.

    An inherited or generated test shares its code with others, so it raises `CannotRewrite`.
    """
    scope: cst.CSTNode = source.module
    for name in function_of(test).split("::")[1:]:
        if not (found := definition_in(source, scope, name)):
            raise CannotRewrite
        scope = found
    if not isinstance(scope, cst.FunctionDef):
        raise CannotRewrite
    return scope


def definition_in(source: Source, scope: cst.CSTNode, name: str) -> cst.FunctionDef | cst.ClassDef | None:
    """Return the last function or class of that name that a scope itself defines."""
    definitions: list[cst.FunctionDef | cst.ClassDef] = [
        *source.all(cst.FunctionDef, scope),
        *source.all(cst.ClassDef, scope),
    ]
    own = [
        definition
        for definition in definitions
        if definition.name.value == name and scope_of(source, definition) is scope
    ]
    return own[-1] if own else None


def scope_of(source: Source, node: cst.CSTNode) -> cst.CSTNode:
    """Return the innermost function, class or module that holds a node."""
    scopes = cst.FunctionDef | cst.ClassDef | cst.Module
    return next(parent for parent in source.parents(node) if isinstance(parent, scopes))


def what_runs_for(source: Source, test: cst.FunctionDef) -> Iterator[cst.FunctionDef]:
    """Yield a test, and then the file's set-up methods and fixtures that run before it each time."""
    yield test
    scopes = scope_of(source, test), source.module
    for function in source.all(cst.FunctionDef):
        if scope_of(source, function) not in scopes:
            continue
        fixture = decorator(source, function, "fixture")
        is_used = function.name.value in parameters_of(test) or "autouse=True" in fixture
        if function.name.value in _BEFORE_EACH_TEST or (
            fixture and is_used and is_for_one_test(source, function)
        ):
            yield function


def decorator(source: Source, function: cst.FunctionDef, name: str) -> str:
    """Return the code of a function's decorator of that name, or an empty string if it has none."""
    codes = (source.code(node.decorator) for node in function.decorators)
    return next((code for code in codes if code.partition("(")[0].rpartition(".")[2] == name), "")


def is_for_one_test(source: Source, function: cst.FunctionDef) -> bool:
    """Return whether a function is no fixture of a wider scope than one test."""
    fixture = decorator(source, function, "fixture")
    return "scope" not in fixture or "function" in fixture


def is_test_case(source: Source, scope: cst.CSTNode) -> bool:
    """Return whether a node is a unittest class. Its base may be in another file, so its habits count too."""
    if not isinstance(scope, cst.ClassDef) or not scope.bases:
        return False
    bases = [source.code(base.value) for base in scope.bases]
    local = filter(None, (definition_in(source, source.module, base) for base in bases))
    code = "".join(map(source.code, body_of(scope)))
    return (
        any("TestCase" in base for base in bases)
        or any(habit in code for habit in ("self.assert", "def setUp"))
        or any(is_test_case(source, base) for base in local if base is not scope)
    )


def parameters_of(function: cst.FunctionDef) -> list[str]:
    return [parameter.name.value for parameter in (*function.params.params, *function.params.kwonly_params)]


def request_fixture(source: Source, function: cst.FunctionDef, name: str) -> None:
    """Add a fixture to a function's parameters, unless the function has it."""
    if name in parameters_of(function):
        return
    if is_test_case(source, scope_of(source, function)) and not decorator(source, function, "fixture"):
        raise CannotRewrite
    parameters, new = list(function.params.params), cst.Param(cst.Name(name))
    # `mock.patch` fills the first parameters, and Hypothesis the last.
    position = sum(parameter.default is None for parameter in parameters)
    if decorator(source, function, "given"):
        position = int(isinstance(scope_of(source, function), cst.ClassDef))
    if 0 < position == len(parameters):
        parameters = source.appended(parameters, new)
    else:
        parameters.insert(position, new)
    source.replace(function.params, function.params.with_changes(params=parameters))
