import gzip
import random

import pytest

from tarloom.errors import DataError
from tarloom.tables.text import decode_pieces, decode_text, split_lines
from tests.tables.support import quiet, read


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"])
def test_a_byte_order_mark_decides(encoding):
    assert decode_text("\ufeffcafé\r\n".encode(encoding), "f", "cp1252") == "café\r\n"


def test_windows_1252_names_line_cause_and_fix():
    data = "id,x\na,b\nc,café\n".encode("cp1252")
    with pytest.raises(DataError, match=r"^f, line 3: .*Windows-1252.*Save the file as UTF-8\.$"):
        decode_text(data, "f")
    with pytest.raises(DataError, match=r"line 3: .*encoding: cp1252"):
        read("t.csv", data)
    assert quiet("t.csv", data, encoding="cp1252")[1] == ("c", {"id": "c", "x": "café"})


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("text", ["b", "語" * 200])
def test_utf_16_without_a_mark_is_named(encoding, text):
    data = f"id,x\na,{text}\n".encode(encoding)
    with pytest.raises(DataError, match=f"probably UTF-16.*encoding: {encoding}"):
        read("t.csv", data)
    assert quiet("t.csv", data, encoding=encoding) == [("a", {"id": "a", "x": text})]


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
        ("id\na".encode("utf-16")[:-1], "line 2: .*cut or mixes encodings"),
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

        assert list(split_lines(decode_pieces(pieces(data), "f"), "f")) == lines
        at = rng.choice([at for at, byte in enumerate(data) if byte == 10])
        with pytest.raises(DataError, match=f"line {data[:at].count(10) + 1}: the byte 0xE9"):
            list(decode_pieces(pieces(data[:at] + b"\xe9" + data[at:]), "f"))
