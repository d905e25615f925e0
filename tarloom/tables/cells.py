"""Converts cells to the `types` that the config gives their columns."""

import functools
import json
import math
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from tarloom.expressions.texts import BOOLS, NUMBER, numeral
from tarloom.fields.json_depth import is_value_too_deep
from tarloom.names import key_text
from tarloom.specs import TableSpec
from tarloom.tables.format import Warnings
from tarloom.tables.json_parser import parse_json
from tarloom.wording import quote

FloatParser = Callable[[str | float], float | None]

# pandas writes 7 as 7.0 and R writes 100000 as 1e+05, but 7.000 may be seven thousand.
_INT = re.compile(r"[+-]?[0-9]+(?:\.00?|(?:\.[0-9]+)?e\+?[0-9]{1,2})?", re.IGNORECASE)
_MAX_DIGITS = 4000


def finite_or_null(warnings: Warnings, where: str = "a value") -> FloatParser:
    """Return a parser of numbers. JSON has no NaN and no infinity, so they become null and the largest float."""

    def parse_float(number: str | float) -> float | None:
        value = float(number)
        if math.isfinite(value):
            return value
        if math.isnan(value):
            return None
        # Null would make a comparison false, as if the value were absent.
        message = f"{where} is infinite, which JSON cannot hold, so it becomes the largest float."
        warnings.once(f"infinity in {where}", message)
        return math.copysign(sys.float_info.max, value)

    return parse_float


def _as_text(value: Any) -> str:
    text = key_text(value)
    return json.dumps(value, ensure_ascii=False) if text is None else text


def _as_text_cell(value: Any) -> Any:
    """Return the value as text. One that is nested too deeply stays as it is, and so rejects its sample."""
    return value if isinstance(value, list | dict) and is_value_too_deep(value) else _as_text(value)


def _numeral(value: Any) -> str:
    return numeral(_as_text(value))


def _as_int(value: Any) -> int:
    text = _numeral(value)
    if text.isascii() and text.isdigit():
        return int(text)
    if _INT.fullmatch(text) and len(text) < _MAX_DIGITS and (number := Decimal(text)) == int(number):
        return int(number)
    raise ValueError


def _as_float(parse_float: FloatParser, value: Any) -> float | None:
    if NUMBER.fullmatch(text := _numeral(value)):
        return parse_float(text)
    raise ValueError


def _as_bool(value: Any) -> bool:
    truth = BOOLS.get(_as_text(value).strip().lower())
    if truth is None:
        raise ValueError
    return truth


def _as_json(decoder: json.JSONDecoder, value: Any) -> Any:
    return parse_json(value, "a cell", decoder, outer_levels=0) if isinstance(value, str) else value


@dataclass(frozen=True)
class CellType:
    parse: Callable[[Any], Any]
    expected: str
    """How a good value is written, for messages."""

    def convert(self, value: Any) -> Any:
        """Return the typed value, or None for an empty cell. Raise `ValueError` or `DataError` for a bad one."""
        is_empty = value is None or (isinstance(value, str) and not value.strip())
        return None if is_empty else self.parse(value)


def cell_type(name: str, parse_float: FloatParser) -> CellType:
    """Return the type that `types` calls `name`."""
    if name == "int":
        return CellType(_as_int, "a whole number such as 1234, with no separators")
    if name == "float":
        expected = "a number such as 1234.5, with a decimal point and no comma"
        return CellType(functools.partial(_as_float, parse_float), expected)
    if name == "bool":
        return CellType(_as_bool, "true or false, yes or no, 1 or 0")
    if name == "json":
        decoder = json.JSONDecoder(parse_float=parse_float, parse_constant=parse_float)
        return CellType(functools.partial(_as_json, decoder), "valid JSON, with double quotes around text")
    return CellType(_as_text_cell, "text")


def cell_types(spec: TableSpec, warnings: Warnings) -> dict[str, CellType]:
    """Return the type of each column that `types` names."""
    return {
        name: cell_type(kind, finite_or_null(warnings, f"a cell of {quote(name)}")) for name, kind in spec.types.items()
    }
