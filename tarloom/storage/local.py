"""Ranged reads of local files.

fsspec opens the file anew for every range, which costs several times as much as the read of a small member.
"""

import os
from collections import OrderedDict

from tarloom.storage.blob import Blob, local_version
from tarloom.storage.retry import changed, storage_errors

_MAX_OPEN = 16


def _check(blob: Blob, descriptor: int, is_whole: bool) -> None:
    status = os.fstat(descriptor)  # After the reads, so that no write can slip in unseen.
    is_same = not blob.version or (status.st_size, local_version(status.st_mtime_ns)) == (blob.size, blob.version)
    if not (is_whole and is_same):
        raise changed(blob.url)


class LocalFiles:
    """Keeps the few most recently used files open. For one thread."""

    def __init__(self) -> None:
        self._open: OrderedDict[str, int] = OrderedDict()

    def read(self, blob: Blob, ranges: list[tuple[int, int]]) -> list[bytes]:
        """The bytes of each (offset, size)."""
        with storage_errors(blob.url, {}):
            descriptor = self._descriptor(blob.url)
            found = [os.pread(descriptor, size, offset) for offset, size in ranges]
            _check(blob, descriptor, sum(map(len, found)) == sum([size for _, size in ranges]))
        return found

    def read_into(self, blob: Blob, targets: list[tuple[int, memoryview]]) -> None:
        """Fill each buffer from its offset."""
        with storage_errors(blob.url, {}):
            descriptor = self._descriptor(blob.url)
            missing = [len(buffer) - os.preadv(descriptor, (buffer,), offset) for offset, buffer in targets]
            _check(blob, descriptor, not any(missing))

    def _descriptor(self, path: str) -> int:
        if path in self._open:
            self._open.move_to_end(path)
        else:
            if len(self._open) >= _MAX_OPEN:
                os.close(self._open.popitem(last=False)[1])
            self._open[path] = os.open(path, os.O_RDONLY)
        return self._open[path]

    def close(self) -> None:
        while self._open:
            os.close(self._open.popitem()[1])
