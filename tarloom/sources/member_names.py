"""Applies a chunk's naming rules to a column of names."""

import numpy as np
from numpy.typing import NDArray

from tarloom import columns, packing
from tarloom.batches import MemberBatch
from tarloom.columns import Array, Ints, Mask
from tarloom.hashing import raw
from tarloom.names import extension, is_junk
from tarloom.sources.base import Source
from tarloom.sources.registry import input_format
from tarloom.specs.naming import ChunkNaming


def junk_names(names: Array) -> Mask:
    """Apply `is_junk` to a column."""
    is_suspect = columns.contains(names, b"._") | columns.contains(names, b"__M") | columns.contains(names, b".DS_")
    is_suspect[is_suspect] = list(map(is_junk, columns.to_texts(names.filter(is_suspect))))
    return is_suspect


def is_from_archive(members: MemberBatch) -> Mask:
    """Return the members that are files in an archive or a folder, and so were named by a rule."""
    are_archives = [issubclass(input_format(chunk.format or "tar"), Source) for chunk in members.chunks]
    return columns.at(np.array(are_archives, np.bool_), members.numbers("chunk"), False)


def folders_and_files(names: Array) -> tuple[Array, Array]:
    """Cut each name after its last slash."""
    offsets, letters = columns.offsets_and_bytes(names)
    cuts = _file_starts(offsets, letters)
    return columns.substrings(letters, offsets[:-1], cuts), columns.substrings(letters, cuts, offsets[1:])


def _file_starts(offsets: Ints, letters: NDArray[np.uint8]) -> Ints:
    slashes = np.append(-1, np.flatnonzero(letters == ord("/")))
    starts: Ints = np.maximum(offsets[:-1], slashes[np.searchsorted(slashes, offsets[1:]) - 1] + 1)
    return starts


def parse_names(names: Array, naming: ChunkNaming) -> tuple[Mask, dict[str, Array]]:
    """Return which names match a rule, and the columns `id`, `field`, `ext` and `groups` of those that do."""
    if naming.is_plain:
        return _parse_by_first_dot(names, naming.id_prefix)
    # The rules are Python's regexes, which Arrow's engine reads differently.
    parsed = list(map(naming.parse, columns.to_texts(names)))
    matches = [match for match in parsed if match]
    found = {
        "id": columns.from_texts(match[0] for match in matches),
        "field": columns.from_texts(match[1] for match in matches),
        "ext": columns.from_texts(match[2] for match in matches),
        "groups": columns.binary(packing.pack(match[3]) if match[3] else None for match in matches),
    }
    return np.array([match is not None for match in parsed], np.bool_), found


def _parse_by_first_dot(names: Array, id_prefix: str) -> tuple[Mask, dict[str, Array]]:
    """WebDataset's rule: the first dot of the file name ends the id, and the rest is the field."""
    offsets, letters = columns.offsets_and_bytes(names)
    starts, stops = offsets[:-1], offsets[1:]
    file_names = _file_starts(offsets, letters)
    all_dots = np.append(np.flatnonzero(letters == ord(".")), len(letters))
    dots = all_dots[np.searchsorted(all_dots, file_names)]
    is_match = (file_names < dots) & (dots < stops - 1)
    ids = columns.substrings(letters, starts[is_match], dots[is_match])
    codes, suffixes = columns.distinct(columns.substrings(letters, dots[is_match] + 1, stops[is_match]))
    fields = [columns.text(suffix).lower() for (suffix,) in suffixes]
    return is_match, {
        "id": columns.joined(raw(id_prefix), ids) if id_prefix else ids,
        "field": columns.from_texts(fields).take(codes),
        "ext": columns.from_texts(extension(f"x.{field}") for field in fields).take(codes),
    }
