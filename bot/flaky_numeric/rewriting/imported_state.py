"""Moves a write from the top of a test module into a fixture for that module, which also undoes it."""

import builtins
import re
import textwrap

import libcst as cst
import libcst.matchers as m

from flaky_numeric.probe.protocol.records import StateChange
from flaky_numeric.probe.settings import ENVIRONMENT
from flaky_numeric.rewriting import functions
from flaky_numeric.rewriting.source import IS_IMPORT, CannotRewrite, Source, Statement
from flaky_numeric.rewriting.undoing import undo_of, word_for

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
