"""Small Python values as bytes, for the columns of a batch and for caches."""

import json
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.columns import Array
from tarloom.hashing import Buffer, raw
from tarloom.model import Facts, Fault

_JSON = b"\xc1"  # No MessagePack value starts with it.
_ARRAY = b"\xdd"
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


def pack_numbers(numbers: NDArray[Any]) -> Array:
    """Return a column with what `pack` gives for each int, float or bool."""
    sizes = np.full(len(numbers), 9 if numbers.dtype.kind == "f" else 1)
    if numbers.dtype.kind in "iu":
        widths = (
            (numbers >= 1 << 7) | (numbers < -32),
            *((numbers >= 1 << n) | (numbers < -(1 << n - 1)) for n in (8, 16, 32)),
        )
        sizes += np.dot([1, 1, 2, 4], widths)
    starts = columns.starts_of(sizes)
    data = np.frombuffer(_encode(numbers.tolist()), np.uint8)
    return columns.substrings(data[len(data) - starts[-1] :], starts[:-1], starts[1:])


def unpack_all(packed: Array) -> list[Any]:
    """Unpack each value of a column without nulls. MessagePack decodes them at once, as the items of one array."""
    offsets, data = columns.offsets_and_bytes(packed)
    if (data[offsets[:-1]] == _JSON[0]).any():
        return list(map(unpack, packed.to_pylist()))
    values: list[Any] = _decode(b"".join((_ARRAY, len(packed).to_bytes(4), data.data)))
    return values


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
