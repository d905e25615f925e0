"""`ReadChunks`: paths in, `Chunk`s out."""

import itertools
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from apache_beam.pvalue import PBegin, PCollection

from tarloom.model import Chunk
from tarloom.sharding.boundaries import bucket_count
from tarloom.sources.chunks import expected_bytes, list_chunks
from tarloom.specs import InputSpec
from tarloom.transforms.ledger import Ledger
from tarloom.transforms.shuffle import listed, spread
from tarloom.transforms.step import Step, Transform

Path = str | os.PathLike[str]

_APPLIED = itertools.count()


class ReadChunks(Transform[PBegin, PCollection[Chunk]]):
    """Lists files, folders, globs and brace ranges once, and freezes each chunk's URL, size and version.

    The keyword arguments are those of the config's `input`.
    """

    def __init__(
        self,
        paths: Path | Sequence[Path] | Sequence[Chunk],
        *,
        chunk_list: str | None = None,
        chunk_path: str | None = None,
        join_parts: bool = False,
        storage_options: Mapping[str, Any] | None = None,
        ledger: Ledger | None = None,
    ) -> None:
        super().__init__()
        self._ledger = ledger or Ledger()
        self.chunks = [path for path in paths if isinstance(path, Chunk)] if isinstance(paths, Sequence) else []
        if not self.chunks:
            settings = {"chunk_list": chunk_list, "chunk_path": chunk_path, "join_parts": join_parts}
            spec = InputSpec.of({"paths": paths, "storage_options": storage_options or {}, **settings}, "input")
            self.chunks = list_chunks(spec)

    def expand(self, begin: PBegin) -> PCollection[Chunk]:
        ledger = self._ledger
        self.number = next(_APPLIED)
        ledger.job = replace(ledger.job, inputs=(*ledger.job.inputs, *(chunk.blob for chunk in self.chunks)))
        ledger.buckets = bucket_count(expected_bytes(ledger.job.inputs))
        chunks = spread("Chunk", Chunk, listed(begin, "Chunks", self.chunks, lambda chunk: chunk.blob.size))
        return ledger.apply(chunks, "Count", _Count(), Chunk)[0]


class _Count(Step):
    def process(self, chunk: Chunk) -> Iterator[Chunk]:
        self.stats.counts.update(chunks_listed=1, bytes_listed=chunk.blob.size)
        yield chunk
