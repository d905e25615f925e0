"""Parses the names that `info` is asked for."""

import warnings
from collections.abc import Iterable

from tarloom.errors import ConfigError, TarloomWarning
from tarloom.expressions.expression import Expression
from tarloom.samples.usage import has_field_of
from tarloom.wording import quote, quote_some, suggestion


def split_names(text: str) -> list[str]:
    """Split at the commas that lie outside all brackets and quotes."""
    names, start, depth, open_quote, is_escaped = [], 0, 0, "", False
    for index, char in enumerate(text):
        if open_quote:
            open_quote = "" if char == open_quote and not is_escaped else open_quote
            is_escaped = char == "\\" and not is_escaped
        elif char in "'\"":
            open_quote = char
        elif char == "," and not depth:
            names.append(text[start:index])
            start = index + 1
        elif char in "([{":
            depth += 1
        elif char in ")]}":
            depth -= 1
    return [name.strip() for name in (*names, text[start:]) if name.strip()]


def expressions_of(names: Iterable[str]) -> list[Expression]:
    return [Expression(name, "names") for name in names]


def unknown_name(name: str, fields: Iterable[str]) -> ConfigError:
    known = sorted(fields)
    if has_field_of(name, known):
        return ConfigError(f"names: no sample has {quote(name)}. Check its keys.")
    return ConfigError(
        f"names: no sample has the field in {quote(name)}.{suggestion(name.split('.')[0], known)} "
        f"The fields are {quote_some(known, 20)}."
    )


def warn(message: str) -> None:
    warnings.warn(message, TarloomWarning, stacklevel=2)
