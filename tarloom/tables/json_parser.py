"""Parses the JSON of tables, cells and chunk lists, and explains its errors.

It uses the standard library's parser, because Python writes NaN into JSON and the faster parsers refuse that.
"""

import json
from typing import Any

from tarloom.errors import DataError
from tarloom.fields.json_depth import cut_too_deep
from tarloom.wording import quote

_PLAIN = json.JSONDecoder()


def parse_json(
    text: str,
    place: str,
    decoder: json.JSONDecoder = _PLAIN,
    *,
    outer_levels: int = 1,
    first_line: int = 1,
    advice: str = "",
) -> Any:
    """Parse `text`, or raise a `DataError` that names the line and ends with `advice`.

    `outer_levels` is the most lists and objects around a cell. They do not count towards the limit on nesting.
    """
    try:
        return decoder.decode(cut_too_deep(text, outer_levels))
    except json.JSONDecodeError as error:
        position = f"line {first_line + error.lineno - 1:,}, column {error.colno:,}"
        problem = error.msg.removesuffix(" at").removesuffix(" starting")
        message = f"{place}, {position}: not valid JSON ({problem}). {_suggest_fix(error)}. {advice}"
        raise DataError(message.rstrip()) from None
    except ValueError:
        problem = "the JSON holds a number of thousands of digits"
        raise DataError(f"{place}, from line {first_line:,}: {problem}. Store that value as text.") from None


def _suggest_fix(error: json.JSONDecodeError) -> str:
    rest = error.doc[error.pos : error.pos + 30].strip()
    if not rest:
        return "It ends too early, so it may be cut short"
    if rest[0] in "]}" and error.doc[: error.pos].rstrip().endswith(","):
        return "Remove the comma before the closing bracket"
    if rest[0] in "/#":
        return "Remove the comment, which JSON does not allow"
    if rest[0] in "'\u2018\u201c\u201d":
        return 'Put text in straight double quotes (")'
    return f"Mend it at {quote(rest)}"
