"""Chooses extensions for bytes that came without a file name."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence

from msgspec import Struct

from tarloom.fields.registry import BY_EXTENSION, field_type, suggested_type
from tarloom.fields.signatures import SIGNATURES, by_signature
from tarloom.sources.records.values import Hint

HEAD_SIZE = 256
"""How much of each value is looked at."""

_OTHER_SPELLING = {"jpg": "jpeg", "tif": "tiff", "ogg": "opus", "opus": "ogg"}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


class Census(Struct):
    """What the values of a column of bytes look like. The column decides, since a few look like a file by chance."""

    filled: int = 0
    files: dict[str, int] = {}
    """By extension."""
    is_text: bool = True
    tensors: int = 0

    def add(self, heads: Sequence[bytes], may_be_text: bool = True) -> None:
        is_text = self.is_text and may_be_text and all(map(_is_text, heads))
        self.merge(Census(sum(map(bool, heads)), Counter(filter(None, map(by_signature, heads))), is_text))

    def merge(self, other: "Census") -> None:
        self.files = dict(Counter(self.files) + Counter(other.files))
        self.filled, self.tensors = self.filled + other.filled, self.tensors + other.tensors
        self.is_text &= other.is_text

    @property
    def usual_file(self) -> str:
        """The most common extension, if at least half of the values are files."""
        is_mostly = self.files and 2 * sum(self.files.values()) >= self.filled
        return max(sorted(self.files), key=self.files.__getitem__) if is_mostly else ""

    @property
    def extension(self) -> str:
        return (self.usual_file or ("txt" if self.is_text else "bin")) if self.filled else ""

    @property
    def has_only_tensors(self) -> bool:
        return 0 < self.tensors == self.filled


def extensions_of(heads: Sequence[bytes], hint: Hint, named: Sequence[str] = ()) -> list[str]:
    """Return an extension for each value of a column, given its start and the extension of its path, if any."""
    named = named or [""] * len(heads)
    if hint.extensions:
        return [_known_extension(head, ext, hint.extensions) for head, ext in zip(heads, named, strict=True)]
    if is_named_for_files(hint):
        return [hint.own_extension] * len(heads)
    if hint.wants_text:
        return [field_type(hint.type).default_extension] * len(heads)
    usual = hint.column.extension if hint.column else ""
    if usual in ("txt", "bin") and not any(named):
        return [usual] * len(heads)
    found = [by_signature(head) or ext for head, ext in zip(heads, named, strict=True)]
    if hint.type:  # Then its files need not be told from other bytes.
        usual = Census(len(heads), Counter(filter(None, found))).usual_file
        return [ext or usual or field_type(hint.type).default_extension for ext in found]
    return [ext or usual or "bin" for ext in found]


def is_named_for_files(hint: Hint) -> bool:
    """Whether a field's name ends in the extension of its bytes."""
    own = hint.own_extension
    return own not in ("image", "img") and bool(suggested_type(own) or own in BY_EXTENSION or own in SIGNATURES)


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
