"""What each operator and function does with Python values. Each raises if they do not fit."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from tarloom.expressions.lengths import length_of
from tarloom.expressions.texts import NoValue, Quoted, as_number, as_truth, is_blank, spells_number

Function = Callable[..., Any]
_NUMBERS = (int, float)
_LISTS = (tuple, list)
_MARKS = ("", "na", "n/a", "#n/a", "nan", "null", "none", "unknown", "-", "?")


def _equal(left: Any, right: Any) -> bool:
    if left is None or right is None:
        return left is right
    if any(type(one) is Quoted and _is_mark_for(one, other) for one, other in ((left, right), (right, left))):
        return False
    if isinstance(left, _LISTS) and isinstance(right, _LISTS):
        return len(left) == len(right) and all(map(_is_same_item, left, right))
    if isinstance(left, _NUMBERS) or isinstance(right, _NUMBERS):
        read = as_truth if bool in (type(left), type(right)) else as_number
        left, right = read(left), read(right)
    if any(isinstance(left, kind) != isinstance(right, kind) for kind in (_LISTS, dict)):
        if is_blank(left) or is_blank(right):
            raise NoValue
        raise TypeError("one value against several")
    return bool(left == right)


def _is_mark_for(mark: Any, value: Any) -> bool:
    """Return whether this only asks if a value that is no text is a mark of absence, as `score != "NA"` does."""
    return isinstance(mark, str) and mark.lower() in _MARKS and not isinstance(value, str)


def _is_same_item(left: Any, right: Any) -> bool:
    try:
        return _equal(left, right)
    except NoValue:
        return False


def _contains(item: Any, items: Any) -> bool:
    """A list may mix types. It is an error only if none of its items can be compared with this one."""
    if not isinstance(items, _LISTS):
        return item in items
    if item in items:
        return True
    errors = []
    for other in items:
        try:
            if not _is_mark_for(other, item) and _equal(item, other):
                return True
        except (NoValue, TypeError, ValueError) as error:
            errors.append(error)
    if errors and len(errors) == len(items):
        raise errors[0]
    return False


def _comparable(values: Sequence[Any]) -> list[Any]:
    """Read texts as numbers beside a number, and beside each other, so that the cell 1000 is more than the cell 200."""
    if any(value is None or (type(value) is str and is_blank(value)) for value in values):
        raise NoValue
    are_cells = all(type(value) is str for value in values)
    if any(isinstance(value, _NUMBERS) or (are_cells and spells_number(value)) for value in values):
        return list(map(as_number, values))
    return [list(value) if isinstance(value, tuple) else value for value in values]


def _in_order(function: Function) -> Function:
    return lambda left, right: function(*_comparable((left, right)))


def _extreme(function: Function) -> Function:
    def choose(*values: Any) -> Any:
        if len(values) == 1 and not isinstance(values[0], _LISTS):
            raise NoValue if is_blank(values[0]) else TypeError("one operand must be a list")
        if not (among := values[0] if len(values) == 1 else values):
            raise NoValue
        found = function(_comparable(among))
        return str(found) if isinstance(found, str) else found

    return choose


def _add(left: Any, right: Any) -> Any:
    if isinstance(left, _NUMBERS) or isinstance(right, _NUMBERS):
        return as_number(left) + as_number(right)
    return left + right


def _on_numbers(function: Function) -> Function:
    def calculate(*values: Any) -> Any:
        if any(isinstance(value, _LISTS) for value in values):  # A list times a number could fill the memory.
            raise TypeError("arithmetic needs numbers")
        return function(*map(as_number, values))

    return calculate


def _conversion(function: Function) -> Function:
    def convert(value: Any) -> Any:
        if is_blank(value):
            raise NoValue
        return function(value)

    return convert


def _item(whole: Any, step: Any) -> Any:
    try:
        return whole[step]
    except LookupError:
        raise NoValue from None


def _affixes(given: Any) -> Any:
    return tuple(given) if isinstance(given, list) else given


ON_QUANTITIES: dict[str, Function] = {
    "<": _in_order(operator.lt),
    "<=": _in_order(operator.le),
    ">": _in_order(operator.gt),
    ">=": _in_order(operator.ge),
    "-": _on_numbers(operator.sub),
    "*": _on_numbers(operator.mul),
    "/": _on_numbers(operator.truediv),
    "//": _on_numbers(operator.floordiv),
    "%": _on_numbers(operator.mod),
    "**": _on_numbers(lambda base, power: float(base) ** power),  # In floats, so that its time is bounded.
    "negate": _on_numbers(operator.neg),
    "abs": _on_numbers(abs),
    "min": _extreme(min),
    "max": _extreme(max),
    "sum": _in_order(operator.add),
}
"""`sum` stands for a `+` whose result is used as a quantity. Elsewhere, `+` joins two texts whatever they spell."""

READING_TEXT: dict[str, Function] = {
    **ON_QUANTITIES,
    "==": _equal,
    "!=": lambda left, right: not _equal(left, right),
    "in": _contains,
    "not in": lambda item, items: not _contains(item, items),
    "+": _add,
}
"""The functions that may read a text as a number."""

FUNCTIONS: dict[str, Function] = {
    **READING_TEXT,
    "list": lambda *items: list(items),
    "item": _item,
    "slice": lambda whole, start, stop, step: whole[start:stop:step],
    "len": length_of,
    "int": _conversion(int),
    "float": _conversion(float),
    "str": str,
    "lower": str.lower,
    "startswith": lambda text, prefixes: str.startswith(text, _affixes(prefixes)),
    "endswith": lambda text, suffixes: str.endswith(text, _affixes(suffixes)),
}
