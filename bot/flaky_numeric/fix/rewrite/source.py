"""Parses one test file, finds its parts, collects edits to them, and gives the new text."""

import sys
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count, takewhile
from typing import TypeVar

import libcst as cst
import libcst.matchers as m
from libcst.metadata import MetadataWrapper, PositionProvider

N = TypeVar("N", bound=cst.CSTNode)
Item = TypeVar("Item", cst.Arg, cst.Param)
Statement = cst.SimpleStatementLine | cst.BaseCompoundStatement

NO_SPACE = cst.SimpleWhitespace("")
IS_IMPORT = m.SimpleStatementLine([m.Import() | m.ImportFrom()])
_IS_DOCSTRING = m.SimpleStatementLine([m.Expr(m.SimpleString() | m.ConcatenatedString())])


class CannotRewrite(Exception):
    """Says that no safe edit is known for code of this shape."""


class Source:
    """Holds a file's syntax tree and the edits so far, which only `edited` applies."""

    def __init__(self, text: str) -> None:
        try:
            wrapper = MetadataWrapper(cst.parse_module(text.encode()), unsafe_skip_copy=True)
        except (cst.ParserSyntaxError, RecursionError) as error:
            raise CannotRewrite from error
        self.module, self.text = wrapper.module, text
        self._positions = wrapper.resolve(PositionProvider)
        self._nodes: list[cst.CSTNode] = []
        self._spans: dict[cst.CSTNode, slice] = {}
        self._parents: dict[cst.CSTNode, cst.CSTNode] = {}
        self._index(self.module)
        self.discard_edits()

    def _index(self, node: cst.CSTNode) -> None:
        """Note each node's parent and descendants once, since LibCST is slow to list a node's children."""
        start = len(self._nodes)
        self._nodes.append(node)
        for child in node.children:
            self._parents[child] = node
            self._index(child)
        self._spans[node] = slice(start, len(self._nodes))

    def discard_edits(self) -> None:
        self._edits, self._imported = _Edits(), set[str]()

    def all(self, kind: type[N], within: cst.CSTNode | None = None) -> list[N]:
        """Return the nodes of a kind, in the order of the source."""
        return [node for node in self._nodes[self._spans[within or self.module]] if isinstance(node, kind)]

    def parents(self, node: cst.CSTNode) -> list[cst.CSTNode]:
        """Return the nodes that hold a node, the innermost first."""
        parent = self._parents.get(node)
        return [] if parent is None else [parent, *self.parents(parent)]

    def around(self, node: cst.CSTNode, kind: type[N]) -> list[N]:
        """Return the nodes of a kind that hold a node, the innermost first."""
        return [parent for parent in self.parents(node) if isinstance(parent, kind)]

    def lines(self, node: cst.CSTNode) -> range:
        return range(self._positions[node].start.line, self._positions[node].end.line + 1)

    def code(self, node: cst.CSTNode) -> str:
        return self.module.code_for_node(node)

    def statement_at(self, line: int) -> Statement:
        """Return the innermost statement on a line."""
        found = [node for node in self._nodes if isinstance(node, Statement) and line in self.lines(node)]
        if not found:
            raise CannotRewrite
        return found[-1]

    def statement_of(self, node: cst.CSTNode) -> Statement:
        return next(holder for holder in (node, *self.parents(node)) if isinstance(holder, Statement))

    def outermost(self, statement: Statement, within: cst.FunctionDef | cst.Module) -> Statement:
        """Return the statement in the body of `within` that is, or holds, `statement`."""
        body = within.body if isinstance(within, cst.Module) else body_of(within)
        return next(outer for outer in body if outer is statement or outer in self.parents(statement))

    def string(self, text: str) -> str:
        """Return a string literal in the quotes that the file mostly uses."""
        quotes = [string.quote for string in self.all(cst.SimpleString)]
        return f"'{text}'" if quotes.count("'") > quotes.count('"') else f'"{text}"'

    def unused_name(self, wanted: str, within: cst.CSTNode | None = None) -> str:
        """Return the wanted name, with a number after it if the name is taken."""
        taken = {name.value for name in self.all(cst.Name, within)}
        numbered = (f"{wanted}_{number}" for number in count(2))
        return next(name for name in numbered if name not in taken) if wanted in taken else wanted

    def spelled(self, dotted: str, at: cst.CSTNode | None = None) -> str:
        """Return a name such as `numpy.random.seed` as this file's imports have it. Add a missing import."""
        # `import unittest` does not import its `mock`.
        shortest = len("unittest.mock") if dotted.startswith("unittest.mock.") else 0
        bindings = (binding for binding in self._bindings(at) if len(binding[0]) >= shortest)
        for target, name in sorted(bindings, key=lambda binding: -len(binding[0])):
            if dotted == target or dotted.startswith((f"{target}.", f"{target}[")):
                return name + dotted.removeprefix(target)
        if dotted.startswith("unittest.mock."):
            self._add_import("from unittest import mock")
            return dotted.removeprefix("unittest.")
        self._add_import("import " + dotted.partition(".")[0])
        return dotted

    def _bindings(self, at: cst.CSTNode | None) -> Iterator[tuple[str, str]]:
        """Yield what each import that `at` can see brings in, and under which name."""
        visible = [at, *self.around(at, cst.FunctionDef)] if at else []
        for alias in self.all(cst.ImportAlias):
            statement, name = self._parents[alias], alias.evaluated_name
            if any(function not in visible for function in self.around(alias, cst.FunctionDef)):
                continue
            if isinstance(statement, cst.Import):
                yield name, alias.evaluated_alias or name
                if not alias.evaluated_alias:
                    package = name.partition(".")[0]
                    yield package, package
            elif isinstance(statement, cst.ImportFrom) and statement.module and not statement.relative:
                yield f"{self.code(statement.module)}.{name}", alias.evaluated_alias or name

    def _add_import(self, line: str) -> None:
        """Add an import where isort would put it, as far as the file follows that order."""
        if line in self._imported:
            return
        self._imported.add(line)
        body = [statement for statement in self.module.body if not m.matches(statement, _IS_DOCSTRING)]
        imports = list(takewhile(lambda statement: m.matches(statement, IS_IMPORT), body))
        keys = [_import_order(self.code(statement.with_changes(leading_lines=()))) for statement in imports]
        key = _import_order(line)
        position = next((index for index, other in enumerate(keys) if other > key), len(keys))
        if position and (keys[position - 1][0] == key[0] or position == len(keys)):
            self.insert_after(imports[position - 1], line if keys[position - 1][0] == key[0] else f"\n{line}")
        else:
            self.insert_before(body[position], line)
            if not keys or keys[position][0] != key[0]:
                self.set_apart(body[position], blank_lines=1 if keys else 2)

    def insert_before(self, statement: Statement, *lines: str) -> None:
        """Insert lines above a statement and above its comments, which stay with it."""
        self._edits.before[statement] += map(self.parsed, lines)

    def insert_after(self, statement: Statement, *lines: str) -> None:
        self._edits.after[statement] += map(self.parsed, lines)

    def set_apart(self, statement: Statement, blank_lines: int) -> None:
        """Put blank lines between a statement and what is inserted above it."""
        self._edits.blank_lines[statement] = blank_lines

    def comment_on(self, statement: Statement, text: str) -> None:
        self._edits.comments[statement] = cst.EmptyLine(comment=cst.Comment(f"# {text}"))

    def replace(self, node: cst.CSTNode, new: cst.CSTNode) -> None:
        self._edits.replaced[node] = new

    def replace_statement(self, statement: Statement, *lines: str) -> None:
        """Replace a statement with these lines, and keep its comments."""
        first, *rest = map(self.parsed, lines)
        if isinstance(statement, cst.SimpleStatementLine) and isinstance(first, cst.SimpleStatementLine):
            self.replace(statement, statement.with_changes(body=first.body))
        else:
            comments = [line for line in statement.leading_lines if line.comment]
            self.replace(statement, first.with_changes(leading_lines=[*first.leading_lines, *comments]))
        self._edits.after[statement] += rest

    def appended(self, items: Sequence[Item], new: Item) -> list[Item]:
        """Return a call's arguments or a function's parameters with one more, laid out as they were."""
        last, field = items[-1], "whitespace_after_" + ("arg" if isinstance(new, cst.Arg) else "param")
        has_comma, previous = isinstance(last.comma, cst.Comma), items[-2].comma if items[1:] else None
        closing = last.comma.whitespace_after if isinstance(last.comma, cst.Comma) else getattr(last, field)
        gap = previous.whitespace_after if isinstance(previous, cst.Comma) else cst.SimpleWhitespace(" ")
        if isinstance(gap, cst.ParenthesizedWhitespace):
            # Each item has a line of its own, and a comment at the end of the last one stays there.
            ending = getattr(closing, "first_line", cst.TrailingWhitespace())
            gap = gap.with_changes(first_line=ending, empty_lines=())
            closing = closing.with_changes(first_line=cst.TrailingWhitespace()) if ending.comment else closing
        end = {"comma": cst.Comma(whitespace_after=closing)} if has_comma else {field: closing}
        last = last.with_changes(comma=cst.Comma(whitespace_after=gap), **{field: NO_SPACE})
        longer = list(items)
        longer[-1:] = last, new.with_changes(**end)
        return longer

    def parsed(self, code: str) -> Statement:
        """Parse a statement that is indented with tabs, and give it the file's own indentation."""
        text = code.replace("\t", self.module.default_indent).replace("\n", self.module.default_newline)
        statement = cst.parse_statement(text, self.module.config_for_parsing)
        return statement.with_changes(
            leading_lines=[cst.EmptyLine(indent=False)] * len(statement.leading_lines)
        )

    def edited(self) -> str:
        """Return the file's text with all the edits so far."""
        return self.module.visit(self._edits).bytes.decode()


def body_of(definition: cst.FunctionDef | cst.ClassDef) -> Sequence[Statement]:
    if not isinstance(definition.body, cst.IndentedBlock):
        raise CannotRewrite
    return [statement for statement in definition.body.body if isinstance(statement, Statement)]


def first_statement(function: cst.FunctionDef) -> Statement:
    """Return a function's first statement after its docstring and its imports."""
    body = body_of(function)
    return next(
        (statement for statement in body if not m.matches(statement, _IS_DOCSTRING | IS_IMPORT)), body[-1]
    )


def _import_order(line: str) -> tuple[int, bool, str]:
    keyword, module = line.split()[:2]
    package = module.partition(".")[0]
    group = 0 if package == "__future__" else 1 if package in sys.stdlib_module_names else 2
    return group, keyword == "from", module.lower()


class _Edits(cst.CSTTransformer):
    def __init__(self) -> None:
        super().__init__()
        self.replaced: dict[cst.CSTNode, cst.CSTNode] = {}
        self.before: dict[cst.CSTNode, list[Statement]] = defaultdict(list)
        self.after: dict[cst.CSTNode, list[Statement]] = defaultdict(list)
        self.comments: dict[cst.CSTNode, cst.EmptyLine] = {}
        self.blank_lines: dict[cst.CSTNode, int] = {}

    def on_leave(self, original_node: N, updated_node: N) -> N | cst.FlattenSentinel[N]:
        node = self.replaced.get(original_node, updated_node)
        if not isinstance(node, Statement):
            return node  # type: ignore[return-value]
        before, leading = list(self.before.get(original_node, ())), list(node.leading_lines)
        blank = list(takewhile(lambda line: not line.comment, leading))
        if before:
            before[0] = before[0].with_changes(leading_lines=blank)
        if before or original_node in self.blank_lines:
            leading[: len(blank)] = [cst.EmptyLine(indent=False)] * self.blank_lines.get(original_node, 0)
        if comment := self.comments.get(original_node):
            leading.append(comment)
        nodes = [*before, node.with_changes(leading_lines=leading), *self.after.get(original_node, ())]
        return cst.FlattenSentinel(nodes) if len(nodes) > 1 else nodes[0]  # type: ignore[arg-type,return-value]
