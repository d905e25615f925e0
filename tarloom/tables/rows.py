"""Reads a table of any format as keyed rows."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from tarloom.errors import DataError
from tarloom.names import key_text
from tarloom.specs import TableSpec
from tarloom.tables.cells import cell_types
from tarloom.tables.delimited import read_delimited
from tarloom.tables.format import Record, TableFormat, Warnings
from tarloom.tables.json_document import read_json
from tarloom.tables.json_lines import read_json_lines
from tarloom.tables.source import TableSource
from tarloom.tables.workbook import WORKBOOK_ENDINGS, read_workbook
from tarloom.wording import quote

NO_ROWS = "the table has no rows."


def _read_parquet(source: TableSource, spec: TableSpec, warnings: Warnings) -> Iterator[Record]:
    from tarloom.tables.parquet import read_parquet

    return read_parquet(source, spec, warnings)


_FORMATS: dict[str, TableFormat] = {
    ".csv": read_delimited,
    ".tsv": read_delimited,
    ".json": read_json,
    ".jsonl": read_json_lines,
    ".ndjson": read_json_lines,
    ".parquet": _read_parquet,
    **dict.fromkeys(WORKBOOK_ENDINGS, read_workbook),
}


def read_rows(
    source: TableSource, spec: TableSpec, warn: Callable[[str], None]
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each row's key as text ("" if it has none) and its JSON values, in table order.

    `warn` is called once for each kind of warning. Only a JSON document is held in memory whole.
    """
    warnings = Warnings(source.place, warn)
    is_empty = True
    for row in keyed_rows(table_format(source, spec)(source, spec, warnings), source, spec, warnings):
        is_empty = False
        yield row
    if is_empty:
        warnings.once("empty", NO_ROWS)


def table_format(source: TableSource, spec: TableSpec) -> TableFormat:
    read = _FORMATS.get(source.ending) or _detect_format(source, spec)
    if spec.rows is not None and read not in (read_json, read_workbook):
        raise DataError(f"{source.place}: rows applies only to a JSON document or a workbook. Leave it out.")
    return read


def keyed_rows(
    records: Iterable[Record], source: TableSource, spec: TableSpec, warnings: Warnings
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each record's key as text, and its cells with their `types`."""
    types = cell_types(spec, warnings).items()
    for unit, number, key, row in records:
        for name, kind in types:
            if name in row:
                try:
                    row[name] = kind.convert(row[name])
                except (ValueError, DataError):
                    raise DataError(
                        f"{source.place}, {unit} {number:,}, column {quote(name)}: {quote(str(row[name]), 60)} is no "
                        f"{spec.types[name]}. Write {kind.expected}; or leave the cell empty, "
                        "or take the column out of types."
                    ) from None
        yield key_text(key) or "", row


def _detect_format(source: TableSource, spec: TableSpec) -> TableFormat:
    if spec.columns or spec.delimiter:
        return read_delimited
    head = source.head(256)
    if head.startswith(b"PAR1\x15"):
        return _read_parquet
    # The stripped bytes are blanks, byte order marks and the zeros of UTF-16.
    return read_json if head.lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff").startswith((b"{", b"[")) else read_delimited
