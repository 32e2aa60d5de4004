"""Writes a condition that holds for one case of a parametrised test, and for no other."""

import ast
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import product

import libcst as cst

from flaky_numeric.audit.bounds import bound_kind_of
from flaky_numeric.fix.rewrite import functions
from flaky_numeric.fix.rewrite.source import Source

MAX_CASES = 100_000


@dataclass(frozen=True, slots=True)
class _Row:
    """Holds one entry of a `parametrize`."""

    id: str
    cells: dict[str, ast.expr]


def condition_for(source: Source, function: cst.FunctionDef, case: str) -> str:
    """Return the code of a condition that holds only for `case`, the part of a test's id between the
    brackets.

    If the parameters cannot tell the case, the test is given the `request` fixture and its id is compared.
    """
    assigned = {source.code(target.target) for target in source.all(cst.AssignTarget, function)}
    try:
        tables = list(_tables(source, function))
        cases = zip(range(MAX_CASES), product(*tables), strict=False)
        (rows,) = (rows for _, rows in cases if "-".join(row.id for row in rows) == case)
        tests = [
            test
            for row, table in zip(rows, tables, strict=True)
            for test in _comparisons_for(source, row, table)
        ]
        if tests and assigned.isdisjoint(name for row in rows for name in row.cells):
            return " and ".join(tests)
    except (ValueError, TypeError):
        pass
    functions.request_fixture(source, function, "request")
    return f"request.node.callspec.id == {_literal(source, case)}"


def _tables(source: Source, function: cst.FunctionDef) -> Iterator[list[_Row]]:
    """Yield the rows of each `parametrize`, in the order in which pytest joins their ids.

    Raise `ValueError` for one that is not written out.
    """
    owners: tuple[cst.FunctionDef | cst.ClassDef, ...] = (function, *source.around(function, cst.ClassDef))
    for decorator in (decorator for owner in owners for decorator in reversed(owner.decorators)):
        match ast.parse(source.code(decorator.decorator), mode="eval").body:
            case ast.Call(func=ast.Attribute(attr="parametrize"), args=[names, rows], keywords=keywords):
                given, listed = {keyword.arg: keyword.value for keyword in keywords}, ast.literal_eval(names)
                if given.keys() - {"ids"}:
                    raise ValueError
                columns = (
                    [column.strip() for column in listed.split(",")] if isinstance(listed, str) else listed
                )
                table = [
                    _row(columns, expression, index)
                    for index, expression in enumerate(_elements(source, rows))
                ]
                ids = ast.literal_eval(given["ids"]) if given else [row.id for row in table]
                yield [_Row(str(id_), row.cells) for id_, row in zip(ids, table, strict=True)]


def _elements(source: Source, node: ast.expr) -> list[ast.expr]:
    """Return the elements of a list, or of the module's constant that holds one."""
    if isinstance(node, ast.Name):
        assigns = (
            assignment
            for assignment in source.all(cst.Assign)
            if source.code(assignment.targets[0].target) == node.id
        )
        (node,) = (ast.parse(f"({source.code(assign.value)})", mode="eval").body for assign in assigns)
    if not isinstance(node, ast.List | ast.Tuple) or any(
        isinstance(expression, ast.Starred) for expression in node.elts
    ):
        raise ValueError
    return node.elts


def _row(columns: list[str], node: ast.expr, index: int) -> _Row:
    given: dict[str | None, ast.expr] = {}
    if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("param"):
        values, given = node.args, {keyword.arg: keyword.value for keyword in node.keywords}
    else:
        values = node.elts if len(columns) > 1 and isinstance(node, ast.Tuple | ast.List) else [node]
    cells = dict(zip(columns, values, strict=True))
    ids = (
        str(cell.value) if isinstance(cell, ast.Constant) else f"{name}{index}"
        for name, cell in cells.items()
    )
    return _Row(ast.literal_eval(given["id"]) if "id" in given else "-".join(ids), cells)


def _comparisons_for(source: Source, row: _Row, table: list[_Row]) -> list[str]:
    """Return the comparisons that tell a row from the others, of one column if that is enough."""
    others = [other for other in table if other is not row]
    names = sorted(row.cells, key=lambda name: bool(bound_kind_of(name)))
    enough = (
        [name]
        for name in names
        if all(ast.dump(other.cells[name]) != ast.dump(row.cells[name]) for other in others)
    )
    return [_comparison(source, name, row.cells[name]) for name in next(enough, names)] if others else []


def _comparison(source: Source, name: str, value: ast.expr) -> str:
    # A call would make another object, and tensors do not compare to one answer.
    if any(isinstance(part, ast.Call | ast.Lambda) for part in ast.walk(value)):
        raise ValueError
    match value:
        case ast.Constant(value=None | True | False):
            return f"{name} is {ast.unparse(value)}"
        case ast.Constant(value=str(text)):
            return f"{name} == {_literal(source, text)}"
    return f"{name} == {ast.unparse(value)}"


def _literal(source: Source, text: str) -> str:
    return source.string(text) if repr(text) == f"'{text}'" and '"' not in text else repr(text)
