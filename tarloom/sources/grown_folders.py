"""Finds the new files in a folder of loose files, of which a dataset knows only a size and a hash for each chunk."""

import itertools
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Self

import numpy as np
import pyarrow.compute as pc

from tarloom import columns
from tarloom.batches import Batch
from tarloom.hashing import raw
from tarloom.model import Chunk
from tarloom.sources.file_list import FileList, Selection
from tarloom.sources.files import files_of, group_files, selection_of, version_of
from tarloom.storage.options import Options

_MAX_TRIES = 256
"""For one chunk. Each takes a hash of as many names as it has."""


@dataclass
class FolderListing:
    root: str
    options: Options
    selection: Selection
    listed: FileList
    _is_read: columns.Mask = field(init=False)

    def __post_init__(self) -> None:
        self._is_read = np.zeros(len(self.listed.files), np.bool_)

    @classmethod
    def of(cls, chunks: Sequence[Chunk]) -> Self:
        """Take the chunks of one listing, in order."""
        blob, files = chunks[0].blob, Batch.concat(list(map(files_of, chunks)))
        return cls(blob.url, blob.options, selection_of(chunks[0]), FileList(files, commit=blob.commit))

    def keep_only(self, subfolders: Iterable[tuple[str, Sequence[Chunk]]]) -> None:
        """Pass over all files but those of these chunks, which were listed from subfolders with these paths."""
        wanted = [columns.joined(raw(f"{path}/"), files_of(chunk)["name"]) for path, own in subfolders for chunk in own]
        self._is_read |= ~columns.to_mask(pc.is_in(self.listed.files["name"], columns.concat(wanted)))

    def _rows_in(self, folder: str) -> columns.Ints:
        names = self.listed.files["name"].cast(columns.BINARY)
        return np.flatnonzero(columns.to_mask(pc.starts_with(names, raw(f"{folder}/" if folder else ""))))

    def has_unread_in(self, folder: str) -> bool:
        return not self._is_read[self._rows_in(folder)].all()

    def mark_read(self, folder: str, chunks: Sequence[tuple[int, str | None]]) -> bool:
        """Note the files of chunks with these sizes and versions, read from a subfolder. Return whether all were found.

        A chunk is a run of neighbours by name. It is looked for after the chunks before it, and where folders begin.
        """
        rows = self._rows_in(folder)
        files = self.listed.files.take(rows)
        names = [name.removeprefix(f"{folder}/" if folder else "") for name in columns.to_texts(files["name"])]
        files, ends = files.with_columns(name=columns.from_texts(names)), columns.starts_of(files.numbers("size"))
        folders = [name.rpartition("/")[0] for name in names]
        starts = [row for row in range(len(names)) if not row or folders[row] != folders[row - 1]]
        found = 0
        for size, version in chunks:
            firsts = np.array(starts, np.int64)
            lows, highs = (np.searchsorted(ends, ends[firsts] + size, side) for side in ("left", "right"))
            runs = ((starts[n], stop) for n in np.flatnonzero(lows < highs) for stop in range(lows[n], highs[n]))
            for start, stop in itertools.islice((run for run in runs if run[0] < run[1]), _MAX_TRIES):
                if version_of(files.slice(start, stop)) == version:
                    self._is_read[rows[start:stop]] = True
                    starts, found = [stop, *(each for each in starts if not start <= each < stop)], found + 1
                    break
        return found == len(chunks)

    def unread_chunks(self) -> list[Chunk]:
        runs = itertools.pairwise(columns.run_starts(self._is_read.astype(np.int8)).tolist())
        return [
            chunk
            for start, stop in runs
            if not self._is_read[start]
            for chunk in group_files(self.root, self.options, self.selection, self.listed, range(start, stop))
        ]
