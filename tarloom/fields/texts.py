"""The types `json`, `text`, `int` and `class`."""

import codecs
import json
import re
from typing import TYPE_CHECKING, Any

import msgspec

from tarloom.fields.json_depth import TOO_DEEP, is_too_deep
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import quote

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe

_DECIMAL = re.compile(r"\s*[+-]?[0-9]{1,30}\s*")
_decode_json = msgspec.json.Decoder().decode


def _not_utf8(error: UnicodeDecodeError, offset: int = 0) -> Rejection:
    found = error.object[error.start]
    return Rejection("bad_payload", f"expected UTF-8, found the byte 0x{found:02x} at {offset + error.start:,}")


def parse_json(data: bytes) -> Any:
    if is_too_deep(data):
        raise Rejection("bad_payload", TOO_DEEP)
    try:
        return _decode_json(data)
    except (ValueError, msgspec.DecodeError):
        pass  # Python's parser, which trainers use, also takes NaN and a byte order mark.
    try:
        return json.loads(data.decode("utf-8-sig"))
    except UnicodeDecodeError as error:
        raise _not_utf8(error) from None
    except ValueError as error:
        found = quote(data[:40].decode(errors="replace"))
        raise Rejection("bad_payload", f"expected JSON, found {found}: {str(error)[:200]}") from None


def parse_int(text: str) -> int:
    if not _DECIMAL.fullmatch(text):
        raise Rejection("bad_payload", f"expected a decimal integer, found {quote(text, 40)}")
    return int(text)


def _text(content: Content) -> str:
    try:
        return content.whole().decode()
    except UnicodeDecodeError as error:
        raise _not_utf8(error) from None


def examine_json(content: Content, probe: "Probe") -> Facts:
    value = parse_json(content.whole())
    if probe.keeps_value:
        return Facts("json", value=value)
    if not probe.keys:
        return Facts("json")
    return Facts("json", value={key: value[key] for key in probe.keys if key in value} if type(value) is dict else None)


def examine_text(content: Content, probe: "Probe") -> Facts:
    if probe.keeps_value:
        return Facts("text", value=_text(content))
    decoder, offset = codecs.getincrementaldecoder("utf-8")(), 0
    try:
        for piece in content.pieces():
            decoder.decode(piece)
            offset += len(piece)
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        raise _not_utf8(error, offset - len(decoder.getstate()[0])) from None
    return Facts("text")


def examine_int(content: Content, probe: "Probe") -> Facts:
    return Facts("int", value=parse_int(content.head(200).decode(errors="replace") + "..." * (content.size > 200)))


def examine_class(content: Content, probe: "Probe") -> Facts:
    return Facts("class", value=_text(content).strip())
