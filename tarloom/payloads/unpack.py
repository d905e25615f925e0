"""Turns a compressed or forward-only archive into a plain one that can be read at any offset."""

import os
import tempfile
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

from tarloom.errors import DataError
from tarloom.specs import Limits
from tarloom.storage import compression, urls
from tarloom.storage.blob import Blob
from tarloom.storage.folder import Folder
from tarloom.storage.read import read, stream
from tarloom.storage.upload import Upload
from tarloom.tar.header import BLOCK, Damage, is_header
from tarloom.wording import byte_size

_MAX_LAYERS = 3  # A server's Content-Encoding may lie over a file's own compression.
_SPACE_CHECK_EVERY = 1 << 30
_REMEDY = "set staging.path to a larger disk or a bucket"


@dataclass
class Unpacked:
    blob: Blob
    compressions: list[str] = field(default_factory=list)
    damage: Damage | None = None
    """Set if the stream broke. `blob` then holds what came before."""
    trailing: int | None = None
    """Where bytes start that follow the last compressed stream."""


def compression_of(head: bytes) -> compression.Compression | None:
    # A plain tar's first name may look like any magic number.
    return None if is_header(head[:BLOCK]) else compression.detect(head)


def plain_pieces(pieces: Iterable[bytes], result: Unpacked) -> Iterator[bytes]:
    """The stream without its compression. What is found on the way is noted in `result`."""

    def note_trailing(offset: int) -> None:
        result.trailing = offset

    for _ in range(_MAX_LAYERS):
        head, pieces = compression.peek(pieces, BLOCK)
        kind = compression_of(head)
        if kind is None:
            break
        result.compressions.append(kind.name)
        pieces = compression.decompress(kind, pieces, note_trailing)
    yield from pieces


def unpack(
    source: Callable[[], Iterable[bytes]], packed_size: int, label: str, staging: Folder, name: str, limits: Limits
) -> Unpacked:
    """Write the plain archive to `name` in staging. `label` names it in errors."""
    staging.require_space(packed_size, f"Unpacking {label}", _REMEDY)

    def produce(upload: Upload) -> Unpacked:
        result = Unpacked(Blob(upload.url, 0))
        next_check = _SPACE_CHECK_EVERY
        try:
            for piece in plain_pieces(source(), result):
                if upload.size + len(piece) > limits.unpacked_chunk:
                    raise DataError(
                        f"{label} unpacks to more than {byte_size(limits.unpacked_chunk)}. "
                        "If that is right, raise limits.unpacked_chunk."
                    )
                upload.write(piece)
                if upload.size > next_check:
                    next_check += _SPACE_CHECK_EVERY
                    staging.require_space(packed_size - upload.size, f"Unpacking the rest of {label}", _REMEDY)
        except compression.BrokenStream as error:
            result.damage = Damage(str(error), upload.size)
        result.blob = Blob(upload.url, upload.size, options=staging.options)
        return result

    return staging.publish(name, produce, expected_size=4 * packed_size)


class PlainCopy:
    """A blob without its compression. A temporary file, if one was needed, lives as long as this object."""

    def __init__(self, blob: Blob, limits: Limits) -> None:
        self.blob = blob
        if blob.ranged and not compression_of(read(blob, 0, min(BLOCK, blob.size))):
            return
        folder = tempfile.mkdtemp(prefix="tarloom-")
        self._folder, self._owner = Folder(folder), os.getpid()
        result = unpack(lambda: stream(blob), blob.size, urls.public(blob.url), self._folder, "plain", limits)
        if result.damage:
            raise DataError(f"{urls.public(blob.url)} is damaged {result.damage}")
        self.blob = result.blob

    def __del__(self) -> None:
        # A forked child must leave the file to its parent.
        if getattr(self, "_owner", None) == os.getpid():
            self._folder.clear()
