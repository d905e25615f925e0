"""From a member's payload to a Python value. Nothing is unpickled unless the caller asks."""

import gzip
import io
import json
import pickle
from typing import Any

from tarloom.errors import ConfigError, DataError, require
from tarloom.fields.codecs import arrays, images, tenbin
from tarloom.fields.codecs.extensions import KINDS, split_suffix
from tarloom.fields.json_depth import is_too_deep
from tarloom.fields.probe import is_gzipped, type_by_extension, usual_extension
from tarloom.hashing import Buffer
from tarloom.storage import compression
from tarloom.wording import printable, quote

_LONGEST_CAUSE = 300


def decode(suffix: str, data: Buffer, *, allow_pickle: bool = False) -> Any:
    """The value by the last extension before any `.gz`. What has no decoder stays bytes, without the gzip."""
    extension, is_gzipped = split_suffix(suffix)
    try:
        return _decode(KINDS.get(extension), gzip.decompress(data) if is_gzipped else bytes(data), allow_pickle)
    except ConfigError:
        raise
    except Exception as error:  # On damaged input, the libraries raise errors of nearly every type.
        cause = printable(str(error)[:_LONGEST_CAUSE]) or type(error).__name__
        raise DataError(f"the payload does not decode as {quote(suffix)}: {cause}") from error


def decode_field(
    ext: str, checked_type: str | None, payload: Buffer, *, allow_pickle: bool = False, limit_depth: bool = False
) -> Any:
    """The value of a payload. One that was never checked, and is not what its extension says, stays bytes.

    With `limit_depth`, so does unchecked JSON that is nested too deeply.
    """
    if checked_type == "bytes":
        return bytes(payload)
    plain = ext.removesuffix(".gz")
    if checked_type and checked_type != "audio" and type_by_extension(plain) != checked_type:
        plain = usual_extension("text" if checked_type == "class" else checked_type)
    try:
        content = b"".join(compression.unpacked([bytes(payload)])) if is_gzipped(ext) else payload
        if limit_depth and not checked_type and type_by_extension(plain) == "json" and is_too_deep(bytes(content)):
            return bytes(payload)
        return decode(plain, content, allow_pickle=allow_pickle)
    except DataError:
        if checked_type:
            raise
        return bytes(payload)


def _decode(kind: str | None, data: bytes, allow_pickle: bool) -> Any:
    match kind:
        case "text":
            return data.decode()
        case "int":
            return int(data)
        case "json":
            return json.loads(data)
        case "npy":
            return arrays.load_npy(data, allow_pickle)
        case "npz":
            return arrays.load_npz(data, allow_pickle)
        case "tenbin":
            return tenbin.loads(data)
        case "msgpack":
            return require("msgpack", "msgpack", "Reading MessagePack").unpackb(data, strict_map_key=False)
        case "cbor":
            return require("cbor2", "cbor2", "Reading CBOR").loads(data)
        case "jpeg" | "png" | "ppm" | "tiff" | "webp" | "bmp" | "gif":
            return images.loads(data)
        case "pickle" if allow_pickle:
            return pickle.loads(data)
        case "torch" if allow_pickle:
            return require("torch", "torch", "Reading .pth").load(io.BytesIO(data), "cpu", weights_only=False)
        case _:
            return data
