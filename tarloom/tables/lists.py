"""Reads chunk lists."""

import json

from tarloom.errors import DataError
from tarloom.tables.json_parser import parse_json
from tarloom.tables.text import decode, split_lines
from tarloom.wording import quote

_CHUNK_LIST_FORM = 'Write a JSON list such as ["chunk_0", "chunk_1"], or one name a line.'


def read_chunk_list(data: bytes, place: str) -> list[str]:
    """Return the names in a JSON list, or on the lines of plain text. A number keeps its spelling."""
    text = "".join(decode([data], place))
    if text.lstrip().startswith(("[", "{", '"', "// ", "/* ", "```")):
        names = _json_names(text, place)
    else:
        lines = (line.strip() for line in split_lines([text], place))
        names = [line for line in lines if line and not line.startswith("#")]
    if not names:
        raise DataError(f"{place} names no chunk. {_CHUNK_LIST_FORM}")
    return names


def _json_names(text: str, place: str) -> list[str]:
    entries = parse_json(text, place, json.JSONDecoder(parse_int=str, parse_float=str), advice=_CHUNK_LIST_FORM)
    if not isinstance(entries, list):
        found = "object" if isinstance(entries, dict) else "string"
        raise DataError(f"{place} holds a JSON {found}, not a list. {_CHUNK_LIST_FORM}")
    for number, entry in enumerate(entries, 1):
        if not isinstance(entry, str) or not entry.strip():
            found = quote(json.dumps(entry, ensure_ascii=False), 60)
            raise DataError(f"{place}, entry {number:,}: {found} is no chunk name. {_CHUNK_LIST_FORM}")
    return [entry.strip() for entry in entries]
