"""The language of filters. Python parses it, and it is run as a tree of closures: never by `eval`."""

import ast
import operator
from collections.abc import Callable
from typing import Any

from tarloom.errors import ConfigError
from tarloom.expressions.paths import MISSING, FieldPath, PathStep
from tarloom.wording import quote

Lookup = Callable[[FieldPath], Any]
_Node = Callable[[Lookup, set[str]], Any]

_CONSTANTS = {"true": True, "false": False, "null": None}
_ARITHMETIC: dict[type, Callable[[Any, Any], Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: lambda base, power: float(base) ** power,  # In floats, so that its time is bounded.
}
_NUMBERS = (int, float)


def _equal(left: Any, right: Any) -> bool:
    if isinstance(left, tuple | list) and isinstance(right, tuple | list):
        return list(left) == list(right)
    if {type(left), type(right)} in ({str, int}, {str, float}):
        raise TypeError("text against a number")
    return bool(left == right)


def _contains(item: Any, items: Any) -> bool:
    if isinstance(items, list) and items and isinstance(item, str) and all(type(n) in _NUMBERS for n in items):
        raise TypeError("text against numbers")
    return (list(item) if isinstance(item, tuple) else item) in items


_COMPARISONS: dict[type, Callable[[Any, Any], Any]] = {
    ast.Eq: _equal,
    ast.NotEq: lambda left, right: not _equal(left, right),
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.In: _contains,
    ast.NotIn: lambda item, items: not _contains(item, items),
}


class Expression:
    """A parsed expression, and the field paths that it reads. `key` names its setting in errors."""

    def __init__(self, text: str, key: str = "filter") -> None:
        self.text, self._key = text.strip(), key
        self.paths: list[FieldPath] = []
        try:
            self._root = self._compile(ast.parse(f"({self.text}\n)", mode="eval").body)
        except ConfigError:
            raise
        except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
            raise ConfigError(f"{key}: {quote(text)} does not parse: {getattr(error, 'msg', error)}") from None

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self._key)

    def evaluate(self, lookup: Lookup, warnings: set[str]) -> Any:
        """Return the value, or MISSING. Add a warning for each part that was missing or of the wrong type."""
        return self._root(lookup, warnings)

    def _compile(self, node: ast.expr) -> _Node:
        match node:
            case ast.Constant(value=str() | int() | float() | None as value):
                return lambda lookup, warnings: value
            case ast.Name(id=word) if word in _CONSTANTS:
                return lambda lookup, warnings: _CONSTANTS[word]
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self._compile_path(node)
            case ast.List(elts=items) | ast.Tuple(elts=items) | ast.Set(elts=items):
                return self._compile_call(node, lambda *values: list(values), *items)
            case ast.Call(func=ast.Name(id="len"), args=[argument], keywords=[]):
                return self._compile_call(node, len, argument)
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return self._compile_call(node, operator.neg, operand)
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                inner = self._compile(operand)
                return lambda lookup, warnings: not is_true(inner(lookup, warnings))
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                return self._compile_call(node, _arithmetic(type(op)), left, right)
            case ast.BoolOp(op=op, values=values):
                return _short_circuit([self._compile(value) for value in values], stop_at=isinstance(op, ast.Or))
            case ast.Compare(left=left, ops=ops, comparators=others) if all(type(op) in _COMPARISONS for op in ops):
                pairs = zip(ops, [left, *others], others, strict=False)
                parts = [self._compile_call(node, _COMPARISONS[type(op)], a, b) for op, a, b in pairs]
                return _short_circuit(parts, stop_at=False)
        raise self._not_allowed(node)

    def _not_allowed(self, node: ast.expr) -> ConfigError:
        return ConfigError(
            f"{self._key}: {quote(ast.unparse(node))} is not allowed. "
            "Use fields, constants, comparisons, and, or, not, in, arithmetic and len."
        )

    def _compile_call(self, node: ast.expr, function: Callable[..., Any], *operands: ast.expr) -> _Node:
        """Compile a function of operands. It gives MISSING if one is missing, or if their types do not fit."""
        parts = [self._compile(operand) for operand in operands]
        warning = f"{ast.unparse(node)} met a value of another type"

        def apply(lookup: Lookup, warnings: set[str]) -> Any:
            values = [part(lookup, warnings) for part in parts]
            for value in values:
                if value is MISSING:
                    return MISSING
            try:
                return function(*values)
            except (TypeError, ValueError, ArithmeticError):
                warnings.add(warning)
                return MISSING

        return apply

    def _compile_path(self, node: ast.expr) -> _Node:
        names: list[str] = []
        subscripts: list[PathStep] = []
        inner = node
        while isinstance(inner, ast.Attribute | ast.Subscript):
            if isinstance(inner, ast.Attribute):
                names.insert(0, inner.attr)
            else:
                subscripts[:0] = [self._subscript(inner.slice), *names]
                names = []
            inner = inner.value
        if not isinstance(inner, ast.Name) or any(name.startswith("__") for name in (inner.id, *names)):
            raise self._not_allowed(node)
        path = FieldPath((inner.id, *names), tuple(subscripts))
        self.paths.append(path)
        warning = f"{path} was missing"

        def look_up(lookup: Lookup, warnings: set[str]) -> Any:
            value = lookup(path)
            if value is MISSING:
                warnings.add(warning)
            return value

        return look_up

    def _subscript(self, node: ast.expr) -> PathStep:
        match node:
            case ast.Constant(value=str() | int() as step):
                return step
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() as step)):
                return -step
        raise self._not_allowed(node)


def is_true(value: Any) -> bool:
    return value is not MISSING and bool(value)


def _arithmetic(op: type) -> Callable[[Any, Any], Any]:
    def calculate(left: Any, right: Any) -> Any:
        # Text times a number could fill the memory.
        if op is not ast.Add and (isinstance(left, str | list | tuple) or isinstance(right, str | list | tuple)):
            raise TypeError("arithmetic needs numbers")
        return _ARITHMETIC[op](left, right)

    return calculate


def _short_circuit(parts: list[_Node], stop_at: bool) -> _Node:
    """Join the parts with `or` if `stop_at` is true, and else with `and`."""

    def evaluate(lookup: Lookup, warnings: set[str]) -> bool:
        for part in parts:
            if is_true(part(lookup, warnings)) == stop_at:
                return stop_at
        return not stop_at

    return evaluate
