"""The limit on how deeply JSON may nest.

Parsers, pickle and `deepcopy` recurse, and fail at a depth that depends on the stack they are called from. So the
depth is measured first, without recursion, against a limit that all of them can bear.
"""

import re
from typing import Any

import numpy as np

MAX_DEPTH = 200
TOO_DEEP = f"expected JSON nested at most {MAX_DEPTH} deep, found deeper"

_BLOCK_SIZE = 1 << 20
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{}'))
_STEPS = np.zeros(256, np.int32)
_STEPS[list(b"[{")], _STEPS[list(b"]}")] = 1, -1
_TOKEN = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[\[\]{}]', re.DOTALL)
_NOT_NEWLINE = re.compile(r"[^\r\n]")


def is_too_deep(text: bytes | str, limit: int = MAX_DEPTH) -> bool:
    """Return whether lists and objects nest deeper than the limit. The text need not be valid JSON."""
    if len(text) <= limit:
        return False
    data = text.encode(errors="replace") if isinstance(text, str) else text
    if data.count(b"[") + data.count(b"{") <= limit:
        return False
    marks = data.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    depth = quotes = 0
    for start in range(0, len(marks), _BLOCK_SIZE):
        piece = np.frombuffer(marks[start : start + _BLOCK_SIZE], np.uint8)
        in_string = (quotes + np.cumsum(piece == ord('"'))) & 1
        depths = depth + np.cumsum(_STEPS[piece] * (1 - in_string))
        if depths.max() > limit:
            return True
        depth, quotes = int(depths[-1]), int(in_string[-1])
    return False


def is_value_too_deep(value: Any) -> bool:
    """Return whether a Python value would nest deeper than the limit as JSON."""
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        containers = {id(item): item for item in level if isinstance(item, (dict, list, tuple))}
        if not containers:
            return False
        level = []
        for container in containers.values():
            level += container.values() if isinstance(container, dict) else container
    return True


def cut_too_deep(text: str, outer_levels: int = 0) -> str:
    """Empty the lists and objects that lie past the limit, below `outer_levels` that do not count.

    The rest can then be parsed, with its lines and columns in place, and what was too deep still is.
    """
    limit = MAX_DEPTH + outer_levels
    if not is_too_deep(text, limit):
        return text
    pieces, depth, done = [], 0, 0
    for token in _TOKEN.finditer(text):
        if token[0] in ("[", "{"):
            depth += 1
            if depth == limit + 1:
                pieces.append(text[done : token.end()])
                done = token.end()
        elif token[0] in ("]", "}"):
            if depth == limit + 1:
                pieces.append(_NOT_NEWLINE.sub(" ", text[done : token.start()]))
                done = token.start()
            depth -= 1
    if depth <= limit:
        pieces.append(text[done:])
    return "".join(pieces)
