"""The field types, by name and by extension."""

import pkgutil
from typing import Any

from tarloom.fields.base import FieldType, Storage
from tarloom.fields.lists import ListOf
from tarloom.model import Facts

# A field without `type` gets the first of these that has its config keys.
_CLASSES = (
    "tarloom.fields.npy:Npy",
    "tarloom.fields.npz:Npz",
    "tarloom.fields.json:Json",
    "tarloom.fields.text:Text",
    "tarloom.fields.integer:Integer",
    "tarloom.fields.numbers:Float",
    "tarloom.fields.numbers:Bool",
    "tarloom.fields.image:Image",
    "tarloom.fields.audio:Audio",
    "tarloom.fields.video:Video",
    "tarloom.fields.binary:Binary",
    "tarloom.fields.class_label:ClassLabel",
)

ITEM_TYPES: dict[str, FieldType[Any]] = {cls.name: cls() for cls in map(pkgutil.resolve_name, _CLASSES)}
"""Those that `type` can name."""
LIST_TYPES = {each.name: each for each in (ListOf(item) for item in ITEM_TYPES.values() if not item.has_classes)}
FIELD_TYPES: dict[str, FieldType[Any]] = {**ITEM_TYPES, **LIST_TYPES}
BY_EXTENSION = {ext: type for type in FIELD_TYPES.values() for ext in (*type.extensions, *type.codec_extensions)}
_SUGGESTED = {ext: name for name, type in FIELD_TYPES.items() for ext in type.suggested_extensions}
BYTES = FIELD_TYPES["bytes"]
LABEL_TYPES = tuple(name for name, type in FIELD_TYPES.items() if type.has_classes)


def field_type(name: str | None) -> FieldType[Any]:
    """Return the type of this name. No name, or one such as a manifest's `mixed`, gives `bytes`."""
    return FIELD_TYPES.get(name or "", BYTES)


def type_of(facts: Facts | None) -> FieldType[Any]:
    """Return the type that a payload was checked as, set to decode as its field says."""
    return field_type(facts.type).with_decoding(facts.decoding) if facts else BYTES


def type_by_extension(ext: str) -> str | None:
    """Return the name of the type that an extension implies, with or without `.gz`."""
    plain = ext.removesuffix(".gz")
    type = BY_EXTENSION.get(plain, BYTES)
    return type.name if plain in type.extensions else None


def suggested_type(ext: str) -> str | None:
    """Return the name of the type that reads such files, even if they stay bytes without it, as videos do."""
    return type_by_extension(ext) or _SUGGESTED.get(ext.removesuffix(".gz"))


def types_stored_as(*kinds: Storage) -> tuple[str, ...]:
    """Return the names of the types that are stored in one of these ways."""
    return tuple(name for name, type in FIELD_TYPES.items() if type.storage in kinds)


def is_gzipped(ext: str) -> bool:
    return ext == "gz" or ext.endswith(".gz")
