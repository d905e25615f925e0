"""Saves a sample's fields as local files. No name from the data can lead out of the folder."""

import os
import re
from collections.abc import Container, Mapping

from tarloom.errors import DataError
from tarloom.fields.lists import parts_of
from tarloom.formats.cells import as_file
from tarloom.formats.stored import Cell, Kind, Payload, pieces_of
from tarloom.hashing import crc32c, fingerprint, raw
from tarloom.names import member_suffix
from tarloom.storage.folder import Folder
from tarloom.storage.read import checksum
from tarloom.storage.upload import Upload

_UNSAFE_IN_ID = re.compile(r"[^\w-]|^-")
_UNSAFE_IN_SUFFIX = re.compile(r"[^\w.-]")
_MAX_PART = 100
"""Bytes of the id, and of what follows it. File systems allow 255, and a file's name is longer until it is whole."""


def safe_name(id: str, suffix: str) -> str:
    """Return a plain file name that no other id and suffix get. Other characters than a word's become `%XX`."""
    return f"{_escaped(id, _UNSAFE_IN_ID) or '%'}.{_escaped(suffix, _UNSAFE_IN_SUFFIX)}"


def _escaped(text: str, unsafe: re.Pattern[str]) -> str:
    escaped = unsafe.sub(lambda match: "".join(f"%{byte:02X}" for byte in raw(match[0])), text)
    data = escaped.encode()
    if len(data) <= _MAX_PART:
        return escaped
    return f"{data[:50].decode(errors='ignore')}~{fingerprint(text)[:16]}~{data[-30:].decode(errors='ignore')}"


def save_sample(
    id: str, cells: Mapping[Kind, Cell], extensions: Mapping[str, str], lists: Container[str], path: str
) -> dict[str, str]:
    """Write a file for each field or item, and return their names. `extensions` outranks those of the cells."""
    folder, names = Folder(path), {}
    for (field, stored_ext), cell in cells.items():
        ext, payload = as_file(cell, extensions.get(field, stored_ext))
        files = [(field, ext, payload)]
        if field in lists:
            parts = enumerate(parts_of(payload[:]))
            files = [(f"{field}.{number}", own, bytes(part)) for number, (own, part) in parts]
        for name, own, data in files:
            names[name] = safe_name(id, member_suffix(name, own))
            _write_new(folder, names[name], data)
    return names


def _write_new(folder: Folder, name: str, payload: Payload) -> None:
    """Write a file, unless it is there with these bytes. Any other file of its name is an error."""

    def produce(upload: Upload) -> None:
        for piece in pieces_of(payload):
            upload.write(piece)

    if not os.path.lexists(folder.url_of(name)):
        folder.publish(name, produce, len(payload))
        return
    crc = 0
    for piece in pieces_of(payload):
        crc = crc32c(piece, crc)
    found = folder.stat(name)
    if not found or (found.size, checksum(found)) != (len(payload), f"{crc:08x}"):
        raise DataError(f"{folder}/{name} is there already, with other content. Move it away, or save elsewhere.")
