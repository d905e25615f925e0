"""Turns JSON objects into records, for JSON documents and JSON Lines."""

import functools
import json
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import Any, Literal

from tarloom.errors import DataError
from tarloom.specs import TableSpec
from tarloom.tables.cells import finite_or_null
from tarloom.tables.columns import configured_columns, describe_missing, key_column, rename_columns
from tarloom.tables.format import Record, Warnings
from tarloom.wording import quote

_MAX_NAMES = 1000


class ObjectWithDuplicates(dict[str, Any]):
    """An object that has a name twice. `pairs` holds what a dict loses."""

    pairs: list[tuple[str, Any]]


class RowDecoder(json.JSONDecoder):
    """Reads NaN and infinity as null, and collects the objects that have a name twice."""

    def __init__(self, warnings: Warnings) -> None:
        parse_float = finite_or_null(warnings)
        super().__init__(parse_float=parse_float, parse_constant=parse_float, object_pairs_hook=self._make_object)
        self._warnings = warnings
        self.with_duplicates: list[ObjectWithDuplicates] = []

    def _make_object(self, pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        value = dict(pairs)
        if len(value) < len(pairs):
            value = ObjectWithDuplicates(pairs)
            value.pairs = pairs
            self.with_duplicates.append(value)
        return value

    def warn_of_duplicates(self, ignore: object = None) -> None:
        """Warn of the objects that were collected since the last call, other than `ignore`."""
        for value in self.with_duplicates:
            if value is not ignore and "repeated" not in self._warnings.given:
                name = Counter(name for name, _ in value.pairs).most_common(1)[0][0]
                self._warnings.once("repeated", f"an object has {quote(name)} twice. Its last value is used.")
        self.with_duplicates.clear()


class ColumnRenamer:
    """Renames each object's columns to the config's spelling, and collects their names in `seen`."""

    def __init__(self, spec: TableSpec, place: str) -> None:
        self._spec, self._place = spec, place
        self._configured = configured_columns(spec)
        self._cached_names = functools.lru_cache(maxsize=256)(self._new_names)
        self.seen: dict[str, None] = {}

    def rename(self, row: dict[str, Any]) -> dict[str, Any]:
        names = self._cached_names(tuple(row))
        return dict(zip(names, row.values(), strict=True)) if names else row

    def _new_names(self, names: tuple[str, ...]) -> list[str] | None:
        renamed = rename_columns(names, self._spec, self._place)
        for name in renamed:
            if len(self.seen) < _MAX_NAMES or name in self._configured:
                self.seen[name] = None
        return None if tuple(renamed) == names else renamed

    def warn_of_unused_types(self, warnings: Warnings) -> None:
        for name in self._spec.types:
            if self.seen and name not in self.seen:
                warnings.once("types", describe_missing(name, self.seen, self._spec))


def make_records(
    items: Iterable[tuple[int, Any]], unit: Literal["line", "row"], spec: TableSpec, place: str, warnings: Warnings
) -> Iterator[Record]:
    """Yield a record for each numbered value. Objects may differ, so only the end shows a missing key column."""
    renamer, key = ColumnRenamer(spec, place), key_column(spec)
    for number, item in items:
        if isinstance(item, list) and spec.columns and len(item) == len(spec.columns):
            item = dict(zip(spec.columns, item, strict=True))
        if not isinstance(item, dict):
            found = quote(json.dumps(item, ensure_ascii=False), 60)
            raise DataError(
                f"{place}, {unit} {number:,}: {found} is no row. "
                'Write an object such as {"id": "a"}, or a list with one value for each name in columns.'
            )
        row = renamer.rename(item)
        yield Record(unit, number, row.get(key), row)
    if renamer.seen and key not in renamer.seen:
        raise DataError(f"{place}: {describe_missing(key, renamer.seen, spec)}")
    renamer.warn_of_unused_types(warnings)
