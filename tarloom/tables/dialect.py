"""Works out from its first lines how delimited text is written, and where its header is."""

import csv
import itertools
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace

from tarloom.errors import DataError
from tarloom.specs import TableSpec
from tarloom.tables.columns import key_column, loose
from tarloom.tables.source import TableSource
from tarloom.wording import quote_some

BLANKS = re.compile(r"[ \t]+")
_EXCEL_HINT = re.compile(r'"?sep=([^"\r])"?[,;\t ]*', re.IGNORECASE)
_DELIMITERS = {".csv": ",;\t|", ".tsv": "\t,;|", ".tab": "\t,;|"}
_OTHER_DELIMITERS = "\t,;| "


@dataclass(frozen=True)
class Dialect:
    delimiter: str
    start: int = 0
    """The number of lines above the header, or above the first row if there is no header."""
    has_quoting: bool = False
    """Whether `"` encloses a cell. Otherwise it is a character like any other."""
    is_padded: bool = False
    """Whether blanks around a cell are layout, as in `id, label`."""
    title: str = ""


def find_dialect(lines: Sequence[str], source: TableSource, spec: TableSpec) -> Dialect:
    """`lines` are the table's first. At least one of them is not blank."""
    filled = [(at, line) for at, line in enumerate(lines) if line.strip()]
    delimiter = spec.delimiter
    if len(filled) > 1 and (hint := _EXCEL_HINT.fullmatch(filled[0][1])):
        delimiter, filled = delimiter or hint[1], filled[1:]
    delimiters = delimiter or _DELIMITERS.get(source.ending, _OTHER_DELIMITERS)
    if spec.columns:
        skipped = _title_length(filled, delimiters) if len(spec.columns) > 1 else 0
        title = next((line for _, line in filled[:skipped] if line.strip(delimiters + " ")), "")
        sample = [line for _, line in filled[skipped:]]
        delimiter = delimiter or _headerless_delimiter(sample, source, len(spec.columns))
        dialect = Dialect(delimiter, filled[skipped][0], title=title)
        is_padded = delimiter in ",;" and all(_is_padded(line, delimiter) for line in sample)
    else:
        dialect = _find_header(filled, delimiters, spec)
        is_padded = _is_padded(lines[dialect.start], dialect.delimiter)

    cells = lines[dialect.start].split(dialect.delimiter)
    if dialect.delimiter == " ":
        return dialect
    # Speech corpora put bare quotes in tab-separated text and in LJSpeech's headerless id|text. A writer that does
    # quote such a table shows it in the header or in the key.
    is_tsv = dialect.delimiter == "\t" and (spec.delimiter is not None or source.ending != ".csv")
    if is_tsv or (dialect.delimiter == "|" and spec.columns):
        names = spec.columns or [key_column(spec)] * len(cells)
        telling = [cell for name, cell in zip(names, cells, strict=False) if loose(name) == loose(key_column(spec))]
        has_quoting = any(len(cell) > 1 and cell[0] == cell[-1] == '"' for cell in telling)
        return replace(dialect, has_quoting=has_quoting, is_padded=is_padded)
    return replace(dialect, has_quoting=True, is_padded=is_padded)


def _is_padded(line: str, delimiter: str) -> bool:
    return 0 < line.count(delimiter) == line.count(delimiter + " ")


def _cells(line: str, delimiter: str) -> list[str]:
    """The cells of one line that hold something, read forgivingly."""
    if delimiter == " ":
        return BLANKS.split(line.strip(" \t"))
    cells = next(csv.reader([line.replace("\r", " ").replace("\n", " ")], delimiter=delimiter, skipinitialspace=True))
    return [cell for cell in cells if cell.strip()]


def _find_header(filled: Sequence[tuple[int, str]], delimiters: str, spec: TableSpec) -> Dialect:
    """The header is the first line that holds the key column, if the lines above it could be a title."""
    key = loose(key_column(spec))
    # A title may hold the key's name as a word or be that word, so such a match counts only if there is no other.
    weak: Dialect | None = None
    for index, (at, line) in enumerate(filled):
        for delimiter in delimiters:
            names = _cells(line, delimiter)
            if key not in map(loose, names):
                continue
            above = [text for _, text in filled[:index] if _cells(text, delimiter)]
            # Below a line as wide as itself, a line is rather a row, unless a blank line or a # sets it apart.
            is_set_apart = at > 0 and (filled[index - 1][0] < at - 1 or not _cells(filled[index - 1][1], delimiter))
            widths = [len(_cells(text, delimiter)) for text in above if not text.startswith("#")]
            if is_set_apart or all(width < max(len(names), 2) for width in widths):
                found = Dialect(delimiter, at, title=above[0] if above else "")
                if len(names) > 1 and delimiter != " ":
                    return found
                weak = weak or found
    if weak:
        return weak
    # The key is not there, so this only picks the columns that the error lists.
    delimiter = max(delimiters, key=lambda mark: 0 if mark == " " else sum(mark in line for _, line in filled))
    if " " in delimiters and not any(delimiter in line for _, line in filled):
        delimiter = " "
    return Dialect(delimiter, next((at for at, line in filled if len(_cells(line, delimiter)) > 1), filled[0][0]))


def _title_length(filled: Sequence[tuple[int, str]], delimiters: str) -> int:
    """With no header to go by, a title is `# ` comments, or lines of one cell that a blank line follows."""
    length = 0
    for index, ((at, line), (next_at, next_line)) in enumerate(itertools.pairwise(filled)):
        marks = delimiters + " "
        is_comment = line.startswith("# ")
        if not is_comment and any(mark in line.rstrip(marks) for mark in delimiters):
            break
        if (is_comment and length == index) or next_at > at + 1 or not next_line.strip(marks):
            length = index + 1
    else:
        # No line has two cells, so nothing tells a title from a row.
        if not any(mark in filled[-1][1] for mark in delimiters):
            return 0
    while length < len(filled) - 1 and not filled[length][1].strip(delimiters + " "):
        length += 1
    return length


def _headerless_delimiter(lines: Sequence[str], source: TableSource, width: int) -> str:
    if source.ending not in _DELIMITERS:
        return "\t" if 2 * sum("\t" in line.strip() for line in lines) >= len(lines) else " "
    if width == 1 or (source.ending != ".csv" and any("\t" in line for line in lines)):
        return _DELIMITERS[source.ending][0]
    present = [mark for mark in _DELIMITERS[".csv"] if all(mark in line for line in lines)]
    fitting = [mark for mark in present if all(len(_cells(line, mark)) == width for line in lines)] or present
    if len(fitting) > 1 and "\t" not in fitting and "|" not in fitting:
        raise DataError(f"{source.place}: {quote_some(fitting)} could each separate the cells. Set delimiter.")
    return (
        fitting[-1]
        if fitting
        else max(_DELIMITERS[source.ending], key=lambda mark: sum(mark in line for line in lines))
    )
