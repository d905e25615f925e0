"""Reads values from an output folder, with the meaning that they have in its job."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import tarloom
from tarloom.dataset.manifest import MANIFEST, read_manifest
from tarloom.dataset.reader import folder_at, open_dataset
from tarloom.errors import DataError
from tarloom.expressions.expression import Expression
from tarloom.expressions.paths import MISSING, FieldPath
from tarloom.fields.registry import field_type
from tarloom.formats.cells import Description
from tarloom.hashing import fingerprint
from tarloom.pipeline.info.cache import Column
from tarloom.pipeline.info.indexed import read_columns
from tarloom.pipeline.info.names import unknown_name


class Output:
    def __init__(self, path: str | os.PathLike[str], storage_options: Mapping[str, Any] | None = None) -> None:
        folder = folder_at(path, storage_options)
        manifest = read_manifest(folder)
        if manifest is None:
            raise DataError(
                f"{folder} has no {MANIFEST}, so it is no output folder. "
                "Give a folder of chunks with -i, or as input.paths in a config."
            )
        self._fields = manifest.fields
        self._decoded = open_dataset(path, storage_options=storage_options)
        self._stored = open_dataset(path, decode=False, storage_options=storage_options)
        self.key = fingerprint([manifest.job, [shard.crc32c for shard in manifest.shards], tarloom.__version__])

    def check_names(self, expressions: Sequence[Expression]) -> None:
        for field_path in (field_path for expression in expressions for field_path in expression.paths):
            if not field_path.is_built_in and not self._fields_in(field_path):
                raise unknown_name(str(field_path), self._fields)

    def _fields_in(self, field_path: FieldPath) -> list[str]:
        return [name for name in self._fields if field_path.length_in(name, name.rpartition(".")[2])]

    def read(self, expressions: Sequence[Expression], n_jobs: int) -> list[Column]:
        paths = [field_path for expression in expressions for field_path in expression.paths]
        used = {name: self._fields[name] for field_path in paths for name in self._fields_in(field_path)}

        def row_at(index: int) -> list[Any]:
            info = self._decoded.getinfo(index)
            for name, field in used.items():
                value = info.get(name)
                if field.classes and value is not None:
                    info[name] = field.classes[value]
                elif field_type(field.type).is_value and isinstance(value, Description):  # Too long for `getinfo`.
                    info[name] = self._decoded[index][name]

            def lookup(field_path: FieldPath) -> Any:
                value = field_path.value_among(info)
                if value is MISSING and field_path.names[-1] == "size" and not field_path.subscripts:
                    # A decoded text or JSON value no longer knows its size.
                    return field_path.value_among(self._stored[index]) if self._has(field_path, info) else MISSING
                if isinstance(value, Description):
                    return value.details or MISSING
                return MISSING if hasattr(value, "__array__") or isinstance(value, bytes) else value

            return [expression.evaluate(lookup, set()) for expression in expressions]

        return read_columns(len(self._decoded), len(expressions), row_at, n_jobs)

    def _has(self, field_path: FieldPath, info: Mapping[str, Any]) -> bool:
        return any(name in info for name in self._fields_in(field_path))
