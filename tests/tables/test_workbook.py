import datetime
import io

import openpyxl
import pytest

from tarloom.errors import DataError
from tests.tables.support import quiet, workbook


def test_cells_become_the_text_of_a_csv_file():
    rows = [["id"], [], ["ID", "ok", "score", "day", "note"], [17, False, 0.25, datetime.date(2020, 1, 31)], [], ["a"]]
    data = workbook({"Notes": [["Read me"]], "Labels": rows})
    assert quiet("t.xlsx", data, types={"score": "float"}) == [
        ("17", {"id": "17", "ok": "FALSE", "score": 0.25, "day": "2020-01-31", "note": ""}),
        ("a", {"id": "a", "ok": "", "score": None, "day": "", "note": ""}),
    ]


def test_a_number_keeps_the_zeros_of_its_format():
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = 42
    book.active["A1"].number_format = "00000"
    book.save(buffer)
    assert quiet("t.xlsx", buffer.getvalue(), columns=["id"]) == [("00042", {"id": "00042"})]


def test_rows_chooses_among_sheets():
    data = workbook({"train": [["id"], ["a"]], "test": [["id"], ["b"]]})
    assert quiet("t.xlsx", data, rows="test") == [("b", {"id": "b"})]
    for settings, message in [({}, "has the tables 'train', 'test'"), ({"rows": "val"}, "no sheet 'val'")]:
        with pytest.raises(DataError, match=message):
            quiet("t.xlsx", data, **settings)


@pytest.mark.parametrize(
    ("data", "message"),
    [(b"id\na\n", "cannot be read as an Excel workbook"), (workbook({"s": [["name"]]}), "columns are 'name'")],
    ids=["text", "no key"],
)
def test_errors(data, message):
    with pytest.raises(DataError, match=message):
        quiet("t.xlsx", data)
