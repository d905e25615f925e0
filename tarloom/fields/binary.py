"""The type `bytes`, which checks nothing. It also has the codecs for WebDataset's serialized Python objects."""

import io
import pickle
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

from tarloom.errors import require
from tarloom.fields import tenbin
from tarloom.fields.base import FieldType
from tarloom.fields.json import from_numpy
from tarloom.fields.npy import as_array
from tarloom.fields.text import as_text
from tarloom.hashing import raw


class _Codec(NamedTuple):
    dumps: Callable[[Any], Any]
    loads: Callable[[bytes], Any]
    unpickles: bool = False


def _dump_torch(value: Any) -> bytes:
    file = io.BytesIO()
    require("torch", "torch", "Writing .pth").save(value, file)
    return file.getvalue()


def _load_torch(data: bytes) -> Any:
    return require("torch", "torch", "Reading .pth").load(io.BytesIO(data), "cpu", weights_only=False)


def _dump_tenbin(value: Any) -> bytes:
    return tenbin.dumps(map(as_array, value if isinstance(value, list | tuple) else [value]))


def _dump_msgpack(value: Any) -> Any:
    return require("msgpack", "msgpack", "Writing MessagePack").packb(value, default=from_numpy)


def _load_msgpack(data: bytes) -> Any:
    return require("msgpack", "msgpack", "Reading MessagePack").unpackb(data, strict_map_key=False)


def _dump_cbor(value: Any) -> Any:
    cbor2 = require("cbor2", "cbor2", "Writing CBOR")
    return cbor2.dumps(value, default=lambda encoder, item: encoder.encode(from_numpy(item)))


def _load_cbor(data: bytes) -> Any:
    return require("cbor2", "cbor2", "Reading CBOR").loads(data)


_CODECS = {
    # The default protocol changes with Python's version.
    **dict.fromkeys(("pyd", "pickle"), _Codec(partial(pickle.dumps, protocol=4), pickle.loads, unpickles=True)),
    **dict.fromkeys(("ten", "tenbin", "tb"), _Codec(_dump_tenbin, tenbin.loads)),
    **dict.fromkeys(("mp", "msgpack", "msg"), _Codec(_dump_msgpack, _load_msgpack)),
    "pth": _Codec(_dump_torch, _load_torch, unpickles=True),
    "cbor": _Codec(_dump_cbor, _load_cbor),
}


class Binary(FieldType[object]):
    name = "bytes"
    codec_extensions = tuple(_CODECS)

    def decode(self, data: bytes, ext: str, allow_pickle: bool) -> Any:
        codec = _CODECS.get(ext)
        if codec is None or (codec.unpickles and not allow_pickle):
            return data
        return codec.loads(data)

    def can_encode(self, ext: str) -> bool:
        return ext in _CODECS

    def encode(self, value: Any, ext: str) -> bytes:
        return bytes(_CODECS[ext].dumps(value))

    def from_value(self, value: Any) -> bytes:
        return raw(as_text(value))
