"""From a Python value to a member's payload. Equal values give equal bytes."""

import io
import json
import operator
import pickle
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np

from tarloom.errors import ConfigError, DataError, require
from tarloom.fields.codecs import arrays, images, tenbin
from tarloom.fields.codecs.extensions import KINDS, split_suffix
from tarloom.storage.compression import COMPRESSORS
from tarloom.wording import printable, quote

Handlers = Mapping[str, Callable[[Any], Any]]
"""From an extension to a function that turns a value into bytes."""


def _plain(value: Any) -> Any:
    """What stands for a numpy value in JSON, MessagePack and CBOR."""
    # A long double has no Python twin, and comes back as it is.
    if isinstance(value, np.generic | np.ndarray) and not isinstance(plain := value.tolist(), np.generic):
        return plain
    raise TypeError(f"the format has no form for a value of type {type(value).__name__}")


def _text(value: Any) -> bytes:
    raise TypeError("text must be given as a str")  # A str never gets this far.


def _int(value: Any) -> bytes:
    return b"%d" % operator.index(bool(value) if isinstance(value, np.bool_) else value)


_JSON = json.JSONEncoder(default=_plain)


def _json(value: Any) -> bytes:
    return _JSON.encode(value).encode()


def _torch(value: Any) -> bytes:
    file = io.BytesIO()
    require("torch", "torch", "Writing .pth").save(value, file)
    return file.getvalue()


def _tenbin(value: Any) -> bytes:
    return tenbin.dumps(map(arrays.as_array, value if isinstance(value, list | tuple) else [value]))


def _msgpack(value: Any) -> Any:
    return require("msgpack", "msgpack", "Writing MessagePack").packb(value, default=_plain)


def _cbor(value: Any) -> Any:
    cbor2 = require("cbor2", "cbor2", "Writing CBOR")
    return cbor2.dumps(value, default=lambda encoder, item: encoder.encode(_plain(item)))


_BY_KIND: Handlers = {
    "text": _text,
    "int": _int,
    "json": _json,
    "pickle": partial(pickle.dumps, protocol=4),  # The default changes with Python's version.
    "torch": _torch,
    "npy": arrays.dump_npy,
    "npz": arrays.dump_npz,
    "tenbin": _tenbin,
    "msgpack": _msgpack,
    "cbor": _cbor,
    **{format: partial(images.dumps, format) for format in ("jpeg", "png", "ppm", "tiff", "webp", "bmp")},
}
HANDLERS: Handlers = {extension: _BY_KIND[kind] for extension, kind in KINDS.items() if kind in _BY_KIND}


def has_encoder(suffix: str) -> bool:
    """Whether values other than bytes and text can be written under this suffix."""
    return split_suffix(suffix)[0] in HANDLERS


def encode(suffix: str, value: Any, handlers: Handlers = HANDLERS) -> bytes:
    """The payload for a suffix such as `png` or `meta.json.gz`.

    As in webdataset, bytes and text count as encoded already, whatever the extension. A final `.gz` gzips them too.
    """
    extension, is_gzipped = split_suffix(suffix)
    try:
        if isinstance(value, str):
            data = value.encode()
        elif isinstance(value, (bytes, bytearray, memoryview)):
            data = bytes(value)
        elif extension in handlers:
            data = handlers[extension](value)
            if not isinstance(data, bytes):
                data = bytes(memoryview(data))
        else:
            raise ValueError(f"there is no encoder for {quote(extension)}; give bytes, or use npy, json or the like")
    except ConfigError:
        raise
    except Exception as error:  # Each library has its own errors, and pickle runs the value's code.
        kind = type(value).__name__
        raise DataError(f"cannot encode a value of type {kind} as {quote(suffix)}: {printable(str(error))}") from error
    if is_gzipped:
        compressor = COMPRESSORS["gz"]()
        return compressor.compress(data) + compressor.flush()
    return data
