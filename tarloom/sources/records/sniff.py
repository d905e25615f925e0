"""Chooses extensions for bytes that came without a file name."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence

from tarloom.fields.registry import BY_EXTENSION, field_type, suggested_type
from tarloom.fields.signatures import SIGNATURES, by_signature
from tarloom.sources.records.values import Hint

HEAD_SIZE = 256
"""How much of each value is looked at."""

_OTHER_SPELLING = {"jpg": "jpeg", "tif": "tiff", "ogg": "opus", "opus": "ogg"}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


def extensions_of(heads: Sequence[bytes], hint: Hint, named: Sequence[str] = ()) -> list[str]:
    """Return an extension for each value of a column, given its start and the extension of its path, if any."""
    named = named or [""] * len(heads)
    if hint.extensions:
        return [_known_extension(head, ext, hint.extensions) for head, ext in zip(heads, named, strict=True)]
    own = hint.own_extension
    if own not in ("image", "img") and (suggested_type(own) or own in BY_EXTENSION or own in SIGNATURES):
        return [own] * len(heads)
    if hint.wants_text:
        return [field_type(hint.type).default_extension] * len(heads)
    found = [by_signature(head) or ext for head, ext in zip(heads, named, strict=True)]
    counts = Counter(filter(None, found))
    # The column decides, since a few values of raw bytes start like a file or read as text by chance.
    if 2 * counts.total() >= sum(map(bool, heads)) and counts:
        usual = counts.most_common(1)[0][0]
        return [ext or usual for ext in found]
    is_text = hint.type is None and all(map(_is_text, heads))
    return ["txt" if is_text else field_type(hint.type).default_extension] * len(heads)


def _known_extension(head: bytes, named: str, known: Sequence[str]) -> str:
    if len(known) == 1:
        return known[0]
    found = by_signature(head)
    return next((ext for ext in (named, found, _OTHER_SPELLING.get(found)) if ext and ext in known), known[0])


def _is_text(head: bytes) -> bool:
    try:
        codecs.utf_8_decode(head, "strict", len(head) < HEAD_SIZE)  # A full head may end within a character.
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(head)
