"""Parses an ordinary zip directory at once, with numpy. Any other is left to `zipfile`.

`zipfile` takes 6.6 µs for an entry, which is more than half of all that a job spends on a small member.
"""

import numpy as np
from numpy.typing import NDArray

from tarloom import columns
from tarloom.batches import Batch
from tarloom.columns import Ints
from tarloom.sources.zip.records import CENTRAL, CENTRAL_MAGIC, IN_ZIP64, NUMBERS, ZIP64_FIELD, Trailer, records_at
from tarloom.storage.range_reader import RangeReader

_PIECE = 4 << 20
_FIELD, _WIDE = np.dtype([("kind", "<u2"), ("size", "<u2")]), np.dtype("<i8")
_MAX_FIELDS = 8


def read_entries(reader: RangeReader, start: int, trailer: Trailer) -> Batch | None:
    """Return the entries of the zip at `start`, or None if its directory is in any way unusual."""
    at, parts = start + trailer.directory_offset, []
    if at + trailer.directory_size != trailer.offset:
        return None
    while at < trailer.offset:
        found = _leading_entries(np.frombuffer(reader.read(at, min(_PIECE, trailer.offset - at)), np.uint8), start)
        if found is None:
            return None
        parts.append(found[0])
        at += found[1]
    return Batch.concat(parts) if parts else None


def _leading_entries(data: NDArray[np.uint8], start: int) -> tuple[Batch, int] | None:
    """Parse the whole records that `data` opens with, and return their size too.

    Whatever has the magic number is taken for a record, and is believed if the chain of records leads to it.
    """
    places = np.flatnonzero(data[: -CENTRAL.itemsize] == CENTRAL_MAGIC[0])
    for number in (1, 2, 3):
        places = places[data[places + number] == CENTRAL_MAGIC[number]]
    records = records_at(data, places, CENTRAL)
    names = places + CENTRAL.itemsize
    extras = names + records["name_size"]
    comments = extras + records["extra_size"]
    stops = comments + records["comment_size"]
    is_chained = np.logical_and.accumulate((places == np.append(0, stops)[:-1]) & (stops <= len(data)))
    if not is_chained.any():
        return None
    names, extras, comments = (each[is_chained] for each in (names, extras, comments))
    numbers = {key: records[key][is_chained].astype(np.int64) for key in NUMBERS}
    if not _widen(numbers, data, extras, comments):
        return None
    numbers["offset"] += start
    texts = {"name": columns.substrings(data, names, extras), "extra": columns.substrings(data, extras, comments)}
    return Batch.of(**texts, **numbers), int(stops[is_chained][-1])


def _widen(numbers: dict[str, Ints], data: NDArray[np.uint8], extras: Ints, stops: Ints) -> bool:
    """Fill in the numbers that lie in Zip64 extra fields. Return whether all were found."""
    keys = ("size", "packed", "offset")
    rows = np.flatnonzero(np.any([numbers[key] == IN_ZIP64 for key in keys], axis=0))
    at = extras[rows]
    for _ in range(_MAX_FIELDS):
        fields = records_at(data, at, _FIELD)
        field_stops = at + _FIELD.itemsize + fields["size"]
        at = np.where(fields["kind"] == ZIP64_FIELD, at, field_stops)
    at = at + _FIELD.itemsize
    for key in keys:
        is_wide = numbers[key][rows] == IN_ZIP64
        numbers[key][rows[is_wide]] = records_at(data, at[is_wide], _WIDE)
        at += _WIDE.itemsize * is_wide
    is_inside = (fields["kind"] == ZIP64_FIELD) & (at <= field_stops) & (field_stops <= stops[rows])
    return bool(is_inside.all()) and all(numbers[key].min() >= 0 for key in keys)
