"""Turns Python values into payloads and back. Nothing is unpickled unless the caller asks."""

import json
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from tarloom.errors import ConfigError, DataError
from tarloom.fields.base import Edit, FieldType
from tarloom.fields.json_depth import TOO_DEEP, is_too_deep, is_value_too_deep
from tarloom.fields.registry import BY_EXTENSION, BYTES, field_type, is_gzipped, suggested_type, type_by_extension
from tarloom.hashing import Buffer
from tarloom.model import Decoding, Rejection
from tarloom.names import extension
from tarloom.storage import compression
from tarloom.wording import printable, quote

Encoders = Mapping[str, Callable[[Any], Any]]
"""From an extension to a function that turns a value into bytes."""

ENCODERS: Encoders = {ext: partial(type.encode, ext=ext) for ext, type in BY_EXTENSION.items() if type.can_encode(ext)}
_MAX_CAUSE_LENGTH = 300
_NO_EDIT = Edit()


@lru_cache(maxsize=1024)
def _split_suffix(suffix: str) -> tuple[str, bool]:
    """Return the last extension before any `.gz`, in lower case, and whether there is a `.gz`."""
    lower = suffix.lower()
    return lower.removesuffix(".gz").rpartition(".")[2], lower.endswith(".gz")


def has_encoder(suffix: str) -> bool:
    """Return whether values other than bytes and text can be written under this suffix."""
    return _split_suffix(suffix)[0] in ENCODERS


def encode(suffix: str, value: Any, encoders: Encoders = ENCODERS) -> bytes:
    """Return the payload for a value under a suffix such as `png` or `meta.json.gz`.

    As in webdataset, bytes and text count as encoded already, whatever the extension. A final `.gz` gzips them too.
    """
    ext, has_gz = _split_suffix(suffix)
    try:
        if isinstance(value, str):
            data = value.encode()
        elif isinstance(value, Buffer):
            data = bytes(value)
        elif ext in encoders:
            data = encoders[ext](value)
            if not isinstance(data, bytes):
                data = bytes(memoryview(data))
        else:
            raise ValueError(f"there is no encoder for {quote(ext)}; give bytes, or use npy, json or the like")
    except ConfigError:
        raise
    except Exception as error:  # Each library has its own errors, and pickle runs the value's code.
        raise _unencodable(value, suffix, error) from error
    return _gzip(data) if has_gz else data


def _unencodable(value: Any, suffix: str, error: Exception) -> DataError:
    return DataError(f"cannot encode a value of type {type(value).__name__} as {quote(suffix)}: {_cause(error)}")


def _cause(error: Exception) -> str:
    message = error.fault.detail if isinstance(error, Rejection) else str(error)
    return printable(message[:_MAX_CAUSE_LENGTH]) or type(error).__name__


def _gzip(data: bytes) -> bytes:
    compressor = compression.COMPRESSORS["gz"]()
    return compressor.compress(data) + compressor.flush()


def _unpacked(ext: str, data: bytes) -> bytes:
    return b"".join(compression.decompress_if_needed([data])) if is_gzipped(ext) else data


class Encoded(NamedTuple):
    ext: str
    type: str | None
    payload: bytes


def encode_field(
    field: str,
    value: Any,
    old_ext: str | None = None,
    old_type: str | None = None,
    *,
    decoding: Decoding | None = None,
    edit: Edit = _NO_EDIT,
) -> Encoded:
    """Encode a field's value. Where possible, keep the extension and the checked type of the member it replaces.

    `edit.original` is that member's payload, if the value was made from what `decoding` gave of it.
    """
    if decoding and decoding.as_bytes:
        old_type = decoding = None
    old, encoders, is_encoded = field_type(old_type), ENCODERS, isinstance(value, str | Buffer)
    if old_ext is not None and old_type is None and edit.is_mask:  # A GIF would become an array of colours.
        old = field_type(type_by_extension(old_ext))
    if old_ext is not None and old.has_pixels and not is_encoded:
        return _encode_pixels(old.with_decoding(decoding), value, old_ext, edit)
    if old_ext is not None and old_type == BYTES.name and isinstance(value, Buffer):
        return Encoded(old_ext, old_type, bytes(value))
    if old_ext is not None and old_type != type_by_extension(old_ext) and old.can_encode(old.default_extension):
        # The config's type outranks the extension, as for an array in a .txt file.
        ext, type = old_ext, old_type
        suffix = f"{old.default_extension}.gz" if is_gzipped(ext) else old.default_extension
        encoders = {old.default_extension: partial(old.encode, ext=old.default_extension)}
    elif old_ext is not None and (isinstance(value, Buffer) or (has_encoder(old_ext) and old_type != BYTES.name)):
        ext, suffix, type = old_ext, old_ext, old_type or type_by_extension(old_ext)
    else:
        ext = suffix = _choose_extension(field, value)
        type = type_by_extension(ext)
    implied = BY_EXTENSION.get(_split_suffix(suffix)[0], BYTES)
    if implied.has_pixels and not is_encoded:
        if ext != old_ext:
            decoding, edit = None, edit._replace(original=None)
        return _encode_pixels(implied.with_decoding(decoding), value, ext, edit)._replace(type=type)
    if type == "json":
        if is_value_too_deep(value):
            raise DataError(f"{printable(field)}: {TOO_DEEP}")
        if old_ext is not None and isinstance(value, str):  # A decoded JSON string, and not text that is JSON already.
            value = json.dumps(value)
    return Encoded(ext, type, encode(suffix, value, encoders))


def _encode_pixels(type: FieldType[Any], value: Any, old_ext: str, edit: Edit) -> Encoded:
    """Encode an image or a video. An extension that says nothing of its format, such as `dat`, stays."""
    plain, has_gz = _split_suffix(old_ext)
    is_telling = suggested_type(plain) == type.name or plain in type.codec_extensions
    if edit.original is not None:
        edit = edit._replace(original=_unpacked(old_ext, bytes(edit.original)))
    try:
        ext, data = type.encode_edit(value, plain if is_telling else type.default_extension, edit)
    except ConfigError:
        raise
    except Exception as error:  # Each library has its own errors.
        raise _unencodable(value, old_ext, error) from error
    if ext == plain or not is_telling:
        return Encoded(old_ext, type.name, _gzip(data) if has_gz else data)
    return Encoded(ext, type.name, data)


def _choose_extension(field: str, value: Any) -> str:
    """Return the extension for a new member: the one in the field's name, or else one that suits the value."""
    ext = extension(f"x.{field}")
    # To WebDataset, `image` and `img` mean JPEG, but a field's name should not make it lossy.
    if isinstance(value, Buffer) or (has_encoder(ext) and ext not in ("image", "img")):
        return ext
    if isinstance(value, np.ndarray):
        return "npy"
    if type(value).__module__.startswith("PIL."):
        return "png"
    if isinstance(value, str):
        return "txt"
    return "cls" if type(value) is int or isinstance(value, np.integer) else "json"


def decode_field(
    ext: str,
    checked_type: str | None,
    payload: Buffer,
    *,
    allow_pickle: bool = False,
    limit_depth: bool = False,
    decoding: Decoding | None = None,
) -> Any:
    """Return the value of a payload, by the type that it was checked as, or else by its extension.

    An unchecked payload that does not decode stays bytes. With `limit_depth`, so does JSON that nests too deeply.
    """
    data = bytes(payload)
    if checked_type == BYTES.name or (decoding and decoding.as_bytes):
        return data
    type = field_type(checked_type) if checked_type else BY_EXTENSION.get(_split_suffix(ext)[0], BYTES)
    try:
        content = _unpacked(ext, data)
        if limit_depth and not checked_type and type.name == "json" and is_too_deep(content):
            return data
        return _decode(type.with_decoding(decoding), ext, content, allow_pickle)
    except DataError:
        if checked_type:
            raise
        return data


def _decode(type: FieldType[Any], suffix: str, content: bytes, allow_pickle: bool) -> Any:
    try:
        return type.decode(content, _split_suffix(suffix)[0], allow_pickle)
    except ConfigError:
        raise
    except Exception as error:  # On damaged input, the libraries raise errors of nearly every type.
        raise DataError(f"the payload does not decode as {type.name}: {_cause(error)}") from error
