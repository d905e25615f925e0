"""The report's previews. Only the starts of texts and a few small images are read."""

import base64
import contextlib
import io
import struct
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from typing import NamedTuple

from msgspec.structs import replace

from tarloom.batches import MemberBatch
from tarloom.errors import DataError, StorageError
from tarloom.fields.probe import is_gzipped, type_by_extension
from tarloom.hashing import Buffer
from tarloom.model import Member, Sample
from tarloom.payloads.fetch import fetch_whole
from tarloom.wording import byte_size

_MAX_FIELDS = 12
_TEXT_BYTES = 300
_MAX_IMAGES, _IMAGE_BYTES, _ALL_IMAGE_BYTES = 12, 3 << 20, 8 << 20
_MAX_PIXELS = 5_000_000
_THUMBNAIL = (160, 120)
_IMAGE_FORMATS = ("JPEG", "PNG", "GIF", "BMP", "PPM", "WEBP", "TIFF")  # Others may start a program.
_TEXTS = ("text", "json", "int", "class")


@dataclass
class FieldPreview:
    name: str
    about: str
    text: str = ""
    thumbnail: list[str] | None = None
    """A JPEG in Base64, in lines, since the report clips every longer text."""


class Preview(NamedTuple):
    id: str
    fields: list[FieldPreview]
    more_fields: int


def previews_of(samples: Sequence[Sample]) -> list[Preview]:
    previews: list[Preview] = []
    shown: list[tuple[Member, FieldPreview]] = []
    for sample in samples:
        members = sorted(sample.members, key=lambda member: member.field)[:_MAX_FIELDS]
        fields = [FieldPreview(member.field, _about(member)) for member in members]
        previews.append(Preview(sample.id, fields, len(sample.members) - len(members)))
        shown += zip(members, fields, strict=True)
    reads = list(_worth_reading(shown))
    payloads = fetch_whole(MemberBatch.from_members([member for member, _, _ in reads]))
    # The shards are whole by now. A preview that cannot be read is no reason to withhold them.
    with contextlib.suppress(StorageError, DataError):
        for (member, field, is_cut), payload in zip(reads, payloads, strict=True):
            if _type_of(member) == "image":
                field.thumbnail = _thumbnail(payload)
            else:
                field.text = _text(payload, is_cut)
    return previews


def _type_of(member: Member) -> str | None:
    return member.facts.type if member.facts else type_by_extension(member.ext)


def _about(member: Member) -> str:
    facts, parts = member.facts, []
    if facts and facts.type == "audio":
        parts.append("{duration:.2f} s, {sample_rate:,} Hz".format_map(facts.value))
    elif facts and facts.type == "npz":
        parts += [f"{name} {array['dtype']} {list(array['shape'])}" for name, array in facts.value.items()]
    elif facts and facts.shape is not None:
        parts.append(f"{facts.dtype} {list(facts.shape)}")
    return ", ".join([*parts, byte_size(member.size)])


def _worth_reading(shown: list[tuple[Member, FieldPreview]]) -> Iterator[tuple[Member, FieldPreview, bool]]:
    """What to read for each field, and whether that is only its start."""
    images_left, bytes_left = _MAX_IMAGES, _ALL_IMAGE_BYTES
    for member, field in shown:
        type = None if is_gzipped(member.ext) or not member.size or member.extents is not None else _type_of(member)
        if type in _TEXTS:
            start = replace(member, size=min(member.size, _TEXT_BYTES), data=member.data and member.data[:_TEXT_BYTES])
            yield start, field, member.size > _TEXT_BYTES
        elif type == "image" and images_left and member.size <= min(_IMAGE_BYTES, bytes_left) and find_spec("PIL"):
            images_left, bytes_left = images_left - 1, bytes_left - member.size
            yield member, field, False


def _text(payload: Buffer, is_cut: bool) -> str:
    text = bytes(payload).decode(errors="surrogateescape")
    return text[:-3] + "…" if is_cut else text.strip()  # The cut may lie within a character.


def _thumbnail(payload: Buffer) -> list[str] | None:
    from PIL import Image

    try:
        with warnings.catch_warnings(action="ignore"), Image.open(io.BytesIO(payload), formats=_IMAGE_FORMATS) as image:
            image.draft("RGB", _THUMBNAIL)
            if image.width * image.height > _MAX_PIXELS:
                return None
            small = image.convert("F" if image.mode[0] in "IF" else "RGBA")
            small.thumbnail(_THUMBNAIL)
        if small.mode == "F":  # Such as a depth map, which would come out all white.
            scale = 255 / max(1e-9, float(str(small.getextrema()[1])))
            small = small.point(lambda value: value * scale).convert("RGBA")
        file = io.BytesIO()
        Image.alpha_composite(Image.new("RGBA", small.size, "white"), small).convert("RGB").save(file, "JPEG")
    except (OSError, ValueError, SyntaxError, EOFError, TypeError, LookupError, struct.error):
        return None
    except Image.DecompressionBombError:
        return None
    return base64.encodebytes(file.getvalue()).decode().split()
