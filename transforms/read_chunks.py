"""`ReadChunks`: paths in, `Chunk`s out."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from tarloom.model import Chunk
from tarloom.runtime.shuffle import Group, Keyed
from tarloom.sources.chunks import list_chunks
from tarloom.sources.files import by_listing, with_files
from tarloom.specs import InputSpec
from tarloom.transforms.branch import Branch
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import as_task, create_tasks, group_by_key, tasks_in
from tarloom.transforms.step import Step, Transform

Path = str | os.PathLike[str]

_READ_NUMBERS = itertools.count()


class ReadChunks(Transform[PBegin, PCollection[Chunk]]):
    """Lists files, folders, globs and brace ranges once, and freezes each chunk's URL, size and version.

    The keyword arguments are those of the config's `input`.
    """

    def __init__(
        self,
        paths: Path | Sequence[Path] | Sequence[Chunk],
        *,
        format: str = "auto",
        id_column: str | None = None,
        chunk_list: str | None = None,
        chunk_path: str | None = None,
        join_parts: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        self._ledger = ledger
        self._chunks = [path for path in paths if isinstance(path, Chunk)] if isinstance(paths, Sequence) else []
        if not self._chunks:
            settings = {"chunk_list": chunk_list, "chunk_path": chunk_path, "join_parts": join_parts}
            settings |= {"format": format, "id_column": id_column}
            spec = InputSpec.of({"paths": paths, "storage_options": storage_options or {}, **settings}, "input")
            self._chunks = list_chunks(spec)

    def expand(self, begin: PBegin) -> PCollection[Chunk]:
        branch, read = Branch(begin, self._ledger), next(_READ_NUMBERS)
        branch.posting.chunks = [chunk.replace(read=read) for chunk in self._chunks]
        archives = [chunk for chunk in branch.posting.chunks if not chunk.blob.is_folder]
        workspace = branch.context.workspace
        tasks = [create_tasks(begin, "Chunks", archives, lambda chunk: chunk.blob.size, workspace)] if archives else []
        if folders := by_listing([chunk for chunk in branch.posting.chunks if chunk.blob.is_folder]):
            listings = create_tasks(begin, "Folders", folders, len, workspace)
            tasks += branch.apply(group_by_key("Folder", listings), "ListFiles", _ListFilesFn(), Keyed)
        (chunks,) = branch.apply(group_by_key("Chunk", *tasks), "Count", _CountFn(), Chunk)
        return branch.plain_output(chunks)


class _ListFilesFn(Step):
    """Gives chunks of loose files the names that are too many for the graph."""

    def process(self, group: Group) -> Iterator[Keyed]:
        for chunks in tasks_in(group):
            yield from (as_task(f"files/{chunk.index}", with_files(chunk)) for chunk in chunks)


class _CountFn(Step):
    def process(self, group: Group) -> Iterator[Chunk]:
        for chunk in tasks_in(group):
            self.stats.counts.update(chunks_listed=1, bytes_listed=chunk.blob.size)
            yield chunk
