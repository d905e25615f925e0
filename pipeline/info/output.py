"""Reads values from an output folder, with the meaning that they have in its job."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tarloom
from tarloom.dataset.index.values import fields_at
from tarloom.dataset.manifest import MANIFEST, format_of
from tarloom.dataset.reader import Reader, folder_at
from tarloom.dataset.versions import find_version
from tarloom.errors import DataError
from tarloom.expressions.evaluate import evaluate
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING, FieldPath
from tarloom.hashing import fingerprint
from tarloom.pipeline.info.cache import Column
from tarloom.pipeline.info.indexed import with_progress
from tarloom.pipeline.info.names import unknown_name
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.stored_values import rows_with_values
from tarloom.samples.usage import check_usage
from tarloom.sources.settings import Needs
from tarloom.storage.read import in_order


class Output:
    def __init__(self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        folder, manifest = find_version(folder_at(path, storage_options))
        if manifest is None:
            raise DataError(
                f"{folder} has no {MANIFEST}, so it is no output folder. "
                "Give a folder of chunks with -i, or as input.paths in a config."
            )
        self._folder, self._manifest = folder, manifest
        self.fields = format_of(manifest).stored_fields(manifest.fields)
        self.key = fingerprint([manifest.job, [shard.crc32c for shard in manifest.shards], tarloom.__version__])

    def check_names(self, expressions: Sequence[Expression]) -> None:
        for field_path in (field_path for expression in expressions for field_path in expression.paths):
            if not field_path.is_built_in and not fields_at(field_path, self.fields):
                raise unknown_name(str(field_path), self.fields)

    def read(self, expressions: Sequence[Expression], n_jobs: int) -> list[Column]:
        """Return a column for each expression. Shards are read only if the index lacks a value."""
        reader, seen = Reader(self._folder, self._manifest, self._manifest.shards), set[FieldPath]()
        needs, numbers = Needs(frozenset(each.text for each in expressions)), range(len(self._manifest.shards))

        def read_shard(number: int) -> list[Column]:
            part: list[Column] = [[] for _ in expressions]
            for samples in rows_with_values(reader, number, needs):
                for column, expression in zip(part, expressions, strict=True):
                    evaluated = evaluate(expression, samples)
                    evaluated.raise_first_fault(samples)
                    seen.update(evaluated.seen)
                    values = [None if value is MISSING else value for value in evaluated.values]
                    column += map(values.__getitem__, evaluated.codes.tolist())
            return part

        found: list[Column] = [[] for _ in expressions]
        # On a disk the work holds the GIL, so more threads would only take turns.
        parts = map(read_shard, numbers) if self._folder.is_local else in_order(read_shard, numbers, n_jobs)
        for part in with_progress(parts, len(numbers)):
            for column, values in zip(found, part, strict=True):
                column += values
        paths = (path for expression in expressions for path in expression.paths)
        sightings = Counter({str(path): int(path.is_built_in or path in seen) for path in paths})
        check_usage("names", FieldUsage(sightings, set(self.fields)))
        return found
