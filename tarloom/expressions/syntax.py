"""Parses an expression into a small tree. Python's parser reads the text, and all but the known forms are refused."""

import ast
from dataclasses import dataclass, replace

from tarloom.errors import ConfigError
from tarloom.expressions.paths import STATISTICS, FieldPath, PathStep
from tarloom.wording import quote


@dataclass(frozen=True)
class Constant:
    value: str | int | float | None


@dataclass(frozen=True)
class Call:
    """An operator, a function or a method, by its name in `functions.FUNCTIONS`."""

    name: str
    operands: tuple["Node", ...]
    text: str


@dataclass(frozen=True)
class Logic:
    """`and`, `or` or `not`. Unlike calls, they take a missing value for false."""

    name: str
    operands: tuple["Node", ...]


Node = Constant | FieldPath | Call | Logic

_WORDS = {"true": True, "false": False, "null": None}
_ARITHMETIC = {
    ast.Add: "+",
    ast.Sub: "-",
    ast.Mult: "*",
    ast.Div: "/",
    ast.FloorDiv: "//",
    ast.Mod: "%",
    ast.Pow: "**",
}
_COMPARISONS = {
    ast.Eq: "==",
    ast.NotEq: "!=",
    ast.Lt: "<",
    ast.LtE: "<=",
    ast.Gt: ">",
    ast.GtE: ">=",
    ast.In: "in",
    ast.NotIn: "not in",
}
_METHODS = {"lower": 1, "startswith": 2, "endswith": 2}
_FUNCTIONS = {"len": 1, "abs": 1, "int": 1, "float": 1, "str": 1, "min": None, "max": None, **_METHODS}
"""How many operands each takes. None is one or more."""


def parse(text: str) -> Node:
    """Return the tree, or raise `ConfigError`."""
    if not text.strip():  # In brackets it would be an empty list, which is false for every sample.
        raise ConfigError("The expression is empty. Give one, or leave the setting out.")
    try:
        return _node(ast.parse(f"({text}\n)", mode="eval").body)
    except ConfigError:
        raise
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        raise ConfigError(f"{quote(text)} does not parse: {getattr(error, 'msg', error)}") from None


def paths_in(node: Node) -> list[FieldPath]:
    if isinstance(node, Call | Logic):
        return [path for operand in node.operands for path in paths_in(operand)]
    return [node] if isinstance(node, FieldPath) else []


def _node(node: ast.expr | None) -> Node:
    match node:
        case None:
            return Constant(None)
        case ast.Constant(value=str() | int() | float() | None as value):
            return Constant(value)
        case ast.Name(id=word) if word in _WORDS:
            return Constant(_WORDS[word])
        case ast.Subscript(value=whole, slice=ast.Slice(lower=start, upper=stop, step=step)):
            return _call("slice", node, whole, start, stop, step)
        case ast.Name() | ast.Attribute() | ast.Subscript():
            return _path_or_item(node)
        case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
            return _call("list", node, *items)
        case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]) if name in _FUNCTIONS:
            return _function(name, node, arguments)
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments, keywords=[]) if name in _METHODS:
            return _function(name, node, [owner, *arguments])
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=[], keywords=[]) if name in STATISTICS:
            path = _node(owner)
            if isinstance(path, FieldPath) and not path.is_statistic:
                return FieldPath(path.names, (*path.subscripts, STATISTICS[name]))
        case ast.UnaryOp(op=ast.USub(), operand=operand):
            return _call("negate", node, operand)
        case ast.UnaryOp(op=ast.Not(), operand=operand):
            return Logic("not", (_node(operand),))
        case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
            return _call(_ARITHMETIC[type(op)], node, left, right)
        case ast.BoolOp(op=op, values=values):
            return Logic("or" if isinstance(op, ast.Or) else "and", tuple(map(_node, values)))
        case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
            pairs = zip(ops, [left, *others], others, strict=False)
            return Logic("and", tuple(_call(_COMPARISONS[type(op)], node, a, b) for op, a, b in pairs))
    raise _not_allowed(node)


def _call(name: str, node: ast.expr, *operands: ast.expr | None) -> Call:
    return Call(name, tuple(map(_node, operands)), ast.unparse(node))


def _function(name: str, node: ast.expr, operands: list[ast.expr]) -> Call:
    if not operands or _FUNCTIONS[name] not in (None, len(operands)):
        raise ConfigError(f"{quote(ast.unparse(node))} has the wrong number of arguments for {name}.")
    call = _call(name, node, *operands)
    if name == "len" and isinstance(path := call.operands[0], FieldPath):
        return replace(call, operands=(replace(path, is_length_enough=True),))
    return call


def _path_or_item(node: ast.Name | ast.Attribute | ast.Subscript) -> Node:
    """Return a field path, or where the steps follow a slice or a call, a lookup in its result."""
    if isinstance(node, ast.Name):
        return FieldPath((_public(node.id, node),))
    owner = FieldPath((_public(node.value.id, node),)) if isinstance(node.value, ast.Name) else _node(node.value)
    step = node.attr if isinstance(node, ast.Attribute) else _subscript(node.slice)
    if not isinstance(owner, FieldPath):
        if isinstance(node, ast.Attribute) and (isinstance(owner, Constant) or node.attr.startswith("__")):
            raise _not_allowed(node)
        return Call("item", (owner, Constant(step)), ast.unparse(node))
    if isinstance(node, ast.Attribute) and not owner.subscripts:
        return FieldPath((*owner.names, _public(node.attr, node)))
    return FieldPath(owner.names, (*owner.subscripts, step))


def _public(name: str, node: ast.expr) -> str:
    if name.startswith("__"):
        raise _not_allowed(node)
    return name


def _subscript(node: ast.expr) -> PathStep:
    match node:
        case ast.Constant(value=str() | int() as step):
            return step
        case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as step)):
            return -step
    raise _not_allowed(node)


def _not_allowed(node: ast.expr) -> ConfigError:
    return ConfigError(
        f"{quote(ast.unparse(node))} is not allowed. "
        f"Use fields, constants, comparisons, and, or, not, in, arithmetic, slices, {', '.join(_FUNCTIONS)}, "
        "and an array's .mean(), .std(), .min() and .max()."
    )
