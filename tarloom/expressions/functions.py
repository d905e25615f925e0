"""What each operator and function does with Python values. Each raises if they do not fit."""

import operator
from collections.abc import Callable
from typing import Any

from tarloom.expressions.lengths import length_of

Function = Callable[..., Any]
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


def _on_numbers(function: Function) -> Function:
    def calculate(left: Any, right: Any) -> Any:
        # Text times a number could fill the memory.
        if isinstance(left, str | list | tuple) or isinstance(right, str | list | tuple):
            raise TypeError("arithmetic needs numbers")
        return function(left, right)

    return calculate


def _affixes(given: Any) -> Any:
    return tuple(given) if isinstance(given, list) else given


FUNCTIONS: dict[str, Function] = {
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "in": _contains,
    "not in": lambda item, items: not _contains(item, items),
    "+": operator.add,
    "-": _on_numbers(operator.sub),
    "*": _on_numbers(operator.mul),
    "/": _on_numbers(operator.truediv),
    "//": _on_numbers(operator.floordiv),
    "%": _on_numbers(operator.mod),
    "**": _on_numbers(lambda base, power: float(base) ** power),  # In floats, so that its time is bounded.
    "negate": operator.neg,
    "list": lambda *items: list(items),
    "item": operator.getitem,
    "slice": lambda whole, start, stop, step: whole[start:stop:step],
    "len": length_of,
    "min": min,
    "max": max,
    "abs": abs,
    "int": int,
    "float": float,
    "str": str,
    "lower": str.lower,
    "startswith": lambda text, prefixes: str.startswith(text, _affixes(prefixes)),
    "endswith": lambda text, suffixes: str.endswith(text, _affixes(suffixes)),
}
