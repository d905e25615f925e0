import gzip
import io

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tarloom.errors import DataError
from tarloom.tables.id_lists import Role, read_ids
from tests.tables.support import source, workbook

TEXT = "007\r\n\r\n  a b/é \t\r\n#1"


def keys(name, data):
    return [each.text for each in read_ids(source(name, data)) if each.role == Role.KEY]


@pytest.mark.parametrize(
    "data", [TEXT, TEXT.replace("\n", ""), TEXT.encode("utf-8-sig"), gzip.compress(TEXT.encode("utf-16"))], ids=range(4)
)
def test_one_id_a_line(data):
    assert keys("ids.txt", data) == ["007", "a b/é", "#1"]


def parquet():
    buffer = io.BytesIO()
    pq.write_table(pa.table({"why": ["x", "y"], "id": ["a", "007"]}), buffer)
    return buffer.getvalue()


@pytest.mark.parametrize(
    ("name", "data"),
    [
        ("l.csv", '\ufeffreason;ID\r\n"one;\r\ntwo";a\r\n;007\r\n;\r\n'),
        ("l.csv", 'Takedowns of May\n\n"file name","why"\n"a",x\n"007",y\n'),
        ("l.csv", '"id"\r\n"a"\r\n"007"\r\n'),
        ("l.csv", "a,DMCA\n007,GDPR\n"),
        ("l.csv", ",id\n0,a\n1,007\n"),
        ("l.txt", "# May\na\t\n007\turgent\n"),
        ("l.txt", 'id\twhy\r\na\t"one, two"\r\n007\t\r\n'.encode("utf-16")),
        ("l.json", '["a", "007"]'),
        ("l.json", '{\n"ids": ["a", "007"]\n}'),
        ("l.jsonl", '{"id": "a", "n": 1}\n{"id": "007"}\n'),
        ("l.parquet", parquet()),
        ("l.xlsx", workbook({"May": [["Takedowns"], [], ["why", "id"], ["x", "a"]], "June": [["007"]]})),
    ],
    ids=range(12),
)
def test_tables(name, data):
    assert keys(name, data) == ["a", "007"]


def test_a_list_may_be_empty():
    assert keys("ids.txt", "\n") == []


def test_json_objects_need_a_column_of_ids():
    with pytest.raises(DataError, match="no column named id, only 'ticket'"):
        keys("l.jsonl", '{"ticket": "a"}')
