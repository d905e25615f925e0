import gzip
import random

import pytest

from tarloom.errors import DataError
from tarloom.tables.text import decode, split_lines
from tests.tables.support import quiet, read


def decode_text(data, place, encoding=None):
    return "".join(decode([data], place, encoding))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides(encoding):
    assert decode_text("\ufeffcafé\r\n".encode(encoding), "f", "cp1252") == "café\r\n"


def test_windows_1252_names_line_cause_and_fix():
    data = "id,x\na,b\nc,café\n".encode("cp1252")
    with pytest.raises(DataError, match=r"^f, line 3: the byte 0xE9 is not valid UTF-8\. Save the file as UTF-8\.$"):
        decode_text(data, "f")
    with pytest.raises(DataError, match=r"line 3: .*encoding: cp1252"):
        read("t.csv", data)
    assert quiet("t.csv", data, encoding="cp1252")[1] == ("c", {"id": "c", "x": "café"})


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["b", "語" * 200])
def test_utf_16_without_a_mark_asks_for_the_encoding(encoding, text):
    data = f"id,x\na,{text}\n".encode(encoding)
    for settings in ({}, {"encoding": "utf-16"}):
        with pytest.raises(DataError, match=r"^t\.csv.*encoding: utf-16-le"):
            read("t.csv", data, **settings)
    assert quiet("t.csv", data, encoding=encoding) == [("a", {"id": "a", "x": text})]


@pytest.mark.parametrize(
    ("encoding", "data", "text"),
    [
        ("latin-1", b"\x80\xe9", "\x80é"),
        ("cp850", b"\x82", "é"),
        ("shift_jis", b"\x81\x60", "\u301c"),
        ("utf-8-sig", b"a", "a"),
        (None, b"\xef\xbb\xbf\xef\xbb\xbfa", "a"),
        (None, b"", ""),
    ],
)
def test_an_encoding_means_what_it_does_in_python(encoding, data, text):
    assert decode_text(data, "f", encoding) == text


@pytest.mark.parametrize(
    ("encoding", "data"),
    [
        ("ascii", b"a\n\xe9"),
        ("cp1252", b"a\n\x81"),
        ("unicode_escape", b"a\n\\xz"),
        (None, "\u4e0a\n".encode("utf-16") + b"\0\xdc\0\xdc"),
    ],
)
def test_a_bad_byte_names_its_line_in_any_encoding(encoding, data):
    with pytest.raises(DataError, match=r"^f, line 2: the byte"):
        decode_text(data, "f", encoding)


def test_a_stray_zero_byte_is_text():
    assert decode_text(b"a,padded\0\n", "f") == "a,padded\0\n"


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"PK\x03\x04", "Excel workbook"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"<!DOCTYPE html>", "HTML page"),
        (gzip.compress(b"id\na\n")[:-5], "cut short"),
        (gzip.compress(b"id\na\n") + b"b\n", "other data follows"),
        ("id\na".encode("utf-16")[:-1], "line 2: the byte 0x61 is not valid UTF-16"),
    ],
    ids=range(6),
)
def test_what_is_no_text_is_named(data, message):
    with pytest.raises(DataError, match=message):
        read("t.csv", data)


def test_lines_and_error_places_do_not_depend_on_the_pieces():
    rng = random.Random(2)
    for _ in range(200):
        lines = ["".join(rng.choices("aé語😀 ", k=rng.randrange(9))) for _ in range(80)]
        data = "".join(line + rng.choice(["\n", "\r\n"]) for line in lines).encode()
        size = rng.randrange(1, 50)

        def pieces(data, size=size):
            return (data[at : at + size] for at in range(0, len(data), size))

        assert list(split_lines(decode(pieces(data), "f"), "f")) == lines
        at = rng.choice([at for at, byte in enumerate(data) if byte == 10])
        with pytest.raises(DataError, match=f"line {data[:at].count(10) + 1}: the byte 0xE9"):
            list(decode(pieces(data[:at] + b"\xe9" + data[at:]), "f"))
