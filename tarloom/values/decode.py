"""From a member's payload to a Python value. Nothing is unpickled unless the caller asks."""

import gzip
import io
import json
import pickle
from typing import Any

from tarloom.errors import ConfigError, DataError, require
from tarloom.hashing import Buffer
from tarloom.values import arrays, images, tenbin
from tarloom.values.extensions import KINDS, split_suffix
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
