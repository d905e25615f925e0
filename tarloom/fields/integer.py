"""The type `int`: an integer in decimal text."""

import codecs
import operator
import re
from typing import TYPE_CHECKING, Any

import numpy as np

from tarloom.fields.base import FieldType, Storage
from tarloom.fields.text import as_text
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content
from tarloom.wording import quote

if TYPE_CHECKING:
    from tarloom.fields.probe import Probe

_DECIMAL = re.compile(r"\s*[+-]?[0-9]{1,30}\s*")
_MAX_SIZE = 200


class Integer(FieldType[object]):
    name = "int"
    extensions = ("cls", "cls2", "class", "count", "index", "inx", "id")
    storage = Storage.INT64
    reads_whole = is_value = True

    def examine(self, content: Content, probe: "Probe") -> Facts:
        text = content.head(_MAX_SIZE).decode("utf-8-sig", "replace")
        return Facts(self.name, value=_parse(text if content.size <= _MAX_SIZE else f"{text}..."))

    def decode(self, data: bytes, ext: str, allow_pickle: bool) -> int:
        return int(data.removeprefix(codecs.BOM_UTF8))

    def encode(self, value: Any, ext: str) -> bytes:
        return b"%d" % operator.index(bool(value) if isinstance(value, np.bool_) else value)

    def from_value(self, value: Any) -> bytes:
        text = as_text(value)
        _parse(text)
        return text.encode()


def _parse(text: str) -> int:
    if not _DECIMAL.fullmatch(text):
        raise Rejection("bad_payload", f"expected a decimal integer, found {quote(text, 40)}")
    return int(text)
