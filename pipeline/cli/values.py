"""Prints values from data, so that no terminal acts on them."""

import json
from typing import Any

from tarloom.wording import printable, quote

_MAX_SHOWN = 200
_encode = json.JSONEncoder(allow_nan=False).encode


def json_line(row: dict[str, Any]) -> str:
    """Return a line of strict JSON, all in printable ASCII."""
    try:
        return _encode(row) + "\n"
    except (ValueError, TypeError):  # JSON has no NaN, no infinity and no complex number.
        return _encode(json.loads(json.dumps(row, default=lambda _: None), parse_constant=lambda _: None)) + "\n"


def as_text(value: Any, limit: int = _MAX_SHOWN) -> str:
    """Return a value as one line for people, cut short at `limit`."""
    if isinstance(value, str):
        return quote(value, limit)
    text = json.dumps(value, ensure_ascii=False, default=str)
    return printable(text[:limit]) + ("..." if len(text) > limit else "")
