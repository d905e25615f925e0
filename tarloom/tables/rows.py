"""Reads a table of any format as keyed rows."""

from collections.abc import Callable, Iterator
from typing import Any

from tarloom.errors import DataError
from tarloom.names import key_text
from tarloom.specs import TableSpec
from tarloom.tables.cells import cell_type, finite_or_null
from tarloom.tables.delimited import read_delimited
from tarloom.tables.format import Record, TableFormat, Warnings
from tarloom.tables.json_document import read_json
from tarloom.tables.json_lines import read_json_lines
from tarloom.tables.source import TableSource
from tarloom.tables.workbook import WORKBOOK_ENDINGS, read_workbook
from tarloom.wording import quote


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
    read = _FORMATS.get(source.ending) or _detect_format(source, spec)
    if spec.rows is not None and read not in (read_json, read_workbook):
        raise DataError(f"{source.place}: rows applies only to a JSON document or a workbook. Leave it out.")
    types = [
        (name, cell_type(kind, finite_or_null(warnings, f"a cell of {quote(name)}")))
        for name, kind in spec.types.items()
    ]
    is_empty = True
    for unit, number, key, row in read(source, spec, warnings):
        is_empty = False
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
    if is_empty:
        warnings.once("empty", "the table has no rows.")


def _detect_format(source: TableSource, spec: TableSpec) -> TableFormat:
    if spec.columns or spec.delimiter:
        return read_delimited
    head = source.head(256)
    if head.startswith(b"PAR1\x15"):
        return _read_parquet
    # The stripped bytes are blanks, byte order marks and the zeros of UTF-16.
    return read_json if head.lstrip(b" \t\r\n\0\xef\xbb\xbf\xfe\xff").startswith((b"{", b"[")) else read_delimited
