"""Where a table or list comes from."""

from collections.abc import Callable, Generator
from contextlib import closing
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import BinaryIO

from tarloom.errors import DataError
from tarloom.storage import compression

_PIECE = 256 << 10
_COMPRESSED_ENDINGS = (".gz", ".gzip", ".bz2", ".xz", ".zst")


@dataclass(frozen=True)
class TableSource:
    name: str
    """The file or member name, for its ending."""
    place: str
    """Ready for messages."""
    open: Callable[[], BinaryIO]
    """A fresh, buffered, seekable file of the stored bytes, which may be compressed."""

    @property
    def ending(self) -> str:
        """Such as `.csv`, also for `labels.CSV.gz`."""
        path = PurePosixPath(self.name.lower())
        return (PurePosixPath(path.stem) if path.suffix in _COMPRESSED_ENDINGS else path).suffix

    def pieces(self) -> Generator[bytes, None, None]:
        """The content, unpacked if it is compressed."""

        def refuse_trailing(offset: int) -> None:
            raise compression.BrokenStream(f"other data follows the compressed stream at byte {offset:,}")

        with self.open() as file:
            head, stored = compression.peek(iter(lambda: file.read(_PIECE), b""), 16)
            kind = compression.detect(head)
            try:
                yield from compression.decompress(kind, stored, refuse_trailing) if kind else stored
            except compression.BrokenStream as error:
                raise DataError(f"{self.place}: {error}. Fetch or write the file again.") from None

    def head(self, size: int) -> bytes:
        with closing(self.pieces()) as pieces:
            return compression.peek(pieces, size)[0][:size]
