"""Decodes tables and lists, and splits them into lines."""

import codecs
import itertools
from collections.abc import Iterable, Iterator

import webencodings

from tarloom.errors import DataError
from tarloom.storage.compression import peek

MAX_LINE_LENGTH = 128 << 20
_HEAD_SIZE = 256
_NOT_TEXT = (
    (b"PK\x03\x04", "a zip file or an Excel workbook, not text. Unpack it, or end its name with .xlsx"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook or another Office file, not text. Save it as .xlsx or CSV UTF-8"),
    (b"version https://git-lfs", "a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"),
    (b"<!doctype html", "an HTML page, perhaps a server's error or login page. Check the address and your access"),
)
_LIST_ADVICE = "Save the file as UTF-8."
_TABLE_ADVICE = (
    "Save the file as UTF-8 or, if it has no byte order mark, give the table its encoding, "
    "as in encoding: cp1252 or encoding: utf-16-le."
)


def decode(
    pieces: Iterable[bytes], place: str, encoding: str | None = None, *, is_table: bool = False
) -> Iterator[str]:
    """Decode a stream by its byte order mark, else by `encoding`, else as UTF-8.

    Only a table has an `encoding` setting for errors to point to.
    """
    head, pieces = peek(pieces, _HEAD_SIZE)
    for magic, what in _NOT_TEXT:
        if head[: len(magic)].lower() == magic.lower():
            raise DataError(f"{place} is {what}.")
    advice = _TABLE_ADVICE if is_table else _LIST_ADVICE
    codec = codecs.lookup(encoding or "utf-8")
    line = 1
    try:
        texts = _iter_decode(pieces, head, codec)
        first = next(texts, "").lstrip("\ufeff")
        # ASCII in UTF-16 is valid UTF-8. Read as that, a list of ids to drop would drop nothing.
        if 4 * first.count("\0", 0, _HEAD_SIZE) > min(len(first), _HEAD_SIZE):
            raise DataError(f"{place}, line 1: the text is full of zero bytes. {advice}")
        for text in itertools.chain([first], texts):
            line += text.count("\n")
            yield text
    except UnicodeDecodeError as error:
        name = error.encoding if error.encoding.startswith("utf-") else codec.name
        line += error.object[: error.start].decode(name, "replace").count("\n")
        problem = f"the byte 0x{error.object[error.start]:02X} is not valid {name.upper()}"
        raise DataError(f"{place}, line {line:,}: {problem}. {advice}") from None
    except UnicodeError as error:  # Such as `encoding: utf-16` for a file with no byte order mark.
        raise DataError(f"{place}: {error}. {advice}") from None


def _iter_decode(pieces: Iterable[bytes], head: bytes, codec: codecs.CodecInfo) -> Iterator[str]:
    # The web has no UTF-32, so webencodings would take its mark for that of UTF-16.
    if head.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        return codecs.iterdecode(pieces, "utf-32")
    # Python's codec, not its name: on the web, latin-1 and ascii are names for cp1252.
    texts: Iterator[str] = webencodings.iter_decode(pieces, webencodings.Encoding(codec.name, codec), "strict")[0]
    return texts


def split_lines(texts: Iterable[str], place: str) -> Iterator[str]:
    """Yield lines without their ends. A lone CR ends a line only in a text whose start has more of them than of LF."""
    return itertools.chain.from_iterable(_lists_of_lines(texts, place))


def _lists_of_lines(texts: Iterable[str], place: str) -> Iterator[list[str]]:
    unfinished: list[str] = []
    line_end, line_count, length = "", 0, 0
    for text in texts:
        line_end = line_end or _find_line_end(text)
        *lines, rest = text.split(line_end or "\n")
        if lines:
            lines[0] = "".join((*unfinished, lines[0]))
            unfinished, length = [], 0
            line_count += len(lines)
            # A byte order mark starts a line where files were concatenated.
            is_clean = line_end == "\n" and not any(mark in part for mark in "\r\ufeff" for part in (text, lines[0]))
            yield lines if is_clean else [line.strip("\r\n").removeprefix("\ufeff") for line in lines]
        unfinished.append(rest)
        length += len(rest)
        if length > MAX_LINE_LENGTH:
            raise DataError(
                f"{place}, line {line_count + 1:,}: the line is longer than {MAX_LINE_LENGTH:,} characters. "
                "Check that the file is text with one entry a line."
            )
    # Ctrl-Z is how DOS tools end a file.
    if last := "".join(unfinished).rstrip("\r\n\x1a"):
        yield [last]


def _find_line_end(text: str) -> str:
    """Return the character that ends lines, or "" if the text does not show it yet."""
    lone_returns = sum(line.rstrip("\r").count("\r") for line in text.split("\n"))
    if lone_returns > text.count("\n"):
        return "\r"
    return "\n" if "\n" in text else ""
