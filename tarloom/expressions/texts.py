"""Reads text as the number or the truth that it spells. Every cell of a CSV table is text."""

import math
import re
from typing import Any

NUMBER = re.compile(r"[+-]?(?:(?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(?:e[+-]?[0-9]+)?|nan|inf|infinity)", re.I | re.A)
BOOLS = {
    **dict.fromkeys(("true", "t", "yes", "y", "1"), True),
    **dict.fromkeys(("false", "f", "no", "n", "0"), False),
}


class NoValue(Exception):
    """An operand turned out to be absent, as an empty cell is."""


class Verbatim(str):
    """Text that the user has declared as such, by `str(...)` or by a table's `types`. It never stands for a number."""


class Quoted(str):
    """A constant. Other text is compared with it as text, even if both spell numbers."""


def numeral(text: str) -> str:
    return text.strip().replace("\N{MINUS SIGN}", "-")


def is_blank(value: Any) -> bool:
    return isinstance(value, str) and not value.strip()


def spells_number(value: Any) -> bool:
    return isinstance(value, str) and bool(NUMBER.fullmatch(numeral(value)))


def as_number(value: Any) -> Any:
    """Return the number that a text spells, and any other value as it is. Raise `NoValue` or `ValueError`."""
    if not isinstance(value, str):
        return value
    if isinstance(value, Verbatim):
        raise ValueError
    text = numeral(value)
    if not NUMBER.fullmatch(text):
        if text.lower() in ("true", "false"):
            return text.lower() == "true"
        raise ValueError if text else NoValue
    if text.lstrip("+-").isdigit():
        return int(text)  # A float cannot hold a long id.
    if math.isnan(number := float(text)):
        raise NoValue
    return number


def as_truth(value: Any) -> Any:
    """Like `as_number`, but also read words such as `yes`."""
    if isinstance(value, str) and not isinstance(value, Verbatim) and (word := value.strip().lower()) in BOOLS:
        return BOOLS[word]
    return as_number(value)
