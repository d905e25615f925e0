import gzip

import pytest

from tarloom.errors import DataError
from tarloom.tables.lists import read_chunk_list, read_ids
from tests.tables.support import source

TEXT = "007\r\n\r\n  a b/é \t\r\n#1"


@pytest.mark.parametrize(
    "data", [TEXT, TEXT.replace("\n", ""), TEXT.encode("utf-8-sig"), gzip.compress(TEXT.encode("utf-16"))], ids=range(4)
)
def test_ids(data):
    assert list(read_ids(source("ids.txt", data))) == ["007", "a b/é", "#1"]


def test_an_id_list_may_be_empty_but_not_json():
    assert list(read_ids(source("ids.txt", "\n"))) == []
    with pytest.raises(DataError, match="one id a line"):
        list(read_ids(source("ids.txt", '["a", "b"]')))


@pytest.mark.parametrize("text", ['["007", 1.10, 2e3]', "# chunks\r\n007\r\n\r\n 1.10 \r\n2e3"])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_chunk_names_keep_their_spelling(text, encoding):
    assert read_chunk_list(text.encode(encoding), "f") == ["007", "1.10", "2e3"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "names no chunk"),
        ("[]", "names no chunk"),
        ('{"chunks": []}', "JSON object, not a list"),
        ('["a", null]', "entry 2: 'null' is no chunk name"),
        ('["a",]', "Remove the comma"),
        ('```json\n["a"]\n```', "not valid JSON"),
    ],
)
def test_bad_chunk_lists(text, message):
    with pytest.raises(DataError, match=message):
        read_chunk_list(text.encode(), "f")
