"""Works out the value of an expression, where the file itself fixes it."""

import libcst as cst

from flaky_numeric.fix.rewrite.source import Source

MAX_NAMES_FOLLOWED = 5


def constant_value(source: Source, node: cst.BaseExpression, depth: int = MAX_NAMES_FOLLOWED) -> float | None:
    """Return the value of a number, or of products and quotients of names that are assigned only once."""
    match node:
        case cst.Float() | cst.Integer():
            return float(node.evaluated_value)
        case cst.BinaryOperation(operator=cst.Multiply() | cst.Divide() as operator):
            left, right = constant_value(source, node.left, depth), constant_value(source, node.right, depth)
            if left is not None and right:
                return left * right if isinstance(operator, cst.Multiply) else left / right
        case cst.Name() if depth and (value := _only_value(source, node)):
            return constant_value(source, value, depth - 1)
    return None


def _only_value(source: Source, name: cst.Name) -> cst.BaseExpression | None:
    """Return the expression that a name is given, if it is assigned once and under no condition."""
    function = next(iter(source.around(name, cst.FunctionDef)), None)
    namesakes = [
        other for other in source.all(cst.Name) if other.value == name.value and _is_bound(source, other)
    ]
    local = [namesake for namesake in namesakes if function in source.parents(namesake)]
    bindings = local or [namesake for namesake in namesakes if not source.around(namesake, cst.FunctionDef)]
    if len(bindings) != 1:
        return None
    match source.parents(bindings[0]):
        case [cst.AssignTarget(), cst.Assign(value=value), _, block, *_]:
            return value if block is (function.body if function and local else source.module) else None
    return None


def _is_bound(source: Source, name: cst.Name) -> bool:
    """Return whether this occurrence of a name gives the name a value."""
    parent = next(node for node in source.parents(name) if not isinstance(node, cst.Element | cst.Tuple))
    is_named = isinstance(parent, cst.Param | cst.ImportAlias | cst.AsName)
    target = getattr(parent, "name" if is_named else "target", None)
    return target is name or target in source.parents(name)
