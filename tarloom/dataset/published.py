"""Makes a job's findings fit to be shared with its dataset: no secrets, and no folders of the machine."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from tarloom.dataset.manifest import Manifest
from tarloom.model import Reject
from tarloom.storage.redaction import published_place, published_text

_Record = TypeVar("_Record", bound=Struct)

_QUOTING_KEYS = ("skipped", "tables", "warnings", "not_found")
"""The keys of a manifest, and of its history's entries, that quote errors or data."""


def published_manifest(manifest: Manifest, output: str) -> Manifest:
    """Redact the notes, warnings and examples. Doing so again changes nothing."""
    notes = [
        replace(note, chunk=published_place(note.chunk, output), detail=published_text(note.detail, output))
        for note in manifest.notes
    ]
    history = [_with_published_quotes(change, output) for change in manifest.history]
    return replace(_with_published_quotes(manifest, output), notes=notes, history=history)


def reject_publisher(output: str) -> Callable[[Reject], Reject]:
    """Return a function that redacts a reject. Its id and its members' names stay, since they say what it is."""
    place = cache(partial(published_place, output=output))  # Many members share a chunk.

    def publish(reject: Reject) -> Reject:
        members = [replace(member, chunk=place(member.chunk)) for member in reject.members]
        return replace(reject, detail=published_text(reject.detail, output), members=members)

    return publish


def published_value(value: Any, output: str) -> Any:
    """Redact every text in nested lists, dicts and records."""
    if isinstance(value, str):
        return published_text(value, output)
    if isinstance(value, list):
        return [published_value(item, output) for item in value]
    if isinstance(value, dict):
        return {key: published_value(item, output) for key, item in value.items()}
    if isinstance(value, Struct):
        return replace(value, **{key: published_value(getattr(value, key), output) for key in value.__struct_fields__})
    return value


def _with_published_quotes(record: _Record, output: str) -> _Record:
    keys = (key for key in _QUOTING_KEYS if key in record.__struct_fields__)
    return replace(record, **{key: published_value(getattr(record, key), output) for key in keys})
