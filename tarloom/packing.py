"""Small Python values as bytes, for the columns of a batch and for caches."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec

from tarloom.hashing import Buffer, raw
from tarloom.model import Facts, Fault

_JSON = b"\xc1"  # No MessagePack value starts with it.
_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder().decode
_PARSERS: dict[str, Callable[[str], Any]] = {"json": json.loads, "int": int, "float": float, "bool": json.loads}


def pack(value: Any) -> bytes:
    """Encode as MessagePack, or as JSON where that cannot hold the value."""
    try:
        return _encode(value)
    except (UnicodeEncodeError, OverflowError):  # A name that is not UTF-8, or an integer of over 64 bits.
        return _JSON + json.dumps(msgspec.to_builtins(value)).encode()


def unpack(data: Buffer) -> Any:
    """Return the value in plain types. `msgspec.convert` makes a record of it again."""
    return json.loads(bytes(data[1:])) if data[:1] == _JSON else _decode(data)


def pack_fault(fault: Fault) -> bytes:
    return raw(f"{fault.reason} {fault.detail}")


def unpack_fault(data: bytes) -> Fault:
    reason, _, detail = data.decode(errors="surrogateescape").partition(" ")
    return Fault(reason, detail)


def pack_facts(facts: Facts) -> bytes:
    """Pack all but the value."""
    common = (facts.type, facts.dtype, facts.shape, None, facts.size, facts.fault)
    return pack((*common, facts.decoding, facts.opaque) if facts.decoding or facts.opaque else common)


@lru_cache(maxsize=4096)
def unpack_facts(data: bytes | None) -> Facts | None:
    return None if data is None else msgspec.convert(unpack(data), Facts)


def unpack_facts_with_value(packed: bytes | None, value: bytes | None, data: bytes | None) -> Facts | None:
    """Unpack facts with their value. If none is stored, it is parsed from the payload in `data`."""
    facts = unpack_facts(packed)
    if facts is None:
        return None
    found: Any = None
    if value is not None:
        found = unpack(value)
    elif data is not None:
        found = data.decode(errors="surrogateescape")
        found = _PARSERS.get(facts.type, str)(found)
    return Facts(facts.type, facts.dtype, facts.shape, found, facts.size, facts.fault, facts.decoding, facts.opaque)


def unpack_extents(data: bytes | None) -> list[tuple[int, int]] | None:
    return None if data is None else [(offset, size) for offset, size in unpack(data)]
