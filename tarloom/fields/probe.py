"""Looks at one payload during the scan. A new field type is a function in `_EXAMINERS`."""

from collections.abc import Callable
from dataclasses import dataclass

from tarloom.fields import arrays, media, texts
from tarloom.model import Facts, Rejection
from tarloom.payloads.content import Content, GzippedContent, Span
from tarloom.storage.range_reader import RangeReader

DECODED_IMAGE = "decoded image"
"""As a type to infer: `image`, with a full decode."""

_EXTENSIONS = {
    "npy": "npy",
    "npz": "npz",
    "json": "json jsn",
    "text": "txt text transcript html htm",
    "int": "cls cls2 class count index inx id",
    "image": "jpg jpeg png webp tif tiff bmp gif ppm pgm pbm",
    "audio": "wav flac mp3 ogg opus",
}
_TYPES = {ext: type for type, exts in _EXTENSIONS.items() for ext in exts.split()}


def type_by_extension(ext: str) -> str | None:
    return _TYPES.get(ext.removesuffix(".gz"))


def usual_extension(type: str) -> str:
    return _EXTENSIONS.get(type, "bin").split()[0]


def is_gzipped(ext: str) -> bool:
    return ext == "gz" or ext.endswith(".gz")


@dataclass(frozen=True)
class Probe:
    """What to find out about the payloads of one field."""

    type: str
    is_gzipped: bool = False
    finite: bool = False
    decode: bool = False
    keeps_value: bool = False
    keys: tuple[str, ...] = ()
    """The keys to keep of a JSON object, if not the whole value."""
    limit: int = 256 << 20

    def examine(self, range_reader: RangeReader, span: Span) -> Facts:
        """The facts, with a fault if the payload is not of this type."""
        if self.type == "bytes":
            return Facts("bytes")
        content = (GzippedContent if self.is_gzipped else Content)(range_reader, span, self.limit)
        try:
            facts = _EXAMINERS[self.type](content, self)
        except Rejection as rejection:
            return Facts(self.type, fault=rejection.fault)
        if self.is_gzipped:
            facts.size = content.size
        return facts


_EXAMINERS: dict[str, Callable[[Content, Probe], Facts]] = {
    "npy": arrays.examine_npy,
    "npz": arrays.examine_npz,
    "json": texts.examine_json,
    "text": texts.examine_text,
    "int": texts.examine_int,
    "class": texts.examine_class,
    "image": media.examine_image,
    "audio": media.examine_audio,
}
