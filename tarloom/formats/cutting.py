"""Copies a shard without some of its byte ranges."""

from collections.abc import Iterator

from tarloom.columns import Ints
from tarloom.storage.blob import Blob
from tarloom.storage.read import stream


def without_ranges(blob: Blob, starts: Ints, stops: Ints) -> Iterator[memoryview]:
    """Yield the blob's other bytes. It is read in one pass, since a request for each gap would cost more."""
    ranges = zip([*starts.tolist(), blob.size], [*stops.tolist(), blob.size + 1], strict=True)
    (start, stop), offset = next(ranges), 0
    for data in stream(blob):
        piece = memoryview(data)
        end, at = offset + len(piece), offset
        while at < end:
            if at < start:
                yield piece[at - offset : min(start, end) - offset]
            at = min(stop, end)
            if at == stop:
                start, stop = next(ranges)
        offset = end
