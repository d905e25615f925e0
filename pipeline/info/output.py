"""Reads values from an output folder, with the meaning that they have in its job."""

import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import tarloom
from tarloom.dataset.index import DatasetIndex
from tarloom.dataset.index.values import fields_at, is_in_index, is_size, with_labels
from tarloom.dataset.manifest import MANIFEST, format_of
from tarloom.dataset.reader import Dataset, folder_at
from tarloom.dataset.versions import find_version
from tarloom.errors import DataError
from tarloom.expressions.evaluate import evaluate
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING, NO_SINGLE_VALUE, FieldPath
from tarloom.fields.registry import field_type
from tarloom.formats.cells import Description
from tarloom.hashing import fingerprint
from tarloom.pipeline.info.cache import Column
from tarloom.pipeline.info.indexed import python_scalar, read_columns, value_of
from tarloom.pipeline.info.names import unknown_name
from tarloom.runtime.stats import FieldUsage
from tarloom.samples.usage import check_usage
from tarloom.storage.read import in_order
from tarloom.wording import quote


class Output:
    def __init__(self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        folder, manifest = find_version(folder_at(path, storage_options))
        if manifest is None:
            raise DataError(
                f"{folder} has no {MANIFEST}, so it is no output folder. "
                "Give a folder of chunks with -i, or as input.paths in a config."
            )
        self._folder, self._manifest = folder, manifest
        self._fields = format_of(manifest).stored_fields(manifest.fields)
        self.key = fingerprint([manifest.job, [shard.crc32c for shard in manifest.shards], tarloom.__version__])

    def check_names(self, expressions: Sequence[Expression]) -> None:
        for field_path in (field_path for expression in expressions for field_path in expression.paths):
            if not field_path.is_built_in and not fields_at(field_path, self._fields):
                raise unknown_name(str(field_path), self._fields)

    def read(self, expressions: Sequence[Expression], n_jobs: int) -> list[Column]:
        """Return a column for each expression. Shards are read only if the index lacks a value."""
        paths = [field_path for expression in expressions for field_path in expression.paths]
        seen = {field_path for field_path in paths if field_path.is_built_in}
        if all(is_in_index(field_path, self._fields) for field_path in paths):
            with_facts = not all(field_path.is_built_in or is_size(field_path) for field_path in paths)
            found = self._read_index(expressions, with_facts, seen, n_jobs)
        else:
            found = self._read_shards(expressions, paths, seen, n_jobs)
        sightings = Counter({str(field_path): int(field_path in seen) for field_path in paths})
        check_usage("names", FieldUsage(sightings, set(self._fields)))
        return found

    def _read_index(
        self, expressions: Sequence[Expression], with_facts: bool, seen: set[FieldPath], n_jobs: int
    ) -> list[Column]:
        index = DatasetIndex(self._folder, self._manifest, self._manifest.shards)

        def read_part(number: int) -> list[Column]:
            part: list[Column] = [[] for _ in expressions]
            for batch in index.samples(number, with_facts=with_facts):
                samples = with_labels(batch, self._fields) if with_facts else batch
                for column, expression in zip(part, expressions, strict=True):
                    evaluated = evaluate(expression, samples)
                    evaluated.raise_first_fault(samples)
                    seen.update(evaluated.seen)
                    column += [None if value is MISSING else value for value in evaluated.each()]
            return part

        found: list[Column] = [[] for _ in expressions]
        for part in in_order(read_part, range(len(self._manifest.shards)), n_jobs):
            for column, values in zip(found, part, strict=True):
                column += values
        return found

    def _read_shards(
        self, expressions: Sequence[Expression], paths: list[FieldPath], seen: set[FieldPath], n_jobs: int
    ) -> list[Column]:
        decoded, stored = (
            Dataset(self._folder, self._manifest, None, decode, allow_pickle=False) for decode in (True, False)
        )
        used = {name: field for field_path in paths for name, field in fields_at(field_path, self._fields).items()}

        def row_at(index: int) -> list[Any]:
            info = decoded.getinfo(index)
            for name, field in used.items():
                value = info.get(name)
                if field.classes and value is not None:
                    info[name] = field.classes[value]
                elif field_type(field.type).is_value and isinstance(value, Description):  # Too long for `getinfo`.
                    info[name] = decoded[index][name]

            def lookup(field_path: FieldPath) -> Any:
                value = field_path.value_among(info)
                if value is MISSING and is_size(field_path):
                    # A decoded text or JSON value no longer knows its size.
                    is_there = any(name in info for name in fields_at(field_path, self._fields))
                    return field_path.value_among(stored[index]) if is_there else MISSING
                if isinstance(value, Description) and value.shape == ():  # A float or a bool.
                    value = python_scalar(field_path.value_among(decoded[index]))
                if isinstance(value, Description):
                    return value.details or NO_SINGLE_VALUE
                return NO_SINGLE_VALUE if hasattr(value, "__array__") or isinstance(value, bytes) else value

            values = {field_path: lookup(field_path) for field_path in paths}
            seen.update(field_path for field_path, value in values.items() if value is not MISSING)
            return [value_of(expression, values, quote(info["id"])) for expression in expressions]

        return read_columns(len(decoded), len(expressions), row_at, n_jobs)
