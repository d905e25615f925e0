"""The type `class`: a label, which is written as its number among the classes."""

from typing import TYPE_CHECKING, Any

from tarloom.fields.base import FieldType, Storage
from tarloom.fields.text import as_text, decode_utf8
from tarloom.hashing import raw
from tarloom.model import Facts
from tarloom.payloads.content import Content

if TYPE_CHECKING:
    from tarloom.fields.option_types import Classes
    from tarloom.fields.probe import Probe


class Options:
    classes: "Classes | None" = None
    """The labels in the order of their numbers. `samples/classes.py` checks them, as they also hold after a `map`."""


class ClassLabel(FieldType[Options]):
    name = "class"
    options = Options
    storage = Storage.INT64
    reads_whole = is_value = has_classes = True

    @property
    def default_extension(self) -> str:
        return "cls"

    def examine(self, content: Content, probe: "Probe") -> Facts:
        return Facts(self.name, value=decode_utf8(content.whole()).strip())

    def from_value(self, value: Any) -> bytes:
        return raw(as_text(value))
