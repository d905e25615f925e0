"""Bytes as text. A byte order mark decides the encoding; without one it is the given one, or UTF-8."""

import codecs
from collections.abc import Iterable, Iterator

from tarloom.errors import DataError
from tarloom.storage.compression import peek

LONGEST_LINE = 128 << 20
_HEAD = 256
# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
    (codecs.BOM_UTF8, "utf-8"),
)
_NOT_TEXT = (
    (b"PK\x03\x04", "a zip file or an Excel workbook, not text. Unpack it, or export it as CSV UTF-8"),
    (b"\xd0\xcf\x11\xe0", "an Excel workbook or another Office file, not text. Export it as CSV UTF-8"),
    (b"version https://git-lfs", "a Git LFS pointer, not the file itself. Fetch it with: git lfs pull"),
    (b"<!doctype html", "an HTML page, perhaps a server's error or login page. Check the address and your access"),
)


def decode_text(data: bytes, place: str, encoding: str | None = None) -> str:
    """The whole text without its byte order mark. Line ends stay as they are."""
    return "".join(decode_pieces((data,), place, encoding))


def decode_pieces(
    pieces: Iterable[bytes], place: str, encoding: str | None = None, *, is_table: bool = False
) -> Iterator[str]:
    """The streaming twin of `decode_text`. Only a table has an `encoding` setting for errors to point to."""

    def refuse(line: int, problem: str, likely: str) -> DataError:
        setting = f", or give the table its encoding, as in encoding: {likely}" if is_table else ""
        return DataError(f"{place}, line {line:,}: {problem}. Save the file as UTF-8{setting}.")

    head, pieces = peek(pieces, _HEAD)
    for magic, what in _NOT_TEXT:
        if head[: len(magic)].lower() == magic.lower():
            raise DataError(f"{place} is {what}.")
    marked = next((name for mark, name in _MARKS if head.startswith(mark)), None)
    name = codecs.lookup(marked or encoding or "utf-8").name
    # ASCII in UTF-16 is valid UTF-8, so only its zero bytes give it away.
    zeros = head[:_HEAD].count(0)
    wide = "utf-16-be" if head.startswith(b"\0") else "utf-16-le"
    if not marked and (name in ("utf-16", "utf-32") or (name == "utf-8" and 4 * zeros > len(head[:_HEAD]))):
        raise refuse(1, "the file is probably UTF-16 or UTF-32 with no byte order mark, or no text at all", wide)

    decoder = codecs.getincrementaldecoder(name)()
    line, is_start = 1, True
    try:
        for piece in pieces:
            state = decoder.getstate()
            text = decoder.decode(piece)
            if is_start and text:
                text, is_start = text.lstrip("\ufeff"), False
            line += text.count("\n")
            yield text
        state, piece = decoder.getstate(), b""
        yield decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        decoder.setstate(state)
        decoder.errors = "replace"
        line += decoder.decode(piece[: max(0, len(piece) - len(error.object) + error.start)]).count("\n")
        problem = f"the byte 0x{error.object[error.start]:02X} is not valid {name.upper()}"
        if marked:
            raise DataError(
                f"{place}, line {line:,}: {problem}, which the file's byte order mark promises. "
                "The file is cut or mixes encodings. Save it again as UTF-8."
            ) from None
        if zeros and not encoding:
            raise refuse(line, f"{problem}; the file is probably UTF-16 with no byte order mark", wide) from None
        cause = "" if encoding else "; the file is probably Windows-1252 or another older encoding"
        raise refuse(line, problem + cause, "utf-8" if name == "cp1252" else "cp1252") from None


def split_lines(texts: Iterable[str], place: str) -> Iterator[str]:
    """Lines without their ends. A lone CR ends a line only in a text whose start has more of them than of LF."""
    unfinished: list[str] = []
    end, count, size = "", 0, 0
    for text in texts:
        end = end or _line_end(text)
        *lines, rest = text.split(end or "\n")
        if lines:
            lines[0] = "".join((*unfinished, lines[0]))
            unfinished, count, size = [], count + len(lines), 0
            # A byte order mark starts a line where files were concatenated.
            yield from [line.strip("\r\n").removeprefix("\ufeff") for line in lines]
        unfinished.append(rest)
        if (size := size + len(rest)) > LONGEST_LINE:
            raise DataError(
                f"{place}, line {count + 1:,}: the line is longer than {LONGEST_LINE:,} characters. "
                "Check that the file is text with one entry a line."
            )
    # Ctrl-Z is how DOS tools end a file.
    if last := "".join(unfinished).rstrip("\r\n\x1a"):
        yield last


def _line_end(text: str) -> str:
    """Empty if the text does not show it yet."""
    lone_returns = sum(line.rstrip("\r").count("\r") for line in text.split("\n"))
    if lone_returns > text.count("\n"):
        return "\r"
    return "\n" if "\n" in text else ""
