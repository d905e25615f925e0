"""Lists of records as compact bytes, for shuffles and caches."""

import json
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar

import msgspec

from tarloom.hashing import Buffer
from tarloom.model import Chunk
from tarloom.storage.compression import squeeze, unsqueeze

T = TypeVar("T")

_MSGPACK, _JSON, _SQUEEZED = 0, 1, 2
_WORTH_SQUEEZING = 4096
_decode_pack = msgspec.msgpack.Decoder(tuple[list[bytes], memoryview]).decode


class Codec(Generic[T]):
    """Each chunk is stored once, and its members hold its number."""

    def __init__(self, item_type: Any, *, squeezes: bool = True) -> None:
        self._type, self._squeezes = list[item_type], squeezes

    def encode(self, items: Sequence[T], number_of: Callable[[Chunk], int]) -> bytes:
        try:
            form, data = _MSGPACK, msgspec.msgpack.encode(items, enc_hook=number_of)
        except (UnicodeEncodeError, OverflowError):  # A name that is not UTF-8, or an integer of over 64 bits.
            form, data = _JSON, json.dumps(msgspec.to_builtins(items, enc_hook=number_of)).encode()
        if self._squeezes and len(data) > _WORTH_SQUEEZING:
            form, data = form | _SQUEEZED, squeeze(data)
        return bytes((form,)) + data

    def decode(self, encoded: Buffer, chunks: Sequence[Chunk]) -> list[T]:
        form, rest = encoded[0], memoryview(encoded)[1:]
        data = unsqueeze(rest) if form & _SQUEEZED else rest

        def chunk_of(_: type, number: int) -> Chunk:
            return chunks[number]

        items: list[T]
        if form & _JSON:
            items = msgspec.convert(json.loads(bytes(data)), self._type, dec_hook=chunk_of)
        else:
            items = msgspec.msgpack.decode(data, type=self._type, dec_hook=chunk_of)
        return items

    def pack(self, items: Sequence[T]) -> bytes:
        """The items together with their chunks."""
        numbers: dict[bytes, int] = {}
        encoded = self.encode(items, lambda chunk: numbers.setdefault(chunk.token, len(numbers)))
        return msgspec.msgpack.encode((list(numbers), encoded))

    def unpack(self, packed: Buffer) -> list[T]:
        tokens, encoded = _decode_pack(packed)
        return self.decode(encoded, list(map(Chunk.from_token, tokens)))
