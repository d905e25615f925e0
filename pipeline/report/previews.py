"""The report's previews. Only the starts of texts and a few small images or first frames are read."""

import base64
import contextlib
import io
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, BinaryIO, NamedTuple

from msgspec.structs import replace

from tarloom.batches import MemberBatch
from tarloom.errors import ConfigError, DataError, StorageError
from tarloom.fields.base import NUMBERS, FieldType, Storage
from tarloom.fields.decodings import ORIENTED
from tarloom.fields.registry import field_type, is_gzipped, type_by_extension, type_of
from tarloom.hashing import Buffer
from tarloom.model import Member, Rejection, Sample
from tarloom.payloads.content import Content, Span
from tarloom.payloads.fetch import fetch_whole
from tarloom.payloads.loose import blobs_of
from tarloom.storage.range_reader import RangeReader
from tarloom.wording import byte_size

_MAX_FIELDS = 12
_TEXT_BYTES = 300
_MAX_IMAGES, _IMAGE_BYTES, _ALL_IMAGE_BYTES = 12, 3 << 20, 8 << 20
_MAX_VIDEOS = 6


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
            if _type_of(member).has_thumbnail:
                field.thumbnail = _thumbnail(member, io.BytesIO(payload))
            else:
                field.text = _text(payload, is_cut)
        for member, field in [pair for pair in shown if _is_read_in_place(pair[0])][:_MAX_VIDEOS]:
            with RangeReader(next(blobs_of(MemberBatch.from_members([member])))) as reader:
                field.thumbnail = _thumbnail(member, Content(reader, Span(member.offset, member.size), 0).file())
    return previews


def _thumbnail(member: Member, file: BinaryIO) -> list[str] | None:
    try:
        return base64.encodebytes(_type_of(member).thumbnail(file)).decode().split()
    except (Rejection, ConfigError):  # The latter if a library for this kind of file is missing.
        return None


def _is_read_in_place(member: Member) -> bool:
    type, is_plain = _type_of(member), not is_gzipped(member.ext) and member.extents is None
    return type.has_thumbnail and type.has_cheap_thumbnail and is_plain and member.chunk is not None


def _type_of(member: Member) -> FieldType[Any]:
    return type_of(member.facts) if member.facts else field_type(type_by_extension(member.ext)).with_decoding(ORIENTED)


def _about(member: Member) -> str:
    description = _type_of(member).describe(member.facts) if member.facts else ""
    return ", ".join(filter(None, (description, byte_size(member.size))))


def _worth_reading(shown: list[tuple[Member, FieldPreview]]) -> Iterator[tuple[Member, FieldPreview, bool]]:
    """What to read for each field, and whether that is only its start."""
    images_left, bytes_left = _MAX_IMAGES, _ALL_IMAGE_BYTES
    for member, field in shown:
        if is_gzipped(member.ext) or not member.size or member.extents is not None or _is_read_in_place(member):
            continue
        type = _type_of(member)
        if type.storage in (Storage.STRING, *NUMBERS) and not type.has_thumbnail:
            start = replace(member, size=min(member.size, _TEXT_BYTES), data=member.data and member.data[:_TEXT_BYTES])
            yield start, field, member.size > _TEXT_BYTES
        elif type.has_thumbnail and images_left and member.size <= min(_IMAGE_BYTES, bytes_left):
            images_left, bytes_left = images_left - 1, bytes_left - member.size
            yield member, field, False


def _text(payload: Buffer, is_cut: bool) -> str:
    text = bytes(payload).decode("utf-8-sig", "surrogateescape")
    return text[:-3] + "…" if is_cut else text.strip()  # The cut may lie within a character.
