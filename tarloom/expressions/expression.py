"""The language of filters. It is run as a tree of closures: never by `eval`."""

from collections.abc import Callable
from typing import Any

from tarloom.errors import ConfigError
from tarloom.expressions.functions import FUNCTIONS
from tarloom.expressions.paths import MISSING, FieldPath
from tarloom.expressions.syntax import Call, Constant, Logic, Node, parse, paths_in

Lookup = Callable[[FieldPath], Any]
_Closure = Callable[[Lookup, set[str]], Any]


class Expression:
    """A parsed expression, and the field paths that it reads. `key` names its setting in errors."""

    def __init__(self, text: str, key: str = "filter") -> None:
        self.text, self._key = text.strip(), key
        try:
            self.tree = parse(self.text)
        except ConfigError as error:
            raise ConfigError(f"{key}: {error}") from None
        self.paths = paths_in(self.tree)
        self._root = _compile(self.tree)

    def __reduce__(self) -> tuple[Any, ...]:
        return Expression, (self.text, self._key)

    def evaluate(self, lookup: Lookup, warnings: set[str]) -> Any:
        """Return the value, or MISSING. Add a warning for each part that was missing or of the wrong type."""
        return self._root(lookup, warnings)


def is_true(value: Any) -> bool:
    return value is not MISSING and bool(value)


def _compile(node: Node) -> _Closure:
    match node:
        case Constant(value):
            return lambda lookup, warnings: value
        case FieldPath():
            return _compile_path(node)
        case Call():
            return _compile_call(node)
        case Logic():
            return _compile_logic(node)


def _compile_path(path: FieldPath) -> _Closure:
    warning = f"{path} was missing"

    def look_up(lookup: Lookup, warnings: set[str]) -> Any:
        value = lookup(path)
        if value is MISSING:
            warnings.add(warning)
        return value

    return look_up


def _compile_call(call: Call) -> _Closure:
    """A call gives MISSING if an operand is missing, or if their types do not fit."""
    function, parts = FUNCTIONS[call.name], list(map(_compile, call.operands))
    warning = f"{call.text} was missing" if call.name == "item" else f"{call.text} met a value of another type"

    def apply(lookup: Lookup, warnings: set[str]) -> Any:
        values = [part(lookup, warnings) for part in parts]
        for value in values:
            if value is MISSING:
                return MISSING
        try:
            return function(*values)
        except (TypeError, ValueError, ArithmeticError, LookupError):
            warnings.add(warning)
            return MISSING

    return apply


def _compile_logic(logic: Logic) -> _Closure:
    parts, stop_at = list(map(_compile, logic.operands)), logic.name == "or"
    if logic.name == "not":
        return lambda lookup, warnings: not is_true(parts[0](lookup, warnings))

    def evaluate(lookup: Lookup, warnings: set[str]) -> bool:
        for part in parts:
            if is_true(part(lookup, warnings)) == stop_at:
                return stop_at
        return not stop_at

    return evaluate
