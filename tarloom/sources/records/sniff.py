"""Chooses extensions for bytes that came without a file name."""

import codecs
import re
from collections import Counter
from collections.abc import Sequence

from tarloom.fields.registry import BY_EXTENSION, field_type, suggested_type
from tarloom.sources.records.values import Hint

HEAD_SIZE = 256
"""How much of each value is looked at."""

_SIGNATURES = {
    "jpg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG\r\n",
    "gif": rb"GIF8[79]a",
    "webp": rb"RIFF....WEBP",
    "tif": rb"II[*+]\0|MM\0[*+]",
    "bmp": rb"BM....\0\0\0\0",
    "wav": rb"(?:RIFF|RF64)....WAVE",
    "flac": rb"fLaC",
    "opus": rb"OggS.{24}OpusHead",
    "ogg": rb"OggS",
    "mp3": rb"ID3[\2-\4]\0|\xff[\xfb\xf3\xf2\xe3][\x10-\xef]",
    "m4a": rb"....ftypM4A ",
    "avif": rb"....ftypavi[fs]",
    "heic": rb"....ftyp(?:hei[cx]|mif1)",
    "mov": rb"....ftypqt  ",
    "mp4": rb"....ftyp",
    "avi": rb"RIFF....AVI ",
    "webm": rb"\x1aE\xdf\xa3.{,40}webm",
    "mkv": rb"\x1aE\xdf\xa3",
    "npy": rb"\x93NUMPY",
    "pdf": rb"%PDF-",
}
_SIGNATURE = re.compile(b"|".join(b"(?P<%s>%s)" % (ext.encode(), start) for ext, start in _SIGNATURES.items()), re.S)
_OTHER_SPELLING = {"jpg": "jpeg", "tif": "tiff", "ogg": "opus", "opus": "ogg"}
_CONTROL = re.compile(rb"[\0-\x08\x0e-\x1a\x1c-\x1f]")


def extensions_of(heads: Sequence[bytes], hint: Hint, named: Sequence[str] = ()) -> list[str]:
    """Return an extension for each value of a column, given its start and the extension of its path, if any."""
    named = named or [""] * len(heads)
    if hint.extensions:
        return [_known_extension(head, ext, hint.extensions) for head, ext in zip(heads, named, strict=True)]
    own = hint.own_extension
    if own not in ("image", "img") and (suggested_type(own) or own in BY_EXTENSION or own in _SIGNATURES):
        return [own] * len(heads)
    if hint.wants_text:
        return [field_type(hint.type).default_extension] * len(heads)
    found = [_by_signature(head) or ext for head, ext in zip(heads, named, strict=True)]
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
    found = _by_signature(head)
    return next((ext for ext in (named, found, _OTHER_SPELLING.get(found)) if ext and ext in known), known[0])


def _by_signature(head: bytes) -> str:
    match = _SIGNATURE.match(head)
    return (match and match.lastgroup) or ""


def _is_text(head: bytes) -> bool:
    try:
        codecs.utf_8_decode(head, "strict", len(head) < HEAD_SIZE)  # A full head may end within a character.
    except UnicodeDecodeError:
        return False
    return not _CONTROL.search(head)
