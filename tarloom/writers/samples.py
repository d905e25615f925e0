"""Turns the dict that a script gives a writer into the tar members of one sample."""

import tarfile
import warnings
from collections.abc import Callable, Mapping
from typing import Any

from tarloom.errors import ConfigError, DataError, TarloomWarning
from tarloom.fields.codec import ENCODERS, Encoders, encode, encode_typed
from tarloom.fields.lists import parts_of
from tarloom.hashing import Buffer
from tarloom.model import is_list_type
from tarloom.names import escape_id, member_suffix
from tarloom.tar.header import BLOCK
from tarloom.tar.writer import PADDINGS, HeaderBuilder, needs_pax
from tarloom.wording import quote

Sample = Mapping[str, Any]
Encoder = bool | Encoders | Callable[[Any], Sample] | None

_FORMATS = {"USTAR": tarfile.USTAR_FORMAT, "GNU": tarfile.GNU_FORMAT, "PAX": tarfile.PAX_FORMAT}
_MAX_MTIME = 8**11 - 1


def header_maker(
    user: str, group: str, mode: int, mtime: float | None, format: int | str | None
) -> Callable[[str, int], bytes]:
    """Return a function that makes the header blocks for a member's name and size."""
    if not 0 <= (mtime or 0) <= _MAX_MTIME:
        raise ConfigError(f"mtime: {mtime} does not fit a tar header. Give seconds since 1970.")
    seconds = int(mtime or 0)
    builder = HeaderBuilder(user, group, mode, seconds)
    name = format.upper().removesuffix("_FORMAT") if isinstance(format, str) else None
    if format in (None, tarfile.PAX_FORMAT) or name in ("PAX", "DEFAULT"):
        return builder.header
    number = _FORMATS.get(name or "", format)
    if number not in _FORMATS.values():
        raise ConfigError(f"format: {format!r} is unknown. Use USTAR_FORMAT, GNU_FORMAT or PAX_FORMAT of tarfile.")

    def header(name: str, size: int) -> bytes:
        if number == tarfile.USTAR_FORMAT and not needs_pax(name, size):
            return builder.header(name, size)
        info = tarfile.TarInfo(name)
        info.size, info.uname, info.gname, info.mode, info.mtime = size, user, group, mode, seconds
        try:
            return info.tobuf(tarfile.GNU_FORMAT if number == tarfile.GNU_FORMAT else tarfile.USTAR_FORMAT, "utf-8")
        except ValueError as error:
            raise DataError(f"{quote(name)} does not fit the tar format asked for ({error}). Drop `format`.") from None

    return header


class SamplePacker:
    """Turns samples into the pieces of a tar stream. It writes nothing, so a bad sample leaves no trace."""

    def __init__(self, encoder: Encoder, keep_meta: bool, header: Callable[[str, int], bytes]) -> None:
        if not (encoder is None or isinstance(encoder, bool | Mapping) or callable(encoder)):
            raise ConfigError(f"encoder: {encoder!r} is not True, False, a dict of extensions or a function")
        self._prepare = encoder if callable(encoder) else None
        self._encoders = encoder if isinstance(encoder, Mapping) else None
        if encoder is True:
            self._encoders = ENCODERS
        self._keep_meta = keep_meta
        self._header = header
        self._has_warned = False
        self._last_key, self._last_fields = "", set[str]()

    def pack(self, sample: Sample) -> tuple[list[bytes], int]:
        """Return the header, payload and padding of each member in name order, and the payloads' total size."""
        if self._prepare:
            sample = self._prepare(sample)
        key = self._key(sample)
        pieces: list[bytes] = []
        total, fields = 0, set(self._last_fields if key == self._last_key else ())
        for field in sorted(sample, key=str):
            if not isinstance(field, str) or not field or "/" in field or "\0" in field:
                raise DataError(f"sample {quote(key)}: {field!r} cannot be a field. Use a name such as 'seg.png'.")
            if field[0] == "_" and (field == "__key__" or not self._keep_meta):
                continue
            if field in fields:
                raise DataError(
                    f"sample {quote(key)} has the key and the field {quote(field)} of the one before it, "
                    "so readers would take them for one sample. Give each its own __key__."
                )
            fields.add(field)
            for suffix, payload in self._members(key, field, sample[field]):
                if suffix != field and (suffix in sample or suffix in fields):
                    raise DataError(f"sample {quote(key)}: {quote(field)} and another field both give {quote(suffix)}")
                fields.add(suffix)
                size = len(payload)
                pieces += self._header(f"{key}.{suffix}", size), payload, PADDINGS[size % BLOCK]
                total += size
        if not pieces:
            raise DataError(f"sample {quote(key)} has no field to write. Names that start with _ are left out.")
        self._last_key, self._last_fields = key, fields
        return pieces, total

    def _key(self, sample: Sample) -> str:
        if "__key__" not in sample:
            raise DataError("a sample must contain a __key__, the name that its members share")
        key = sample["__key__"]
        if not isinstance(key, str):
            raise DataError(f"a __key__ must be a str, not {type(key).__name__}. Pass it through str().")
        if not key or key[-1] == "/" or "\0" in key:
            raise DataError(f"the __key__ {quote(key)} is empty, ends in / or holds a NUL, so no reader would find it")
        escaped = escape_id(key)
        if escaped != key and not self._has_warned:
            self._has_warned = True
            message = f"the __key__ {quote(key)} is written as {quote(escaped)}, since readers cut a name at that dot"
            warnings.warn(f"{message}. Later keys are treated alike.", TarloomWarning, stacklevel=4)
        return escaped

    def _members(self, key: str, field: str, value: Any) -> list[tuple[str, bytes]]:
        """Return what follows the key in the name of each member that a value becomes, with its payload."""
        if self._encoders is not ENCODERS or field[0] == "_" or isinstance(value, str | Buffer):
            return [(field, self._payload(key, field, value))]
        try:
            encoded = encode_typed(field, value)
        except DataError as error:
            raise DataError(f"sample {quote(key)}, field {quote(field)}: {error}") from error.__cause__
        if encoded is None:
            return [(field, self._payload(key, field, value))]
        if isinstance(value, list) and not value:
            return [(f"{field.rpartition('.')[0] or field}.{encoded.ext}", encoded.payload)]
        if not is_list_type(encoded.type or ""):
            return [(member_suffix(field, encoded.ext), encoded.payload)]
        parts = enumerate(parts_of(encoded.payload))
        return [(f"{field.removesuffix(f'.{ext}')}.{number}.{ext}", bytes(part)) for number, (ext, part) in parts]

    def _payload(self, key: str, field: str, value: Any) -> bytes:
        try:
            if field[0] == "_":
                return encode("txt", value)
            if self._encoders is not None:
                return encode(field, value, self._encoders)
        except DataError as error:
            raise DataError(f"sample {quote(key)}, field {quote(field)}: {error}") from error.__cause__
        if not isinstance(value, (bytes, bytearray, memoryview)):
            raise DataError(
                f"sample {quote(key)}, field {quote(field)}: a value of type {type(value).__name__} is not bytes. "
                "Encode it, or use encoder=True."
            )
        return bytes(value)  # A copy of a buffer, which the caller may fill anew before it is written.
