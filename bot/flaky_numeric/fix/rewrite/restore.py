"""Makes test code put back the state that it changes, in a test or at the top of a module."""

import builtins
import contextlib
import re
import textwrap
from collections.abc import Iterator

import libcst as cst
import libcst.matchers as m

from flaky_numeric.fix.rewrite import functions
from flaky_numeric.fix.rewrite.functions import TEARDOWN_OF
from flaky_numeric.fix.rewrite.setters import Undo, target_of, undo_of, with_monkeypatch, word_for
from flaky_numeric.fix.rewrite.source import (
    IS_IMPORT,
    CannotRewrite,
    Source,
    Statement,
    body_of,
    first_statement,
)
from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.probe.settings import ENVIRONMENT

_CLEANUPS = {"self": "self.addCleanup", "cls": "cls.addClassCleanup"}


def restored_at(text: str, line: int, state: StateChange) -> str:
    """Return the file's text with the write at `line` undone after the test.

    The write may be in a test, a fixture or a set-up method, or at the top of a module.
    """
    source = Source(text)
    write = source.statement_at(line)
    if not (enclosing := source.around(write, cst.FunctionDef)):
        move_into_fixture(source, write, state)
        return source.edited()
    function = enclosing[-1]
    is_fixture = functions.decorator(source, function, "fixture")
    if not (is_fixture or function.name.value.startswith("test") or function.name.value in TEARDOWN_OF):
        raise CannotRewrite
    statements = (*source.all(cst.SimpleStatementLine, function), write)
    first = next(statement for statement in statements if _writes_same_state(source, statement, write, state))
    if first is not write and _always_runs(source, write, function):
        # The code does restore the state, but to a constant.
        undo = undo_of(source, state, function, write)
        name = source.unused_name(undo.variable, function)
        source.insert_before(source.outermost(first, function), *undo.saving(name))
        source.replace_statement(write, undo.restoring(name))
    else:
        _register_restore(source, function, state, first)
    return source.edited()


def restored_around(text: str, test: str, state: StateChange) -> Iterator[str]:
    """Yield the file's text for each way of saving the state before a test, and restoring it afterwards.

    This serves a write in a helper or a tear-down method.
    """
    source = Source(text)
    for function in functions.what_runs_for(source, functions.function_for(source, test)):
        source.discard_edits()
        with contextlib.suppress(CannotRewrite):
            _register_restore(source, function, state, None)
            yield source.edited()


def _writes_same_state(source: Source, statement: Statement, write: Statement, state: StateChange) -> bool:
    """Return whether a statement writes the same state as `write`."""

    def subject(candidate: Statement) -> str:
        if target := target_of(candidate):
            return source.code(target)
        is_call = m.matches(candidate, m.SimpleStatementLine([m.Expr(m.Call())]))
        return source.code(source.all(cst.Call, candidate)[0].func) if is_call else ""

    if state.name.startswith(ENVIRONMENT) and target_of(statement):
        return statement is write or state.name.removeprefix(ENVIRONMENT) in subject(statement)
    return statement is write or "" != subject(statement) == subject(write)


def _always_runs(source: Source, statement: Statement, function: cst.FunctionDef) -> bool:
    """Return whether a statement is in a `finally`, or in the part of a fixture that follows the test."""
    yields = source.all(cst.Yield, function)
    is_after_test = bool(yields) and source.lines(yields[0]).stop <= source.lines(statement).start
    return is_after_test or bool(source.around(statement, cst.Finally))


def _register_restore(
    source: Source, function: cst.FunctionDef, state: StateChange, write: Statement | None
) -> None:
    """Have the framework restore the state, by the means that it offers to that kind of function."""
    scope, is_fixture = functions.scope_of(source, function), functions.decorator(source, function, "fixture")
    uses_cleanups = functions.is_test_case(source, scope) and not is_fixture
    takes_fixtures = not uses_cleanups and function.name.value not in TEARDOWN_OF
    # Hypothesis refuses a fixture that is not renewed for each example.
    has_examples = functions.decorator(source, function, "given")
    may_monkeypatch = functions.is_for_one_test(source, function) and not has_examples
    if takes_fixtures and may_monkeypatch and write and (patched := with_monkeypatch(source, write, state)):
        functions.request_fixture(source, function, "monkeypatch")
        source.replace_statement(write, patched)
        return
    undo, at = undo_of(source, state, function, write), write or first_statement(function)
    name = source.unused_name(undo.variable, function)
    # Each turn of a loop would save the value of the turn before.
    if any(source.around(at, kind) for kind in (cst.For, cst.While)):
        at = source.outermost(at, function)
    if takes_fixtures:
        functions.request_fixture(source, function, "request")
        source.insert_before(at, *undo.as_finalizer(name))
    elif uses_cleanups and (register := _CLEANUPS.get(next(iter(functions.parameters_of(function)), ""))):
        source.insert_before(at, *undo.as_cleanup(register, name))
    else:
        _restore_in_teardown(source, function, undo, source.outermost(at, function))


def _restore_in_teardown(source: Source, setup: cst.FunctionDef, undo: Undo, at: Statement) -> None:
    scope, teardown = functions.scope_of(source, setup), TEARDOWN_OF.get(setup.name.value)
    if teardown is None or functions.decorator(source, setup, "staticmethod"):
        raise CannotRewrite
    name, is_method = source.unused_name(undo.variable), isinstance(scope, cst.ClassDef)
    name = f"{functions.parameters_of(setup)[0]}.{name}" if is_method else name
    source.insert_before(at, *([] if is_method else [f"global {name}"]), *undo.saving(name))
    if isinstance(existing := functions.definition_in(source, scope, teardown), cst.FunctionDef):
        source.insert_after(body_of(existing)[-1], undo.restoring(name))
    else:
        decorators = "".join(f"@{source.code(decorator.decorator)}\n" for decorator in setup.decorators)
        definition = f"{decorators}def {teardown}({source.code(setup.params)}):\n\t{undo.restoring(name)}"
        source.insert_after(setup, ("\n" if is_method else "\n\n") + definition)


_NO_COMPUTATION = re.compile(
    r"^(pytest|unittest|mock|os|sys|logging|itertools|math)\.|^Path|(fixture|parametrize|patch|skip\w*|device|is_\w+)$"
)
_BINDS_A_NAME = m.FunctionDef() | m.ClassDef() | m.ImportAlias() | m.AssignTarget(m.Name())


def move_into_fixture(source: Source, write: Statement, state: StateChange) -> None:
    """Replace the module's statement that holds `write` with a fixture that makes and undoes the write."""
    whole, module = source.outermost(write, source.module), source.module
    later = module.body[module.body.index(whole) + 1 :]
    # A library may read the variable only once, when a later line of the module imports the library.
    may_be_read = state.name.startswith(ENVIRONMENT) and any(
        m.matches(statement, IS_IMPORT) for statement in later
    )
    if (
        may_be_read
        or m.findall(whole, _BINDS_A_NAME)
        or any(_computes(source, statement) for statement in later)
    ):
        raise CannotRewrite
    undo = undo_of(source, state, whole, write)
    name = source.unused_name(undo.variable)
    moved = source.code(whole.with_changes(leading_lines=())).strip().replace("\r\n", "\n")
    if _takes_unittests_hooks(source):
        setup = _function("setUpModule", f"global {name}", *undo.saving(name), moved)
        definitions = [setup, _function("tearDownModule", undo.restoring(name))]
    else:
        fixture = f"@{source.spelled('pytest.fixture')}(autouse=True, scope={source.string('module')})\n"
        body = (*undo.saving(name), moved, "yield", undo.restoring(name))
        definitions = [fixture + _function(source.unused_name(f"module_{word_for(state)}"), *body)]
    source.replace_statement(whole, *(f"\n\n{definition}" for definition in definitions))
    if later and isinstance(later[0], cst.SimpleStatementLine):
        source.set_apart(later[0], blank_lines=2)


def _takes_unittests_hooks(source: Source) -> bool:
    """Return whether the file uses only unittest, and has neither `setUpModule` nor `tearDownModule` yet."""
    has_cases = any(functions.is_test_case(source, statement) for statement in source.module.body)
    return has_cases and not any(word in source.text for word in ("pytest", "setUpModule", "tearDownModule"))


def _computes(source: Source, statement: Statement) -> bool:
    """Return whether a statement makes a value on import, such as a tensor, that the setting may shape."""
    calls = (call for call in source.all(cst.Call, statement) if _runs_on_import(source, call))
    kept = (source.code(call.func) for call in calls if not isinstance(source.parents(call)[0], cst.Expr))
    return not all(hasattr(builtins, callee) or _NO_COMPUTATION.search(callee) for callee in kept)


def _runs_on_import(source: Source, node: cst.CSTNode) -> bool:
    bodies = [function.body for function in source.around(node, cst.FunctionDef)]
    return not any(parent in bodies for parent in source.parents(node))


def _function(name: str, *statements: str) -> str:
    return f"def {name}():\n" + textwrap.indent("\n".join(statements), "\t")
